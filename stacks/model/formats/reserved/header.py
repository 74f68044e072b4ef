# parleymq: compiled
"""The one header in which a message keeps what its consumer's format cannot express.

It is an AMQP 1.0 list, deflated, in base64. Anyone can write it, so on the way back it only gives
types to values that are still there, and restores what the consumer was never shown.
"""

from __future__ import annotations

import binascii
import zlib
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.formats.amqp10.reply_addresses import queue_of
from parleymq.stacks.model.formats.amqp10.types import decode
from parleymq.stacks.model.formats.amqp10.writer import encode
from parleymq.stacks.model.formats.headers import (
    JMS_TYPE,
    RESERVED_HEADER,
    annotation_key,
    header_name,
    is_annotation,
    merged_headers,
    split_headers,
)
from parleymq.stacks.model.formats.value_forms import plain, plain_view, typed
from parleymq.stacks.model.formats.view import DATA, TEXT, TEXT_TYPE, Format, View
from parleymq.stacks.model.message import MAX_NAME_BYTES, Message

from .body_notes import note_body, restore_body
from .number_types import restore_number_types

TOO_LARGE: Final = "too-large"

# These are the positions in the list. Stored messages use them, so they never change.
# A "shown" value reaches the consumer, but in another type; a "hidden" one does not reach it.
_BODY: Final = 0
_EXACT: Final = 1
_SHOWN_FIELDS: Final = 2
_HIDDEN_FIELDS: Final = 3
_SHOWN_PROPERTIES: Final = 4
_SHOWN_ANNOTATIONS: Final = 5
_HIDDEN_PROPERTIES: Final = 6
_HIDDEN_ANNOTATIONS: Final = 7
_FOOTER: Final = 8
_NUMBER_TYPES: Final = 9
_ITEMS: Final = 10

_FIELDS: Final = ("message_id", "correlation_id", "timestamp_ms")
_TEXT_FIELDS: Final = ("reply_to", "type", "content_type", "content_encoding", "app_id")
_ALL_FIELDS: Final[list[str]] = [*_FIELDS, *_TEXT_FIELDS]
"""A field's number is its position here. `user_id` is not among them, and must never be."""
_DEFLATE_OVER_BYTES: Final = 512
"""Shorter lists hardly shrink, and a compressor is costly to set up."""
_SHORT_CHARACTERS: Final = MAX_NAME_BYTES // 4
_SIMPLE: Final[frozenset[type]] = frozenset({str, bool, bytes, type(None)})
_MALFORMED: Final = (
    ParleyError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    zlib.error,
)


@mypyc_attr(allow_interpreted_subclasses=True)
class FlatFormat(Format):
    """A format with a single map of headers, unlike AMQP 1.0.

    The `..._as_read` methods return what a value becomes once it is written and read back.
    """

    def header_as_read(self, value: Any) -> Any:
        raise NotImplementedError

    def field_as_read(self, value: Any) -> Any:
        raise NotImplementedError

    def time_as_read(self, timestamp_ms: int) -> int | None:
        return timestamp_ms

    def keeps_number_types(self) -> bool:
        """Return False if clients choose a number's type anew when they publish it again."""
        return True

    def usual_kind(self, view: View) -> int:
        """Return the kind that this body would be read as without the reserved header."""
        return view.kind

    def decode_value(self, body: bytes) -> Any:
        raise NotImplementedError


def flat_headers(view: View, message: Message, format: FlatFormat, implied: bool) -> Any:
    """Return the headers to write, with the reserved header if anything would be lost.

    The message's body must already be written. `implied` says that the format added a content type
    which the original did not have.
    """
    headers = merged_headers(view) if view.exact else view.properties
    items: list[Any] = [None] * _ITEMS
    items[_SHOWN_FIELDS] = _changed_fields(view, format)
    items[_HIDDEN_FIELDS] = view.fields
    items[_FOOTER] = view.footer
    items[_NUMBER_TYPES] = view.number_types
    if view.exact:
        _note_entries(items, view, format)
    elif headers:
        items[_SHOWN_PROPERTIES] = {
            name: typed(value)
            for name, value in headers.items()
            if type(value) not in _SIMPLE and format.header_as_read(value) != value
        }
    # A reader would take this content type for one that was implied.
    mistakable = view.exact and view.kind == TEXT and view.content_type == TEXT_TYPE
    needed = any(items) or mistakable
    items[_BODY] = note_body(view, message.body, format.usual_kind(view), implied, needed)
    if items[_BODY] is None:
        return headers
    items[_EXACT] = view.exact
    while len(items) > 1 and not items[-1]:
        items.pop()
    return {**(headers or {}), RESERVED_HEADER: _pack([item or None for item in items], message)}


def restore(view: View, message: Message, format: FlatFormat) -> View:
    """Apply the view's reserved header. A malformed one is kept as an ordinary header."""
    headers = view.properties
    if not headers or RESERVED_HEADER not in headers:
        return view
    view.bare = False
    try:
        return _restored(view, _unpack(headers[RESERVED_HEADER], message), message, format)
    except _MALFORMED:
        return view


def _max_list_bytes(message: Message) -> int:
    """Limit the list's size before deflating, so that a small message cannot cause much work."""
    return (128 << 10) + 4 * len(message.body)


def _pack(items: list[Any], message: Message) -> str:
    data = encode(items)
    if len(data) > _max_list_bytes(message):
        return TOO_LARGE
    if len(data) > _DEFLATE_OVER_BYTES:
        deflater = zlib.compressobj(1 if len(data) < 4096 else 6, memLevel=4)
        data = min(data, deflater.compress(data) + deflater.flush(), key=len)
    return binascii.b2a_base64(data, newline=False).decode()


def _unpack(text: Any, message: Message) -> list[Any]:
    data = binascii.a2b_base64(text, strict_mode=True)
    if data.startswith(b"\x78"):
        data = zlib.decompressobj().decompress(data, _max_list_bytes(message))
    items: list[Any] = decode(data) + [None] * _ITEMS
    return items


def _as_read(name: str, value: Any, format: FlatFormat) -> Any:
    return format.time_as_read(value) if name == "timestamp_ms" else format.field_as_read(value)


def _changed_fields(view: View, format: FlatFormat) -> dict[int, Any]:
    changed = {}
    for number, name in enumerate(_ALL_FIELDS):
        value = getattr(view, name)
        if value is not None and not (type(value) is str and len(value) <= _SHORT_CHARACTERS):
            seen = _as_read(name, value, format)
            if type(seen) is not type(value) or seen != value:
                changed[number] = typed(value)
    return changed


def _note_entries(items: list[Any], view: View, format: FlatFormat) -> None:
    taken = set()
    for annotation in (True, False):
        entries = view.annotations if annotation else view.properties
        if not entries:
            continue
        shown = items[_SHOWN_ANNOTATIONS if annotation else _SHOWN_PROPERTIES] = {}
        hidden = items[_HIDDEN_ANNOTATIONS if annotation else _HIDDEN_PROPERTIES] = {}
        # When two entries map to one header name, the later entry wins.
        for key in reversed(entries):
            name = header_name(key, annotation)
            value = entries[key]
            if name is None or name in taken:
                hidden[key] = typed(value)
            elif not _survives_round_trip(name, key, value, annotation, format):
                shown[key] = typed(value)
            taken.add(name)


def _survives_round_trip(
    name: str, key: Any, value: Any, annotation: bool, format: FlatFormat
) -> bool:
    usual_key = annotation_key(name) if annotation else name
    if is_annotation(name, value) != annotation or type(key) is not type(usual_key):
        return False
    if key != usual_key:
        return False
    # `x-death` is long, and no reader depends on its exact types.
    if type(value) in _SIMPLE or name == "x-death":
        return True
    seen = format.header_as_read(value)
    return format.keeps_number_types() and encode(typed(seen)) == encode(typed(value))


def _restored(view: View, items: list[Any], message: Message, format: FlatFormat) -> View:
    restored = plain_view(view)
    restored.body = view.body
    restored.properties = view.properties
    restored.exact = bool(items[_EXACT])
    for number, value in (items[_SHOWN_FIELDS] or {}).items():
        _restore_field(restored, _ALL_FIELDS[number], value, format)
    restored.fields = _hidden_fields(restored, items[_HIDDEN_FIELDS] or {}, message)
    restored.footer = _map(items[_FOOTER])
    same_body = restore_body(restored, items[_BODY], message.body, format.decode_value)
    _restore_entries(restored, items, format)
    if not same_body and restored.annotations:
        # JMS would refuse a body that is not of the type that this names.
        restored.annotations.pop(JMS_TYPE, None)
    if restored.kind != DATA:
        encode(typed(restored.body))  # Refuses a number that is outside its type's range.
    return restored


def _restore_field(view: View, name: str, value: Any, format: FlatFormat) -> None:
    if name in _TEXT_FIELDS and type(value) is not str:
        raise TypeError(f"{name} must be text")
    if name == "timestamp_ms" and type(value) is not int:
        raise TypeError(f"{name} must be a long")
    if _as_read(name, value, format) == getattr(view, name):
        setattr(view, name, value)


def _hidden_fields(view: View, noted: dict[Any, Any], message: Message) -> dict[int, Any]:
    checked: list[Any] = [None] * sections.PROPERTY_FIELDS
    for index in sections.UNSHARED_FIELDS:
        checked[index] = noted.get(index)
    sections.check_properties(checked)
    address = checked[sections.REPLY_TO]
    if (queue_of(address) if isinstance(address, str) else None) != view.reply_to:
        checked[sections.REPLY_TO] = None
    if not message.expires_at_ms:
        checked[sections.ABSOLUTE_EXPIRY_TIME] = None
    return {index: value for index, value in enumerate(checked) if value is not None}


def _restore_entries(view: View, items: list[Any], format: FlatFormat) -> None:
    headers = dict(view.properties or {})
    del headers[RESERVED_HEADER]
    places = {name: place for place, name in enumerate(headers)}
    properties = _take_noted_entries(headers, items[_SHOWN_PROPERTIES], False, format)
    if not view.exact:
        view.properties = _in_order(headers | properties, places)
        return
    restore_number_types(headers, items[_NUMBER_TYPES] or b"")
    annotations = _take_noted_entries(headers, items[_SHOWN_ANNOTATIONS], True, format)
    view.properties = _map(items[_HIDDEN_PROPERTIES]) | properties
    view.annotations = _map(items[_HIDDEN_ANNOTATIONS]) | annotations
    split_headers(view, headers)
    view.properties = _in_order(view.properties or {}, places)


def _in_order(entries: dict[Any, Any], places: dict[Any, int]) -> dict[Any, Any] | None:
    """Restore the order of a map's entries, which is part of its meaning (AMQP 1.0, 1.6.23)."""
    return {key: entries[key] for key in sorted(entries, key=lambda k: places.get(k, -1))} or None


def _map(item: Any) -> dict[Any, Any]:
    return dict(item.items()) if item else {}


def _take_noted_entries(
    headers: dict[Any, Any], noted: Any, annotation: bool, format: FlatFormat
) -> Any:
    """Take the noted entries out of the headers. One that was changed keeps its new value."""
    entries = {}
    for key, value in (noted or {}).items():
        name = header_name(key, annotation)
        if name in headers:
            current = headers.pop(name)
            same = _same(plain(format.header_as_read(value)), plain(current))
            entries[key] = value if same else current
    return entries


def _same(one: object, other: object) -> bool:
    """Compare two values, also by their text, since NaN equals nothing."""
    return one == other or repr(one) == repr(other)
