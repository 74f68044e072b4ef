# parleymq: compiled
"""Converts a value between three forms: plain Python, AMQP 1.0's types, and JSON's.

Each function takes any mixture of the first two, whose nesting has been bounded.
"""

from __future__ import annotations

import base64
import datetime
import decimal
import json
import math
import uuid
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed

from .amqp10 import values as amqp
from .amqp10.decimals import read_decimal, write_decimal
from .amqp10.values import KINDS
from .view import MAX_DEPTH, View

EPOCH: Final = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
DECIMALS: Final[frozenset[type]] = frozenset({amqp.Decimal32, amqp.Decimal64, amqp.Decimal128})

_MILLISECOND: Final = datetime.timedelta(milliseconds=1)
_FIRST_MS: Final = -62135596800000
_LAST_MS: Final = 253402300799999
_SAME_EVERYWHERE: Final[frozenset[type]] = frozenset({str, bool, type(None)})
_BASES: Final[dict[type, Any]] = {
    kind: kind.__base__ for kind in KINDS if kind is not bool and kind.__base__ is not object
}
_DUMP: Final = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


def plain(value: Any) -> Any:
    """Convert a value to plain Python, as a native client, a selector or an exchange sees it."""
    kind: Any = type(value)
    if kind is str or kind is int or kind in _SAME_EVERYWHERE:
        return value
    if kind is dict:
        entries: dict[Any, Any] = value
        return {
            key if type(key) is str else _unwrapped(key): plain(item)
            for key, item in entries.items()
        }
    if kind is list or kind is amqp.Array:
        return [plain(item) for item in value]
    if kind is amqp.Described:
        return plain(value.value)
    if kind is amqp.Pairs:
        return _by_text([(key, plain(item)) for key, item in value.items], False)
    if kind is amqp.Timestamp and _FIRST_MS <= value <= _LAST_MS:
        return EPOCH + _MILLISECOND * value
    return read_decimal(value) if kind in DECIMALS else _unwrapped(value)


def typed(value: Any) -> Any:
    """Convert a value to AMQP 1.0's types. A number that none of them can hold becomes text."""
    kind: Any = type(value)
    if kind is str or _is_small_integer(value) or kind in _SAME_EVERYWHERE:
        return value
    if kind is dict:
        entries: dict[Any, Any] = value
        if _has_plain_keys(entries):
            return {key: typed(item) for key, item in entries.items()}
        return amqp.Pairs([(typed(key), typed(item)) for key, item in entries.items()])
    if kind is list:
        return [typed(item) for item in value]
    if kind is int and not -(1 << 63) <= value < 1 << 63:
        return wrap(amqp.ULong, value) if 0 < value < 1 << 64 else digits(value)
    if kind is datetime.datetime:
        return wrap(amqp.Timestamp, (value - EPOCH) // _MILLISECOND)
    if kind is decimal.Decimal:
        return write_decimal(value) or str(value)
    if kind in KINDS or kind is amqp.Described or kind is amqp.Pairs:
        return value
    return _extension_bytes(value)


def jsonable(value: Any) -> Any:
    kind: Any = type(value)
    if kind is str or _is_small_integer(value) or kind in _SAME_EVERYWHERE:
        return value
    if kind is dict and _has_plain_keys(value):
        entries: dict[Any, Any] = value
        return {key: jsonable(item) for key, item in entries.items()}
    if kind is dict or kind is amqp.Pairs:
        return _by_text([(key, jsonable(item)) for key, item in pairs_of(value)], True)
    if kind is list or kind is amqp.Array:
        return [jsonable(item) for item in value]
    if kind is amqp.Described:
        return jsonable(value.value)
    return _json_scalar(plain(value))


def to_json(value: Any) -> str:
    return _DUMP.encode(jsonable(value))


def plain_view(view: View) -> View:
    """Return a view with only the fields that every format has, as plain values."""
    flat = View()
    flat.kind = view.kind
    flat.message_id = plain(view.message_id)
    flat.correlation_id = plain(view.correlation_id)
    flat.reply_to = view.reply_to
    flat.type = view.type
    flat.content_type = view.content_type
    flat.content_encoding = view.content_encoding
    flat.user_id = view.user_id
    flat.app_id = view.app_id
    flat.timestamp_ms = view.timestamp_ms
    return flat


def check_depth(value: object, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise PreconditionFailed(f"a value nests deeper than the limit of {MAX_DEPTH}")
    if isinstance(value, list):
        for item in value:
            check_depth(item, depth + 1)
    elif isinstance(value, dict):
        for item in value.values():
            check_depth(item, depth + 1)


def as_text(value: Any) -> str:
    """Convert a value to text, for a key of JSON or a short string of AMQP 0-9-1."""
    shown = value if type(value) is str else jsonable(value)
    return shown if isinstance(shown, str) else _DUMP.encode(shown)


def text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def digits(number: int) -> str:
    """Write an integer in decimal, or in hex if it is huge.

    Python refuses to write a huge integer in decimal, which takes quadratic time.
    """
    return str(number) if number.bit_length() < 2048 else hex(number)


def pairs_of(mapping: Any) -> Any:
    return mapping.items if type(mapping) is amqp.Pairs else mapping.items()


def wrap(kind: Any, value: object) -> Any:
    """Call `kind(value)` untyped, since compiled code would turn `ULong(1)` back into an int."""
    return kind(value)


def _is_small_integer(value: Any) -> bool:
    # After `isinstance`, compiled code would take a subclass for a plain int.
    return type(value) is int and -(1 << 53) < value < 1 << 53


def _has_plain_keys(entries: dict[Any, Any]) -> bool:
    return all(type(key) is str for key in entries)


def _unwrapped(value: Any) -> Any:
    base = _BASES.get(type(value))
    return value if base is None else base(value)


def _by_text(pairs: list[tuple[Any, Any]], for_json: bool) -> Any:
    """Return a map with its keys as text, or a list of pairs if two keys would read the same."""
    mapping = {as_text(key): item for key, item in pairs if type(key) not in amqp.COMPOUNDS}
    if len(mapping) == len(pairs):
        return mapping
    return [[jsonable(key) if for_json else plain(key), item] for key, item in pairs]


def _json_scalar(value: Any) -> Any:
    kind: Any = type(value)
    if kind is int:
        return value if value.bit_length() < 2048 else digits(value)
    if kind is float:
        return value if math.isfinite(value) else _DUMP.encode(value)
    if kind is bytes:
        return base64.b64encode(value).decode()
    if kind is datetime.datetime:
        return value.isoformat()
    if kind is str or kind is decimal.Decimal or kind is uuid.UUID:
        return str(value)
    return _json_scalar(_extension_bytes(value))


def _extension_bytes(value: Any) -> Any:
    """Return the bytes of a msgpack extension that this release does not know."""
    return value.data
