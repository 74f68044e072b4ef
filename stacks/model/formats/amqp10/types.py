# parleymq: compiled
"""Decodes AMQP 1.0's values, in every legal encoding.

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

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.view import MAX_DEPTH

from . import codes, values
from .cursor import MAX_VALUES, ValueCursor, overcounted, too_deep, unknown

MAX_EMPTY_ITEMS: Final = 1024
"""The most array items of zero width, such as nulls, that one decoder builds."""

_KIND_OF: Final[dict[int, Any]] = {code: kind for kind, own in values.KINDS.items() for code in own}


def decode(data: bytes) -> Any:
    decoder = Decoder(data, 0, len(data))
    value = decoder.value()
    if decoder.position != len(data):
        raise ProtocolError("bytes are left over after an AMQP value")
    return value


def descriptor_code(descriptor: Any) -> int:
    """Return the numeric code of a decoded descriptor, which is a ulong or a standard symbol."""
    if isinstance(descriptor, str):
        return codes.code_of_symbol(descriptor)
    is_ulong = type(descriptor) is values.ULong
    return int(descriptor) if is_ulong else codes.UNKNOWN


class Decoder(ValueCursor):
    """A cursor that also decodes values of any type into Python objects."""

    def __init__(self, data: bytes, position: int, end: int) -> None:
        super().__init__(data, position, end)
        self._values_left = MAX_VALUES
        self._empty_items_left = MAX_EMPTY_ITEMS

    def value(self) -> Any:
        return self._value(0)

    def _value(self, depth: int) -> Any:
        return self._value_of(self.octet(), depth)

    def _value_of(self, code: int, depth: int) -> Any:
        if code == codes.STRING8:
            return self._text(code)
        if code == codes.SMALL_LONG or code == codes.LONG:
            return self._plain(code)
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
            raise too_deep()
        if code == codes.DESCRIBED:
            self._count_items(2, True)
            descriptor = self._value(depth + 1)
            return values.Described(descriptor, self._value(depth + 1))
        if wide == codes.LIST32:
            return self._items(code, depth + 1)
        if wide == codes.MAP32:
            return map_of(self._items(code, depth + 1))
        if wide == codes.ARRAY32:
            return self._array(code, depth + 1)
        raise unknown(code)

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
            return self._bytes(codes.fixed_size(code))
        raise unknown(code)

    def _enter(self, code: int) -> int:
        start = self._take(self._size(code))
        self.end = self.position
        self.position = start
        return self._size(code)

    def _leave(self, outer: int) -> None:
        if self.position != self.end:
            raise ProtocolError("an AMQP list, map or array is longer than its items")
        self.end = outer

    def _count_items(self, count: int, have_width: bool) -> None:
        if not have_width:
            self._empty_items_left -= count
            if self._empty_items_left < 0:
                raise ProtocolError(f"AMQP arrays hold over {MAX_EMPTY_ITEMS} items of no size")
        elif count > self.end - self.position:
            raise overcounted(count)
        self._values_left -= count
        if self._values_left < 0:
            raise ProtocolError(f"an AMQP value holds more than the limit of {MAX_VALUES} items")

    def _items(self, code: int, depth: int) -> list[Any]:
        outer = self.end
        count = self._enter(code)
        self._count_items(count, True)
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
                raise too_deep()
            self._count_items(1, True)
            descriptors.append(self._value(depth))
            item_code = self.octet()
        if item_code not in _KIND_OF:
            raise unknown(item_code)
        self._count_items(count, item_code >= codes.UBYTE)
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
