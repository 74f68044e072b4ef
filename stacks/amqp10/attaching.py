"""Makes the router's end of the link that an attach asks for."""

import functools
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed, Unsupported
from parleymq.stacks.model.formats.amqp10.origins import OriginAnnotator
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.consuming import UNSEEN
from parleymq.stacks.model.replies import DIRECT_REPLY_TO

from . import coordinator, sources
from .addresses import MANAGEMENT, TEMPORARY_TOPIC, path_of
from .conditions import INVALID_FIELD, STOLEN, ConditionError
from .containers import ContainerId, ContainerRegistry, LinkIdentity
from .dialects import Dialect
from .exactly_once import (
    AwaitedSettlements,
    ExactlyOnceIncomingLink,
    ExactlyOnceOutgoingLink,
    check_room,
    hold_seconds,
)
from .incoming_link import IncomingLink, IncomingLinks, PublishingIncomingLink, PublishRoute
from .links import SEND_SETTLED, SETTLE_SECOND, Link
from .management import ManagementNode
from .management_links import RequestIncomingLink, ResponseSubscription
from .outcomes import allows_rejection, without_details
from .outgoing_deliveries import OutgoingDeliveries
from .outgoing_link import OutgoingLink
from .performatives import Composite, make
from .targets import queue_exists, route_to

SHARED_SUBSCRIPTIONS: Final = "SHARED-SUBS"
_VOLATILE_QUEUE: Final = "rabbitmq:volatile-queue"
DELAYED_DELIVERY: Final = "DELAYED_DELIVERY"
MAX_NAME_CHARACTERS: Final = 2048
_DELETE_ON_CLOSE: Final = ("amqp:delete-on-close:list", 0x2B)


@attrs.frozen(kw_only=True)
class ConnectedPeer:
    """The client at the other end of one connection."""

    container: ContainerId
    containers: ContainerRegistry
    management: ManagementNode
    dialect: Dialect
    links: dict[LinkIdentity, Link] = attrs.field(factory=dict)


@attrs.define
class Attachment:
    """An attached link, and what must be cleaned up when it detaches."""

    link: Link
    answer: Composite
    """The attach that the router answers with. It is not kept once it is sent."""
    name: LinkIdentity | None = None
    own_queue: str = ""
    """The name of a queue that is deleted when the link ends."""
    durable_name: str = ""
    """The durable subscription that is deleted if the client closes the link, not on detach."""
    label: str = ""
    """The start of the link's name, for the log."""
    check_again: Callable[[], None] | None = None
    """It raises if the client's new rights no longer allow sending on the link."""


class Attacher:
    """Creates the links of one session, and cleans up after them."""

    def __init__(
        self,
        peer: ConnectedPeer,
        incoming_links: IncomingLinks,
        outgoing_deliveries: OutgoingDeliveries,
        awaited: AwaitedSettlements,
    ) -> None:
        self._peer = peer
        self._incoming_links = incoming_links
        self._outgoing_deliveries = outgoing_deliveries
        self._awaited = awaited
        self._client = incoming_links.context.client
        self._responses: dict[str, ResponseSubscription] = {}

    def attach(self, attach: Composite) -> Attachment:
        for field, kinds in (("source", ["source"]), ("target", ["target", "coordinator"])):
            if attach[field] is not None and attach[field].name not in kinds:
                raise ConditionError(
                    INVALID_FIELD, f"the {field} of attach is a {attach[field].name}"
                )
        side, make_link = (
            ("source", self._attach_outgoing)
            if attach["role"]
            else ("target", self._attach_incoming)
        )
        terminus = attach[side]
        if terminus is not None and terminus.fields.get("dynamic"):
            _check_dynamic(terminus)
            return self._attach_dynamic(attach, side, make_link)
        if terminus is not None and terminus.fields.get("dynamic_node_properties"):
            raise ConditionError(
                INVALID_FIELD, f"the {side} has dynamic-node-properties, but is not dynamic"
            )
        return self._attach_named(attach, make_link)

    def release(self, attachment: Attachment) -> None:
        """Forget a link that has stopped, and delete its own queue."""
        name = attachment.name
        for table in (self._peer.links, self._peer.containers.resumable):
            if name is not None and table.get(name) is attachment.link:
                del table[name]
        self._responses = {key: r for key, r in self._responses.items() if not r.cancelled}
        if attachment.own_queue and queue_exists(self._client, attachment.own_queue):
            self._client.delete_queue(attachment.own_queue)

    def _attach_named(
        self, attach: Composite, make_link: Callable[[Composite, LinkIdentity], Attachment]
    ) -> Attachment:
        """Create a link, stealing it from any earlier attachment of the same identity (2.6.1)."""
        peer = self._peer
        source, target = (_address_of(attach[side]) for side in ("source", "target"))
        if any(len(text or "") > MAX_NAME_CHARACTERS for text in (attach["name"], source, target)):
            raise LimitExceeded(
                f"a link's name and addresses are limited to {MAX_NAME_CHARACTERS} characters"
            )
        name = LinkIdentity(peer.container, attach["role"], attach["name"], source, target)
        if earlier := peer.links.get(name) or peer.containers.resumable.get(name):
            earlier.fail(ConditionError(STOLEN, f"the link {name.name!r} was attached again"))
        attachment = make_link(attach, name)
        attachment.name = name
        peer.links[name] = attachment.link
        if isinstance(attachment.link, ExactlyOnceIncomingLink | ExactlyOnceOutgoingLink):
            peer.containers.resumable[name] = attachment.link
        return attachment

    def _attach_dynamic(
        self,
        attach: Composite,
        side: str,
        make_link: Callable[[Composite, LinkIdentity], Attachment],
    ) -> Attachment:
        capabilities = attach[side]["capabilities"]
        prefix = f"{DIRECT_REPLY_TO}." if _VOLATILE_QUEUE in capabilities else ""
        queue = self._client.temporary_queue(prefix)
        if TEMPORARY_TOPIC in capabilities:
            address = str(Destination(queue, topic=True))
        else:
            address = queue if "temporary-queue" in capabilities else path_of("queues", queue)
        terminus = attach[side].replace(address=address, durable=0, dynamic_node_properties=None)
        try:
            attachment = self._attach_named(attach.replace(**{side: terminus}), make_link)
        except Exception:
            self._client.delete_queue(queue)
            raise
        attachment.own_queue = queue
        return attachment

    def _attach_incoming(self, attach: Composite, name: LinkIdentity) -> Attachment:
        target, handle, incoming_links = attach["target"], attach["handle"], self._incoming_links
        if target is None:
            raise PreconditionFailed("a sending link needs a target")
        answer = answer_to(
            attach, max_message_size=incoming_links.context.size_limits.message_bytes
        )
        link: IncomingLink
        check_again = None
        if target.name == "coordinator":
            link = coordinator.Coordinator(incoming_links, handle)
            answer = answer.replace(target=target.replace(capabilities=coordinator.CAPABILITIES))
        elif target["address"] == MANAGEMENT:
            find_responses = functools.partial(self._responses_for, attach["name"])
            link = RequestIncomingLink(
                incoming_links, handle, self._peer.management, find_responses
            )
            answer = answer.replace(properties={"paired": True})
        else:
            resolve = functools.partial(route_to, self._client)
            own_route = functools.partial(_route_of_target, self._client, target)
            route = own_route()
            answer = answer.replace(
                offered_capabilities=_offer_if_desired(attach, DELAYED_DELIVERY)
            )
            if _is_exactly_once(attach):
                check_room(self._client, name)
                link = ExactlyOnceIncomingLink(
                    incoming_links, handle, route, resolve, name, self._awaited
                )
                answer = answer.replace(unsettled=link.resume(attach) or None)
            else:
                link = PublishingIncomingLink(incoming_links, handle, route, resolve)
            answer = answer.replace(rcv_settle_mode=attach["rcv_settle_mode"])
            check_again = functools.partial(link.resolve_again, own_route)
        link.may_reject = allows_rejection(attach["source"])
        link.delivery_count = attach["initial_delivery_count"] or 0
        return Attachment(link, answer, check_again=check_again)

    def _attach_outgoing(self, attach: Composite, name: LinkIdentity) -> Attachment:
        source, handle, max_bytes = attach["source"], attach["handle"], attach["max_message_size"]
        container, dialect = self._peer.container.name, self._peer.dialect
        answer = answer_to(
            attach,
            rcv_settle_mode=attach["rcv_settle_mode"],
            offered_capabilities=_offer_if_desired(attach, SHARED_SUBSCRIPTIONS),
        )
        if source is None:
            source = sources.durable_source(self._client, attach, container)
        elif source["address"] == MANAGEMENT:
            return self._attach_management_responses(attach, answer)
        resolved = sources.resolve(
            self._client, attach, source, container, self._outgoing_deliveries.channel.number
        )
        answer = answer.replace(source=resolved.source)
        if resolved.options.browse:
            answer = answer.replace(snd_settle_mode=SEND_SETTLED)
        link: OutgoingLink
        resumes = attach["unsettled"] and answer["snd_settle_mode"] != SEND_SETTLED
        if resumes and name not in self._peer.containers.suspended:
            check_room(self._client, name)
        if resumes or _is_exactly_once(answer):
            seconds = hold_seconds(source)
            containers = self._peer.containers
            link = ExactlyOnceOutgoingLink(
                self._outgoing_deliveries, handle, max_bytes, name, containers, 1000 * seconds
            )
            answer = answer.replace(source=resolved.source.replace(timeout=seconds))
        else:
            link = OutgoingLink(self._outgoing_deliveries, handle, max_bytes)
        # A stream adds the origins itself.
        if dialect.expects_origins and resolved.options.stream is None:
            link.origins = OriginAnnotator()
        default = resolved.source["default_outcome"] and without_details(
            resolved.source["default_outcome"]
        )
        if dialect.settles_what_it_saw or (default is not None and default.name == "released"):
            link.release_reason = UNSEEN
        subscription, own_queue = sources.subscribe(self._client, resolved, link.new_consumer())
        link.take_from(subscription, default)
        if isinstance(link, ExactlyOnceOutgoingLink):
            link.resume(attach, default)
        return Attachment(link, answer, None, own_queue, resolved.options.durable_name)

    def _attach_management_responses(self, attach: Composite, answer: Composite) -> Attachment:
        link = OutgoingLink(self._outgoing_deliveries, attach["handle"], attach["max_message_size"])
        responses = self._responses[attach["name"]] = ResponseSubscription(link.new_consumer())
        link.take_from(responses, None)
        return Attachment(
            link, answer.replace(snd_settle_mode=SEND_SETTLED, properties={"paired": True})
        )

    def _responses_for(self, name: str) -> ResponseSubscription | None:
        """Return the response link of this name, or else the latest, as some names differ."""
        return self._responses.get(name) or next(reversed(self._responses.values()), None)


def answer_to(attach: Composite, **changes: Any) -> Composite:
    mirrored = ("name", "handle", "snd_settle_mode", "source", "target")
    fields = {field: attach[field] for field in mirrored}
    fields |= {"role": not attach["role"], "initial_delivery_count": 0 if attach["role"] else None}
    return make("attach", **fields | changes)


def _route_of_target(client: Client, target: Composite) -> PublishRoute | None:
    address = target["address"]
    return route_to(client, address, target["capabilities"]) if address else None


def _check_dynamic(terminus: Composite) -> None:
    sources.check_ends_with_link(terminus, "a dynamic node")
    for name, value in (terminus["dynamic_node_properties"] or {}).items():
        if name == "lifetime-policy":
            if value is not None and getattr(value, "descriptor", None) not in _DELETE_ON_CLOSE:
                raise Unsupported("a dynamic node's only lifetime-policy is delete-on-close")
        elif name != "supported-dist-modes":
            raise Unsupported(f"the dynamic node property {name!r} is not supported")


def _address_of(terminus: Composite | None) -> str | None:
    return None if terminus is None else terminus.fields.get("address", terminus.name)


def _is_exactly_once(attach: Composite) -> bool:
    modes = (attach["snd_settle_mode"], attach["rcv_settle_mode"])
    return bool(modes[0] != SEND_SETTLED and modes[1] == SETTLE_SECOND)


def _offer_if_desired(attach: Composite, capability: str) -> tuple[str, ...]:
    return (capability,) if capability in attach["desired_capabilities"] else ()
