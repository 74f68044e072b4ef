# parleymq: compiled
"""The AMQP 0-9-1 format. Properties are the flags and fields of a content header."""

from __future__ import annotations

import json
import re
from typing import Any, Final

from librt.strings import BytesWriter, read_u64_be

from parleymq.stacks.model.formats.headers import RESERVED_HEADER
from parleymq.stacks.model.formats.reserved.header import (
    TOO_LARGE,
    FlatFormat,
    flat_headers,
    restore,
)
from parleymq.stacks.model.formats.value_forms import as_text, text_or_bytes, to_json
from parleymq.stacks.model.formats.view import DATA, IMPLIED_TYPES, TEXT, USUAL, View
from parleymq.stacks.model.message import AMQP091, NO_PRIORITY, Message

from . import basic_properties as basic
from .field_tables import FieldReader, write_field, write_short_text, write_table

_MAY_BE_UTF8: Final = re.compile(r'text/(?!.*charset="?+(?!utf-?8|us-ascii))', re.IGNORECASE)
_HEADERS_DROPPED: Final = f"{TOO_LARGE}; headers were left out"


class Amqp091Format(FlatFormat):
    def describe(self, message: Message) -> View:
        return _unpack(message.properties, False)

    def read(self, message: Message) -> View:
        view = _unpack(message.properties, True)
        is_text = view.content_type is not None and bool(_MAY_BE_UTF8.match(view.content_type))
        view.body = text_or_bytes(message.body) if is_text else message.body
        view.kind = TEXT if isinstance(view.body, str) else DATA
        view.bare = is_text == (view.kind == TEXT)
        return restore(view, message, self)

    def write(self, view: View, message: Message) -> None:
        message.format = AMQP091
        message.body, needs_type = _body(view)
        fields = [b""] * basic.FIELD_COUNT
        implied = view.content_type is None and needs_type
        content_type = IMPLIED_TYPES[view.kind] if implied else view.content_type
        fields[basic.CONTENT_TYPE] = _short_string(content_type)
        fields[basic.CONTENT_ENCODING] = _short_string(view.content_encoding)
        headers = flat_headers(view, message, self, implied)
        if headers is not None:
            table = BytesWriter()
            write_table(table, headers)
            fields[basic.HEADERS] = table.getvalue()
        fields[basic.DELIVERY_MODE] = b"\2" if message.durable else b"\1"
        if message.priority != NO_PRIORITY:
            fields[basic.PRIORITY] = message.priority.to_bytes(1, "big")
        fields[basic.CORRELATION_ID] = _short_string(view.correlation_id)
        fields[basic.REPLY_TO] = _short_string(view.reply_to)
        if message.expires_at_ms:
            fields[basic.EXPIRATION] = _short_string(
                max(0, message.expires_at_ms - message.arrived_at_ms)
            )
        fields[basic.MESSAGE_ID] = _short_string(view.message_id)
        if view.timestamp_ms is not None and 0 <= view.timestamp_ms < 1 << 64:
            fields[basic.TIMESTAMP] = (view.timestamp_ms // 1000).to_bytes(8, "big")
        fields[basic.TYPE] = _short_string(view.type)
        fields[basic.USER_ID] = _short_string(view.user_id)
        fields[basic.APP_ID] = _short_string(view.app_id)
        message.properties = basic.join_fields(fields)

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        message.properties = basic.with_headers(message.properties, added)

    def reply_to(self, message: Message) -> str | None:
        if not message.properties[0] << 8 & basic.FIRST_FLAG >> basic.REPLY_TO:
            return None
        return _text(basic.split_fields(message.properties)[basic.REPLY_TO])

    def set_reply_to(self, message: Message, name: str) -> None:
        message.properties = basic.with_field(
            message.properties, basic.REPLY_TO, _short_string(name)
        )

    def clear_user_id(self, message: Message) -> None:
        message.properties = basic.with_field(message.properties, basic.USER_ID, b"")

    def shrink(self, message: Message, max_bytes: int) -> None:
        """Drop the contents of the reserved header first, and then the largest other headers."""
        sizes = basic.header_sizes(message.properties)
        if sizes.pop(RESERVED_HEADER, 0):
            self.annotate(message, {RESERVED_HEADER: TOO_LARGE})
        if len(message.properties) <= max_bytes:
            return
        self.annotate(message, {RESERVED_HEADER: _HEADERS_DROPPED})
        excess = len(message.properties) - max_bytes
        left_out = set()
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if excess > 0:
                excess -= sizes[name]
                left_out.add(name)
        message.properties = basic.without_headers(message.properties, left_out)

    def clear_expiry(self, message: Message) -> None:
        message.expires_at_ms = 0
        message.properties = basic.with_field(message.properties, basic.EXPIRATION, b"")

    def header_as_read(self, value: Any) -> Any:
        out = BytesWriter()
        write_field(out, value)
        reader = FieldReader(out.getvalue(), 0, len(out))
        reader.exact = True
        return reader.value(0)

    def field_as_read(self, value: Any) -> Any:
        return _identifier(_short_string(value))

    def time_as_read(self, timestamp_ms: int) -> int | None:
        return timestamp_ms - timestamp_ms % 1000 if timestamp_ms >= 0 else None

    def keeps_number_types(self) -> bool:
        return False

    def usual_kind(self, view: View) -> int:
        if view.content_type is None:
            return TEXT if view.kind == TEXT else DATA
        return TEXT if _MAY_BE_UTF8.match(view.content_type) else DATA

    def decode_value(self, body: bytes) -> Any:
        return json.loads(body) if body else None


AMQP091_FORMAT: Final = Amqp091Format()


def _unpack(properties: bytes, exact: bool) -> View:
    fields = basic.split_fields(properties)
    view = View()
    headers = fields[basic.HEADERS]
    if headers:
        reader = FieldReader(headers, 0, len(headers))
        reader.exact = exact
        view.properties = reader.table()
    view.message_id = _identifier(fields[basic.MESSAGE_ID])
    view.correlation_id = _identifier(fields[basic.CORRELATION_ID])
    view.reply_to = _text(fields[basic.REPLY_TO])
    view.type = _text(fields[basic.TYPE])
    view.content_type = _text(fields[basic.CONTENT_TYPE])
    view.content_encoding = _text(fields[basic.CONTENT_ENCODING])
    view.user_id = _text(fields[basic.USER_ID])
    view.app_id = _text(fields[basic.APP_ID])
    if fields[basic.TIMESTAMP]:
        seconds: int = read_u64_be(fields[basic.TIMESTAMP], 0)
        view.timestamp_ms = seconds * 1000
    return view


def _text(field: bytes) -> str | None:
    return field[1:].decode("utf-8", "replace") if field else None


def _identifier(field: bytes) -> str | bytes | None:
    return text_or_bytes(field[1:]) if field else None


def _short_string(value: object) -> bytes:
    if value is None:
        return b""
    out = BytesWriter()
    if isinstance(value, bytes) and len(value) < 256:
        out.append(len(value))
        out.write(value)
    else:
        write_short_text(out, as_text(value))
    return out.getvalue()


def _body(view: View) -> tuple[bytes, bool]:
    """Return the body's bytes, and whether a consumer needs a content type to read them."""
    if view.kind == DATA:
        return view.body, view.section != USUAL or bool(view.section_sizes)
    if view.kind == TEXT:
        return view.body.encode(), True
    if view.exact and view.body is None:
        # This is how AMQP 1.0 clients say that there is no body.
        return b"", False
    return to_json(view.body).encode(), True
