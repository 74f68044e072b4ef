# parleymq: compiled
"""Moves headers from one format's bytes to another's, without building their values.

An entry is simple if every format has its value's type and gives its name no special meaning. Most
are, so a conversion moves the leading ones this way and leaves the rest to the neutral view.
"""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be

from parleymq.stacks.model.message import MAX_NAME_BYTES

_ANNOTATION_PREFIX: Final = 0x782D  # "x-"


class HeaderMap:
    """A cursor over the headers in one message's properties. It holds the entry read last."""

    def __init__(self) -> None:
        self.data = b""
        self.position = 0
        self.end = 0
        self.name_start = 0
        self.name_end = 0
        self.kind = 0
        """The widest AMQP 1.0 code of the value's type."""
        self.number = 0
        """The value, if it is an integer or a boolean."""
        self.start = 0
        """Text, binary and a double are the bytes from here to `position`."""

    def open(self, properties: bytes) -> None:
        """Go to the first entry."""
        raise NotImplementedError

    def read(self) -> bool:
        """Read the next entry. Return False, without moving, at the end or if it is not simple."""
        raise NotImplementedError

    def write(self, out: BytesWriter, source: HeaderMap) -> None:
        """Write the entry that `source` read last, in this format."""
        raise NotImplementedError

    def with_entries(self, entries: bytes, count: int) -> bytes:
        """Return the properties, with `entries` in place of the entries that were read."""
        raise NotImplementedError

    def keeps_type(self, kind: int) -> bool:
        """Whether a value still has this type when a client has published it again."""
        raise NotImplementedError

    def name(self) -> bytes:
        return self.data[self.name_start : self.name_end]

    def value_bytes(self) -> bytes:
        return self.data[self.start : self.position]

    def take_name(self, start: int, end: int) -> bool:
        """Record an entry's name. Return False unless it is simple and a value follows it."""
        self.name_start = start
        self.name_end = end
        if end >= self.end or end - start > MAX_NAME_BYTES:
            return False
        if end - start > 1 and read_u16_be(self.data, start) == _ANNOTATION_PREFIX:
            return False
        return _is_utf8(self.data, start, end)

    def take_bytes(self, kind: int, start: int, size: int, is_text: bool) -> bool:
        end = start + size
        if end > self.end or (is_text and not _is_utf8(self.data, start, end)):
            return False
        self.kind = kind
        self.start = start
        self.position = end
        return True

    def take_number(self, kind: int, number: int, end: int) -> bool:
        self.kind = kind
        self.number = number
        self.position = end
        return True


def _is_utf8(data: bytes, start: int, end: int) -> bool:
    """Check for valid UTF-8. ASCII is recognised in place, four bytes at a time."""
    position = start
    while position + 4 <= end and not read_u32_be(data, position) & 0x80808080:
        position += 4
    while position < end and data[position] < 0x80:
        position += 1
    if position < end:
        try:
            data[position:end].decode()
        except UnicodeDecodeError:
            return False
    return True


def read_integer(data: bytes, start: int, size: int, signed: bool) -> int:
    number: int = data[start]
    if signed and number > 127:
        number -= 256
    for position in range(start + 1, start + size):
        number = number * 256 + data[position]
    return number


def write_integer(out: BytesWriter, number: int, size: int) -> None:
    for index in range(size):
        out.append(number >> 8 * (size - 1 - index) & 0xFF)
