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

FORMAT: Final = 2
"""The newest format that this release knows. A store keeps its format until it is raised."""
CHECKPOINT_FORMAT: Final = 2
"""The first format with checkpoints and shared bodies."""
STREAM_FORMAT: Final = 2
"""The first format with streams."""
SEGMENT_MAGIC: Final = b"PMQSTORE"
SEGMENT_FIELDS: Final = struct.Struct(">8sIIIQ")
"""The magic, the format, the segment's number, the size of the one before, and the salt."""
SEGMENT_HEADER_BYTES: Final = 32
COMMIT_HEADER_BYTES: Final = 40
SEGMENT_OVERHEAD_BYTES: Final = 512
"""About what the headers take in a segment that is full of copied blocks."""
SALT_BYTES: Final = 8
BLOCK_HEADER_BYTES: Final = 8
ENTRY_BYTES: Final = 25
"""The size of an index entry for a block or a run. A moved block's has four bytes more."""
KEPT_ENTRY_BYTES: Final = 45
STREAM_BLOCK_ENTRY_BYTES: Final = 42
SPAN_ENTRY_BYTES: Final = 57
RUNS_ENTRY_BYTES: Final = 13
PACKED_RUN_BYTES: Final = 8
_RUN_BITS: Final = 10

# The entries of a commit's index. Each begins with one of these bytes.
BLOCK: Final = 1
MOVED_BLOCK: Final = 2
ADD: Final = 3
SPILL: Final = 4
"""Like ADD, for messages that do not outlast a restart. Only release 0.1.0 writes it."""
REMOVE: Final = 5
PUT: Final = 6
DELETE: Final = 7
# Format 2 adds these.
EXTENT_BLOCK: Final = 8
"""A block that is an extent of its own: it was copied, or its one message shares a body."""
KEPT_EXTENT: Final = 9
RUNS: Final = 10
RETAINED: Final = 11
"""This entry comes first in its index, so that a standby finds it without reading the rest."""
STREAM_BLOCK: Final = 12
KEPT_SPAN: Final = 13

STREAM_TAG: Final = 1 << 60
"""A stream's block begins with this plus the stream's number, where a queue's has a message id."""


Place = tuple[int, int, int]
"""A place is a segment's number, and the offsets at which an extent starts and stops in it."""


class Span:
    """Consecutive offsets of one stream that are all in one segment, in one block or many."""

    def __init__(self, first: int, end: int, count: int, size: int, time_ms: int) -> None:
        self.first = first
        self.end = end
        self.count = count
        """How many messages it has. Only a repair leaves offsets without one."""
        self.size = size
        self.time_ms = time_ms
        """The time of its last block."""
        self.last = first
        """The first offset of its last block."""

    def extend(self, later: Span) -> None:
        self.end, self.time_ms, self.last = later.end, later.time_ms, later.last
        self.count += later.count
        self.size += later.size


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


def write_extent_block_entry(
    out: BytesWriter, first: int, end: int, count: int, size: int, body_id: int
) -> None:
    out.append(EXTENT_BLOCK)
    _write_extent(out, first, end, count, size, body_id)


def write_kept_entry(
    out: BytesWriter, first: int, end: int, count: int, size: int, body_id: int, place: Place
) -> None:
    out.append(KEPT_EXTENT)
    _write_extent(out, first, end, count, size, body_id)
    write_u32_be(out, place[0])
    write_u32_be(out, place[1])
    write_u32_be(out, place[2])


def write_stream_block_entry(out: BytesWriter, stream: int, block: Span, begins_span: bool) -> None:
    out.append(STREAM_BLOCK)
    _write_extent(out, block.first, block.end, block.count, block.size, stream)
    write_u64_be(out, block.time_ms)
    out.append(int(begins_span))


def write_kept_span_entry(out: BytesWriter, stream: int, span: Span, segment: int) -> None:
    out.append(KEPT_SPAN)
    for number in (span.first, span.end, span.count, stream, span.time_ms, span.last):
        write_u64_be(out, number)
    write_u32_be(out, span.size)
    write_u32_be(out, segment)


def _write_extent(
    out: BytesWriter, first: int, end: int, count: int, size: int, body_id: int
) -> None:
    write_u64_be(out, first)
    write_u64_be(out, end)
    write_u32_be(out, count)
    write_u32_be(out, size)
    write_u64_be(out, body_id)


def write_runs_entry(
    out: BytesWriter, queue_index_number: int, runs: list[tuple[int, int]]
) -> None:
    packed = BytesWriter()
    for first, end in runs:
        for start in range(first, end, 1 << _RUN_BITS):
            write_u64_be(packed, start << _RUN_BITS | (min(end - start, 1 << _RUN_BITS) - 1))
    out.append(RUNS)
    write_u64_be(out, queue_index_number)
    write_u32_be(out, len(packed) // PACKED_RUN_BYTES)
    out.write(packed.getvalue())


class Retained:
    """The segments before `below` that are kept for their messages alone, with their sizes."""

    def __init__(self, below: int, sizes: dict[int, int], is_settled: bool) -> None:
        self.below = below
        self.sizes = sizes
        self.is_settled = is_settled
        """Every copy of the log knows that the others are not needed, so a standby removes them."""

    def write(self, out: BytesWriter) -> None:
        out.append(RETAINED)
        write_u32_be(out, self.below)
        out.append(int(self.is_settled))
        write_u32_be(out, len(self.sizes))
        for number, size in self.sizes.items():
            write_u32_be(out, number)
            write_u32_be(out, size)


def read_retained(index: bytes) -> Retained:
    """Read the list of retained segments with which a verified index begins."""
    entry = CommitIndexReader(index)
    entry.next()
    assert entry.retained is not None
    return entry.retained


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
        self.is_block = False
        """The entry describes the next block of its commit."""
        self.moved_runs = 0
        self.body_id = 0
        self.place: Place = (0, 0, 0)
        self.queue_index_number = 0
        self.runs: list[tuple[int, int]] = []
        self.retained: Retained | None = None
        self.stream = 0
        self.time_ms = 0
        self.begins_span = False
        self._last = 0
        self.value_kind = ""
        self.key = ""
        self.value = b""

    def next(self) -> bool:
        """Raises IndexError or ValueError where the index is malformed."""
        index, at = self._index, self._position
        if at == len(index):
            return False
        kind = self.kind = index[at]
        self._position = at + 1
        self.is_block = kind <= MOVED_BLOCK or kind in (EXTENT_BLOCK, STREAM_BLOCK)
        if ADD <= kind <= REMOVE:
            self.first, self.end, self.queue_index_number = self._u64(), self._u64(), self._u64()
        elif kind == STREAM_BLOCK:
            self._read_stream_block()
        elif self.is_block or kind == KEPT_EXTENT:
            self._read_extent()
        elif kind <= DELETE:
            self.value_kind = self._part().decode()
            self.key = self._part().decode()
            self.value = self._part()
        elif kind == RUNS:
            self._read_runs()
        elif kind == RETAINED:
            self._read_retained()
        elif kind == KEPT_SPAN:
            self._read_kept_span()
        else:
            raise ValueError("an entry's kind is unknown")
        return True

    def next_block(self) -> bool:
        """Read on to the next block's entry. They come before all but the list of segments."""
        return self.next() and (self.is_block or (self.kind == RETAINED and self.next_block()))

    def span(self) -> Span:
        """Return what the entry of a stream's block or span says."""
        span = Span(self.first, self.end, self.count, self.size, self.time_ms)
        span.last = self._last
        return span

    def _read_stream_block(self) -> None:
        self.first = self._last = self._u64()
        self.end, self.count, self.size = self._u64(), self._u32(), self._u32()
        self.stream, self.time_ms = self._u64(), self._u64()
        self.begins_span = self._index[self._position] != 0
        self._position += 1

    def _read_kept_span(self) -> None:
        self.first, self.end, self.count = self._u64(), self._u64(), self._u64()
        self.stream, self.time_ms, self._last = self._u64(), self._u64(), self._u64()
        self.size, self.place = self._u32(), (self._u32(), 0, 0)

    def _read_extent(self) -> None:
        self.first, self.end = self._u64(), self._u64()
        self.count, self.size = self._u32(), self._u32()
        self.moved_runs = self._u32() if self.kind == MOVED_BLOCK else 0
        self.body_id = self._u64() if self.kind >= EXTENT_BLOCK else 0
        if self.kind == KEPT_EXTENT:
            self.place = (self._u32(), self._u32(), self._u32())

    def _read_runs(self) -> None:
        self.queue_index_number, self.runs = self._u64(), []
        for _ in range(self._u32()):
            run = self._u64()
            first = run >> _RUN_BITS
            self.runs.append((first, first + run % (1 << _RUN_BITS) + 1))

    def _read_retained(self) -> None:
        below = self._u32()
        self._position += 1
        retained = self.retained = Retained(below, {}, self._index[self._position - 1] != 0)
        for _ in range(self._u32()):
            number = self._u32()
            retained.sizes[number] = self._u32()

    def _u32(self) -> int:
        self._position += 4
        number: int = read_u32_be(self._index, self._position - 4)
        return number

    def _u64(self) -> int:
        self._position += 8
        number: int = read_u64_be(self._index, self._position - 8)
        return number

    def _part(self) -> bytes:
        size: int = read_u32_be(self._index, self._position)
        self._position += 4 + size
        return self._index[self._position - size : self._position]
