# parleymq: compiled
"""One reader's place in a stream. It never touches the disk on the event loop.

A cursor at the end is handed new chunks from memory. Any other has a worker read ahead for it.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from zlib_ng.zlib_ng import crc32

from parleymq.stacks.model.ports.streams import FIRST, LAST, OFFSET, TIME, Chunk, ReadStream
from parleymq.swiftlets.kernel.budgets import MemoryBudget
from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.errors import Damage, StoreError
from parleymq.swiftlets.store.store import Store

from .blocks import SMALL_BYTES
from .bloom import WantedValues
from .index import SegmentIndex
from .index_files import READ_WORKER, IndexFiles
from .overdrafts import Overdrafts
from .reading import Joiner, RegionRead, unindexed
from .stream_log import Follower, StreamLog

_READ_BYTES: Final = 1024 * 1024
_MOST_BUFFERED_BYTES: Final = 4 * _READ_BYTES
_CHUNK_MEMORY_BYTES: Final = 160


class CursorContext:
    """What the cursors of all streams share."""

    def __init__(self, store: Store, memory: MemoryBudget, indexes: IndexFiles) -> None:
        self.store: Final = store
        self.memory: Final = memory.streams
        self.indexes: Final = indexes
        self.overdrafts: Final = Overdrafts(store.turn, memory.streams, memory.output)
        self.sharers: Final[dict[object, list[StreamCursor]]] = {}
        """The cursors that wait for another's overdraft, by what it reads."""
        self.cursors: Final[dict[StreamCursor, None]] = {}
        self.opened_bytes = 0
        """The part of the memory that is in chunks which are taken a message at a time."""


class StreamCursor(Follower):
    def __init__(
        self,
        context: CursorContext,
        stream: StreamLog,
        options: ReadStream,
        joins: bool,
        readable: Callable[[], None],
        failed: Callable[[StoreError], None],
    ) -> None:
        """`readable` is called when a `take` that returned None can be tried again.

        If it `joins`, small chunks come as one, and have no envelopes.
        """
        self._context: Final = context
        self._memory: Final = context.memory
        self._stream: Final = stream
        self._joins: Final = joins
        self._readable: Callable[[], None] | None = readable
        self._failed: Callable[[StoreError], None] | None = failed
        self._filter_values: Final = tuple(options.filter_values)
        # A worker has one of its own, since it caches.
        self._wanted: Final = WantedValues(options.filter_values)
        self._wanted_by_worker: Final = WantedValues(options.filter_values)
        self._buffer: Final[deque[Chunk]] = deque()
        self._buffered_bytes = 0
        self._from_ms = 0
        self._is_reading = False
        self._is_waiting = False
        self._reads_ahead = True
        self._was_used = True
        self._unread = self._start_of(options)
        """The first offset that is neither taken nor in the buffer."""
        self.start: Final = self._unread
        """A chunk may begin before this offset. Those messages were not asked for."""
        stream.follow(self)
        context.cursors[self] = None

    @property
    def offset(self) -> int:
        """The next offset that `take` may return."""
        unread = self._buffer[0].first if self._buffer else self._unread
        return max(unread, self.start, self._stream.spans.start)

    def lag(self) -> int:
        return max(0, self._stream.synced_end - self.offset)

    def take(self) -> Chunk | None:
        self._was_used = True
        self._is_waiting = not self._buffer
        chunk = None if self._is_waiting else self._pop()
        if chunk is not None and self._joins:
            chunk = self._joined(chunk)
        if chunk is None or (
            self._reads_ahead and self._buffered_bytes < _READ_BYTES and self._has_room()
        ):
            self._read()
        return chunk

    def close(self) -> None:
        self._readable = self._failed = None
        self._stream.unfollow(self)
        self._context.cursors.pop(self, None)
        self._empty_buffer()

    def tick(self) -> None:
        """Give back the memory of a reader that has stopped taking. It can be read again."""
        if not self._was_used:
            self._give_back()
        self._was_used = False

    def offer(self, chunk: Chunk, bloom: bytes) -> None:
        end = chunk.first + chunk.records
        if self._is_reading or self._from_ms or not chunk.first <= self._unread < end:
            return
        if not self._wanted.may_be_in(bloom):
            self._unread = end
        elif self._buffered_bytes < _MOST_BUFFERED_BYTES and self._memory.has_room(len(chunk.data)):
            self._unread = end
            self._push(chunk)

    def advanced(self) -> None:
        """The reader is also told of an end that was reached by skipping, as its lag has gone."""
        if self._is_waiting and not self._buffer:
            self._read()
        if self._is_waiting and self._readable is not None and (self._buffer or not self.lag()):
            self._is_waiting = False
            self._readable()

    def _start_of(self, options: ReadStream) -> int:
        spans, end = self._stream.spans, self._stream.appender.end
        if options.start == FIRST:
            return spans.start
        if options.start == LAST:
            return max(spans.start, self._stream.last_chunk)
        if options.start == OFFSET:
            return max(spans.start, min(options.at, end))
        if options.start != TIME:
            return end
        placed = spans.with_time(options.at)
        if placed is None:
            return spans.end()
        self._from_ms = max(0, options.at)
        return placed.span.first

    def _joined(self, chunk: Chunk) -> Chunk:
        if self._buffer and len(chunk.data) < SMALL_BYTES:
            joiner = Joiner()
            while True:
                data = bytes(chunk.data)
                joiner.add(chunk.first, chunk.records, chunk.entries, chunk.time_ms, data)
                if not self._buffer:
                    break
                chunk = self._buffer[0]
                if len(chunk.data) >= SMALL_BYTES or not joiner.takes(chunk.first, chunk.entries):
                    break
                self._pop()
            return joiner.take()
        if chunk.crc < 0:
            chunk.crc = crc32(chunk.data)
        return chunk

    def _has_room(self) -> bool:
        return self._memory.has_room(_READ_BYTES)

    def _read(self) -> None:
        stream = self._stream
        if self._is_reading or self._readable is None or self._unread >= stream.synced_end:
            return
        self._unread = max(self._unread, stream.spans.start)
        placed = stream.spans.with_offset(self._unread)
        if placed is not None and self._unread < stream.synced_end:
            self._is_reading = True
            end = min(placed.span.end, stream.synced_end)
            indexed = functools.partial(self._read_regions, placed.segment, end)
            self._context.indexes.get(placed.segment, indexed)

    def _read_regions(
        self, segment: Segment, end: int, found: Any, error: Exception | None
    ) -> None:
        if error is not None:
            self._read_failed(segment, error)
            return
        index: SegmentIndex = found
        store, number = self._context.store, self._stream.number
        size = _READ_BYTES if self._has_room() else 1
        regions = index.regions(number, self._unread, end, self._from_ms, size)
        if self._from_ms:
            self._unread = max(self._unread, regions[0].first if regions else end)
        elif not regions:
            self._read_failed(segment, unindexed(store.disk, segment, self._unread))
            return
        read = RegionRead(store.disk, segment, number, regions, self._unread)
        if self._memory.has_room(read.size):
            self._begin(read, None)
        elif self._is_waiting:
            self._overdraw(read)
        else:
            self._is_reading = False

    def _overdraw(self, read: RegionRead) -> None:
        """Those who send chunks as they are share one copy, which counts once as output too."""
        what = (self._stream.number, self._unread, self._from_ms, self._filter_values)
        key, sharers = what if self._joins else self, self._context.sharers
        if key in sharers:
            sharers[key].append(self)
        else:
            sharers[key] = []
            self._context.overdrafts.add(functools.partial(self._begin, read, key), self._give_back)

    def _begin(self, read: RegionRead, key: object) -> bool:
        """An overdraft has a `key`, under which others may wait for it."""
        sharers = self._context.sharers
        if self._readable is None and not sharers.get(key):
            sharers.pop(key, None)
            return False
        self._memory.add(read.size)
        job = functools.partial(read.chunks, self._from_ms, self._wanted_by_worker, self._joins)
        done = functools.partial(self._was_read, read, key)
        self._context.store.turn.offload(READ_WORKER, job, done)
        return True

    def _was_read(
        self, read: RegionRead, key: object, chunks: Any, error: Exception | None
    ) -> None:
        self._memory.remove(read.size)
        if key is not None:
            self._context.overdrafts.end_read()
            for sharer in self._context.sharers.pop(key):
                sharer._receive(read, chunks, error)
                sharer._give_back()
        self._receive(read, chunks, error)

    def _receive(self, read: RegionRead, chunks: Any, error: Exception | None) -> None:
        if error is not None:
            self._read_failed(read.segment, error)
        elif self._readable is not None:
            self._is_reading, self._reads_ahead, self._unread = False, True, read.offset
            if chunks:
                self._from_ms = 0
            for chunk in chunks:
                self._push(chunk)
            self.advanced()

    def _read_failed(self, segment: Segment, error: Exception) -> None:
        self._is_reading = False
        placed, store = self._stream.spans.with_offset(self._unread), self._context.store
        if placed is None or placed.segment is not segment:
            # The segment was dropped or copied meanwhile, and its file may be gone.
            self.advanced()
        elif not self._is_waiting:
            # The consumer first gets all that comes before the damage.
            self._reads_ahead = False
        elif self._failed is not None:
            if not isinstance(error, Damage):
                error = Damage(store.disk.path(segment.name), 0, str(error))
            elif store.log.mirror is not None:
                store.log.mirror.damaged(error)
            self._failed(error)

    def _push(self, chunk: Chunk) -> None:
        self._buffer.append(chunk)
        self._count(_size_in_memory(chunk))

    def _pop(self) -> Chunk:
        chunk = self._buffer.popleft()
        self._count(-_size_in_memory(chunk))
        return chunk

    def _give_back(self) -> None:
        if self._buffer and not self._is_reading:
            self._unread = self.offset
            self._empty_buffer()

    def _empty_buffer(self) -> None:
        self._buffer.clear()
        self._count(-self._buffered_bytes)

    def _count(self, size: int) -> None:
        self._buffered_bytes += size
        self._memory.add(size)


def _size_in_memory(chunk: Chunk) -> int:
    return _CHUNK_MEMORY_BYTES + len(chunk.data) + len(chunk.envelopes)
