"""Describes any table stack's frames for the trace viewer, with the router's own codec."""

import re
from typing import Any, Final

from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.message import NO_PRIORITY, Message
from parleymq.stacks.model.ports.description import (
    Describer,
    Description,
    Span,
    mask,
    shown,
)
from parleymq.stacks.model.values import unpack_value

from .codec import LENGTH_BYTES, Codec
from .table import FRAME_KEY, Layout, PayloadEncoding, Table, TableStack

_SECRET_FIELDS: Final = ("response", "proof", "data", "parts")
"""These fields hold logins, or tunnelled bytes that may hold a login or the store's users."""
_SHOWN_PROPERTIES: Final = (
    "message_id", "correlation_id", "reply_to", "type", "content_type", "content_encoding",
    "user_id", "app_id", "timestamp_ms", "properties",
)  # fmt: skip


class TableDescriber(Describer):
    def __init__(self, stack: TableStack) -> None:
        self.landmark = _landmark(stack.table)
        self._stack = stack
        self._codec = Codec(stack.table)

    def measure(self, data: bytes, position: int) -> int:
        if len(data) - position < LENGTH_BYTES:
            return 0
        return LENGTH_BYTES + int.from_bytes(data[position : position + LENGTH_BYTES])

    def describe(self, frame: bytes, up: bool) -> Description:
        decoded = self._codec.decode(frame, LENGTH_BYTES, len(frame), 0)
        fields = decoded.fields
        if decoded.name == "sealed" and "data" in fields:
            return Description("sealed", {"encrypted": f"{len(fields['data'])} bytes"}, frame)
        frame = mask(frame, fields, ("payload",) if decoded.name == "datagram" else _SECRET_FIELDS)
        description = Description(decoded.name, shown(fields), frame)
        if decoded.messages:
            description.fields["messages"] = [
                self._message(message) for message in decoded.messages
            ]
        if description.name == "closed":
            description.ends = "connection"
            description.error = (
                f"{fields['code']} {fields.get('reason', '')}" if fields.get("code") else ""
            )
        else:
            self.interpret(description, len(decoded.messages))
        return description

    def interpret(self, description: Description, message_count: int) -> None:
        """A family's subclass adds what a frame means for sessions, links and deliveries."""

    def spans(self, frame: bytes) -> list[Span]:
        length = Span(0, LENGTH_BYTES, "frame size")
        if self._stack.table.payload_encoding is PayloadEncoding.INLINE:
            return [length, Span(LENGTH_BYTES, len(frame), "fields, as msgpack")]
        start = 2 * LENGTH_BYTES
        end = start + int.from_bytes(frame[LENGTH_BYTES:start])
        spans = [Span(LENGTH_BYTES, start, "fields' size"), Span(start, end, "fields, as msgpack")]
        return [length, *spans, Span(end, len(frame), "messages")]

    def _message(self, message: Message) -> Any:
        expiry = "ttl_ms" if "ttl_ms" in self._stack.table.message else "expires_at_ms"
        envelope = {
            "durable": message.durable,
            expiry: message.expires_at_ms,
            "delay_ms": message.deliver_at_ms,
            "deliveries": message.deliveries,
            "exchange": message.address.exchange,
            "routing_key": message.address.key,
        }
        fields = {name: value for name, value in envelope.items() if value}
        if message.priority != NO_PRIORITY:
            fields["priority"] = message.priority
        view = describe(message)
        fields |= {
            name: value for name in _SHOWN_PROPERTIES if (value := getattr(view, name)) is not None
        }
        if message.extra:
            fields |= unpack_value(message.extra)
        return shown(fields | {"body": message.body})


def _landmark(table: Table) -> re.Pattern[bytes]:
    """Return a pattern that matches where a frame of this table may begin."""
    lengths = rb"\0...\0..." if table.payload_encoding is PayloadEncoding.OPAQUE else rb"\0..."
    named = rb"(?:[\x81-\x8f]|\xde..)\xa5" + FRAME_KEY.encode()
    positional = rb"(?:[\x91-\x9f]|\xdc..)[\0-\x7f]"
    return re.compile(lengths + (named if table.layout is Layout.NAMED else positional), re.DOTALL)
