# parleymq: compiled
"""Reads and writes a native message's simple properties, as `simple_entries` defines them.

It relies on the order in which `pack_properties` writes the fields.
"""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, write_u16_be, write_u32_be

from parleymq.stacks.model.formats.amqp10 import codes
from parleymq.stacks.model.formats.simple_entries import HeaderMap, read_integer, write_integer

# These are msgpack's codes. Within a type, each next code has a size field twice as wide.
_FIXMAP: Final = 0x80
_FIXSTR: Final = 0xA0
_NIL: Final = 0xC0
_FALSE: Final = 0xC2
_TRUE: Final = 0xC3
_BIN8: Final = 0xC4
_BIN32: Final = 0xC6
_FLOAT64: Final = 0xCB
_UINT8: Final = 0xCC
_UINT64: Final = 0xCF
_INT8: Final = 0xD0
_INT32: Final = 0xD2
_INT64: Final = 0xD3
_STR8: Final = 0xD9
_STR32: Final = 0xDB
_MAP16: Final = 0xDE
_MAP32: Final = 0xDF
_NEGATIVE_FIXINT: Final = 0xE0

_KIND_KEY: Final = b"\xa4kind"
_HEADERS_KEY: Final = b"\xaaproperties"


class NativeHeaders(HeaderMap):
    def __init__(self) -> None:
        super().__init__()
        self._key_at = 0
        self._other_fields = 0
        self._left = 0

    def open(self, properties: bytes) -> None:
        data = self.data = properties or b"\x80"
        self.end = len(data)
        self._other_fields = data[0] - _FIXMAP
        self._left = 0
        has_kind = data[1:6] == _KIND_KEY and self.end > 6 and data[6] < _FIXMAP
        self._key_at = self.position = 7 if has_kind else 1
        map_at = self._key_at + len(_HEADERS_KEY)
        if data[0] >> 4 != 8 or map_at >= self.end or data[self._key_at : map_at] != _HEADERS_KEY:
            return
        code = data[map_at]
        width = 2 if code == _MAP16 else 4 if code == _MAP32 else 0
        if (width or code >> 4 == 8) and map_at + width < self.end:
            self._left = read_integer(data, map_at + 1, width, False) if width else code - _FIXMAP
            self._other_fields -= 1
            self.position = map_at + 1 + width

    def read(self) -> bool:
        position = self.position
        if not self._left or position + 2 > self.end:
            return False
        code = self.data[position]
        if code >> 5 == _FIXSTR >> 5:
            named = self.take_name(position + 1, position + 1 + code - _FIXSTR)
        else:
            end = position + 2 + self.data[position + 1]
            named = code == _STR8 and self.take_name(position + 2, end)
        if named and self._read_value(self.name_end + 1):
            self._left -= 1
            return True
        return False

    def write(self, out: BytesWriter, source: HeaderMap) -> None:
        _write_text(out, source.name())
        kind, number = source.kind, source.number
        if kind == codes.STRING32:
            _write_text(out, source.value_bytes())
        elif kind == codes.BINARY32:
            _write_sized(out, _BIN8, source.value_bytes())
        elif kind == codes.DOUBLE:
            out.append(_FLOAT64)
            out.write(source.value_bytes())
        elif kind == codes.NULL:
            out.append(_NIL)
        elif kind == codes.BOOLEAN:
            out.append(_TRUE if number else _FALSE)
        elif 0 <= number < _FIXMAP:
            out.append(number)
        else:
            is_short = -(1 << 31) <= number < 1 << 31
            out.append(_INT32 if is_short else _INT64)
            write_integer(out, number, 4 if is_short else 8)

    def with_entries(self, entries: bytes, count: int) -> bytes:
        out = BytesWriter()
        out.append(_FIXMAP + self._other_fields + 1)
        out.write(self.data[1 : self._key_at])
        out.write(_HEADERS_KEY)
        count += self._left
        if count < 16:
            out.append(_FIXMAP + count)
        else:
            out.append(_MAP32)
            write_u32_be(out, count)
        out.write(entries)
        out.write(self.data[self.position :])
        return out.getvalue()

    def keeps_type(self, kind: int) -> bool:
        return kind in (
            codes.STRING32,
            codes.BINARY32,
            codes.NULL,
            codes.BOOLEAN,
            codes.LONG,
            codes.DOUBLE,
        )

    def _read_value(self, start: int) -> bool:
        code = self.data[start - 1]
        if code >> 5 == _FIXSTR >> 5:
            return self.take_bytes(codes.STRING32, start, code - _FIXSTR, True)
        if code < _FIXMAP or code >= _NEGATIVE_FIXINT:
            return self.take_number(codes.LONG, code if code < _FIXMAP else code - 256, start)
        if code == _NIL:
            return self.take_number(codes.NULL, 0, start)
        if code in (_FALSE, _TRUE):
            return self.take_number(codes.BOOLEAN, code - _FALSE, start)
        if code == _FLOAT64:
            return self.take_bytes(codes.DOUBLE, start, 8, False)
        if _STR8 <= code <= _STR32:
            return self._read_sized(codes.STRING32, start, 1 << code - _STR8)
        if _BIN8 <= code <= _BIN32:
            return self._read_sized(codes.BINARY32, start, 1 << code - _BIN8)
        size = 1 << (code & 3)
        if not _UINT8 <= code <= _INT64 or start + size > self.end:
            return False
        if code == _UINT64 and self.data[start] > 127:
            return False
        number = read_integer(self.data, start, size, code >= _INT8)
        return self.take_number(codes.LONG, number, start + size)

    def _read_sized(self, kind: int, start: int, width: int) -> bool:
        if start + width > self.end:
            return False
        size = read_integer(self.data, start, width, False)
        return self.take_bytes(kind, start + width, size, kind == codes.STRING32)


def _write_text(out: BytesWriter, data: bytes) -> None:
    if len(data) < 32:
        out.append(_FIXSTR + len(data))
        out.write(data)
    else:
        _write_sized(out, _STR8, data)


def _write_sized(out: BytesWriter, code: int, data: bytes) -> None:
    if len(data) < 256:
        write_u16_be(out, code << 8 | len(data))
    else:
        out.append(code + 2)
        write_u32_be(out, len(data))
    out.write(data)
