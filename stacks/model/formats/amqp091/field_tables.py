# parleymq: compiled
"""AMQP 0-9-1 field tables, with the type codes of the errata that real clients follow."""

from __future__ import annotations

import datetime
import decimal
from typing import Any, Final

from librt.strings import (
    BytesWriter,
    read_f32_be,
    read_f64_be,
    read_i8,
    read_i16_be,
    read_i32_be,
    read_i64_be,
    read_u16_be,
    read_u32_be,
    read_u64_be,
    write_f32_be,
    write_f64_be,
    write_i32_be,
    write_i64_be,
    write_u32_be,
)

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp10 import values as amqp
from parleymq.stacks.model.formats.value_forms import EPOCH, as_text, plain, text_or_bytes
from parleymq.stacks.model.formats.view import MAX_DEPTH
from parleymq.stacks.model.message import MAX_NAME_BYTES

_LAST_SECOND: Final = 253402300799

_SIZED: Final[dict[Any, tuple[int, int, bool]]] = {
    amqp.Byte: (ord("b"), 1, True),
    amqp.UByte: (ord("B"), 1, False),
    amqp.Short: (ord("s"), 2, True),
    amqp.UShort: (ord("u"), 2, False),
    amqp.Int: (ord("I"), 4, True),
    amqp.UInt: (ord("i"), 4, False),
}
"""For each integer type: its field code, its size in bytes, and whether it is signed."""
_KIND_OF: Final[dict[int, Any]] = {
    **{layout[0]: kind for kind, layout in _SIZED.items()},
    ord("U"): amqp.Short,
    ord("f"): amqp.Float,
}
_PLAIN_SIZES: Final = {"V": 0, "tbB": 1, "sUu": 2, "Iif": 4, "D": 5, "lLdT": 8}
_VARIES: Final = 255
_SIZE_BY_CODE: Final = bytes(
    [
        max([size for codes, size in _PLAIN_SIZES.items() if chr(code) in codes], default=_VARIES)
        for code in range(256)
    ]
)


class FieldNames:
    """A set of names to look for in a table. Most other names are ruled out by their length."""

    def __init__(self, names: list[str]) -> None:
        self.by_bytes = {name.encode(): name for name in names}
        sizes = {len(name) for name in self.by_bytes}
        self.has_size = bytes([size in sizes for size in range(MAX_NAME_BYTES + 1)])


class FieldReader:
    """Reads values from `data`, and never past `end`."""

    def __init__(self, data: bytes, position: int, end: int) -> None:
        self.data = data
        self.position = position
        self.end = end
        self.exact = False
        """Whether numbers keep their width, by being read as the types of `amqp10.values`."""

    def skip(self, size: int) -> int:
        """Pass over some bytes, and return where they began."""
        start = self.position
        if start + size > self.end:
            raise ProtocolError("a field runs past the end of its frame")
        self.position = start + size
        return start

    def octet(self) -> int:
        return self.data[self.skip(1)]

    def short(self) -> int:
        return read_u16_be(self.data, self.skip(2))

    def long(self) -> int:
        return read_u32_be(self.data, self.skip(4))

    def longlong(self) -> int:
        return read_u64_be(self.data, self.skip(8))

    def short_bytes(self) -> bytes:
        start = self.skip(self.octet())
        return self.data[start : self.position]

    def long_bytes(self) -> bytes:
        start = self.skip(self.long())
        return self.data[start : self.position]

    def short_text(self) -> str:
        return self.short_bytes().decode("utf-8", "replace")

    def table(self, depth: int = 0) -> dict[str, Any]:
        outer = self._enter(depth)
        table: dict[str, Any] = {}
        while self.position < self.end:
            name = self.short_text()
            table[name] = self.value(depth + 1)
        self.end = outer
        return table

    def entries(self) -> list[tuple[str, bytes]]:
        """Return the name of each entry of a table, with the bytes that the entry was sent in."""
        outer = self._enter(0)
        entries = []
        while self.position < self.end:
            start = self.position
            name = self.short_text()
            self.skip_value(1)
            entries.append((name, self.data[start : self.position]))
        self.end = outer
        return entries

    def seek_entry(self, names: FieldNames) -> str | None:
        """Within a table, go to the value of the next entry that has one of the names."""
        has_size = names.has_size
        while self.position < self.end:
            size = self.octet()
            start = self.skip(size)
            if has_size[size]:
                name = names.by_bytes.get(self.data[start : self.position])
                if name is not None:
                    return name
            self.skip_value(1)
        return None

    def skip_value(self, depth: int) -> None:
        """Check a value without building it."""
        code = self.octet()
        if code == ord("S") or code == ord("x"):
            self.skip(self.long())
        elif _SIZE_BY_CODE[code] != _VARIES:
            self.skip(_SIZE_BY_CODE[code])
        elif code == ord("F") or code == ord("A"):
            outer = self._enter(depth)
            while self.position < self.end:
                if code == ord("F"):
                    self.skip(self.octet())
                self.skip_value(depth + 1)
            self.end = outer
        else:
            raise _unknown_type(code)

    def value(self, depth: int) -> Any:
        code = self.octet()
        value = self._value_of(code, depth)
        return _KIND_OF[code](value) if self.exact and code in _KIND_OF else value

    def _value_of(self, code: int, depth: int) -> Any:
        data = self.data
        if code == ord("S"):
            return text_or_bytes(self.long_bytes())
        if code == ord("I"):
            return read_i32_be(data, self.skip(4))
        if code == ord("l") or code == ord("L"):
            return read_i64_be(data, self.skip(8))
        if code == ord("t"):
            return self.octet() != 0
        if code == ord("V"):
            return None
        if code == ord("F"):
            return self.table(depth)
        if code == ord("A"):
            return self._array(depth)
        if code == ord("b"):
            return read_i8(data, self.skip(1))
        if code == ord("B"):
            return self.octet()
        if code == ord("s") or code == ord("U"):
            return read_i16_be(data, self.skip(2))
        if code == ord("u"):
            return self.short()
        if code == ord("i"):
            return self.long()
        if code == ord("f"):
            return read_f32_be(data, self.skip(4))
        if code == ord("d"):
            return read_f64_be(data, self.skip(8))
        if code == ord("x"):
            return self.long_bytes()
        if code == ord("D"):
            scale = self.octet()
            digits: int = read_i32_be(data, self.skip(4))
            return decimal.Decimal(digits).scaleb(-scale)
        if code == ord("T"):
            seconds = self.longlong()
            # Some clients send milliseconds, which no datetime can hold.
            if seconds > _LAST_SECOND:
                return seconds
            return EPOCH + datetime.timedelta(seconds=seconds)
        raise _unknown_type(code)

    def _array(self, depth: int) -> list[Any]:
        outer = self._enter(depth)
        items = []
        while self.position < self.end:
            items.append(self.value(depth + 1))
        self.end = outer
        return items

    def _enter(self, depth: int) -> int:
        """Narrow `end` to the table or array that begins here, and return the previous `end`."""
        if depth > MAX_DEPTH:
            raise ProtocolError(f"a table nests deeper than the limit of {MAX_DEPTH}")
        start = self.skip(self.long())
        outer = self.end
        self.end = self.position
        self.position = start
        return outer


def _unknown_type(code: int) -> ProtocolError:
    return ProtocolError(f"a table has a field of the unknown type {chr(code)!r}")


def write_short_text(out: BytesWriter, text: str) -> None:
    """Write a short string. Text that is too long is cut at a whole character."""
    data = text.encode()
    if len(data) > MAX_NAME_BYTES:
        data = data[:MAX_NAME_BYTES].decode("utf-8", "ignore").encode()
    out.append(len(data))
    out.write(data)


def write_long_bytes(out: BytesWriter, data: bytes) -> None:
    write_u32_be(out, len(data))
    out.write(data)


def write_table(out: BytesWriter, table: dict[Any, Any]) -> None:
    write_long_bytes(out, pack_entries(table))


def pack_entries(table: dict[Any, Any]) -> bytes:
    """Encode a table's entries. The caller must already have limited their nesting."""
    out = BytesWriter()
    for name, value in table.items():
        write_short_text(out, as_text(name))
        write_field(out, value)
    return out.getvalue()


def write_field(out: BytesWriter, value: Any) -> None:
    """Write a value with its type code. A value of a type that tables lack is written as text."""
    kind: Any = type(value)
    if kind in _SIZED:
        code, size, signed = _SIZED[kind]
        out.append(code)
        out.write(value.to_bytes(size, "big", signed=signed))
    elif kind is amqp.Float:
        out.append(ord("f"))
        write_f32_be(out, value)
    else:
        _write_plain(out, value if kind is dict or kind is list else plain(value))


def _write_plain(out: BytesWriter, value: object) -> None:
    if value is None:
        out.append(ord("V"))
    elif isinstance(value, bool):
        out.append(ord("t"))
        out.append(1 if value else 0)
    elif isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
        out.append(ord("l"))
        write_i64_be(out, value)
    elif isinstance(value, float):
        out.append(ord("d"))
        write_f64_be(out, value)
    elif isinstance(value, bytes):
        out.append(ord("x"))
        write_long_bytes(out, value)
    elif isinstance(value, dict):
        out.append(ord("F"))
        write_table(out, value)
    elif isinstance(value, list):
        items = BytesWriter()
        for item in value:
            write_field(items, item)
        out.append(ord("A"))
        write_long_bytes(out, items.getvalue())
    elif isinstance(value, datetime.datetime) and value >= EPOCH:
        out.append(ord("T"))
        write_i64_be(out, (value - EPOCH) // datetime.timedelta(seconds=1))
    elif not (isinstance(value, decimal.Decimal) and _write_decimal(out, value)):
        out.append(ord("S"))
        write_long_bytes(out, as_text(value).encode())


def _write_decimal(out: BytesWriter, value: decimal.Decimal) -> bool:
    """Return False, and write nothing, if the value does not fit AMQP's decimal."""
    exponent = value.as_tuple().exponent
    if not isinstance(exponent, int) or not -255 <= exponent <= 0 or value.adjusted() > 10:
        return False
    digits = int(value.scaleb(-exponent))
    if not -(1 << 31) <= digits < 1 << 31:
        return False
    out.append(ord("D"))
    out.append(-exponent)
    write_i32_be(out, digits)
    return True
