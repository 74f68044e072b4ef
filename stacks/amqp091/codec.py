# parleymq: compiled
"""Encodes and decodes any method. Publish, deliver and ack have faster code elsewhere too."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import BytesWriter, write_u16_be, write_u32_be, write_u64_be

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp091.field_tables import (
    FieldReader,
    write_long_bytes,
    write_short_text,
    write_table,
)

from .methods import METHODS

_TYPES: Final = ("bit", "octet", "short", "long", "longlong", "name", "bytes", "table")
_BIT: Final = 0
_OCTET: Final = 1
_SHORT: Final = 2
_LONG: Final = 3
_LONGLONG: Final = 4
_NAME: Final = 5
_BYTES: Final = 6


class Method:
    def __init__(self, class_id: int, method_id: int, name: str, fields: str) -> None:
        self.id = class_id << 16 | method_id
        self.name = name
        pairs = [field.split(":") for field in fields.split()]
        self.fields = [(pair[0], _TYPES.index(pair[1])) for pair in pairs]


BY_NAME: Final = {row[2]: Method(row[0], row[1], row[2], row[3]) for row in METHODS}
BY_ID: Final = {method.id: method for method in BY_NAME.values()}


def decode(data: bytes, start: int, end: int) -> tuple[Method, dict[str, Any]]:
    reader = FieldReader(data, start, end)
    id = reader.long()
    method = BY_ID.get(id)
    if method is None:
        raise ProtocolError(f"there is no method {id & 0xFFFF} of class {id >> 16}")
    fields: dict[str, Any] = {}
    bits = 0
    next_bit = 0
    for name, kind in method.fields:
        if kind == _BIT:
            if not next_bit:
                bits, next_bit = reader.octet(), 1
            fields[name] = bits & next_bit != 0
            next_bit <<= 1
        else:
            next_bit = 0
            fields[name] = _read(reader, name, kind)
    if reader.position != end:
        raise ProtocolError(f"bytes are left over after {method.name}")
    return method, fields


def encode(name: str, fields: dict[str, Any]) -> bytes:
    """Return a method frame's payload. A field that is not given is zero or empty."""
    method = BY_NAME[name]
    out = BytesWriter()
    write_u32_be(out, method.id)
    next_bit = 0
    for field, kind in method.fields:
        value = fields.get(field)
        if kind == _BIT:
            if not next_bit:
                out.append(0)
                next_bit = 1
            if value:
                bits: int = out[len(out) - 1]
                out[len(out) - 1] = bits | next_bit
            next_bit <<= 1
        else:
            next_bit = 0
            _write(out, kind, value)
    return out.getvalue()


def strict_name(data: bytes, field: str) -> str:
    """Decode a name strictly, so that two different byte strings never become one name."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ProtocolError(f"the field {field!r} is not UTF-8 text") from None


def _read(reader: FieldReader, name: str, kind: int) -> object:
    if kind == _NAME:
        return reader.short_text() if name == "text" else strict_name(reader.short_bytes(), name)
    if kind == _OCTET:
        return reader.octet()
    if kind == _SHORT:
        return reader.short()
    if kind == _LONG:
        return reader.long()
    if kind == _LONGLONG:
        return reader.longlong()
    return reader.long_bytes() if kind == _BYTES else reader.table()


def _write(out: BytesWriter, kind: int, value: Any) -> None:
    if kind == _NAME:
        write_short_text(out, value or "")
    elif kind == _OCTET:
        out.append(value or 0)
    elif kind == _SHORT:
        write_u16_be(out, value or 0)
    elif kind == _LONG:
        write_u32_be(out, value or 0)
    elif kind == _LONGLONG:
        write_u64_be(out, value or 0)
    elif kind == _BYTES:
        write_long_bytes(out, value or b"")
    else:
        write_table(out, value or {})
