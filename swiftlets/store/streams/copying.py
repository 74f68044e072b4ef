"""Gathers the streams' blocks from segments that are mostly garbage, one stream after another.

The copies get segments of their own. Among other traffic they would soon have to be copied again.
"""

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Final

from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.cleaning_steps import SYNC, OnWorker, Step, slice_bytes
from parleymq.swiftlets.store.store import Store

from .index import SegmentIndex, load_index
from .reading import RegionRead, unindexed
from .spans import PlacedSpan

_READ_BYTES: Final = 256 * 1024


class StreamCopying:
    def __init__(
        self, store: Store, segments: list[Segment], reads: Callable[[Segment], None]
    ) -> None:
        """`reads` is told which segment is read next, since that may turn out to be damaged."""
        self.copied_bytes = 0
        self._store = store
        self._catalog = store.committer.streams
        self._segments = segments
        self._reads = reads
        self._indexes: dict[Segment, SegmentIndex] = {}
        self._slice_bytes = slice_bytes(store.segment_bytes)
        self._unsynced_bytes = 0

    def steps(self) -> Iterator[Step]:
        """A block is copied as it is, and takes over from its original once it is written."""
        self._store.committer.seal_at_next_sync()
        yield SYNC
        for stream, placed in self._catalog.spans_in(set(self._segments)):
            yield from self._copy(stream, placed)
        self._store.committer.seal_at_next_sync()
        yield SYNC

    def _copy(self, stream: int, placed: PlacedSpan) -> Iterator[Step]:
        store, segment, streams = self._store, placed.segment, self._catalog.streams
        offset, end = placed.span.first, placed.span.end
        self._reads(segment)
        index = yield from self._index_of(segment)
        while offset < end and stream in streams and streams[stream].start < end:
            regions = index.regions(stream, offset, end, 0, min(self._slice_bytes, _READ_BYTES))
            if not regions:
                raise unindexed(store.disk, segment, offset)
            read = RegionRead(store.disk, segment, stream, regions, offset)
            reading = OnWorker(store.turn, read.copies)
            yield reading
            for block in reading.take():
                store.commit.add_stream_block(block)
                self._unsynced_bytes += block.size
                self.copied_bytes += block.size
                self._catalog.copied_count += block.count
            store.touch()
            offset = read.offset
            if self._unsynced_bytes >= self._slice_bytes:
                self._unsynced_bytes = 0
                yield SYNC

    def _index_of(self, segment: Segment) -> Generator[Step, None, SegmentIndex]:
        index = self._indexes.get(segment) or self._catalog.unsaved.get(segment)
        if index is None:
            job = functools.partial(load_index, self._store.disk, segment)
            loading = OnWorker(self._store.turn, job)
            yield loading
            index = loading.take()
        self._indexes[segment] = index
        return index
