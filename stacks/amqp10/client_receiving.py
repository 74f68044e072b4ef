# parleymq: compiled
"""The client's receiving link. It renews credit as it settles, and acknowledges in ranges."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.formats.amqp10.format import EXCHANGE, ROUTING_KEY
from parleymq.stacks.model.formats.amqp10.payload import PayloadReader
from parleymq.stacks.model.message import Address, Message, address_of
from parleymq.stacks.model.ports.remote import RemoteEvents

from .channel import OutgoingChannel
from .links import Delivery, MessageSizeLimits, ReceivingLink
from .outcomes import ACCEPTED, RELEASED

MAX_MESSAGE_BYTES: Final = 512 * 1024 * 1024


class ClientReceiver(ReceivingLink):
    def __init__(
        self, channel: OutgoingChannel, events: RemoteEvents, queue: str, prefetch: int
    ) -> None:
        super().__init__(channel, 0, MessageSizeLimits(MAX_MESSAGE_BYTES))
        self.splits_body = True
        self._events = events
        self._prefetch = prefetch
        self._started = False
        self._tag = 0
        self._delivery_ids: dict[int, int] = {}
        """The delivery id of each tag that is unsettled."""
        self._run_first = 0
        self._run_length = 0
        self._queue_address = self._address = address_of("", queue)
        self._payloads = PayloadReader()
        self._properties = b""
        self._deliveries = 0

    def start(self) -> None:
        self._started = True
        self.flush()

    def received(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        now_ms = self.channel.wire.now_ms()
        message = self._payloads.read(data, start, end, self._address, now_ms)
        message.body = delivery.body or message.body
        if message.properties != self._properties:
            self._read_count_and_address(message)
        message.address = self._address
        message.deliveries = self._deliveries
        message.arrived_at_ms = now_ms
        self._tag += 1
        self._delivery_ids[self._tag] = delivery.id
        self._events.delivered(self._tag, message)

    def aborted(self, delivery: Delivery) -> None:
        self.channel.wire.wrote()

    def ack(self, tag: int) -> None:
        number = self._delivery_ids.pop(tag, -1)
        if number < 0:
            return
        if number != self._run_first + self._run_length:
            self.send_acks()
            self._run_first = number
        self._run_length += 1
        self.channel.wire.wrote()

    def release(self, tag: int) -> None:
        if tag in self._delivery_ids:
            number = self._delivery_ids.pop(tag)
            self.channel.send_disposition(True, number, number, True, RELEASED)

    def send_acks(self) -> None:
        if self._run_length:
            last = self._run_first + self._run_length - 1
            self.channel.send_disposition(True, self._run_first, last, True, ACCEPTED)
            self._run_length = 0

    def flush(self) -> None:
        self.send_acks()
        room = self._prefetch - len(self._delivery_ids)
        if self._started and room > self.credit:
            self.grant(room)

    def _read_count_and_address(self, message: Message) -> None:
        self._properties = message.properties
        header = sections.read_section(message.properties, sections.HEADER)
        self._deliveries = 0 if header is None else int(header[sections.DELIVERY_COUNT] or 0)
        self._address = self._published_at(message)

    def _published_at(self, message: Message) -> Address:
        """Return where a message was published, which RabbitMQ tells in annotations."""
        notes = sections.read_section(message.properties, sections.MESSAGE_ANNOTATIONS) or {}
        exchange, key = notes.get(EXCHANGE), notes.get(ROUTING_KEY)
        if not isinstance(exchange, str) or not isinstance(key, str):
            return self._queue_address
        if exchange == self._address.exchange and key == self._address.key:
            return self._address
        return address_of(str(exchange), str(key))
