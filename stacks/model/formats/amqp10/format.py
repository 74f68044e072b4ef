# parleymq: compiled
"""The AMQP 1.0 format. The module `sections` says how its bytes are kept."""

from __future__ import annotations

import uuid
from typing import Any, Final

from librt.strings import BytesWriter

from parleymq.stacks.model.formats.headers import (
    JMS_TYPE,
    annotation_key,
    merged_headers,
    split_headers,
)
from parleymq.stacks.model.formats.value_forms import as_text, plain, plain_view, typed, wrap
from parleymq.stacks.model.formats.view import TEXT, TEXT_TYPE, VALUE, Format, View
from parleymq.stacks.model.message import AMQP10, NO_PRIORITY, Message

from . import codes, sections
from .body import read_body, write_body
from .reply_addresses import address_of_queue, queue_of
from .sections import read_section, replace_section, write_map_section
from .values import COMPOUNDS, Byte, Symbol, Timestamp, UByte, UInt, ULong
from .writer import write_composite

# These annotations have RabbitMQ's names, so that its clients find them.
EXCHANGE: Final = "x-exchange"
ROUTING_KEY: Final = "x-routing-key"
_APP_ID: Final = "x-basic-app-id"
TYPE: Final = "x-basic-type"

_MAP_MESSAGE: Final = 2
_STREAM_MESSAGE: Final = 4

_ID_TYPES: Final[frozenset[type]] = frozenset({str, bytes, ULong, uuid.UUID, type(None)})


class Amqp10Format(Format):
    def describe(self, message: Message) -> View:
        view = _unpack(message.properties)
        flat = plain_view(view)
        flat.properties = plain(merged_headers(view))
        return flat

    def read(self, message: Message) -> View:
        view = _unpack(message.properties)
        read_body(message, view)
        return view

    def write(self, view: View, message: Message) -> None:
        message.format = AMQP10
        maps = _maps(view, message)
        fields = _properties(view)
        out = BytesWriter()
        _write_header(out, message, fields)
        write_map_section(out, sections.MESSAGE_ANNOTATIONS, _typed_map(maps.annotations))
        if any(field is not None for field in fields):
            write_composite(out, sections.PROPERTIES, fields)
        write_map_section(out, sections.APPLICATION_PROPERTIES, _typed_map(maps.properties))
        message.body = write_body(view, out)
        message.properties = out.getvalue()

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        code = sections.MESSAGE_ANNOTATIONS
        annotations = read_section(message.properties, code) or {}
        for name, value in added.items():
            annotations[annotation_key(name)] = typed(value)
        out = BytesWriter()
        write_map_section(out, code, annotations)
        message.properties = replace_section(message.properties, code, out.getvalue())

    def reply_to(self, message: Message) -> str | None:
        fields = read_section(message.properties, sections.PROPERTIES)
        address = None if fields is None else fields[sections.REPLY_TO]
        return queue_of(address) if isinstance(address, str) else None

    def set_reply_to(self, message: Message, name: str) -> None:
        set_field(message, sections.PROPERTIES, sections.REPLY_TO, address_of_queue(name))

    def clear_user_id(self, message: Message) -> None:
        set_field(message, sections.PROPERTIES, sections.USER_ID, None)

    def clear_expiry(self, message: Message) -> None:
        message.expires_at_ms = 0
        set_field(message, sections.HEADER, sections.TTL, None)
        set_field(message, sections.PROPERTIES, sections.ABSOLUTE_EXPIRY_TIME, None)


AMQP10_FORMAT: Final = Amqp10Format()


def _unpack(properties: bytes) -> View:
    found = sections.sections_before_body(properties)
    view = View()
    view.exact = True
    view.properties = found.get(sections.APPLICATION_PROPERTIES)
    view.annotations = annotations = found.get(sections.MESSAGE_ANNOTATIONS)
    if sections.PROPERTIES in found:
        _read_properties(view, found[sections.PROPERTIES])
    if annotations and type(annotations.get(_APP_ID)) is str:
        view.app_id = annotations.pop(_APP_ID)
    if annotations and view.type is None and type(annotations.get(TYPE)) is str:
        view.type = annotations.pop(TYPE)
    return view


def _read_properties(view: View, fields: list[Any]) -> None:
    view.message_id = fields[sections.MESSAGE_ID]
    view.correlation_id = fields[sections.CORRELATION_ID]
    view.type = plain(fields[sections.SUBJECT])
    view.content_type = plain(fields[sections.CONTENT_TYPE])
    view.content_encoding = plain(fields[sections.CONTENT_ENCODING])
    if fields[sections.USER_ID]:
        view.user_id = fields[sections.USER_ID].decode("utf-8", "replace")
    if fields[sections.CREATION_TIME] is not None:
        view.timestamp_ms = _long(fields[sections.CREATION_TIME])
    address = fields[sections.REPLY_TO]
    if isinstance(address, str):
        view.reply_to = queue_of(address)
        if address == address_of_queue(view.reply_to):
            fields[sections.REPLY_TO] = None
    view.fields = {at: fields[at] for at in sections.UNSHARED_FIELDS if fields[at] is not None}


def _maps(view: View, message: Message) -> View:
    """Return a view that holds the application properties and annotations to be sent."""
    maps = View()
    if view.exact:
        maps.properties = view.properties
        maps.annotations = dict(view.annotations or {})
    elif view.properties:
        split_headers(maps, view.properties)
    added: dict[str, Any] = {} if view.app_id is None else {_APP_ID: view.app_id}
    if view.kind == VALUE and not view.exact and (jms_type := _jms_type(view.body)):
        added[JMS_TYPE] = wrap(Byte, jms_type)
    if message.address.exchange:
        added[EXCHANGE] = message.address.exchange
        added[ROUTING_KEY] = message.address.key
    split_headers(maps, added)
    return maps


def _jms_type(body: Any) -> int:
    """Return the JMS message type of a body, or 0.

    Without this annotation, JMS takes any map or list for an ObjectMessage.
    """
    if isinstance(body, dict) and all(type(key) is str for key in body):
        return _MAP_MESSAGE if _are_simple(body.values()) else 0
    return _STREAM_MESSAGE if isinstance(body, list) and _are_simple(body) else 0


def _are_simple(items: Any) -> bool:
    return not any(type(item) in COMPOUNDS for item in items)


def _typed_map(entries: dict[Any, Any] | None) -> dict[Any, Any] | None:
    return {key: typed(value) for key, value in entries.items()} if entries else None


def _properties(view: View) -> list[Any]:
    fields: list[Any] = [None] * sections.PROPERTY_FIELDS
    fields[sections.MESSAGE_ID] = identifier(view.message_id)
    fields[sections.CORRELATION_ID] = identifier(view.correlation_id)
    fields[sections.SUBJECT] = view.type
    if view.user_id is not None:
        fields[sections.USER_ID] = view.user_id.encode()
    if view.reply_to is not None:
        fields[sections.REPLY_TO] = address_of_queue(view.reply_to)
    # A string body needs no content type to say that it is text.
    implied = view.kind == TEXT and view.content_type == TEXT_TYPE and not view.exact
    if view.content_type is not None and not implied:
        fields[sections.CONTENT_TYPE] = Symbol(view.content_type)
    if view.content_encoding is not None:
        fields[sections.CONTENT_ENCODING] = Symbol(view.content_encoding)
    if view.timestamp_ms is not None:
        fields[sections.CREATION_TIME] = wrap(Timestamp, _long(view.timestamp_ms))
    for index, value in (view.fields or {}).items():
        fields[index] = value
    return fields


def _write_header(out: BytesWriter, message: Message, properties: list[Any]) -> None:
    fields: list[Any] = [True if message.durable else None, None, None]
    if message.priority != NO_PRIORITY:
        fields[sections.PRIORITY] = wrap(UByte, message.priority)
    if message.expires_at_ms:
        ttl_ms = max(0, message.expires_at_ms - message.arrived_at_ms)
        if ttl_ms <= codes.MAX_UINT:
            fields[sections.TTL] = wrap(UInt, ttl_ms)
        else:
            properties[sections.ABSOLUTE_EXPIRY_TIME] = wrap(Timestamp, message.expires_at_ms)
    write_composite(out, sections.HEADER, fields)


def identifier(value: Any) -> Any:
    """Convert an id of any format to one of the four types that AMQP 1.0 allows."""
    if type(value) in _ID_TYPES:
        return value
    if isinstance(value, int) and not isinstance(value, bool) and 0 <= value < 1 << 64:
        return wrap(ULong, value)
    return as_text(value)


def _long(number: Any) -> int:
    return max(-(1 << 63), min(int(number), (1 << 63) - 1))


def set_field(message: Message, code: int, index: int, value: str | None) -> None:
    fields = read_section(message.properties, code) or [None] * sections.PROPERTY_FIELDS
    if fields[index] != value:
        fields[index] = value
        message.properties = sections.with_fields(message.properties, code, fields)
