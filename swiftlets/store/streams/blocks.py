# parleymq: compiled
"""A stream's blocks. Each holds one chunk, whose data a reader is sent as it was stored.

After the size and checksum of any block come a head, the data, a Bloom filter, and the envelopes.
"""

from __future__ import annotations

from typing import Final

from librt.strings import (
    BytesWriter,
    read_u16_be,
    read_u32_be,
    read_u64_be,
    write_u16_be,
    write_u32_be,
    write_u64_be,
)
from zlib_ng.zlib_ng import crc32, crc32_combine

from parleymq.stacks.model.ports.streams import Chunk
from parleymq.swiftlets.store.blocks import Block
from parleymq.swiftlets.store.layout import (
    BLOCK_HEADER_BYTES,
    COMMIT_HEADER_BYTES,
    STREAM_BLOCK_ENTRY_BYTES,
    STREAM_TAG,
)

_DATA_AT: Final = BLOCK_HEADER_BYTES + 36
OVERHEAD_BYTES: Final = _DATA_AT + STREAM_BLOCK_ENTRY_BYTES
SMALL_BYTES: Final = 16 * 1024
"""Less data than this is copied when it is read, and may be joined with its neighbours."""


class ChunkHead:
    """What a block says of its chunk. One without entries stands for unused offsets."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.records = 0
        self.entries = 0
        self.time_ms = 0
        self.begins_span = False

    def block(self, stream: int, parts: list[bytes | memoryview]) -> Block:
        count = self.records if self.entries else 0
        block = Block(self.first, self.first + self.records, count, parts)
        block.stream, block.time_ms, block.begins_span = stream, self.time_ms, self.begins_span
        return block

    def pack(self, stream: int, data_bytes: int, filter_bytes: int) -> bytes:
        out = BytesWriter()
        write_u64_be(out, STREAM_TAG | stream)
        write_u64_be(out, self.first)
        write_u64_be(out, self.time_ms)
        write_u32_be(out, self.records)
        write_u16_be(out, self.entries)
        out.append(int(self.begins_span))
        out.append(filter_bytes)
        write_u32_be(out, data_bytes)
        return out.getvalue()


class StreamBlockReader:
    """Steps through one stream's blocks in a part of a segment, past everything else."""

    def __init__(self, stream: int, salt: bytes, data: bytes) -> None:
        self.head: Final = ChunkHead(0)
        self.position = 0
        """Where the last block that was looked at begins."""
        self._stream = stream
        self._tag = STREAM_TAG | stream
        self._salt_front: int = read_u32_be(salt, 0)
        self._salt_back: int = read_u32_be(salt, 4)
        self._data = data
        self._data_end = 0
        self._filter_end = 0
        self._end = 0
        self._crc = -1

    def find(self, offset: int) -> bool:
        """Go on to the block that has this offset. False if there is none, or it is corrupt."""
        data, at = self._data, self._end
        while at + _DATA_AT <= len(data):
            size: int = read_u32_be(data, at)
            if size == self._salt_front and read_u32_be(data, at + 4) == self._salt_back:
                index_bytes: int = read_u32_be(data, at + 8)
                at += COMMIT_HEADER_BYTES + index_bytes
                continue
            end = at + BLOCK_HEADER_BYTES + size
            if read_u64_be(data, at + 8) == self._tag:
                first: int = read_u64_be(data, at + 16)
                records: int = read_u32_be(data, at + 32)
                if first <= offset < first + records:
                    self.position, self._end = at, end
                    self.head.first, self.head.records = first, records
                    return self._read_rest(at, end)
            at = end
        return False

    def bloom_filter(self) -> bytes:
        if self._data_end == self._filter_end:
            return b""
        return self._data[self._data_end : self._filter_end]

    def is_small(self) -> bool:
        return self._data_end - self.position - _DATA_AT < SMALL_BYTES

    def data(self) -> bytes:
        return self._data[self.position + _DATA_AT : self._data_end]

    def chunk(self) -> Chunk:
        head, start = self.head, self.position + _DATA_AT
        data = self.data() if self.is_small() else memoryview(self._data)[start : self._data_end]
        chunk = Chunk(head.first, head.records, head.entries, head.time_ms, data)
        chunk.crc, chunk.envelopes = self._crc, self._data[self._filter_end : self._end]
        return chunk

    def copy(self) -> Block:
        content = self._data[self.position + BLOCK_HEADER_BYTES : self._end]
        return self.head.block(self._stream, [content])

    def _read_rest(self, at: int, end: int) -> bool:
        data, head = self._data, self.head
        head.time_ms = read_u64_be(data, at + 24)
        head.entries = read_u16_be(data, at + 36)
        head.begins_span = data[at + 38] != 0
        data_bytes: int = read_u32_be(data, at + 40)
        self._data_end = at + _DATA_AT + data_bytes
        self._filter_end = self._data_end + data[at + 39]
        if not self._filter_end <= end <= len(data):
            return False
        checksum: int
        if data_bytes < SMALL_BYTES:
            self._crc, checksum = -1, crc32(data[at + BLOCK_HEADER_BYTES : end])
        else:
            # The reader is sent the checksum of the data alone, and one pass gives both.
            self._crc = crc32(memoryview(data)[at + _DATA_AT : self._data_end])
            front = crc32(data[at + BLOCK_HEADER_BYTES : at + _DATA_AT])
            checksum = crc32(
                data[self._data_end : end], crc32_combine(front, self._crc, data_bytes)
            )
        return checksum == read_u32_be(data, at + 4)
