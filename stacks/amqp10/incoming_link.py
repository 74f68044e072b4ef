# parleymq: compiled
"""The router's receiving links."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError, PreconditionFailed, QueueFull, Unsupported
from parleymq.stacks.model.formats.amqp10.payload import (
    PayloadReader,
    RoutingProperties,
    addressing,
)
from parleymq.stacks.model.formats.amqp10.sections import MESSAGE_ANNOTATIONS, read_section
from parleymq.stacks.model.message import NOWHERE, Address, Message, address_of
from parleymq.stacks.model.ports.publishing import REFUSED, ROUTED, Target

from . import outcomes
from .channel import OutgoingChannel
from .connection_context import ConnectionContext, DispositionBatcher
from .links import Delivery, ReceivingLink
from .transactions import Transactions

CREDIT: Final = 4096
_MAX_ROUTES: Final = 256
_CC: Final = "x-cc"
_CC_BYTES: Final[bytes] = _CC.encode()
_ACCEPTED: Final[bytes] = outcomes.ACCEPTED


class IncomingLinks:
    """What a session's receiving links share."""

    def __init__(
        self, context: ConnectionContext, channel: OutgoingChannel, transactions: Transactions
    ) -> None:
        self.context: Final = context
        self.channel: Final = channel
        self.dispositions: Final = DispositionBatcher(context, channel)
        self.transactions: Final = transactions


@mypyc_attr(allow_interpreted_subclasses=True)
class IncomingLink(ReceivingLink):
    """Answers each delivery, and renews credit as deliveries become safe."""

    def __init__(self, incoming_links: IncomingLinks, handle: int) -> None:
        super().__init__(incoming_links.channel, handle, incoming_links.context.size_limits)
        self.incoming_links: Final = incoming_links
        self.context: Final = incoming_links.context
        self.dispositions = incoming_links.dispositions
        self.may_reject = True
        """Whether the sender's source allows the outcome rejected."""
        self._renewing = True

    def process(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        """Process a payload and `answer` it, now or later. A `ParleyError` refuses it."""
        raise NotImplementedError

    def credit_limit(self) -> int:
        return CREDIT

    def start(self) -> None:
        self._renew()

    def stop(self, closed: bool, lost: bool) -> None:
        if self.delivery in self.context.size_limits.unfinished:
            self.incoming_links.transactions.mark_rollback_only(self.delivery.state)
        super().stop(closed, lost)

    def received(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        try:
            self.process(delivery, data, start, end)
        except ParleyError as error:
            self.refuse(delivery, error)

    def fetched(self) -> None:
        super().fetched()
        self.context.flush()

    def aborted(self, delivery: Delivery) -> None:
        self.check_credit()

    def answer(self, delivery: Delivery, state: bytes) -> None:
        if not delivery.settled and not self.stopped:
            self.dispositions.add(delivery.id, True, state)
        self.check_credit()

    def refuse(self, delivery: Delivery, error: ParleyError) -> None:
        """Reject a delivery, or detach if the sender has settled it or allows no rejection."""
        detaches = not isinstance(error, QueueFull) if delivery.settled else not self.may_reject
        if detaches:
            self.fail(error)
        else:
            self.answer(delivery, outcomes.rejection(error))

    def postpone(self, delivery: Delivery, work: Callable[[], None], size: int) -> None:
        """Do the work once publishers are unblocked. Its credit is not renewed until then."""
        self.delivery = Delivery()
        self.context.park(functools.partial(self._run_postponed, delivery, work), size)

    def check_credit(self) -> None:
        if self.credit < CREDIT // 2 and not self._renewing:
            self._renewing = True
            self.context.at_flush(functools.partial(self.context.when_safe, self._renew))

    def _renew(self) -> None:
        self._renewing = False
        if not self.stopped and self.credit_limit() > self.credit:
            self.grant(self.credit_limit())

    def _run_postponed(self, delivery: Delivery, work: Callable[[], None]) -> None:
        # The sender of an unanswered delivery will send it again on another link.
        if delivery.settled or not self.stopped:
            try:
                work()
            except ParleyError as error:
                self.refuse(delivery, error)


class PublishRoute:
    """A resolved target address: where to publish, and with which exchange and key."""

    def __init__(
        self,
        target: Target,
        address: Address,
        unroutable: bytes,
        by_subject: bool = False,
        allows_cc: bool = False,
    ) -> None:
        self.target: Final = target
        self.address = address
        self.unroutable = unroutable
        """The outcome of a message that no queue takes."""
        self.by_subject = by_subject
        self.allows_cc = allows_cc
        self.cc_keys: list[str] | None = None
        """The keys of the annotation `x-cc`, on a route that is made for that one message."""


@mypyc_attr(allow_interpreted_subclasses=True)
class PublishingIncomingLink(IncomingLink):
    def __init__(
        self,
        incoming_links: IncomingLinks,
        handle: int,
        route: PublishRoute | None,
        resolve: Callable[[str], PublishRoute],
    ) -> None:
        """Without a route, the link is an anonymous relay and resolves each message's `to`."""
        super().__init__(incoming_links, handle)
        self.splits_body = True
        self._route = route
        self._resolve = resolve
        self._routes: dict[str, PublishRoute] = {}
        self._payloads: Final = PayloadReader()
        self._checked_properties = b""
        self._addressing: RoutingProperties | None = None
        self._cc_keys: list[str] | None = None

    def resolve_again(self, route: Callable[[], PublishRoute | None]) -> None:
        """Drop what was checked with earlier rights. This raises if the link's route was lost."""
        self._checked_properties = b""
        self._routes.clear()
        self._route = route()

    def process(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        if delivery.resumed:
            # 2.7.5: a resumed delivery that the receiver does not know is ignored.
            self.answer(delivery, outcomes.RELEASED)
        elif len(delivery.state) == 0 or not self._enlist(delivery, data, start, end):
            message = self._parse(delivery, data, start, end)
            route = self._route_of(message)
            if self.context.parking.is_blocked():
                publish = functools.partial(self._publish, delivery, route, message)
                self.postpone(delivery, publish, end - start + len(delivery.body))
            else:
                self._publish(delivery, route, message)

    def _parse(self, delivery: Delivery, data: bytes, start: int, end: int) -> Message:
        if delivery.format > 0:
            raise Unsupported(f"message-format {delivery.format:#x} is not supported")
        message = self._payloads.read(data, start, end, NOWHERE, self.context.wire.now_ms())
        message.body = delivery.body or message.body
        if message.properties == self._checked_properties and len(message.properties) > 0:
            message.properties = self._checked_properties
        else:
            found = addressing(message)
            if found is not None and found.user_id:
                self.context.client.check_user_id(found.user_id.decode(errors="replace"))
            self._cc_keys = _cc_keys(message) if _CC_BYTES in message.properties else None
            self._checked_properties = message.properties
            self._addressing = found
        return message

    def _route_of(self, message: Message) -> PublishRoute:
        route = self._route or self._relay()
        if route.by_subject:
            subject = "" if self._addressing is None else self._addressing.subject or ""
            if subject != route.address.key:
                route.address = address_of(route.address.exchange, subject)
        message.address = route.address
        if self._cc_keys is not None:
            if not route.allows_cc:
                raise Unsupported(f"{_CC} is for the addresses /exchanges/X/KEY and /queues/QUEUE")
            route = PublishRoute(route.target, route.address, route.unroutable)
            route.cc_keys = self._cc_keys
        return route

    def _relay(self) -> PublishRoute:
        to = None if self._addressing is None else self._addressing.to
        if to is None:
            raise PreconditionFailed("a message on a link without an address needs a `to` property")
        route = self._routes.get(to)
        if route is None:
            if len(self._routes) >= _MAX_ROUTES:
                self._routes.clear()
            route = self._routes[to] = self._resolve(to)
        return route

    def _publish(self, delivery: Delivery, route: PublishRoute, message: Message) -> None:
        target, keys = route.target, route.cc_keys
        result = target.publish(message) if keys is None else target.publish_also(message, keys)
        if result == REFUSED:
            error = QueueFull(f"a queue for {message.address.key!r} is full")
            error.queue = target.refusing_queue()
            raise error
        if result != ROUTED and route.unroutable != _ACCEPTED:
            target.note_return()
        self.answer(delivery, _ACCEPTED if result == ROUTED else route.unroutable)

    def _enlist(self, delivery: Delivery, data: bytes, start: int, end: int) -> bool:
        """Add the message to its transaction. Return False if its state names none."""
        transaction = self.incoming_links.transactions.named_by(delivery.state)
        if transaction is None:
            return False
        try:
            message = self._parse(delivery, data, start, end)
            route = self._route_of(message)
            transaction.publish(route.target, message, route.cc_keys or [])
        except ParleyError as error:
            self.answer(delivery, transaction.refuse(error))
        else:
            self.answer(delivery, transaction.accepted)
        return True


def _cc_keys(message: Message) -> list[str] | None:
    """Return the further routing keys in RabbitMQ's annotation `x-cc`."""
    keys = (read_section(message.properties, MESSAGE_ANNOTATIONS) or {}).get(_CC)
    if keys is None:
        return None
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise PreconditionFailed(f"the annotation {_CC} must be a list of strings")
    return [str(key) for key in keys] or None
