# parleymq: compiled
"""A segment's sparse index, which finds a stream's blocks by offset or by time.

It has one region for up to 64 KiB of blocks that lie close together. It says nothing that the
commits' indexes do not, so its file needs no sync or copy, and is made again if it is bad.
"""

from __future__ import annotations

import contextlib
import re
from array import array
from typing import Final

import msgpack
from zlib_ng.zlib_ng import crc32

from parleymq.swiftlets.store import layout
from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.layout import CommitIndexReader, Span
from parleymq.swiftlets.store.segments import CommitReader

REGION_BYTES: Final = 64 * 1024
_MOST_BETWEEN_BYTES: Final = 4096
_FIELDS: Final = 5
_STREAM_MEMORY_BYTES: Final = 200


class Region:
    """A part of a segment in which a stream's offsets from `first` to `end` lie in order."""

    def __init__(self, first: int, end: int, start: int, stop: int) -> None:
        self.first = first
        self.end = end
        self.start = start
        self.stop = stop


class SegmentIndex:
    def __init__(self) -> None:
        self.rows: dict[int, array[int]] = {}
        """For each stream and region: its first offset, end, last time, start and stop."""

    def add(self, stream: int, block: Span, start: int) -> None:
        rows = self.rows.get(stream)
        if rows is None:
            rows = self.rows[stream] = array("q")
        at, stop = len(rows), start + block.size
        if at and rows[at - 4] > block.first:
            at = _first_row_after(rows, block.first)
        if (
            at
            and rows[at - 4] == block.first
            and start - rows[at - 1] <= _MOST_BETWEEN_BYTES
            and stop - rows[at - 2] <= REGION_BYTES
        ):
            rows[at - 4], rows[at - 3], rows[at - 1] = block.end, block.time_ms, stop
        else:
            rows[at:at] = array("q", (block.first, block.end, block.time_ms, start, stop))

    def regions(self, stream: int, first: int, end: int, from_ms: int, size: int) -> list[Region]:
        """Return the first regions of a range of offsets, up to about `size` bytes of them."""
        found: list[Region] = []
        rows = self.rows.get(stream) or array("q")
        for at in range(_first_row_after(rows, first), len(rows), _FIELDS):
            if size <= 0 or rows[at] >= end:
                break
            if rows[at + 2] >= from_ms:
                found.append(Region(rows[at], min(rows[at + 1], end), rows[at + 3], rows[at + 4]))
                size -= rows[at + 4] - rows[at + 3]
        return found

    def memory_bytes(self) -> int:
        return sum([_STREAM_MEMORY_BYTES + 8 * len(rows) for rows in self.rows.values()])


def _first_row_after(rows: array[int], offset: int) -> int:
    """Return where the first row begins whose end is after the offset."""
    low, high = 0, len(rows) // _FIELDS
    while low < high:
        middle = (low + high) // 2
        if rows[middle * _FIELDS + 1] > offset:
            high = middle
        else:
            low = middle + 1
    return low * _FIELDS


def index_name(number: int) -> str:
    return f"{number:010d}.index"


def indexed_numbers(disk: Disk) -> set[int]:
    return {int(name[:10]) for name in disk.names() if re.fullmatch(r"[0-9]{10}\.index", name)}


def remove_index(disk: Disk, number: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        disk.remove(index_name(number))


def save_index(disk: Disk, segment: Segment, index: SegmentIndex) -> None:
    """A file that cannot be written is only made again when it is needed."""
    content = msgpack.packb([(stream, rows.tolist()) for stream, rows in index.rows.items()])
    name = index_name(segment.number)
    with contextlib.suppress(OSError):
        disk.overwrite(name, _checksum(segment, content) + content)


def load_index(disk: Disk, segment: Segment) -> SegmentIndex:
    """Read a sealed segment's index, or else make it. Raises Damage or OSError if it cannot."""
    index, name, data = SegmentIndex(), index_name(segment.number), b""
    with contextlib.suppress(OSError):
        data = disk.read(name, 0, disk.size(name))
    if data[:4] == _checksum(segment, data[4:]):
        index.rows = {stream: array("q", rows) for stream, rows in msgpack.unpackb(data[4:])}
        return index
    commits = CommitReader(disk, segment, False)
    while commits.next():
        entry, at = CommitIndexReader(commits.index), commits.blocks_at
        while entry.next_block():
            if entry.kind == layout.STREAM_BLOCK:
                index.add(entry.stream, entry.span(), at)
            at += entry.size
    save_index(disk, segment, index)
    return index


def _checksum(segment: Segment, content: bytes) -> bytes:
    """It also tells the index of another segment with the same number."""
    checksum: int = crc32(content, crc32(segment.salt + segment.size.to_bytes(8, "big")))
    return checksum.to_bytes(4, "big")
