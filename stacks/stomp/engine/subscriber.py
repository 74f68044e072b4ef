# parleymq: compiled
"""One subscription's MESSAGE frames, and the deliveries that it has yet to acknowledge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.message import AMQP091, NOWHERE, Message
from parleymq.stacks.model.ports.consuming import Consumer, Subscription
from parleymq.stacks.model.ports.settling import SettlementQueue
from parleymq.stacks.model.ports.wire import Wire

from .destinations import origin_of
from .frames import HeaderCodec
from .headers import headers_of


class MessageWriter:
    """Writes one connection's MESSAGE frames, and keeps the lines of the last for the next."""

    def __init__(
        self,
        wire: Wire,
        codec: HeaderCodec,
        has_ack_header: bool,
        fail: Callable[[ParleyError], None],
    ) -> None:
        self.wire: Final = wire
        self.codec: Final = codec
        self.fail: Final = fail
        self._has_ack_header: Final = has_ack_header
        self._converter: Final = FormatConverter(AMQP091)
        self._address = NOWHERE
        self._address_line = b""
        self._properties = b""
        self._property_lines = b""

    def write(self, start: bytes, id: str, message: Message, subscription: Subscription) -> None:
        sent, address = self._converter.convert(message), message.address
        if not self._address_line or address.packed != self._address.packed:
            self._address = address
            self._address_line = self.codec.line("destination", origin_of(address)).encode()
        if sent.properties != self._properties:
            self._property_lines = self.codec.lines(headers_of(sent.properties))
            self._properties = sent.properties
        own = f"message-id:{id}\nredelivered:{'true' if message.deliveries else 'false'}\n"
        if self._has_ack_header and subscription.acknowledged:
            own += f"ack:{id}\n"
        if message.deliveries and subscription.counts_deliveries:
            own += f"x-delivery-count:{message.deliveries}\n"
        out = self.wire.out
        out.add(start)
        out.add(self._address_line)
        out.add(f"{own}content-length:{len(sent.body)}\n".encode())
        out.add(self._property_lines)
        out.writer.append(ord("\n"))
        out.add(sent.body)
        out.writer.append(0)
        self.wire.wrote()


class Subscriber(Consumer):
    def __init__(
        self, writer: MessageWriter, settlements: SettlementQueue, id: str | None, prefix: str
    ) -> None:
        """Each `message-id` is the prefix, a hyphen and the delivery's tag."""
        self.prefix: Final = prefix
        self.unsettled: Final = Unsettled(settlements)
        self.subscription: Subscription | None = None
        self.is_cumulative = False
        self.is_started = False
        self.owns_queue = False
        """Whether its queue was declared for it, and may be deleted by its UNSUBSCRIBE."""
        self.last_delivery = 0
        self._writer: Final = writer
        self._wire: Final = writer.wire
        line = "" if id is None else writer.codec.line("subscription", id)
        self._start: Final = f"MESSAGE\n{line}".encode()

    def wants(self) -> bool:
        return not self._wire.congested

    def deliver(self, message: Message, subscription: Subscription) -> None:
        tag = self.unsettled.add(message, subscription)
        self._writer.write(self._start, f"{self.prefix}-{tag}", message, subscription)
        self.last_delivery = self._wire.count_delivery()

    def pack(self, count: int) -> bool:
        return self.unsettled.pack(count)

    def cancelled(self, error: ParleyError) -> None:
        self._writer.fail(error)

    def timed_out(self, error: ParleyError) -> None:
        self._writer.fail(error)

    def start(self) -> None:
        self.is_started = True
        self.wake()

    def wake(self) -> None:
        if self.is_started and self.subscription is not None:
            self.subscription.wake()

    def cancel(self) -> None:
        subscription, self.subscription = self.subscription, None
        if subscription is not None:
            subscription.cancel()
