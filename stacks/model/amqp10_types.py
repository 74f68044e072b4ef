# parleymq: compiled
"""Reads AMQP 1.0's type system, in every legal encoding.

A size or count is checked against the bytes that are there before anything is built from it.
"""

from __future__ import annotations

import uuid
from typing import Any, Final

from librt.strings import (
    read_f32_be,
    read_f64_be,
    read_i8,
    read_i16_be,
    read_i32_be,
    read_i64_be,
    read_u16_be,
    read_u32_be,
    read_u64_be,
)

from . import amqp10_codes as codes
from . import amqp10_values as values
from .amqp10_codes import descriptor_code
from .errors import ProtocolError
from .view import MAX_DEPTH

__all__ = ["KINDS", "MAX_VALUES", "Decoder", "decode", "descriptor_code", "map_of", "skip"]

MAX_VALUES: Final = 1 << 20
"""How many items one decoder builds. Each can cost a hundred times the bytes that it came in."""
MAX_EMPTY_ITEMS: Final = 1024
"""How many of them may be array items that take no bytes at all."""

KINDS: Final[dict[type, tuple[int, ...]]] = {
    type(None): (codes.NULL,),
    bool: (codes.TRUE, codes.FALSE, codes.BOOLEAN),
    values.UByte: (codes.UBYTE,),
    values.UShort: (codes.USHORT,),
    values.UInt: (codes.UINT0, codes.SMALL_UINT, codes.UINT),
    values.ULong: (codes.ULONG0, codes.SMALL_ULONG, codes.ULONG),
    values.Byte: (codes.BYTE,),
    values.Short: (codes.SHORT,),
    values.Int: (codes.SMALL_INT, codes.INT),
    int: (codes.SMALL_LONG, codes.LONG),
    values.Float: (codes.FLOAT,),
    float: (codes.DOUBLE,),
    values.Decimal32: (codes.DECIMAL32,),
    values.Decimal64: (codes.DECIMAL64,),
    values.Decimal128: (codes.DECIMAL128,),
    values.Char: (codes.CHAR,),
    values.Timestamp: (codes.TIMESTAMP,),
    uuid.UUID: (codes.UUID,),
    bytes: (codes.BINARY8, codes.BINARY32),
    str: (codes.STRING8, codes.STRING32),
    values.Symbol: (codes.SYMBOL8, codes.SYMBOL32),
    list: (codes.LIST0, codes.LIST8, codes.LIST32),
    dict: (codes.MAP8, codes.MAP32),
    values.Array: (codes.ARRAY8, codes.ARRAY32),
}
"""The codes of each type. The last can hold any of its values."""

_KIND_OF: Final[dict[int, Any]] = {code: kind for kind, own in KINDS.items() for code in own}


def decode(data: bytes) -> Any:
    decoder = Decoder(data, 0, len(data))
    value = decoder.value()
    if decoder.position != len(data):
        raise ProtocolError("bytes are left over after an AMQP value")
    return value


def skip(data: bytes, position: int, end: int) -> int:
    """Where the value at `position` ends. What is inside it is not looked at."""
    pending = 1
    while pending:
        if position >= end:
            raise _cut_short()
        code = data[position]
        position += 1
        pending -= 1
        if code == codes.DESCRIBED:
            pending += 2
            if pending > MAX_DEPTH:
                raise _too_deep()
        elif code < codes.NULL:
            raise _unknown(code)
        elif code < codes.BINARY8:
            position += (1 << ((code >> 4) - 4)) >> 1
        elif code & codes.WIDE:
            if position + 4 > end:
                raise _cut_short()
            size: int = read_u32_be(data, position)
            position += 4 + size
        else:
            if position >= end:
                raise _cut_short()
            position += 1 + data[position]
    if position > end:
        raise _cut_short()
    return position


class Decoder:
    """Reads values from `data`, and never past `end`."""

    def __init__(self, data: bytes, position: int, end: int) -> None:
        self.data = data
        self.position = position
        self.end = end
        self._values_left = MAX_VALUES
        self._empty_items_left = MAX_EMPTY_ITEMS

    def reset(self, data: bytes, position: int, end: int) -> None:
        self.data = data
        self.position = position
        self.end = end
        self._values_left = MAX_VALUES
        self._empty_items_left = MAX_EMPTY_ITEMS

    def value(self) -> Any:
        return self._value(0)

    def skip(self) -> None:
        self.position = skip(self.data, self.position, self.end)

    def descriptor(self) -> int:
        """The number of the described value that begins here, or `UNKNOWN`."""
        if self.octet() != codes.DESCRIBED:
            raise ProtocolError("a described value was expected")
        code = self.octet()
        if code == codes.SMALL_ULONG:
            return self.octet()
        return descriptor_code(self._value_of(code, 0))

    def enter_list(self) -> int:
        """Narrow `end` to the list that begins here, and return its count."""
        code = self.octet()
        if code == codes.LIST0:
            self.end = self.position
            return 0
        if code != codes.LIST8 and code != codes.LIST32:
            raise _unexpected("a list", code)
        count = self._enter(code)
        if count > self.end - self.position:
            raise _overcounted(count)
        return count

    # The fields of a list that was entered. One that is omitted reads like a null.

    def number(self, default: int) -> int:
        code = self._field_code()
        if code == codes.UINT:
            wide: int = read_u32_be(self.data, self._take(4))
            return wide
        if code == codes.SMALL_UINT or code == codes.UBYTE or code == codes.SMALL_ULONG:
            return self.octet()
        if code == codes.UINT0 or code == codes.ULONG0:
            return 0
        if code == codes.NULL:
            return default
        if code == codes.USHORT or code == codes.ULONG:
            return int(self._fixed(code))
        raise _unexpected("an unsigned number", code)

    def boolean(self, default: bool) -> bool:
        code = self._field_code()
        if code == codes.TRUE or code == codes.FALSE:
            return code == codes.TRUE
        if code == codes.NULL:
            return default
        if code == codes.BOOLEAN:
            return self.octet() != 0
        raise _unexpected("a boolean", code)

    def binary(self) -> bytes | None:
        code = self._field_code()
        if code == codes.BINARY8 or code == codes.BINARY32:
            return self._sized(code)
        if code == codes.NULL:
            return None
        raise _unexpected("binary", code)

    def text(self) -> str | None:
        """A string or a symbol."""
        code = self._field_code()
        if code | codes.WIDE == codes.STRING32 or code | codes.WIDE == codes.SYMBOL32:
            return self._text(code)
        if code == codes.NULL:
            return None
        raise _unexpected("a string", code)

    def optional(self) -> Any:
        return self._value(0) if self.position < self.end else None

    def _field_code(self) -> int:
        return self.octet() if self.position < self.end else codes.NULL

    def _take(self, size: int) -> int:
        start = self.position
        if start + size > self.end:
            raise _cut_short()
        self.position = start + size
        return start

    def octet(self) -> int:
        return self.data[self._take(1)]

    def _bytes(self, size: int) -> bytes:
        start = self._take(size)
        return self.data[start : self.position]

    def _size(self, code: int) -> int:
        if code & codes.WIDE:
            size: int = read_u32_be(self.data, self._take(4))
            return size
        return self.octet()

    def _sized(self, code: int) -> bytes:
        return self._bytes(self._size(code))

    def _text(self, code: int) -> str:
        try:
            return self._sized(code).decode()
        except UnicodeDecodeError:
            raise ProtocolError("an AMQP string is not valid UTF-8") from None

    def _value(self, depth: int) -> Any:
        return self._value_of(self.octet(), depth)

    def _value_of(self, code: int, depth: int) -> Any:
        if code == codes.NULL:
            return None
        if codes.NULL < code < codes.BINARY8:
            return self._fixed(code)
        wide = code | codes.WIDE
        if wide == codes.STRING32:
            return self._text(code)
        if wide == codes.SYMBOL32:
            return _KIND_OF[code](self._text(code))
        if wide == codes.BINARY32:
            return self._sized(code)
        if depth >= MAX_DEPTH:
            raise _too_deep()
        if code == codes.DESCRIBED:
            self._spend(2, True)
            descriptor = self._value(depth + 1)
            return values.Described(descriptor, self._value(depth + 1))
        if wide == codes.LIST32:
            return self._items(code, depth + 1)
        if wide == codes.MAP32:
            return map_of(self._items(code, depth + 1))
        if wide == codes.ARRAY32:
            return self._array(code, depth + 1)
        raise _unknown(code)

    def _fixed(self, code: int) -> Any:
        if code == codes.TRUE or code == codes.FALSE:
            return code == codes.TRUE
        if code == codes.BOOLEAN:
            return self.octet() != 0
        if code == codes.LIST0:
            return []
        if code == codes.UUID:
            return uuid.UUID(bytes=self._bytes(16))
        plain = self._plain(code)
        return _KIND_OF[code](plain)

    def _plain(self, code: int) -> object:
        data = self.data
        if code == codes.UINT0 or code == codes.ULONG0:
            return 0
        if code == codes.UBYTE or code == codes.SMALL_UINT or code == codes.SMALL_ULONG:
            return self.octet()
        if code == codes.BYTE or code == codes.SMALL_INT or code == codes.SMALL_LONG:
            return read_i8(data, self._take(1))
        if code == codes.LONG or code == codes.TIMESTAMP:
            return read_i64_be(data, self._take(8))
        if code == codes.INT:
            return read_i32_be(data, self._take(4))
        if code == codes.UINT:
            return read_u32_be(data, self._take(4))
        if code == codes.ULONG:
            return read_u64_be(data, self._take(8))
        if code == codes.USHORT:
            return read_u16_be(data, self._take(2))
        if code == codes.SHORT:
            return read_i16_be(data, self._take(2))
        if code == codes.DOUBLE:
            return read_f64_be(data, self._take(8))
        if code == codes.FLOAT:
            return read_f32_be(data, self._take(4))
        if code == codes.CHAR:
            point: int = read_u32_be(data, self._take(4))
            if point > 0x10FFFF or 0xD800 <= point <= 0xDFFF:
                raise ProtocolError(f"the AMQP char {point:#x} is not in Unicode")
            return chr(point)
        if code == codes.DECIMAL32 or code == codes.DECIMAL64 or code == codes.DECIMAL128:
            return self._bytes(1 << ((code >> 4) - 5))
        raise _unknown(code)

    def _enter(self, code: int) -> int:
        start = self._take(self._size(code))
        self.end = self.position
        self.position = start
        return self._size(code)

    def _leave(self, outer: int) -> None:
        if self.position != self.end:
            raise ProtocolError("an AMQP list, map or array is longer than its items")
        self.end = outer

    def _spend(self, count: int, take_bytes: bool) -> None:
        if not take_bytes:
            self._empty_items_left -= count
            if self._empty_items_left < 0:
                raise ProtocolError(f"AMQP arrays hold over {MAX_EMPTY_ITEMS} items of no size")
        elif count > self.end - self.position:
            raise _overcounted(count)
        self._values_left -= count
        if self._values_left < 0:
            raise ProtocolError(f"an AMQP value holds more than the limit of {MAX_VALUES} items")

    def _items(self, code: int, depth: int) -> list[Any]:
        outer = self.end
        count = self._enter(code)
        self._spend(count, True)
        items = [self._value(depth) for _ in range(count)]
        self._leave(outer)
        return items

    def _array(self, code: int, depth: int) -> Any:
        outer = self.end
        count = self._enter(code)
        # Some encoders leave the constructor out of an empty array.
        item_code = self.octet() if count else self._field_code()
        descriptors = []
        while item_code == codes.DESCRIBED:
            depth += 1
            if depth > MAX_DEPTH:
                raise _too_deep()
            self._spend(1, True)
            descriptors.append(self._value(depth))
            item_code = self.octet()
        if item_code not in _KIND_OF:
            raise _unknown(item_code)
        self._spend(count, item_code >= codes.UBYTE)
        items = [self._value_of(item_code, depth) for _ in range(count)]
        self._leave(outer)
        return values.Array(_KIND_OF[item_code], items, tuple(descriptors))


def map_of(items: list[Any]) -> Any:
    if len(items) & 1:
        raise ProtocolError("an AMQP map has a key without a value")
    mapping: dict[Any, Any] = {}
    for index in range(0, len(items), 2):
        key = items[index]
        if not isinstance(key, values.HASHABLE) or key in mapping:
            return values.Pairs(list(zip(items[::2], items[1::2], strict=True)))
        mapping[items[index]] = items[index + 1]
    return mapping


def _cut_short() -> ProtocolError:
    return ProtocolError("an AMQP value runs past the end of its bytes")


def _too_deep() -> ProtocolError:
    return ProtocolError(f"an AMQP value nests deeper than the limit of {MAX_DEPTH}")


def _overcounted(count: int) -> ProtocolError:
    return ProtocolError(f"an AMQP list, map or array counts {count} items, more than it holds")


def _unknown(code: int) -> ProtocolError:
    return ProtocolError(f"{code:#04x} is not the code of an AMQP type")


def _unexpected(wanted: str, code: int) -> ProtocolError:
    return ProtocolError(f"{wanted} was expected, not a value with the code {code:#04x}")
