# parleymq: compiled
"""Messages inside frames, with the fields that a table declares for them.

In the opaque payload encoding each message is three 32-bit lengths, then its envelope as msgpack,
its properties and its body. An envelope of length 0 repeats the one before it in the frame.
"""

from __future__ import annotations

from typing import Any, Final

from librt.strings import read_u32_be, write_u32_be

from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import LimitExceeded, ProtocolError
from parleymq.stacks.model.formats.conversion import knows_format
from parleymq.stacks.model.message import (
    LATEST_MS,
    NATIVE,
    NO_PRIORITY,
    NOWHERE,
    Message,
    address_of,
    moment_after,
)
from parleymq.stacks.model.values import pack_value, unpack_value

from .fields import FieldCodec, RecordCodec, unpack
from .table import FieldType, Layout, PayloadEncoding, Table

KNOWN_FIELDS: Final[dict[str, FieldType]] = {
    "durable": FieldType.BOOL,
    "priority": FieldType.INT,
    "expires_at_ms": FieldType.UINT,
    "ttl_ms": FieldType.UINT,
    "delay_ms": FieldType.UINT,
    "redelivered": FieldType.BOOL,
    "deliveries": FieldType.UINT,
    "exchange": FieldType.TEXT,
    "routing_key": FieldType.TEXT,
    "properties": FieldType.BYTES,
    "body": FieldType.BYTES,
    "format": FieldType.UINT,
    "extra": FieldType.BYTES,
}
# These are positions in `KNOWN_FIELDS`. `_OTHER` stands for any field that a plugin adds.
_DURABLE: Final = 0
_PRIORITY: Final = 1
_EXPIRES_AT: Final = 2
_TTL: Final = 3
_DELAY: Final = 4
_REDELIVERED: Final = 5
_DELIVERIES: Final = 6
_EXCHANGE: Final = 7
_ROUTING_KEY: Final = 8
_PROPERTIES: Final = 9
_BODY: Final = 10
_FORMAT: Final = 11
_OTHER: Final = 13

_LENGTHS_BYTES: Final = 12
_BATCH_BYTES: Final = 64 * 1024
_BATCH_MESSAGES: Final = 2048
MAX_FRAME_MESSAGES: Final = 16384
"""A frame may hold as many messages as a client may have unconfirmed.

The limit is needed because an empty message takes 12 bytes on the wire, and 300 in memory.
"""


class MessageCodec:
    def __init__(self, table: Table) -> None:
        self.opaque = table.payload_encoding is PayloadEncoding.OPAQUE
        apart = ("properties", "body") if self.opaque else ()
        fields = {name: kind for name, kind in table.message.items() if name not in apart}
        self._record = RecordCodec("message", fields, table.layout is Layout.NAMED)
        known = list(KNOWN_FIELDS)
        self._slots = [known.index(name) if name in known else _OTHER for name in fields]
        self._has_others = _OTHER in self._slots

    def lay_out(self, message: Message, now_ms: int) -> Any:
        others = unpack(message.extra) if self._has_others and message.extra else None
        values = []
        for index, slot in enumerate(self._slots):
            if slot == _OTHER:
                field = self._record.fields[index]
                values.append(_plugin_field_value(field, others))
            else:
                values.append(_field_of(message, slot, now_ms))
        return self._record.lay_out(values)

    def read(self, laid_out: Any, now_ms: int) -> Message:
        message = Message(NATIVE, b"", b"", NOWHERE)
        exchange = key = ""
        others: dict[str, Any] = {}
        values = self._record.values_in(laid_out)
        for index, slot in enumerate(self._slots):
            value = values[index]
            if slot == _EXCHANGE:
                exchange = value
            elif slot == _ROUTING_KEY:
                key = value
            elif slot != _OTHER:
                _set_field(message, slot, value, now_ms)
            elif value != self._record.fields[index].empty:
                others[self._record.fields[index].name] = value
        if exchange or key:
            message.address = address_of(exchange, key)
        if others:
            message.extra = pack_value(_extra_fields(message.extra) | others)
        return message

    def read_opaque(
        self, data: bytes, position: int, end: int, now_ms: int, last_body: bytes
    ) -> list[Message]:
        """Read a frame's messages. If `last_body` is given, `end` is where it would begin."""
        messages: list[Message] = []
        previous: Message | None = None
        while position < end:
            if end - position < _LENGTHS_BYTES:
                raise ProtocolError("a message's lengths run past the end of its frame")
            envelope_bytes: int = read_u32_be(data, position)
            properties_bytes: int = read_u32_be(data, position + 4)
            body_bytes: int = read_u32_be(data, position + 8)
            properties_at = position + _LENGTHS_BYTES + envelope_bytes
            body_at = properties_at + properties_bytes
            position = body_at + body_bytes
            is_apart = position > end
            if is_apart and (body_at != end or body_bytes != len(last_body)):
                raise ProtocolError("a message runs past the end of its frame")
            if len(messages) == MAX_FRAME_MESSAGES:
                raise LimitExceeded(f"a frame is limited to {MAX_FRAME_MESSAGES} messages")
            if envelope_bytes:
                envelope = unpack(data[properties_at - envelope_bytes : properties_at])
                message = self.read(envelope, now_ms)
            elif previous is not None:
                message = previous.copy()
                message.deliveries = previous.deliveries
            else:
                raise ProtocolError("the first message of a frame has no envelope")
            message.properties = data[properties_at:body_at]
            message.body = last_body if is_apart else data[body_at:position]
            messages.append(message)
            previous = message
        return messages


def find_last_body(data: bytes, position: int, frame_end: int) -> int:
    """Return where the body that ends a frame begins, or 0 if that is not within `data`."""
    while position + _LENGTHS_BYTES <= len(data):
        envelope_bytes: int = read_u32_be(data, position)
        properties_bytes: int = read_u32_be(data, position + 4)
        body_bytes: int = read_u32_be(data, position + 8)
        body_at = position + _LENGTHS_BYTES + envelope_bytes + properties_bytes
        position = body_at + body_bytes
        if position == frame_end and body_at <= len(data):
            return body_at
    return 0


class Batch:
    """Gathers the messages of the next frame. Each is encoded when added, and may then change."""

    def __init__(self, codec: MessageCodec, pack: Any, many: bool) -> None:
        self._codec = codec
        self._pack = pack
        self._limit = _BATCH_MESSAGES if many else 1
        self._previous: Message | None = None
        self.count = 0
        self.size = 0
        self.laid_out: list[Any] = []
        self.tail = Outbox()

    def full(self) -> bool:
        return self.count >= self._limit or self.size >= _BATCH_BYTES

    def add(self, message: Message, now_ms: int) -> None:
        self.count += 1
        self.size += len(message.properties) + len(message.body)
        if not self._codec.opaque:
            self.laid_out.append(self._codec.lay_out(message, now_ms))
            return
        previous = self._previous
        envelope = b""
        if previous is None or not message.same_envelope(previous):
            envelope = self._pack(self._codec.lay_out(message, now_ms))
            self._previous = message.copy()
            self._previous.deliveries = message.deliveries
        writer = self.tail.writer
        write_u32_be(writer, len(envelope))
        write_u32_be(writer, len(message.properties))
        write_u32_be(writer, len(message.body))
        writer.write(envelope)
        writer.write(message.properties)
        self.tail.add(message.body)

    def clear(self) -> None:
        self._previous = None
        self.count = self.size = 0
        self.laid_out = []


def _plugin_field_value(field: FieldCodec, others: Any) -> Any:
    """Return a plugin field's value, or its empty value if another stack gave it another type."""
    try:
        return field.check(others.get(field.name, field.empty)) if others else field.empty
    except ProtocolError:
        return field.empty


def _field_of(message: Message, slot: int, now_ms: int) -> object:
    if slot == _DURABLE:
        return message.durable
    if slot == _PRIORITY:
        return message.priority
    if slot == _EXPIRES_AT:
        return message.expires_at_ms
    if slot == _TTL:
        return max(1, message.expires_at_ms - now_ms) if message.expires_at_ms else 0
    if slot == _DELAY:
        return max(0, message.deliver_at_ms - now_ms)
    if slot == _REDELIVERED:
        return message.deliveries > 0
    if slot == _DELIVERIES:
        return message.deliveries
    if slot == _EXCHANGE:
        return message.address.exchange
    if slot == _ROUTING_KEY:
        return message.address.key
    if slot == _PROPERTIES:
        return message.properties
    if slot == _BODY:
        return message.body
    return message.format if slot == _FORMAT else message.extra


def _set_field(message: Message, slot: int, value: Any, now_ms: int) -> None:
    if slot == _DURABLE:
        message.durable = value
    elif slot == _PRIORITY:
        message.priority = value
        if not NO_PRIORITY <= message.priority <= 255:
            raise ProtocolError("message.priority must be from 0 to 255, or -1 for none")
    elif slot == _EXPIRES_AT:
        message.expires_at_ms = min(value, LATEST_MS)
    elif slot == _TTL:
        message.expires_at_ms = moment_after(now_ms, value) if value else 0
    elif slot == _DELAY:
        message.deliver_at_ms = moment_after(now_ms, value) if value else 0
    elif slot == _REDELIVERED or slot == _DELIVERIES:  # noqa: SIM109
        message.deliveries = int(value)
    elif slot == _PROPERTIES:
        message.properties = value
    elif slot == _BODY:
        message.body = value
    elif slot == _FORMAT:
        message.format = value
        if not knows_format(message.format):
            raise ProtocolError(f"message.format {value} is unknown")
    else:
        message.extra = value
        _extra_fields(message.extra)


def _extra_fields(extra: bytes) -> dict[Any, Any]:
    try:
        fields = unpack_value(extra) if extra else {}
    except ValueError as error:
        raise ProtocolError(f"message.extra is {error}") from error
    if not isinstance(fields, dict):
        raise ProtocolError("message.extra is not a map")
    return fields
