# parleymq: compiled
"""Converts between a frame's headers and a message's properties, which are AMQP 0-9-1's."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import BytesWriter

from parleymq.stacks.model.errors import LimitExceeded, ProtocolError
from parleymq.stacks.model.formats.amqp091 import basic_properties as basic
from parleymq.stacks.model.formats.amqp091.field_tables import FieldReader, write_table
from parleymq.stacks.model.formats.value_forms import as_text
from parleymq.stacks.model.message import (
    AMQP091,
    MAX_NAME_BYTES,
    NO_PRIORITY,
    Address,
    Message,
    moment_after,
    pack_name,
)

from .destinations import reply_to_header
from .frames import Frame

_TEXT_FIELDS: Final = {
    "content-type": basic.CONTENT_TYPE,
    "content-encoding": basic.CONTENT_ENCODING,
    "correlation-id": basic.CORRELATION_ID,
    "reply-to": basic.REPLY_TO,
    "expiration": basic.EXPIRATION,
    "amqp-message-id": basic.MESSAGE_ID,
    "type": basic.TYPE,
    "user-id": basic.USER_ID,
    "app-id": basic.APP_ID,
}
_PROTOCOL_HEADERS: Final = frozenset(
    (
        *_TEXT_FIELDS,
        *("persistent", "priority", "timestamp", "destination", "content-length", "receipt"),
        *("transaction", "message-id", "subscription", "ack", "redelivered"),
    )
)
_NO_TTL: Final = -1
_MAX_PRIORITY: Final = 255


class Properties:
    """What the headers of a SEND say of its message."""

    def __init__(self, frame: Frame, reply_to: str | None) -> None:
        """`reply_to` takes the place of the frame's own."""
        if "message-id" in frame.headers:
            raise ProtocolError("a SEND may not have a message-id; use amqp-message-id")
        self._durable: Final = frame.flag("persistent", True)
        self._priority: Final = min(frame.number("priority", NO_PRIORITY), _MAX_PRIORITY)
        self._ttl_ms: Final = frame.number("expiration", _NO_TTL)
        fields = [b""] * basic.FIELD_COUNT
        own: dict[Any, Any] = {}
        for name, value in frame.headers.items():
            if name in _TEXT_FIELDS:
                fields[_TEXT_FIELDS[name]] = _short(name, value)
            elif name not in _PROTOCOL_HEADERS:
                _short("a header's name", name)
                own[name] = value
        if own:
            table = BytesWriter()
            write_table(table, own)
            fields[basic.HEADERS] = table.getvalue()
        if reply_to is not None:
            fields[basic.REPLY_TO] = _short("reply-to", reply_to)
        if self._ttl_ms != _NO_TTL:
            fields[basic.EXPIRATION] = pack_name(str(self._ttl_ms))
        if self._priority != NO_PRIORITY:
            fields[basic.PRIORITY] = self._priority.to_bytes(1, "big")
        if "timestamp" in frame.headers:
            fields[basic.TIMESTAMP] = frame.number("timestamp", 0).to_bytes(8, "big")
        fields[basic.DELIVERY_MODE] = b"\2" if self._durable else b"\1"
        self.packed: Final = basic.join_fields(fields)
        self.expires: Final = self._ttl_ms != _NO_TTL

    def message(self, body: bytes, address: Address, now_ms: int) -> Message:
        message = Message(AMQP091, self.packed, body, address)
        message.durable, message.priority = self._durable, self._priority
        if self.expires:
            message.expires_at_ms = moment_after(now_ms, self._ttl_ms)
        return message


def headers_of(properties: bytes) -> dict[str, str]:
    """Return the headers for these properties. A publisher cannot forge those of the protocol."""
    fields = basic.split_fields(properties)
    headers: dict[str, str] = {}
    for name, index in _TEXT_FIELDS.items():
        if fields[index]:
            headers[name] = fields[index][1:].decode("utf-8", "replace")
    if "reply-to" in headers:
        headers["reply-to"] = reply_to_header(headers["reply-to"])
    if fields[basic.DELIVERY_MODE] == b"\2":
        headers["persistent"] = "true"
    if fields[basic.PRIORITY]:
        headers["priority"] = str(fields[basic.PRIORITY][0])
    if fields[basic.TIMESTAMP]:
        headers["timestamp"] = str(int.from_bytes(fields[basic.TIMESTAMP], "big"))
    table = fields[basic.HEADERS]
    if table:
        for name, value in FieldReader(table, 0, len(table)).table().items():
            # STOMP 1.0 trims names, so a padded one could pass for the protocol's.
            if value is not None and name and name.strip(" \r\n\0:") not in _PROTOCOL_HEADERS:
                headers[name] = as_text(value)
    return headers


def _short(what: str, text: str) -> bytes:
    if len(text.encode()) > MAX_NAME_BYTES:
        raise LimitExceeded(f"{what} is limited to {MAX_NAME_BYTES} bytes")
    return pack_name(text)
