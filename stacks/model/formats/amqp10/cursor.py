# parleymq: compiled
"""Walks AMQP 1.0's encoding in place: measures values, and reads a list's plain fields."""

from __future__ import annotations

from typing import Final

from librt.strings import read_u16_be, read_u32_be, read_u64_be
from mypy_extensions import i64

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.view import MAX_DEPTH

from . import codes

MAX_VALUES: Final = 1 << 20
"""The most items that are built from one input. Each can cost a hundred times its bytes."""


def skip(data: bytes, position: int, end: int) -> int:
    """Return where the value at `position` ends, without checking what is inside it."""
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
                raise too_deep()
        elif code < codes.NULL:
            raise unknown(code)
        elif code < codes.BINARY8:
            position += codes.fixed_size(code)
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


class ValueCursor:
    """Reads encoded values in place, and never past `end`.

    The cases that every transfer needs are written inline, since calls are slow in the interpreted
    build. Positions are machine integers, which no size of 32 bits can overflow.
    """

    def __init__(self, data: bytes, position: i64, end: i64) -> None:
        self.data = data
        self.position = position
        self.end = end

    def reset(self, data: bytes, position: i64, end: i64) -> None:
        self.data = data
        self.position = position
        self.end = end

    def octet(self) -> int:
        position = self.position
        if position >= self.end:
            raise _cut_short()
        self.position = position + 1
        return self.data[position]

    def skip(self) -> None:
        data, position = self.data, self.position
        if position + 1 < self.end and data[position] == codes.BINARY8:
            self._take(2 + data[position + 1])
        else:
            self.position = skip(data, position, self.end)

    def descriptor(self) -> int:
        """Read a descriptor, and return its numeric code or `UNKNOWN`."""
        data, position = self.data, self.position
        if (
            position + 2 < self.end
            and data[position + 1] == codes.SMALL_ULONG
            and not data[position]
        ):
            self.position = position + 3
            return data[position + 2]
        if self.octet() != codes.DESCRIBED:
            raise ProtocolError("a described value was expected")
        code = self.octet()
        self.position -= 1
        if code | codes.WIDE == codes.SYMBOL32 or code | codes.WIDE == codes.STRING32:
            return codes.code_of_symbol(self.text() or "")
        if code == codes.ULONG:
            return self.number(codes.UNKNOWN)
        self.skip()
        return codes.UNKNOWN

    def enter_list(self) -> int:
        """Narrow `end` to the list that begins here, and return its count."""
        data, position = self.data, self.position
        if position >= self.end:
            raise _cut_short()
        code: i64 = data[position]
        start = end = position + 1
        count: i64 = 0
        if code == codes.LIST8 and position + 2 < self.end:
            start, end, count = position + 3, position + 2 + data[position + 1], data[position + 2]
        elif code == codes.LIST32 and position + 8 < self.end:
            size: i64 = i64(read_u32_be(data, position + 1))
            count = i64(read_u32_be(data, position + 5))
            start, end = position + 9, position + 5 + size
        elif code != codes.LIST0:
            raise _cut_short() if code | codes.WIDE == codes.LIST32 else _unexpected("a list", code)
        if not start <= end <= self.end:
            raise _cut_short()
        if count > end - start:
            raise overcounted(count)
        self.position = start
        self.end = end
        return count

    # These methods read the fields of the entered list. An omitted field reads like a null.

    def number(self, default: int) -> int:
        position = self.position
        if position >= self.end:
            return default
        code: i64 = self.data[position]
        if code == codes.UINT and position + 4 < self.end:
            self.position = position + 5
            number: int = read_u32_be(self.data, position + 1)
            return number
        self.position = position + 1
        if code == codes.UINT0 or code == codes.ULONG0:
            return 0
        if code == codes.SMALL_UINT or code == codes.UBYTE or code == codes.SMALL_ULONG:
            return self.octet()
        if code == codes.NULL:
            return default
        if code == codes.USHORT:
            number = read_u16_be(self.data, self._take(2))
        elif code == codes.ULONG:
            number = read_u64_be(self.data, self._take(8))
        else:
            raise _cut_short() if code == codes.UINT else _unexpected("an unsigned number", code)
        return number

    def boolean(self, default: bool) -> bool:
        position = self.position
        if position >= self.end:
            return default
        code: i64 = self.data[position]
        self.position = position + 1
        if code == codes.FALSE or code == codes.TRUE:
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
        """Read a string or a symbol."""
        code = self._field_code()
        if code | codes.WIDE == codes.STRING32 or code | codes.WIDE == codes.SYMBOL32:
            return self._text(code)
        if code == codes.NULL:
            return None
        raise _unexpected("a string", code)

    def encoded(self) -> bytes:
        """Return the encoded bytes of a field of any type, which are empty for a null."""
        start = self.position
        if start >= self.end:
            return b""
        self.skip()
        return b"" if self.data[start] == codes.NULL else self.data[start : self.position]

    def _field_code(self) -> int:
        return self.octet() if self.position < self.end else codes.NULL

    def _take(self, size: i64) -> i64:
        start = self.position
        if start + size > self.end:
            raise _cut_short()
        self.position = start + size
        return start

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


def _cut_short() -> ProtocolError:
    return ProtocolError("an AMQP value runs past the end of its bytes")


def too_deep() -> ProtocolError:
    return ProtocolError(f"an AMQP value nests deeper than the limit of {MAX_DEPTH}")


def overcounted(count: int) -> ProtocolError:
    return ProtocolError(f"an AMQP list, map or array counts {count} items, more than it holds")


def unknown(code: int) -> ProtocolError:
    return ProtocolError(f"{code:#04x} is not the code of an AMQP type")


def _unexpected(wanted: str, code: int) -> ProtocolError:
    return ProtocolError(f"{wanted} was expected, not a value with the code {code:#04x}")
