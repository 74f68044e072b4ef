# parleymq: compiled
"""Copies what is still needed of a segment to the end of the log."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST

from . import layout
from .blocks import BLOCK_BYTES, BlockWriter
from .catalog import Extent, Segment
from .cleaning_steps import SYNC, OnWorker, Step, slice_bytes
from .queue_index import QueueIndex
from .store import Store
from .survey import Survey, read_runs

_MOST_EXTENTS_BETWEEN: Final = 64
_READ_COST: Final = 16


class Compaction:
    """In format 2, the remains of neighbouring extents are joined, which keeps the catalog small.

    In format 1, each extent is copied alone, with the entries that put it back in its queues.
    """

    def __init__(self, store: Store, segment: Segment) -> None:
        self._store: Final = store
        self._survey: Final = Survey(store, store.catalog.live_extents(segment))
        self._joins: Final = store.log.active.format >= layout.CHECKPOINT_FORMAT
        self._writer: Final = BlockWriter()
        self._first = 0
        self._end = 0
        self._unsynced_bytes = 0

    def steps(self) -> Iterator[Step]:
        store, survey = self._store, self._survey
        yield from survey.steps()
        for at, extent in enumerate(survey.extents):
            runs = survey.live.runs(extent.first, extent.end)
            if not runs or not extent.references:
                continue
            if extent.block_bytes < slice_bytes(store.segment_bytes):
                self._copy(extent, read_runs(store.disk, extent, runs), survey.holders[at])
                yield _READ_COST + extent.count + extent.block_bytes // BYTES_PER_COST
            else:
                read = OnWorker(store.turn, functools.partial(read_runs, store.disk, extent, runs))
                yield read
                self._copy(extent, read.take(), survey.holders[at])
            if self._unsynced_bytes >= slice_bytes(store.segment_bytes):
                self._unsynced_bytes = 0
                yield SYNC
        self._close_block(0, 0)
        yield SYNC

    def _copy(self, extent: Extent, messages: list[Message], holders: list[QueueIndex]) -> None:
        if not extent.references:
            return
        if self._writer.count and not self._may_join(extent, messages):
            self._close_block(0, 0)
        if not self._writer.count:
            self._first = extent.first
        self._end = extent.end
        for message in messages:
            self._writer.add(message)
        if not self._joins:
            self._close_block(0, max(1, self._restate(extent, holders)))
        elif extent.body_id:
            self._close_block(extent.body_id, 0)

    def _may_join(self, extent: Extent, messages: list[Message]) -> bool:
        size = sum([len(message.body) + len(message.properties) for message in messages])
        if extent.body_id or self._writer.size() + size > BLOCK_BYTES:
            return False
        extents = self._store.catalog.extents
        between = extents.overlapping(self._end, extent.first, _MOST_EXTENTS_BETWEEN)
        return len(between) < _MOST_EXTENTS_BETWEEN and not any(
            other.references or other.body_id for other in between
        )

    def _restate(self, extent: Extent, holders: list[QueueIndex]) -> int:
        """Write the entries that put the extent's messages in their queues, and count them."""
        count = 0
        for holder in holders:
            for first, end in holder.durable_runs(extent.first, extent.end):
                self._store.commit.add_run(layout.ADD, holder.number, first, end)
                count += 1
            for first, end in holder.deferred_runs(extent.first, extent.end):
                holder.record_deferred(first, end)
                count += 2
        self._unsynced_bytes += layout.ENTRY_BYTES * count
        return count

    def _close_block(self, body_id: int, moved_runs: int) -> None:
        if self._writer.count:
            block = self._writer.close()
            block.first, block.end, block.is_copy = self._first, self._end, True
            block.body_id, block.moved_runs = body_id, moved_runs
            self._store.commit.add_block(block)
            self._store.touch()
            self._unsynced_bytes += block.size
