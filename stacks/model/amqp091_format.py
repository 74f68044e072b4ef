# parleymq: compiled
"""The AMQP 0-9-1 format. Properties are the flags and fields of a content header."""

from __future__ import annotations

import base64
import json
from typing import Any, Final

from librt.strings import BytesWriter, read_u64_be

from . import basic_properties as basic
from .errors import PreconditionFailed
from .field_tables import FieldReader, text_or_bytes, write_short_text, write_table
from .message import AMQP091, NO_PRIORITY, Message
from .native_format import check_depth
from .values import pack_value
from .view import DATA, TEXT, Format, View

TEXT_TYPE: Final = "text/plain; charset=utf-8"


class Amqp091Format(Format):
    def describe(self, message: Message) -> View:
        fields = basic.split_fields(message.properties)
        view = View()
        headers = fields[basic.HEADERS]
        if headers:
            view.properties = FieldReader(headers, 0, len(headers)).table()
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

    def read(self, message: Message) -> View:
        view = self.describe(message)
        is_text = (view.content_type or "").startswith("text/")
        view.body = text_or_bytes(message.body) if is_text else message.body
        view.kind = TEXT if isinstance(view.body, str) else DATA
        return view

    def write(self, view: View, message: Message) -> None:
        message.format = AMQP091
        message.body, content_type = _body(view)
        fields = [b""] * basic.FIELD_COUNT
        fields[basic.CONTENT_TYPE] = _short(view.content_type or content_type)
        fields[basic.CONTENT_ENCODING] = _short(view.content_encoding)
        if view.properties is not None:
            headers = BytesWriter()
            write_table(headers, view.properties)
            fields[basic.HEADERS] = headers.getvalue()
        fields[basic.DELIVERY_MODE] = b"\2" if message.durable else b"\1"
        if message.priority != NO_PRIORITY:
            fields[basic.PRIORITY] = message.priority.to_bytes(1, "big")
        fields[basic.CORRELATION_ID] = _short(view.correlation_id)
        fields[basic.REPLY_TO] = _short(view.reply_to)
        if message.expires_at_ms:
            fields[basic.EXPIRATION] = _short(max(0, message.expires_at_ms - message.arrived_at_ms))
        fields[basic.MESSAGE_ID] = _short(view.message_id)
        if view.timestamp_ms is not None and 0 <= view.timestamp_ms < 1 << 64:
            fields[basic.TIMESTAMP] = (view.timestamp_ms // 1000).to_bytes(8, "big")
        fields[basic.TYPE] = _short(view.type)
        fields[basic.USER_ID] = _short(view.user_id)
        fields[basic.APP_ID] = _short(view.app_id)
        message.properties = basic.join_fields(fields)

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        message.properties = basic.with_headers(message.properties, added)

    def clear_expiry(self, message: Message) -> None:
        message.expires_at_ms = 0
        message.properties = basic.with_field(message.properties, basic.EXPIRATION, b"")


AMQP091_FORMAT: Final = Amqp091Format()


def _text(field: bytes) -> str | None:
    return field[1:].decode("utf-8", "replace") if field else None


def _identifier(field: bytes) -> str | bytes | None:
    return text_or_bytes(field[1:]) if field else None


def _short(value: object) -> bytes:
    if value is None:
        return b""
    out = BytesWriter()
    if isinstance(value, bytes) and len(value) < 256:
        out.append(len(value))
        out.write(value)
    else:
        write_short_text(out, str(value))
    return out.getvalue()


def _body(view: View) -> tuple[bytes, str | None]:
    if view.kind == DATA:
        return view.body, None
    if view.kind == TEXT:
        return view.body.encode(), TEXT_TYPE
    try:
        check_depth(view.body, 1)
        text = json.dumps(view.body, ensure_ascii=False, separators=(",", ":"), default=_as_json)
    except (TypeError, ValueError, PreconditionFailed):
        return pack_value(view.body), "application/msgpack"
    return text.encode(), "application/json"


def _as_json(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
