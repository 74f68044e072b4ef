# parleymq: compiled
"""The bytes of a segment file, all big-endian. `docs/store.md` describes them.

A segment is a header and a series of commits. A commit is a header, an index that says what it
changes, and blocks of messages. Start-up reads only the headers and indexes of sealed segments.
"""

from __future__ import annotations

import re
import struct
from typing import Final

from librt.strings import BytesWriter, read_u32_be, read_u64_be, write_u32_be, write_u64_be
from zlib_ng.zlib_ng import crc32

FORMAT: Final = 1
"""The newest format that this release knows. A store keeps its format until it is raised."""
SEGMENT_MAGIC: Final = b"PMQSTORE"
SEGMENT_FIELDS: Final = struct.Struct(">8sIIIQ")
"""The magic, the format, the segment's number, the size of the one before, and the salt."""
SEGMENT_HEADER_BYTES: Final = 32
COMMIT_HEADER_BYTES: Final = 40
SALT_BYTES: Final = 8
BLOCK_HEADER_BYTES: Final = 8
ENTRY_BYTES: Final = 25
"""The size of an index entry for a block or a run. A moved block's has four bytes more."""

# The entries of a commit's index. Each begins with one of these bytes.
BLOCK: Final = 1
MOVED_BLOCK: Final = 2
ADD: Final = 3
SPILL: Final = 4
"""Like ADD, for messages that do not outlast a restart."""
REMOVE: Final = 5
PUT: Final = 6
DELETE: Final = 7


def segment_name(number: int) -> str:
    return f"{number:010d}.segment"


def segment_numbers(names: list[str]) -> list[int]:
    return sorted(int(name[:10]) for name in names if re.fullmatch(r"[0-9]{10}\.segment", name))


def pack_segment_header(
    number: int, previous_bytes: int, salt: bytes, format: int = FORMAT
) -> bytes:
    salt_number = int.from_bytes(salt, "big")
    fields = SEGMENT_FIELDS.pack(SEGMENT_MAGIC, format, number, previous_bytes, salt_number)
    return fields + crc32(fields).to_bytes(4, "big")


class CommitHeader:
    def __init__(self, index_bytes: int, blocks_bytes: int, index_crc: int) -> None:
        self.index_bytes = index_bytes
        self.blocks_bytes = blocks_bytes
        self.index_crc = index_crc
        self.synced = 0
        """How much of this segment was on disk before this commit was written."""
        self.oldest = 0
        """The first segment that is still needed."""
        self.next_id = 0

    def size(self) -> int:
        return COMMIT_HEADER_BYTES + self.index_bytes + self.blocks_bytes

    def pack(self, salt: bytes) -> bytes:
        out = BytesWriter()
        out.write(salt)
        write_u32_be(out, self.index_bytes)
        write_u32_be(out, self.blocks_bytes)
        write_u32_be(out, self.index_crc)
        write_u32_be(out, self.synced)
        write_u32_be(out, self.oldest)
        write_u64_be(out, self.next_id)
        write_u32_be(out, crc32(out.getvalue()))
        return out.getvalue()


def unpack_commit_header(data: bytes, at: int, salt: bytes) -> CommitHeader | None:
    """Return None where there is no whole, valid header.

    The secret salt keeps a message's body from faking one.
    """
    end = at + COMMIT_HEADER_BYTES
    if end > len(data) or data[at : at + SALT_BYTES] != salt:
        return None
    if crc32(data[at : end - 4]) != read_u32_be(data, end - 4):
        return None
    header = CommitHeader(
        read_u32_be(data, at + 8), read_u32_be(data, at + 12), read_u32_be(data, at + 16)
    )
    header.synced = read_u32_be(data, at + 20)
    header.oldest = read_u32_be(data, at + 24)
    header.next_id = read_u64_be(data, at + 28)
    return header


def write_block_entry(
    out: BytesWriter, first: int, end: int, count: int, size: int, moved_runs: int
) -> None:
    out.append(MOVED_BLOCK if moved_runs else BLOCK)
    write_u64_be(out, first)
    write_u64_be(out, end)
    write_u32_be(out, count)
    write_u32_be(out, size)
    if moved_runs:
        write_u32_be(out, moved_runs)


def write_run_entry(
    out: BytesWriter, kind: int, queue_index_number: int, first: int, end: int
) -> None:
    out.append(kind)
    write_u64_be(out, first)
    write_u64_be(out, end)
    write_u64_be(out, queue_index_number)


def write_value_entry(out: BytesWriter, kind: str, key: str, value: bytes | None) -> None:
    out.append(DELETE if value is None else PUT)
    for part in (kind.encode(), key.encode(), value or b""):
        write_u32_be(out, len(part))
        out.write(part)


def value_entry_bytes(kind: str, key: str, value: bytes) -> int:
    return 13 + len(kind.encode()) + len(key.encode()) + len(value)


class CommitIndexReader:
    """Steps through a commit's index, whose checksum the caller has verified.

    `next` reads one entry, and sets the attributes that its kind has.
    """

    def __init__(self, index: bytes) -> None:
        self._index = index
        self._position = 0
        self.kind = 0
        self.first = 0
        self.end = 0
        self.count = 0
        self.size = 0
        self.moved_runs = 0
        self.queue_index_number = 0
        self.value_kind = ""
        self.key = ""
        self.value = b""

    def next(self) -> bool:
        index, at = self._index, self._position
        if at == len(index):
            return False
        self.kind = index[at]
        if self.kind >= PUT:
            self._position = at + 1
            self.value_kind = self._part().decode()
            self.key = self._part().decode()
            self.value = self._part()
            return True
        self.first = read_u64_be(index, at + 1)
        self.end = read_u64_be(index, at + 9)
        if self.kind <= MOVED_BLOCK:
            self.count = read_u32_be(index, at + 17)
            self.size = read_u32_be(index, at + 21)
        else:
            self.queue_index_number = read_u64_be(index, at + 17)
        self._position = at + ENTRY_BYTES
        if self.kind == MOVED_BLOCK:
            self.moved_runs = read_u32_be(index, self._position)
            self._position += 4
        return True

    def _part(self) -> bytes:
        size: int = read_u32_be(self._index, self._position)
        self._position += 4 + size
        return self._index[self._position - size : self._position]
