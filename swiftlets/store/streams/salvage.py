"""What a scan of a damaged log finds of its streams, and the blocks of their repaired copies."""

import collections
from collections.abc import Iterator
from typing import Final

import attrs

from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.store import layout
from parleymq.swiftlets.store.blocks import Block
from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.layout import CommitIndexReader

from .blocks import ChunkHead, StreamBlockReader
from .spans import STARTS

# A lost commit may have given out offsets that consumers have seen.
OFFSETS_SKIPPED: Final = 2**31


@attrs.frozen
class FoundBlock:
    first: int
    end: int
    segment: Segment
    offset: int
    size: int


class FoundStreams:
    def __init__(self) -> None:
        self.ends: collections.Counter[int] = collections.Counter()
        """For each stream, the offset after the last that any readable index names."""
        self._blocks: dict[int, dict[int, FoundBlock]] = {}
        self._deleted: set[str] = set()

    def note_entry(self, entry: CommitIndexReader) -> None:
        if entry.kind in (layout.STREAM_BLOCK, layout.KEPT_SPAN):
            self.ends[entry.stream] = max(self.ends[entry.stream], entry.end)
        elif entry.kind == layout.DELETE and entry.value_kind == STARTS:
            self._deleted.add(entry.key)

    def add(self, entry: CommitIndexReader, segment: Segment, data: bytes, at: int) -> bool:
        """Note a block whose checksum is good. Return False if it is malformed all the same."""
        reader = StreamBlockReader(entry.stream, segment.salt, data[at : at + entry.size])
        if not reader.find(entry.first) or entry.first + reader.head.records != entry.end:
            return False
        found = FoundBlock(entry.first, entry.end, segment, at, entry.size)
        self._blocks.setdefault(entry.stream, {})[entry.first] = found
        return True

    def restore_starts(self, values: dict[str, dict[str, bytes]]) -> None:
        """Bring back the streams whose first offsets may have been in a lost commit."""
        for stream, blocks in self._blocks.items():
            if str(stream) not in self._deleted:
                values.setdefault(STARTS, {}).setdefault(str(stream), pack_value(min(blocks)))

    def read(self, disk: Disk, stream: int, start: int) -> Iterator[StreamBlockReader]:
        """Yield a reader at each intact block of a stream from an offset on, in order."""
        blocks = self._blocks.get(stream, {})
        for found in (blocks[first] for first in sorted(blocks) if first >= start):
            data = disk.read(found.segment.name, found.offset, found.size)
            reader = StreamBlockReader(stream, found.segment.salt, data)
            if reader.find(found.first):
                yield reader


class RepairedStream:
    """Messages keep their offsets. A block without entries stands in for those that are lost."""

    def __init__(self, found: FoundStreams, stream: int, start: int) -> None:
        self.lost = 0
        self._found = found
        self._stream = stream
        self._end = start
        self._time_ms = 0

    def blocks(self, disk: Disk, has_lost_commits: bool) -> Iterator[Block]:
        for reader in self._found.read(disk, self._stream, self._end):
            yield from self._lose_until(reader.head.first)
            block = reader.copy()
            self._end, self._time_ms = block.end, block.time_ms
            yield block
        yield from self._lose_until(self._found.ends[self._stream])
        if has_lost_commits:
            yield from self._skip_to(self._end + OFFSETS_SKIPPED)

    def _lose_until(self, offset: int) -> Iterator[Block]:
        self.lost += max(0, offset - self._end)
        return self._skip_to(offset)

    def _skip_to(self, offset: int) -> Iterator[Block]:
        while self._end < offset:
            head = ChunkHead(self._end)
            head.records, head.time_ms = min(offset - self._end, OFFSETS_SKIPPED), self._time_ms
            self._end += head.records
            yield head.block(self._stream, [head.pack(self._stream, 0, 0)])
