# parleymq: compiled
"""The native format. Properties are empty or one msgpack map, whose unknown keys are ignored."""

from __future__ import annotations

from typing import Any, Final

from parleymq.negotiation.unpacking import MAX_ITEMS
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.reserved.header import FlatFormat, flat_headers, restore
from parleymq.stacks.model.formats.value_forms import check_depth, plain, plain_view
from parleymq.stacks.model.formats.view import DATA, TEXT, VALUE, View
from parleymq.stacks.model.message import NATIVE, Message
from parleymq.stacks.model.values import pack_value, unpack_value


class NativeFormat(FlatFormat):
    def describe(self, message: Message) -> View:
        return unpack_properties(message.properties)

    def read(self, message: Message) -> View:
        view = unpack_properties(message.properties)
        try:
            view.body = unpack_body(view.kind, message.body, MAX_ITEMS)
            check_depth(view.body, 0)
            view.bare = view.kind != VALUE
        except (ValueError, PreconditionFailed):
            # The router never looks into a body on its way in, so it may not match its kind.
            if view.kind == VALUE:
                view.content_type = view.content_type or "application/msgpack"
            view.kind = DATA
            view.body = message.body
        return restore(view, message, self)

    def write(self, view: View, message: Message) -> None:
        message.format = NATIVE
        message.body = pack_body(view.kind, plain(view.body))
        flat = plain_view(view)
        flat.properties = plain(flat_headers(view, message, self, False))
        message.properties = pack_properties(flat)

    def reply_to(self, message: Message) -> str | None:
        return self.describe(message).reply_to if b"reply_to" in message.properties else None

    def set_reply_to(self, message: Message, name: str) -> None:
        _set_field(message, "reply_to", name)

    def clear_user_id(self, message: Message) -> None:
        _set_field(message, "user_id", None)

    def header_as_read(self, value: Any) -> Any:
        return plain(value)

    def field_as_read(self, value: Any) -> Any:
        return plain(value)

    def decode_value(self, body: bytes) -> Any:
        return unpack_value(body, MAX_ITEMS)

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        fields = unpack_value(message.properties) if message.properties else {}
        fields["properties"] = (fields.get("properties") or {}) | added
        message.properties = pack_value(fields)


NATIVE_FORMAT: Final = NativeFormat()


def kind_of(body: object) -> int:
    if isinstance(body, bytes):
        return DATA
    if isinstance(body, str):
        return TEXT
    return DATA if isinstance(body, bytearray | memoryview) else VALUE


def pack_body(kind: int, body: Any) -> bytes:
    if kind == DATA:
        return body if isinstance(body, bytes) else bytes(body)
    if kind == TEXT:
        text: str = body
        return text.encode()
    return pack_value(body)


def unpack_body(kind: int, body: bytes, max_items: int | None = None) -> Any:
    if kind == TEXT:
        return body.decode()
    return unpack_value(body, max_items) if kind == VALUE else body


def pack_properties(view: View) -> bytes:
    fields: dict[str, object] = {}
    _put_if_set(fields, "kind", None if view.kind == DATA else view.kind)
    _put_if_set(fields, "properties", view.properties)
    _put_if_set(fields, "message_id", view.message_id)
    _put_if_set(fields, "correlation_id", view.correlation_id)
    _put_if_set(fields, "reply_to", view.reply_to)
    _put_if_set(fields, "type", view.type)
    _put_if_set(fields, "content_type", view.content_type)
    _put_if_set(fields, "content_encoding", view.content_encoding)
    _put_if_set(fields, "user_id", view.user_id)
    _put_if_set(fields, "app_id", view.app_id)
    _put_if_set(fields, "timestamp_ms", view.timestamp_ms)
    return pack_value(fields) if fields else b""


def unpack_properties(data: bytes) -> View:
    view = View()
    if not data:
        return view
    try:
        fields = unpack_value(data, MAX_ITEMS)
    except ValueError as error:
        raise PreconditionFailed(f"the message's properties are {error}") from error
    if not isinstance(fields, dict):
        raise PreconditionFailed("the message's properties are not a map")
    kind = _typed(fields, "kind", int)
    view.kind = kind if kind in (TEXT, VALUE) else DATA
    view.properties = _typed(fields, "properties", dict)
    view.message_id = fields.get("message_id")
    view.correlation_id = fields.get("correlation_id")
    view.reply_to = _typed(fields, "reply_to", str)
    view.type = _typed(fields, "type", str)
    view.content_type = _typed(fields, "content_type", str)
    view.content_encoding = _typed(fields, "content_encoding", str)
    view.user_id = _typed(fields, "user_id", str)
    view.app_id = _typed(fields, "app_id", str)
    view.timestamp_ms = _typed(fields, "timestamp_ms", int)
    return view


def check_properties(data: bytes) -> View:
    """Read properties that are about to be published, and refuse what others could not read."""
    view = unpack_properties(data)
    if view.properties:
        for name, value in view.properties.items():
            _check_name(name)
            check_depth(value, 1)
    check_depth(view.message_id, 1)
    check_depth(view.correlation_id, 1)
    return view


def _set_field(message: Message, name: str, value: str | None) -> None:
    fields = unpack_value(message.properties) if message.properties else {}
    message.properties = pack_value(fields | {name: value})


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise PreconditionFailed(f"a property's name must be text, not {name!r}")


def _put_if_set(fields: dict[str, object], name: str, value: object) -> None:
    if value is not None:
        fields[name] = value


def _typed(fields: dict[Any, Any], name: str, kind: type) -> Any:
    value = fields.get(name)
    if value is not None and type(value) is not kind:
        raise PreconditionFailed(f"the message's {name} must be of type {kind.__name__}")
    return value
