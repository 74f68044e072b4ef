# parleymq: compiled
"""Reads a stream's blocks from a segment, and checks them. All of this runs on a worker thread."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter
from zlib_ng.zlib_ng import crc32

from parleymq.stacks.model.ports.streams import Chunk, most_chunk_entries
from parleymq.swiftlets.store.blocks import Block
from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.errors import Damage

from .blocks import StreamBlockReader
from .bloom import WantedValues
from .index import Region

JOINED_BYTES: Final = 128 * 1024


class Joiner:
    """Makes one chunk of small ones that follow each other."""

    def __init__(self) -> None:
        self._data = BytesWriter()
        self._first = 0
        self._records = 0
        self._entries = 0
        self._time_ms = 0

    def is_empty(self) -> bool:
        return not self._entries

    def takes(self, first: int, entries: int) -> bool:
        return not self._entries or (
            first == self._first + self._records
            and self._entries + entries <= most_chunk_entries(self._first)
            and len(self._data) < JOINED_BYTES
        )

    def add(self, first: int, records: int, entries: int, time_ms: int, data: bytes) -> None:
        if not self._entries:
            self._first = first
        self._records += records
        self._entries += entries
        self._time_ms = time_ms
        self._data.write(data)

    def take(self) -> Chunk:
        data = self._data.getvalue()
        chunk = Chunk(self._first, self._records, self._entries, self._time_ms, data)
        chunk.crc = crc32(data)
        self._data.truncate(0)
        self._records = self._entries = 0
        return chunk


class RegionRead:
    """One read of some regions, from an offset on. Its methods raise Damage or OSError."""

    def __init__(
        self, disk: Disk, segment: Segment, stream: int, regions: list[Region], offset: int
    ) -> None:
        self.offset = offset
        """The first offset that has not been read."""
        self.segment = segment
        self.size: int = sum([region.stop - region.start for region in regions])
        self._disk = disk
        self._stream = stream
        self._regions = regions

    def chunks(self, from_ms: int, wanted: WantedValues, joins: bool) -> list[Chunk]:
        """Stop before damage, which the next read then finds at its start."""
        chunks: list[Chunk] = []
        joiner, first = Joiner(), self.offset
        try:
            self._add_chunks(chunks, joiner, from_ms, wanted, joins)
        except (Damage, OSError):
            if self.offset == first:
                raise
        if not joiner.is_empty():
            chunks.append(joiner.take())
        return chunks

    def _add_chunks(
        self, chunks: list[Chunk], joiner: Joiner, from_ms: int, wanted: WantedValues, joins: bool
    ) -> None:
        for region in self._regions:
            reader = self._open(region)
            head = reader.head
            while self._next(reader, region):
                if not head.entries or head.time_ms < from_ms:
                    continue
                if not wanted.may_be_in(reader.bloom_filter()):
                    continue
                is_joined = joins and reader.is_small()
                if not joiner.is_empty() and not (
                    is_joined and joiner.takes(head.first, head.entries)
                ):
                    chunks.append(joiner.take())
                if is_joined:
                    joiner.add(head.first, head.records, head.entries, head.time_ms, reader.data())
                else:
                    chunks.append(reader.chunk())

    def copies(self) -> list[Block]:
        blocks: list[Block] = []
        for region in self._regions:
            reader = self._open(region)
            while self._next(reader, region):
                blocks.append(reader.copy())
        return blocks

    def _open(self, region: Region) -> StreamBlockReader:
        data = self._disk.read(self.segment.name, region.start, region.stop - region.start)
        return StreamBlockReader(self._stream, self.segment.salt, data)

    def _next(self, reader: StreamBlockReader, region: Region) -> bool:
        if self.offset >= region.end:
            return False
        if not reader.find(self.offset):
            path = self._disk.path(self.segment.name)
            raise Damage(path, region.start + reader.position, "a block fails its checksum")
        self.offset = reader.head.first + reader.head.records
        return True


def unindexed(disk: Disk, segment: Segment, offset: int) -> Damage:
    return Damage(disk.path(segment.name), 0, f"it lacks a stream's offset {offset}")
