"""Makes the router's end of the link that an attach asks for."""

import functools
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed, Unsupported
from parleymq.stacks.model.ports.broker import UNSEEN

from . import coordinator, sources
from .addresses import MANAGEMENT, TEMPORARY_TOPIC, path_of
from .conditions import INVALID_FIELD, STOLEN, Condition
from .containers import Container, Containers, LinkName
from .dialects import Dialect
from .exactly_once import AwaitedSettlements, ExactIncomingLink, ExactOutgoingLink, hold_seconds
from .incoming_link import IncomingLink, IncomingLinks, PublishingIncomingLink
from .ledger import Ledger
from .links import SEND_SETTLED, SETTLE_SECOND, Link
from .management import Management
from .management_links import RequestIncomingLink, Responses
from .origins import OriginMarker
from .outcomes import allows_rejection, bare
from .outgoing_link import OutgoingLink
from .performatives import Composite, make
from .targets import queue_exists, route_to

SHARED_SUBSCRIPTIONS: Final = "SHARED-SUBS"
DELAYED_DELIVERY: Final = "DELAYED_DELIVERY"
MAX_NAME_CHARACTERS: Final = 2048
_DELETE_ON_CLOSE: Final = ("amqp:delete-on-close:list", 0x2B)


@attrs.frozen(kw_only=True)
class Peer:
    """The client at the other end of one connection."""

    container: Container
    containers: Containers
    management: Management
    dialect: Dialect
    links: dict[LinkName, Link] = attrs.field(factory=dict)


@attrs.define
class Attachment:
    link: Link
    answer: Composite
    """Only its name is kept once it is sent."""
    name: LinkName | None = None
    own_queue: str = ""
    """A queue that ends with the link."""
    durable_name: str = ""
    """A subscription that ends when the client closes the link, and not when it detaches."""


class Attacher:
    """One for each session."""

    def __init__(
        self, peer: Peer, incoming_links: IncomingLinks, ledger: Ledger, awaited: AwaitedSettlements
    ) -> None:
        self._peer = peer
        self._incoming_links = incoming_links
        self._ledger = ledger
        self._awaited = awaited
        self._client = incoming_links.intake.client
        self._responses: dict[str, Responses] = {}

    def attach(self, attach: Composite) -> Attachment:
        for field, kinds in (("source", ["source"]), ("target", ["target", "coordinator"])):
            if attach[field] is not None and attach[field].name not in kinds:
                raise Condition(INVALID_FIELD, f"the {field} of attach is a {attach[field].name}")
        side, make_link = (
            ("source", self._outgoing) if attach["role"] else ("target", self._incoming)
        )
        terminus = attach[side]
        if terminus is not None and terminus.fields.get("dynamic"):
            _check_dynamic(terminus)
            return self._with_new_node(attach, side, make_link)
        if terminus is not None and terminus.fields.get("dynamic_node_properties"):
            raise Condition(
                INVALID_FIELD, f"the {side} has dynamic-node-properties, but is not dynamic"
            )
        return self._named(attach, make_link)

    def release(self, attachment: Attachment) -> None:
        """The link has stopped."""
        name = attachment.name
        for table in (self._peer.links, self._peer.containers.resumable):
            if name is not None and table.get(name) is attachment.link:
                del table[name]
        self._responses = {key: r for key, r in self._responses.items() if not r.cancelled}
        if attachment.own_queue and queue_exists(self._client, attachment.own_queue):
            self._client.delete_queue(attachment.own_queue)

    def _named(
        self, attach: Composite, make_link: Callable[[Composite, LinkName], Attachment]
    ) -> Attachment:
        """2.6.1: a link that is attached again is taken from where it was."""
        peer = self._peer
        source, target = (_address_of(attach[side]) for side in ("source", "target"))
        if any(len(text or "") > MAX_NAME_CHARACTERS for text in (attach["name"], source, target)):
            raise LimitExceeded(
                f"a link's name and addresses are limited to {MAX_NAME_CHARACTERS} characters"
            )
        name = LinkName(peer.container, attach["role"], attach["name"], source, target)
        if earlier := peer.links.get(name) or peer.containers.resumable.get(name):
            earlier.fail(Condition(STOLEN, f"the link {name.name!r} was attached again"))
        attachment = make_link(attach, name)
        attachment.name = name
        peer.links[name] = attachment.link
        if isinstance(attachment.link, ExactIncomingLink | ExactOutgoingLink):
            peer.containers.resumable[name] = attachment.link
        return attachment

    def _with_new_node(
        self, attach: Composite, side: str, make_link: Callable[[Composite, LinkName], Attachment]
    ) -> Attachment:
        queue = self._client.temporary_queue()
        capabilities = attach[side]["capabilities"]
        if TEMPORARY_TOPIC in capabilities:
            address = str(Destination(queue, topic=True))
        else:
            address = queue if "temporary-queue" in capabilities else path_of("queues", queue)
        terminus = attach[side].but(address=address, durable=0, dynamic_node_properties=None)
        try:
            attachment = self._named(attach.but(**{side: terminus}), make_link)
        except Exception:
            self._client.delete_queue(queue)
            raise
        attachment.own_queue = queue
        return attachment

    def _incoming(self, attach: Composite, name: LinkName) -> Attachment:
        target, handle, incoming_links = attach["target"], attach["handle"], self._incoming_links
        if target is None:
            raise PreconditionFailed("a sending link needs a target")
        answer = answer_to(attach, max_message_size=incoming_links.intake.allowance.message_bytes)
        link: IncomingLink
        if target.name == "coordinator":
            link = coordinator.Coordinator(incoming_links, handle)
            answer = answer.but(target=target.but(capabilities=coordinator.CAPABILITIES))
        elif target["address"] == MANAGEMENT:
            partner = functools.partial(self._partner_of, attach["name"])
            link = RequestIncomingLink(incoming_links, handle, self._peer.management, partner)
            answer = answer.but(properties={"paired": True})
        else:
            resolve = functools.partial(route_to, self._client)
            route = (
                resolve(target["address"], target["capabilities"]) if target["address"] else None
            )
            answer = answer.but(offered_capabilities=_granted(attach, DELAYED_DELIVERY))
            if _is_exactly_once(attach):
                link = ExactIncomingLink(
                    incoming_links, handle, route, resolve, name, self._awaited
                )
                answer = answer.but(unsettled=link.resume(attach) or None)
            else:
                link = PublishingIncomingLink(incoming_links, handle, route, resolve)
            answer = answer.but(rcv_settle_mode=attach["rcv_settle_mode"])
        link.may_reject = allows_rejection(attach["source"])
        link.delivery_count = attach["initial_delivery_count"] or 0
        return Attachment(link, answer)

    def _outgoing(self, attach: Composite, name: LinkName) -> Attachment:
        source, handle, max_bytes = attach["source"], attach["handle"], attach["max_message_size"]
        container, dialect = self._peer.container.name, self._peer.dialect
        answer = answer_to(
            attach,
            rcv_settle_mode=attach["rcv_settle_mode"],
            offered_capabilities=_granted(attach, SHARED_SUBSCRIPTIONS),
        )
        if source is None:
            source = sources.look_up(self._client, attach, container)
        elif source["address"] == MANAGEMENT:
            return self._response_outgoing(attach, answer)
        reading = sources.understand(attach, source, container)
        answer = answer.but(source=reading.source)
        if reading.options.browse:
            answer = answer.but(snd_settle_mode=SEND_SETTLED)
        link: OutgoingLink
        resumes = attach["unsettled"] and answer["snd_settle_mode"] != SEND_SETTLED
        if resumes or _is_exactly_once(answer):
            seconds = hold_seconds(source)
            containers = self._peer.containers
            link = ExactOutgoingLink(
                self._ledger, handle, max_bytes, name, containers, 1000 * seconds
            )
            answer = answer.but(source=reading.source.but(timeout=seconds))
        else:
            link = OutgoingLink(self._ledger, handle, max_bytes)
        if dialect.expects_origins:
            link.origins = OriginMarker()
        default = reading.source["default_outcome"] and bare(reading.source["default_outcome"])
        if dialect.settles_what_it_saw or (default is not None and default.name == "released"):
            link.left_on_close = UNSEEN
        subscription, own_queue = sources.subscribe(self._client, reading, link.new_consumer())
        link.take_from(subscription, default)
        if isinstance(link, ExactOutgoingLink):
            answer = answer.but(unsettled=link.resume(attach, default) or None)
        return Attachment(link, answer, None, own_queue, reading.options.durable_name)

    def _response_outgoing(self, attach: Composite, answer: Composite) -> Attachment:
        link = OutgoingLink(self._ledger, attach["handle"], attach["max_message_size"])
        responses = self._responses[attach["name"]] = Responses(link.new_consumer())
        link.take_from(responses, None)
        return Attachment(
            link, answer.but(snd_settle_mode=SEND_SETTLED, properties={"paired": True})
        )

    def _partner_of(self, name: str) -> Responses | None:
        """The link of the same name, or else the latest: not every client names both alike."""
        return self._responses.get(name) or next(reversed(self._responses.values()), None)


def answer_to(attach: Composite, **changes: Any) -> Composite:
    mirrored = ("name", "handle", "snd_settle_mode", "source", "target")
    fields = {field: attach[field] for field in mirrored}
    fields |= {"role": not attach["role"], "initial_delivery_count": 0 if attach["role"] else None}
    return make("attach", **fields | changes)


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


def _granted(attach: Composite, capability: str) -> tuple[str, ...]:
    return (capability,) if capability in attach["desired_capabilities"] else ()
