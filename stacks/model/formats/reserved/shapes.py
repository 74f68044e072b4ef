# parleymq: compiled
"""A shape records a body's types, so that they can be restored after JSON or msgpack.

A shape has one type code for each value, in the order in which they are written.
"""

from __future__ import annotations

import base64
import datetime
import decimal
import math
import uuid
from typing import Any, Final

from librt.strings import BytesWriter

from parleymq.stacks.model.formats.amqp10 import codes
from parleymq.stacks.model.formats.amqp10 import values as amqp
from parleymq.stacks.model.formats.amqp10.types import Decoder, map_of
from parleymq.stacks.model.formats.amqp10.values import KINDS
from parleymq.stacks.model.formats.amqp10.writer import write_value
from parleymq.stacks.model.formats.value_forms import DECIMALS, pairs_of, typed
from parleymq.stacks.model.formats.view import MAX_DEPTH

_AS_SEEN: Final = 0x01
_LITERAL: Final = 0x02
"""The value itself follows, since no code would bring it back exactly."""
_UNTYPED: Final = bytes([_AS_SEEN, codes.LIST32, codes.MAP32])

_KIND_OF: Final[dict[int, Any]] = {own[-1]: kind for kind, own in KINDS.items()}
_CODE_OF: Final[dict[Any, int]] = {
    **{kind: own[-1] for kind, own in KINDS.items()},
    **dict.fromkeys([type(None), bool, int, str], _AS_SEEN),
    **dict.fromkeys([*DECIMALS, decimal.Decimal], _LITERAL),
    datetime.datetime: codes.TIMESTAMP,
}


def shape_of(value: Any) -> bytes:
    """Return a value's shape, which is empty if the value has only the types of JSON."""
    out = BytesWriter()
    _write(out, value)
    shape = out.getvalue()
    return shape if shape.strip(_UNTYPED) else b""


def reshape(seen: Any, shape: bytes) -> Any:
    """Give a decoded value the types of a shape, or raise if the shape does not fit.

    Numbers are not checked against the range of their type.
    """
    return _read(seen, Decoder(shape, 0, len(shape)), 0) if shape else seen


def _write(out: BytesWriter, value: Any) -> None:
    kind: Any = type(value)
    if kind is str or kind is int:
        out.append(_AS_SEEN)
    elif kind is list:
        out.append(codes.LIST32)
        for item in value:
            _write(out, item)
    elif kind is dict or kind is amqp.Pairs:
        out.append(codes.MAP32)
        for key, item in pairs_of(value):
            _write_leaf(out, _CODE_OF[type(key)] if isinstance(key, str) else _LITERAL, key)
            _write(out, item)
    elif kind is amqp.Described:
        _write_with(out, codes.DESCRIBED, value.descriptor)
        _write(out, value.value)
    elif kind is amqp.Array:
        _write_with(out, codes.ARRAY32, amqp.Array(value.kind, [], value.descriptors))
        for item in value:
            _write(out, item)
    elif kind is float and math.isfinite(value):
        out.append(_AS_SEEN)
    else:
        _write_leaf(out, _CODE_OF.get(kind, codes.BINARY32), value)


def _write_leaf(out: BytesWriter, code: int, value: Any) -> None:
    if code == _LITERAL:
        _write_with(out, code, typed(value))
    else:
        out.append(code)


def _write_with(out: BytesWriter, code: int, value: Any) -> None:
    out.append(code)
    write_value(out, value)


def _read(seen: Any, shape: Decoder, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError("the shape nests too deeply")
    code = shape.octet()
    if code == _AS_SEEN:
        return seen
    if code == _LITERAL:
        return shape.value()
    if code == codes.LIST32:
        return [_read(item, shape, depth + 1) for item in seen]
    if code == codes.MAP32:
        pairs = seen.items() if isinstance(seen, dict) else seen
        return map_of([_read(part, shape, depth + 1) for pair in pairs for part in pair])
    if code == codes.DESCRIBED:
        descriptor = shape.value()
        return amqp.Described(descriptor, _read(seen, shape, depth + 1))
    if code == codes.ARRAY32:
        empty = shape.value()
        items = [_read(item, shape, depth + 1) for item in seen]
        if any((dict if type(item) is amqp.Pairs else type(item)) != empty.kind for item in items):
            raise ValueError("an item is not of its array's type")
        return amqp.Array(empty.kind, items, empty.descriptors)
    return _retyped(seen, _KIND_OF[code])


def _retyped(seen: Any, kind: Any) -> Any:
    if kind in DECIMALS or kind in amqp.COMPOUNDS:
        raise ValueError("no shape has this code")
    is_text = isinstance(seen, str)
    if kind is bytes:
        return base64.b64decode(seen) if is_text else b"" + seen
    if kind is uuid.UUID:
        return uuid.UUID(str(seen))
    if kind is amqp.Timestamp:
        return kind(typed(datetime.datetime.fromisoformat(seen) if is_text else seen))
    return kind(seen)
