# parleymq: compiled
"""Reads and writes the simple headers of AMQP 0-9-1, as `simple_entries` defines them."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_u16_be, write_u32_be

from parleymq.stacks.model.formats.amqp10 import codes
from parleymq.stacks.model.formats.simple_entries import HeaderMap, read_integer, write_integer

from . import basic_properties as basic

_HAS_HEADERS: Final = basic.FIRST_FLAG >> basic.HEADERS
_KINDS: Final = {
    "S": codes.STRING32,
    "x": codes.BINARY32,
    "V": codes.NULL,
    "t": codes.BOOLEAN,
    "d": codes.DOUBLE,
    "b": codes.BYTE,
    "B": codes.UBYTE,
    "s": codes.SHORT,
    "u": codes.USHORT,
    "I": codes.INT,
    "i": codes.UINT,
    "l": codes.LONG,
}
_LETTERS: Final = {kind: ord(letter) for letter, kind in _KINDS.items()}
_KIND_OF: Final[bytes] = bytes([_KINDS.get(chr(letter), 0) for letter in range(256)])
_LETTER_OF: Final[bytes] = bytes([_LETTERS.get(kind, 0) for kind in range(256)])


class Amqp091Headers(HeaderMap):
    def __init__(self) -> None:
        super().__init__()
        self._table_at = 0

    def open(self, properties: bytes) -> None:
        flags: int = read_u16_be(properties, 0)
        position = 2
        for index in range(basic.HEADERS):
            if flags & basic.FIRST_FLAG >> index:
                position += 1 + properties[position]
        self.data = properties
        self._table_at = self.position = self.end = position
        if flags & _HAS_HEADERS:
            size: int = read_u32_be(properties, position)
            self.position = position + 4
            self.end = position + 4 + size

    def read(self) -> bool:
        data, position = self.data, self.position
        if position == self.end or not self.take_name(position + 1, position + 1 + data[position]):
            return False
        kind = _KIND_OF[data[self.name_end]]
        start = self.name_end + 1
        is_sized = kind == codes.STRING32 or kind == codes.BINARY32
        if not kind:
            return False
        size = 4 if is_sized else codes.fixed_size(kind)
        if start + size > self.end:
            return False
        if kind == codes.DOUBLE:
            return self.take_bytes(kind, start, size, False)
        number = read_integer(data, start, size, codes.is_signed(kind)) if size else 0
        if is_sized:
            return self.take_bytes(kind, start + size, number, kind == codes.STRING32)
        return self.take_number(kind, number, start + size)

    def write(self, out: BytesWriter, source: HeaderMap) -> None:
        kind = source.kind
        out.append(source.name_end - source.name_start)
        out.write(source.name())
        out.append(_LETTER_OF[kind])
        if kind == codes.STRING32 or kind == codes.BINARY32:
            write_u32_be(out, source.position - source.start)
            out.write(source.value_bytes())
        elif kind == codes.DOUBLE:
            out.write(source.value_bytes())
        else:
            write_integer(out, source.number, codes.fixed_size(kind))

    def with_entries(self, entries: bytes, count: int) -> bytes:
        out = BytesWriter()
        flags: int = read_u16_be(self.data, 0)
        write_u16_be(out, flags | _HAS_HEADERS)
        out.write(self.data[2 : self._table_at])
        write_u32_be(out, len(entries) + self.end - self.position)
        out.write(entries)
        out.write(self.data[self.position :])
        return out.getvalue()

    def keeps_type(self, kind: int) -> bool:
        """Numbers do not keep their type, since clients choose it anew when they publish."""
        return kind in (codes.STRING32, codes.BINARY32, codes.NULL, codes.BOOLEAN)
