# parleymq: compiled
"""Reads and writes AMQP 1.0's simple application properties, as `simple_entries` defines them."""

from __future__ import annotations

from librt.strings import BytesWriter

from parleymq.stacks.model.formats.simple_entries import HeaderMap, read_integer, write_integer

from . import codes
from .cursor import MAX_VALUES, skip
from .sections import APPLICATION_PROPERTIES, find_section, section_code
from .writer import write_compound_head, write_descriptor, write_sized


class Amqp10Headers(HeaderMap):
    def __init__(self) -> None:
        super().__init__()
        self._section_at = 0
        self._items_left = 0

    def open(self, properties: bytes) -> None:
        start, end = find_section(properties, APPLICATION_PROPERTIES), len(properties)
        if start == end or section_code(properties, start, end) != APPLICATION_PROPERTIES:
            end = start
        else:
            end = skip(properties, start, end)
        self._enter(properties, start, end)

    def is_all_simple(self, data: bytes, start: int, end: int) -> bool:
        """Return True if the section is well formed and has only simple entries."""
        if not self._enter(data, start, end) or self._items_left > MAX_VALUES:
            return False
        while self.read():
            pass
        return self.position == end and not self._items_left

    def read(self) -> bool:
        data, position = self.data, self.position
        if position + 2 > self.end or data[position] != codes.STRING8:
            return False
        name_end = position + 2 + data[position + 1]
        if self.take_name(position + 2, name_end) and self._read_value(name_end + 1):
            self._items_left -= 2
            return True
        return False

    def write(self, out: BytesWriter, source: HeaderMap) -> None:
        write_sized(out, codes.STRING32, source.name())
        kind, number = source.kind, source.number
        if kind == codes.STRING32 or kind == codes.BINARY32:
            write_sized(out, kind, source.value_bytes())
        elif kind == codes.DOUBLE:
            out.append(kind)
            out.write(source.value_bytes())
        elif kind == codes.BOOLEAN:
            out.append(codes.TRUE if number else codes.FALSE)
        else:
            if (kind == codes.LONG or kind == codes.INT) and -128 <= number < 128:
                kind = codes.SMALL_LONG if kind == codes.LONG else codes.SMALL_INT
            out.append(kind)
            write_integer(out, number, codes.fixed_size(kind))

    def with_entries(self, entries: bytes, count: int) -> bytes:
        out = BytesWriter()
        out.write(self.data[: self._section_at])
        items = 2 * count + self._items_left
        if items:
            write_descriptor(out, APPLICATION_PROPERTIES)
            write_compound_head(out, codes.MAP32, items, len(entries) + self.end - self.position)
            out.write(entries)
        out.write(self.data[self.position :])
        return out.getvalue()

    def keeps_type(self, kind: int) -> bool:
        return True

    def _enter(self, data: bytes, start: int, end: int) -> bool:
        self.data = data
        self._section_at = start
        self.position = self.end = end
        self._items_left = 0
        if start == end:
            return False
        value_at = skip(data, start + 1, end)
        width = 4 if data[value_at] & codes.WIDE else 1
        if data[value_at] | codes.WIDE != codes.MAP32 or value_at + 1 + 2 * width > end:
            return False
        self._items_left = read_integer(data, value_at + 1 + width, width, False)
        self.position = value_at + 1 + 2 * width
        return True

    def _read_value(self, start: int) -> bool:
        data = self.data
        code = data[start - 1]
        wide = code | codes.WIDE
        if wide == codes.STRING32 or wide == codes.BINARY32:
            width = 4 if code == wide else 1
            if start + width > self.end:
                return False
            size = read_integer(data, start, width, False)
            return self.take_bytes(wide, start + width, size, wide == codes.STRING32)
        if code == codes.DOUBLE:
            return self.take_bytes(code, start, 8, False)
        if code == codes.NULL or code == codes.UINT0:
            return self.take_number(codes.NULL if code == codes.NULL else codes.UINT, 0, start)
        if code == codes.TRUE or code == codes.FALSE:
            return self.take_number(codes.BOOLEAN, 1 if code == codes.TRUE else 0, start)
        kind = _integer_kind(code)
        if not kind or start + codes.fixed_size(code) > self.end:
            return False
        size = codes.fixed_size(code)
        number = read_integer(data, start, size, codes.is_signed(kind))
        return self.take_number(kind, number, start + size)


def _integer_kind(code: int) -> int:
    """Return the widest code of an integer's type, or 0 if the code is no simple integer's."""
    if code == codes.SMALL_LONG or code == codes.LONG:
        return codes.LONG
    if code == codes.SMALL_INT or code == codes.INT:
        return codes.INT
    if code == codes.SMALL_UINT or code == codes.UINT:
        return codes.UINT
    return code if code in (codes.BYTE, codes.UBYTE, codes.SHORT, codes.USHORT) else 0
