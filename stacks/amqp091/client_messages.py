# parleymq: compiled
"""The client's publisher and consumer. Each caches what it worked out for the last message."""

from __future__ import annotations

from typing import Final

from librt.strings import read_u64_be

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp091 import basic_properties as basic
from parleymq.stacks.model.formats.amqp091.field_tables import FieldReader
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.message import (
    AMQP091,
    NO_PRIORITY,
    NOWHERE,
    Address,
    Message,
    address_of,
    moment_after,
    pack_name,
)
from parleymq.stacks.model.ports.remote import RemoteEvents, Terminus

from .codec import encode
from .frames import FRAME_END, HEADER, METHOD, Amqp091Endpoint, Content, begin_frame
from .settled_numbers import SettledNumbers

CHANNEL: Final = 1
"""The number of the only channel that the client opens."""
CONSUMER_TAG: Final = "parleymq"

_NO_TTL: Final = -1


class BasicPublisher:
    """Publishes messages, and reports the broker's confirms."""

    def __init__(
        self, endpoint: Amqp091Endpoint, events: RemoteEvents, terminus: Terminus, user: str
    ) -> None:
        self.queue = terminus.queue or terminus.address
        self._endpoint = endpoint
        self._events = events
        self._exchange = "" if self.queue else terminus.exchange
        self._key = self.queue or terminus.key
        self._keeps_exchange = terminus.keeps_exchange
        self._is_fixed = self._key is not None and not terminus.keeps_exchange
        self._user = pack_name(user)
        self._converter = FormatConverter(AMQP091)
        self._published = 0
        self._confirmed = SettledNumbers()
        self._address: Address | None = None
        self._method = b""
        self._original_properties = b""
        self._properties = b""

    def publish(self, message: Message) -> int:
        sent = self._converter.convert(message)
        if message.address is not self._address and not (self._is_fixed and self._method):
            key = message.address.key if self._key is None else self._key
            exchange = message.address.exchange if self._keeps_exchange else self._exchange
            fields = {"exchange": exchange, "key": key, "mandatory": bool(self.queue)}
            self._address, self._method = message.address, encode("basic.publish", fields)
        if sent.properties != self._original_properties:
            self._properties = self._sendable_properties(sent.properties)
            self._original_properties = sent.properties
        writer = self._endpoint.wire.out.writer
        begin_frame(writer, METHOD, CHANNEL, len(self._method))
        writer.write(self._method)
        writer.append(FRAME_END)
        self._endpoint.send_content(CHANNEL, self._properties, sent.body)
        self._published += 1
        return self._published

    def on_confirm(self, tag: int, multiple: bool, accepted: bool) -> None:
        if tag > self._published:
            raise ProtocolError(f"the broker confirmed message {tag}, which was not sent")
        if multiple:
            for first, last in self._confirmed.settle_through(tag or self._published):
                self._events.confirmed(first, last, accepted)
        elif self._confirmed.settle(tag):
            self._events.confirmed(tag, tag, accepted)

    def _sendable_properties(self, properties: bytes) -> bytes:
        """Remove another user's id, which is refused, and CC keys, which would route again."""
        fields = basic.split_fields(properties)
        if fields[basic.USER_ID] not in (b"", self._user):
            properties = basic.with_field(properties, basic.USER_ID, b"")
        if self._key is not None and b"\2CC" in fields[basic.HEADERS]:
            properties = basic.with_headers(properties, {}, "CC")
        return properties


class BasicConsumer:
    """Reports deliveries, and batches consecutive acknowledgements into one basic.ack."""

    def __init__(self, endpoint: Amqp091Endpoint, events: RemoteEvents) -> None:
        self._endpoint = endpoint
        self._events = events
        self._settled = SettledNumbers()
        self._pending_ack_tag = 0
        self._tag = 0
        self._redelivered = False
        self._address = NOWHERE
        self._properties = b""
        self._durable = False
        self._priority = NO_PRIORITY
        self._ttl_ms = _NO_TTL

    def on_deliver(self, content: Content, data: bytes, start: int, end: int) -> None:
        # The delivery tag follows the method's number and the consumer tag.
        at = start + 5 + data[start + 4] if start + 4 < end else end
        if at + 9 > end or read_u64_be(data, at) != self._tag + 1:
            raise ProtocolError("a delivery is out of sequence")
        self._tag += 1
        self._redelivered = data[at + 8] & 1 != 0
        if data[at + 9 : end] != self._address.packed:
            reader = FieldReader(data, at + 9, end)
            self._address = address_of(reader.short_text(), reader.short_text())
        content.expected = HEADER

    def on_content(self, properties: bytes, body: bytes) -> None:
        if properties != self._properties:
            self._read_envelope(properties)
        message = Message(AMQP091, properties, body, self._address)
        message.durable = self._durable
        message.priority = self._priority
        message.deliveries = int(self._redelivered)
        if self._ttl_ms != _NO_TTL:
            message.arrived_at_ms = self._endpoint.wire.now_ms()
            message.expires_at_ms = moment_after(message.arrived_at_ms, self._ttl_ms)
        self._events.delivered(self._tag, message)

    def ack(self, tag: int) -> None:
        settled = self._settled
        if not settled.settle(tag):
            return
        if tag != settled.highest or settled.skipped:
            self._endpoint.send(CHANNEL, "basic.ack", {"tag": tag})
        else:
            if not self._pending_ack_tag:
                self._endpoint.wire.wrote()
            self._pending_ack_tag = tag

    def release(self, tag: int) -> None:
        if self._settled.settle(tag):
            self._endpoint.send(CHANNEL, "basic.reject", {"tag": tag, "requeue": True})

    def flush(self) -> None:
        if self._pending_ack_tag:
            self._endpoint.send(
                CHANNEL, "basic.ack", {"tag": self._pending_ack_tag, "multiple": True}
            )
            self._pending_ack_tag = 0

    def _read_envelope(self, properties: bytes) -> None:
        fields = basic.split_fields(properties)
        priority, ttl = fields[basic.PRIORITY], fields[basic.EXPIRATION][1:]
        self._properties = properties
        self._durable = fields[basic.DELIVERY_MODE] == b"\2"
        self._priority = priority[0] if priority else NO_PRIORITY
        self._ttl_ms = int(ttl) if ttl.isdigit() else _NO_TTL
