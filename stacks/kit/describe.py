"""Any table stack for the trace viewer, through the codec that the router runs."""

import re
from typing import Any, Final

import attrs

from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.message import NO_PRIORITY, Message
from parleymq.stacks.model.ports.description import (
    EVERY_LATER,
    Deliveries,
    Describer,
    Description,
    Span,
    mask,
    shown,
)
from parleymq.stacks.model.values import unpack_value
from parleymq.stacks.smqp.engine.features import ClientStack

from .codec import LENGTH_BYTES, Codec
from .table import FRAME_KEY, Carriage, Layout, Table, TableStack

_SECRETS: Final = ("response", "proof", "data", "parts")
"""Logins, and what is tunnelled unread: that may hold a login or the store's users."""
_MAX_CREDIT: Final = 1 << 62
_VIEWED: Final = (
    "message_id", "correlation_id", "reply_to", "type", "content_type", "content_encoding",
    "user_id", "app_id", "timestamp_ms", "properties",
)  # fmt: skip


@attrs.define
class _Link:
    label: str
    session: str = ""
    acknowledges: bool | None = None
    credit: int | None = None


class TableDescriber(Describer):
    def __init__(self, stack: TableStack) -> None:
        self.landmark = _landmark(stack.table)
        self._stack = stack
        self._codec = Codec(stack.table)
        self._links: dict[tuple[str, int], _Link] = {}

    def measure(self, data: bytes, position: int) -> int:
        if len(data) - position < LENGTH_BYTES:
            return 0
        return LENGTH_BYTES + int.from_bytes(data[position : position + LENGTH_BYTES])

    def describe(self, frame: bytes, up: bool) -> Description:
        decoded = self._codec.decode(frame, LENGTH_BYTES, len(frame), 0)
        fields = decoded.fields
        if decoded.name == "sealed" and "data" in fields:
            return Description("sealed", {"encrypted": f"{len(fields['data'])} bytes"}, frame)
        frame = mask(frame, fields, ("payload",) if decoded.name == "datagram" else _SECRETS)
        told = Description(decoded.name, shown(fields), frame)
        if decoded.messages:
            told.fields["messages"] = [self._message(message) for message in decoded.messages]
        if told.name == "closed":
            told.ends = "connection"
            told.error = (
                f"{fields['code']} {fields.get('reason', '')}" if fields.get("code") else ""
            )
        elif isinstance(self._stack, ClientStack):
            self._follow(told, len(decoded.messages))
        return told

    def spans(self, frame: bytes) -> list[Span]:
        length = Span(0, LENGTH_BYTES, "frame size")
        if self._stack.table.carriage is Carriage.INLINE:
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
        fields |= {name: value for name in _VIEWED if (value := getattr(view, name)) is not None}
        if message.extra:
            fields |= unpack_value(message.extra)
        return shown(fields | {"body": message.body})

    def _follow(self, told: Description, count: int) -> None:
        """What the frames of the client family mean."""
        name, fields = told.name, told.fields
        if "session" in fields:
            told.session = f"session {fields['session']}"
        role = "producer" if "producer" in fields else "consumer"
        if role in fields:
            key = (role, fields[role])
            label = f"{role} {fields[role]}"
            if name == f"open_{role}":
                acknowledges = not (fields.get("no_ack") or fields.get("browse"))
                label = f"{label} of {fields['destination']}"
                self._links[key] = _Link(label, told.session, acknowledges)
            link = self._links.get(key) or _Link(label)
            told.link, told.session = link.label, link.session
            if role == "consumer":
                _follow_consumer(told, link, count)
            if name == f"close_{role}":
                self._links.pop(key, None)
        if name == "send":
            told.sends = Deliveries("sent", fields["sequence"], fields["sequence"] + count - 1)
            # A client may leave without waiting for the confirms of what it need not keep.
            told.owed = any(message.get("durable") for message in fields.get("messages", ()))
        elif name in ("confirm", "refuse"):
            last = fields["sequence"]
            told.settles = Deliveries("sent", 0 if name == "confirm" else last, last)
        elif name == "close":
            told.ends = "connection"
        elif name == "close_session":
            told.ends = "session"


def _follow_consumer(told: Description, link: _Link, count: int) -> None:
    fields = told.fields
    series = fields["consumer"]
    match told.name:
        case "credit" if link.acknowledges is not None:
            told.credit = link.credit = min((link.credit or 0) + fields["count"], _MAX_CREDIT)
        case "deliver":
            if link.credit is not None:
                told.credit = link.credit = link.credit - count
            if link.acknowledges is not False:
                told.sends = Deliveries(series, fields["tag"], fields["tag"] + count - 1)
                told.owed = link.acknowledges is True
        case "ack" | "release":
            told.settles = Deliveries(series, fields["first"], fields["last"])
        case "reject":
            told.settles = Deliveries(series, fields["tag"], fields["tag"])
        case "recover":
            told.settles, link.credit = Deliveries(series, 0, EVERY_LATER), 0
        case "close_consumer":
            # What was only prefetched is given back by this frame.
            told.settles, told.ends = Deliveries(series, fields["seen"] + 1, EVERY_LATER), "link"
        case "cancelled":
            told.ends, told.error = "link", f"{fields['code']} {fields['reason']}"


def _landmark(table: Table) -> re.Pattern[bytes]:
    lengths = rb"\0...\0..." if table.carriage is Carriage.OPAQUE else rb"\0..."
    named = rb"(?:[\x81-\x8f]|\xde..)\xa5" + FRAME_KEY.encode()
    positional = rb"(?:[\x91-\x9f]|\xdc..)[\0-\x7f]"
    return re.compile(lengths + (named if table.layout is Layout.NAMED else positional), re.DOTALL)
