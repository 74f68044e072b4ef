"""Writes, reads and removes the segments' index files on worker threads, and caches a few."""

import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.ports.memory import MemoryAccount
from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.store import Store

from .index import SegmentIndex, indexed_numbers, load_index, remove_index, save_index

READ_WORKER: Final = "streams"
_UPKEEP_WORKER: Final = "stream-indexes"
_CACHE_BYTES: Final = 4 * 2**20

Loaded = Callable[[Any, Exception | None], None]


class IndexFiles:
    def __init__(self, store: Store, memory: MemoryAccount) -> None:
        self._disk, self._turn, self._log = store.disk, store.turn, store.log
        self._unsaved = store.committer.streams.unsaved
        self._memory = memory
        self._files = indexed_numbers(store.disk)
        self._cache: dict[Segment, tuple[SegmentIndex, int]] = {}
        self._cached_bytes = 0
        self._is_rebuilding = False

    def get(self, segment: Segment, done: Loaded) -> None:
        """Call back with the segment's index or an error: at once, if memory has the index."""
        if segment in self._unsaved:
            done(self._unsaved[segment], None)
        elif segment in self._cache:
            cached = self._cache[segment] = self._cache.pop(segment)
            done(cached[0], None)
        else:
            job = functools.partial(load_index, self._disk, segment)
            self._turn.offload(READ_WORKER, job, functools.partial(self._loaded, segment, done))

    def tick(self) -> None:
        if not self._files and not self._log_has_streams():
            return
        for segment in [each for each in self._unsaved if each is not self._log.active]:
            index = self._unsaved.pop(segment)
            if segment.stream_bytes:
                self._files.add(segment.number)
                self._remember(segment, index)
                self._in_background(save_index, segment, index)
        needed = {each.number for each in self._log.segments if each.stream_bytes}
        for number in self._files - needed:
            self._in_background(remove_index, number)
        self._files &= needed
        for segment in [each for each in self._cache if not each.stream_bytes]:
            self._forget(segment)
        if not self._is_rebuilding:
            self._rebuild_next(None, None)

    def _log_has_streams(self) -> bool:
        return bool(self._unsaved) or any(each.stream_bytes for each in self._log.segments)

    def _rebuild_next(self, result: Any, error: Exception | None) -> None:
        """Make the files that a failover or a restore has left out, before a reader needs them."""
        lacking = (
            segment
            for segment in self._log.segments[-2::-1]
            if segment.stream_bytes
            and segment.number not in self._files
            and segment not in self._unsaved
        )
        segment = next(lacking, None)
        self._is_rebuilding = segment is not None
        if segment is not None:
            self._files.add(segment.number)
            job = functools.partial(load_index, self._disk, segment)
            self._turn.offload(_UPKEEP_WORKER, job, self._rebuild_next)

    def _in_background(self, job: Callable[..., None], *arguments: Any) -> None:
        work = functools.partial(job, self._disk, *arguments)
        self._turn.offload(_UPKEEP_WORKER, work, lambda result, error: None)

    def _loaded(self, segment: Segment, done: Loaded, index: Any, error: Exception | None) -> None:
        if error is None:
            self._files.add(segment.number)
            self._remember(segment, index)
        done(index, error)

    def _remember(self, segment: Segment, index: SegmentIndex) -> None:
        if segment not in self._cache:
            size = index.memory_bytes()
            while self._cache and self._cached_bytes + size > _CACHE_BYTES:
                self._forget(next(iter(self._cache)))
            self._cache[segment] = (index, size)
            self._cached_bytes += size
            self._memory.add(size)

    def _forget(self, segment: Segment) -> None:
        size = self._cache.pop(segment)[1]
        self._cached_bytes -= size
        self._memory.remove(size)
