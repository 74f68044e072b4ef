# parleymq: compiled
"""Gives disk space back, always by removing the oldest segment.

A later segment may record the removal of an earlier one's messages, so no other order is safe.
What is still live in the oldest one is first copied to the end of the log, one slice in each turn.
"""

from __future__ import annotations

import functools
import logging
from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn

from . import layout
from .blocks import BlockReader, BlockWriter
from .catalog import Extent, Segment
from .disk import Disk
from .errors import Damage
from .layout import CommitIndexReader
from .segments import WINDOW_BYTES, CommitReader, read_extent
from .space import SpaceGuard
from .store import Store

log: Final = logging.getLogger("parleymq.store")

_MIN_GARBAGE_BYTES: Final = 1024 * 1024
_SLICE_ENTRIES: Final = 4096
_SLICE_BYTES: Final = 1024 * 1024
_SLICE_VALUES: Final = 1024
_BYTES_PER_ENTRY: Final = _SLICE_BYTES // _SLICE_ENTRIES

Run = tuple[int, int, int, int]
"""A run is the kind of its entry, its queue index number, its first id and its end."""


class Cleaner:
    def __init__(self, store: Store, space: SpaceGuard, turn: Turn, scheduler: Scheduler) -> None:
        self._store = store
        self._space = space
        self._turn = turn
        self._scheduler = scheduler
        self._working = False
        self._damaged: Segment | None = None
        self._commits: CommitReader | None = None
        self._entry = CommitIndexReader(b"")
        self._runs: dict[Extent, list[Run]] = {}

    def check(self) -> None:
        """Retire the oldest segment if no queue needs it. This is cheap enough for every turn.

        It cannot wait for a tick, because a busy log needs its used-up segments back as spares.
        """
        segments = self._store.log.segments
        if len(segments) > 1 and not self._working and not self._store.out_of_space:
            oldest = segments[0]
            if not oldest.live_bytes and oldest.value_bytes <= oldest.size // 16:
                self._retire()

    def clean_if_worthwhile(self, idle: bool) -> None:
        store = self._store
        self.check()
        if self._working or store.out_of_space:
            return
        oldest = store.log.segments[0]
        if oldest is not self._damaged and self._is_worth_copying(idle):
            if oldest is not store.log.active:
                self._working = True
                self._commits = CommitReader(store.disk, oldest, False)
                self._commits.validates_index = False
                self._step()
            elif idle or self._space.short:
                store.log.seal()

    def _is_worth_copying(self, idle: bool) -> bool:
        store = self._store
        # A copy that filled the disk would leave no room for the acknowledgements that empty it.
        if 2 * store.log.segments[0].needed_bytes() > self._space.free_bytes:
            return False
        live = sum([segment.needed_bytes() for segment in store.log.segments])
        garbage = sum([segment.size for segment in store.log.segments]) - live
        least = min(_MIN_GARBAGE_BYTES, store.segment_bytes)
        if self._space.short:
            return garbage > max(live // 16, least)
        return garbage > max(live, least if idle else 2 * store.segment_bytes)

    def _step(self) -> None:
        store = self._store
        try:
            if self._commits is not None:
                self._find_runs(self._commits)
                self._scheduler.add_slice(self._step)
            elif not self._runs:
                self._working = False
                if not store.log.segments[0].live_bytes:
                    self._retire()
            elif self._next_is_large():
                extent, runs = self._runs.popitem()
                job = functools.partial(_read, store.disk, extent, self._live(runs))
                self._turn.offload("cleaner", job, functools.partial(self._was_read, extent, runs))
            else:
                self._copy_slice()
                store.after_sync(self._step)
        except (Damage, OSError) as error:
            self._give_up(error)

    def _was_read(
        self, extent: Extent, runs: list[Run], messages: Any, error: Exception | None
    ) -> None:
        if error is None:
            self._copy(extent, self._live(runs), messages)
            self._store.after_sync(self._step)
        else:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        log.error("%s; no space comes back until its messages are purged", error)
        self._damaged = self._store.log.segments[0]
        self._commits, self._runs, self._working = None, {}, False
        self._entry = CommitIndexReader(b"")

    def _next_is_large(self) -> bool:
        extent = next(reversed(self._runs))
        return extent.stop - extent.start >= min(_SLICE_BYTES, self._store.segment_bytes)

    def _find_runs(self, commits: CommitReader) -> None:
        """Find which queue indexes were given the messages of each live extent."""
        store = self._store
        oldest = store.log.segments[0]
        seen = 0
        while seen < _SLICE_ENTRIES:
            entry = self._entry
            seen += 1
            if not entry.next():
                if not commits.next():
                    self._commits = None
                    return
                self._entry = CommitIndexReader(commits.index)
                seen += min(commits.header.size(), WINDOW_BYTES) // _BYTES_PER_ENTRY
            elif (
                entry.kind in (layout.ADD, layout.SPILL)
                and entry.queue_index_number in store.queue_indexes
            ):
                for extent in store.catalog.extents.overlapping(entry.first, entry.end):
                    seen += 1
                    if extent.references and extent.segment is oldest:
                        first, end = max(entry.first, extent.first), min(entry.end, extent.end)
                        run = (entry.kind, entry.queue_index_number, first, end)
                        self._runs.setdefault(extent, []).append(run)

    def _copy_slice(self) -> None:
        cost = 0
        while self._runs and cost < _SLICE_BYTES and not self._next_is_large():
            extent, runs = self._runs.popitem()
            cost += extent.stop - extent.start + _BYTES_PER_ENTRY * (len(runs) + extent.count // 4)
            live = self._live(runs)
            self._copy(extent, live, _read(self._store.disk, extent, live))

    def _live(self, runs: list[Run]) -> list[Run]:
        queue_indexes = self._store.queue_indexes
        return [
            (kind, number, live_first, live_end)
            for kind, number, first, end in _joined(runs)
            if number in queue_indexes
            for live_first, live_end in queue_indexes[number].ids().runs(first, end)
        ]

    def _copy(self, extent: Extent, live: list[Run], messages: list[Message]) -> None:
        if not live:
            return
        store, writer = self._store, BlockWriter()
        for message in messages:
            writer.add(message)
        block = writer.close()
        block.first, block.end, block.moved_runs = extent.first, extent.end, len(live)
        store.commit.add_block(block)
        for kind, number, first, end in live:
            store.commit.add_run(kind, number, first, end)
        store.touch()

    def _retire(self) -> None:
        """Rewrite the values that the oldest segment still holds, then have it removed."""
        store = self._store
        oldest = store.log.segments[0]
        self._working = True
        rewritten = size = 0
        for (kind, key), value_bytes in oldest.values.items():
            if rewritten == _SLICE_VALUES or size >= _SLICE_BYTES:
                store.after_sync(self._retire)
                return
            store.rewrite(kind, key)
            rewritten, size = rewritten + 1, size + value_bytes
        store.committer.oldest = max(store.committer.oldest, oldest.number + 1)
        store.touch()
        store.after_sync(self._remove)

    def _remove(self) -> None:
        self._store.catalog.forget(self._store.log.remove_oldest())
        self._working = False
        self.clean_if_worthwhile(False)


def _read(disk: Disk, extent: Extent, live: list[Run]) -> list[Message]:
    reader = BlockReader(sorted([(run[2], run[3]) for run in live]), extent.count)
    if live:
        read_extent(disk, extent, reader)
    return reader.messages


def _joined(runs: list[Run]) -> list[Run]:
    """Join adjacent runs. Messages that came one by one have an entry each, but need only one."""
    joined: list[Run] = []
    for kind, number, first, end in sorted(runs):
        if joined and joined[-1][0] == kind and joined[-1][1] == number and joined[-1][3] == first:
            first = joined.pop()[2]
        joined.append((kind, number, first, end))
    return joined
