# parleymq: compiled
"""The commit that is being gathered: all changes since the last write."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

from librt.strings import BytesWriter
from zlib_ng.zlib_ng import crc32

from parleymq.stacks.model.message import Message

from . import layout
from .blocks import BLOCK_BYTES, Block, BlockReader, BlockWriter, last_body_at
from .catalog import Catalog, Segment, whole_extent
from .id_set import IdSet
from .layout import CommitHeader, Retained
from .streams.spans import StreamCatalog


class Commit:
    def __init__(self) -> None:
        self.changed = False
        self.urgent = False
        """The commit must be written in this turn, even while a sync runs."""
        self.next_id = 0
        self.oldest = 0
        self.waiters: list[Callable[[], None]] = []
        self.values: dict[tuple[str, str], bytes | None] = {}
        self.bulk_removals: list[IdSet] = []
        """The ids that bulk removals, such as purges, took out. The catalog still counts them."""
        self._writer = BlockWriter()
        self._blocks: list[Block] = []
        self._stream_blocks: list[Block] = []
        self._blocks_bytes = 0
        self.gathered_bytes = 0
        """What streams have been given, and will add as blocks before the commit is written."""
        self.entries = BytesWriter()
        """The index's entries that describe neither a block nor a value."""
        self.has_checkpoint = False
        self.retained: Retained | None = None
        self._references: dict[tuple[int, int, int], int] = {}
        """How often each change was made. The queues of a fan-out all make the same ones."""

    def size(self) -> int:
        return self._blocks_bytes + self.gathered_bytes + self._writer.size() + len(self.entries)

    def add_message(self, message: Message) -> bool:
        """Add a message, and return True if it has filled a block."""
        self._writer.add(message)
        if self._writer.size() < BLOCK_BYTES:
            return False
        self._close_block()
        return True

    def add_sharer(self, message: Message, body_id: int) -> None:
        """Add a message without its body, which the message `body_id` has."""
        self._close_block()
        head = message.copy()
        head.body = b""
        self._writer.add(head)
        block = self._writer.close()
        block.body_id = body_id
        self.add_block(block)

    def add_block(self, block: Block) -> None:
        self._blocks.append(block)
        self._blocks_bytes += block.size

    def add_stream_block(self, block: Block) -> None:
        self._stream_blocks.append(block)
        self._blocks_bytes += block.size

    def add_run(self, kind: int, queue_index_number: int, first: int, end: int) -> None:
        """Record that a range of ids joins or leaves a queue index."""
        layout.write_run_entry(self.entries, kind, queue_index_number, first, end)

    def add_references(self, first: int, end: int, change: int) -> None:
        """Have the catalog count more or fewer holders of these ids, once this is written."""
        self._count_references((first, end, change), 1)

    def merge(self, later: Commit) -> None:
        """Take over a later commit's changes. This one was packed, but could not be written."""
        self.changed = self.changed or later.changed
        self.urgent = later.urgent
        self.has_checkpoint = self.has_checkpoint or later.has_checkpoint
        self.retained = later.retained or self.retained
        self.waiters += later.waiters
        self.values.update(later.values)
        self.bulk_removals += later.bulk_removals
        self._writer = later._writer
        self._blocks += later._blocks
        self._stream_blocks += later._stream_blocks
        self._blocks_bytes += later._blocks_bytes
        self.gathered_bytes = later.gathered_bytes
        self.entries.write(later.entries.getvalue())
        for change, times in later._references.items():
            self._count_references(change, times)

    def block_with(self, id: int) -> Block | None:
        """Find the block of a message that is not yet in the log, so that it can be read back."""
        self._close_block()
        for block in self._blocks:
            if block.first <= id < block.end:
                return block
        return None

    def finish(self) -> None:
        """Call this once the commit takes no more changes."""
        if self._blocks:
            self._drop_consumed_blocks()
        self._close_block()

    def pack(self) -> tuple[CommitHeader, list[bytes | memoryview]]:
        """Return the header, which the log completes, and the bytes that follow it."""
        out = BytesWriter()
        parts: list[bytes | memoryview] = [b""]
        if self.retained is not None:
            self.retained.write(out)
        for block in self._blocks + self._stream_blocks:
            _write_entry(out, block)
            parts.append(block.header())
            parts.extend(block.parts)
        out.write(self.entries.getvalue())
        for (value_kind, key), value in self.values.items():
            layout.write_value_entry(out, value_kind, key, value)
        index = parts[0] = out.getvalue()
        header = CommitHeader(len(index), self._blocks_bytes, crc32(index))
        header.next_id, header.oldest = self.next_id, self.oldest
        return header, parts

    def update_catalog(self, catalog: Catalog, streams: StreamCatalog, segment: Segment) -> None:
        """Tell the catalog of this commit, which has just been appended to the segment."""
        at = segment.size - self._blocks_bytes
        segment.has_checkpoint = segment.has_checkpoint or self.has_checkpoint
        for block in self._blocks:
            if block.is_copy or block.body_id:
                extent = whole_extent(segment, at, block.size, block.first, block.end, block.count)
                catalog.replace(extent, block.body_id, block.moved_runs)
            else:
                catalog.add(segment, at, block.size, block.first, block.end, block.count)
            at += block.size
        for block in self._stream_blocks:
            streams.add_block(block.stream, block.span(), block.begins_span, segment, at)
            at += block.size
        for (first, end, change), times in self._references.items():
            catalog.change_references(first, end, change * times)
        for (kind, key), value in self.values.items():
            catalog.place_value(segment, kind, key, value)

    def _drop_consumed_blocks(self) -> None:
        """Leave out the blocks whose messages this commit both adds and removes.

        A commit counts whole or not at all, so nobody can miss them.
        """
        new = [block for block in self._blocks if not block.is_copy and not block.body_id]
        ends = [block.end for block in new]
        references = [0] * len(new)
        for (first, end, change), times in self._references.items():
            for index in range(bisect_right(ends, first), len(new)):
                block = new[index]
                if block.first >= end:
                    break
                overlap = min(end, block.end) - max(first, block.first)
                references[index] += change * times * overlap
        consumed = {block for index, block in enumerate(new) if not references[index]}
        if consumed:
            self._blocks = [block for block in self._blocks if block not in consumed]
            self._blocks_bytes -= sum([block.size for block in consumed])

    def _count_references(self, change: tuple[int, int, int], times: int) -> None:
        self._references[change] = self._references.get(change, 0) + times

    def _close_block(self) -> None:
        if self._writer.count:
            self.add_block(self._writer.close())


def read_block(block: Block, reader: BlockReader) -> None:
    """Read a block that is still in memory. A large last body is not copied."""
    last = block.parts[-1]
    front = [bytes(layout.BLOCK_HEADER_BYTES), *block.parts]
    if len(front) > 2 and isinstance(last, bytes) and len(last) >= BLOCK_BYTES:
        data = b"".join(front[:-1])
        if last_body_at(data, block.size) == len(data):
            reader.read(data, 0, len(data), last)
            return
    reader.read(b"".join(front), 0, block.size)


def _write_entry(out: BytesWriter, block: Block) -> None:
    first, end, count, size = block.first, block.end, block.count, block.size
    if block.stream:
        layout.write_stream_block_entry(out, block.stream, block.span(), block.begins_span)
    elif block.body_id or (block.is_copy and not block.moved_runs):
        layout.write_extent_block_entry(out, first, end, count, size, block.body_id)
    else:
        layout.write_block_entry(out, first, end, count, size, block.moved_runs)
