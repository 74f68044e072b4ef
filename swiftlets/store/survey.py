# parleymq: compiled
"""Finds out which messages of some extents are still needed, and how many bytes they take.

The catalog counts only references, since it has no room for each message's size.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST

from .blocks import BLOCK_BYTES, BlockReader, BlockWriter
from .catalog import Extent, Segment
from .disk import Disk
from .id_set import NONE, IdSet
from .layout import BLOCK_HEADER_BYTES, CHECKPOINT_FORMAT, ENTRY_BYTES
from .queue_index import QueueIndex
from .segments import read_extent
from .store import Store

_ONE_MESSAGE_BYTES: Final = 8 * BLOCK_BYTES
"""An extent of this size consists of its last message, and at most a block of others."""
_READ_COST: Final = 16


class Survey:
    """Messages may leave while it is taken, so it finds at least those that are needed after it."""

    def __init__(self, store: Store, extents: list[Extent]) -> None:
        """The extents are in the order of their ids."""
        self.extents: Final = extents
        self.live: Final = IdSet()
        self.holders: Final[list[list[QueueIndex]]] = [[] for _ in extents]
        """The queue indexes that have messages of each extent."""
        self.run_counts: Final = [0] * len(extents)
        self._store: Final = store
        self._ends: Final = [extent.end for extent in extents]

    def steps(self) -> Iterator[int]:
        """Take the survey, and yield the cost of each step."""
        store = self._store
        if not self.extents:
            return
        for queue_index in list(store.queue_indexes.values()):
            yield from self._look_into(queue_index)
        # These come last, since they may adopt a message that has just left another.
        for queue_index in list(store.holders):
            yield from self._look_into(queue_index)
        yield from self._look_into(store.bodies.held)

    def _look_into(self, queue_index: QueueIndex) -> Iterator[int]:
        id = queue_index.ids().next_from(self.extents[0].first)
        yield 1
        while id != NONE and id < self._ends[-1]:
            at = bisect_right(self._ends, id)
            extent = self.extents[at]
            runs = queue_index.ids().runs(extent.first, extent.end)
            for first, end in runs:
                self.live.add(first, end)
            if runs:
                self.holders[at].append(queue_index)
                self.run_counts[at] += len(runs)
            id = queue_index.ids().next_from(extent.end)
            yield 2 + 2 * len(runs)


def measure(store: Store, segment: Segment) -> Iterator[int]:
    """Replace the estimates of a sealed segment's live bytes with true sizes."""
    store.catalog.forget_unused(segment)
    extents = [extent for extent in store.catalog.live_extents(segment) if not extent.is_measured]
    for extent in extents:
        extent.is_measured = True
    segment.unmeasured_bytes = 0
    survey = Survey(store, extents)
    yield from survey.steps()
    copies_runs = store.log.active.format < CHECKPOINT_FORMAT
    for at, extent in enumerate(extents):
        runs = survey.live.runs(extent.first, extent.end)
        count, size = sum([end - first for first, end in runs]), extent.block_bytes
        cost = 1 + len(runs)
        if runs and count < extent.count:
            if size < _ONE_MESSAGE_BYTES:
                cost += _READ_COST + extent.count + size // BYTES_PER_COST
                size = _stored_bytes(read_runs(store.disk, extent, runs))
            elif runs[-1][1] < extent.end:
                size = BLOCK_BYTES * count // extent.count
        entries = 1 + (survey.run_counts[at] if copies_runs else 0)
        extent.measured(size + ENTRY_BYTES * entries, count)
        yield cost


def read_runs(disk: Disk, extent: Extent, runs: list[tuple[int, int]]) -> list[Message]:
    """Read messages as they are stored, and so without a body that they share."""
    reader = BlockReader(runs, extent.count)
    read_extent(disk, extent, reader)
    return reader.messages


def _stored_bytes(messages: list[Message]) -> int:
    writer = BlockWriter()
    for message in messages:
        writer.add(message)
    return BLOCK_HEADER_BYTES + writer.size()
