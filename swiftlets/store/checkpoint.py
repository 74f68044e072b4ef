# parleymq: compiled
"""Frees old segments from being replayed, and removes those that nobody needs.

A later segment may record the removal of an earlier one's messages, so a segment whose index is
needed can go only after all before it. A checkpoint ends that need without copying a message: it
writes again where each message is, which queues hold it, and the values.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from . import layout
from .catalog import Segment
from .cleaning_steps import SYNC, Step, slice_bytes
from .layout import Retained
from .store import Store

_SLICE_VALUES: Final = 1024
_RUNS_PER_ENTRY: Final = 1024


def retire_oldest(store: Store) -> Iterator[Step]:
    """Remove the first segment, none of whose messages is needed."""
    segment = store.log.segments[0]
    yield from _rewrite_values(store, segment)
    store.committer.oldest = max(store.committer.oldest, segment.number + 1)
    store.touch()
    yield SYNC
    _remove(store, segment)


def checkpoint(store: Store) -> Iterator[Step]:
    """Each entry is true when it is written, so other changes may come between them."""
    sealed, oldest, bound = store.log.segments[:-1], store.log.active.number, store.next_id()
    unsynced_bytes = 0
    for size in _restate(store, sealed, bound):
        unsynced_bytes += size
        yield 1 + size // layout.PACKED_RUN_BYTES // 4
        if unsynced_bytes >= slice_bytes(store.segment_bytes):
            unsynced_bytes = 0
            yield SYNC
    for segment in sealed:
        yield from _rewrite_values(store, segment)
    store.committer.oldest = oldest
    yield from remove_unneeded(store)


def checkpoint_bytes(runs: int) -> int:
    """Return how much a queue index with this many runs takes in a checkpoint."""
    entries = (runs + _RUNS_PER_ENTRY - 1) // _RUNS_PER_ENTRY
    return layout.RUNS_ENTRY_BYTES * entries + layout.PACKED_RUN_BYTES * runs


def remove_unneeded(store: Store) -> Iterator[Step]:
    """Remove the segments before the last checkpoint in which no message is needed."""
    oldest = store.committer.oldest
    earlier = [segment for segment in store.log.segments if segment.number < oldest]
    unneeded = [segment for segment in earlier if not segment.live_bytes]
    sizes = {segment.number: segment.size for segment in earlier if segment.live_bytes}
    store.commit.retained = Retained(oldest, sizes, False)
    store.touch()
    yield SYNC
    for segment in unneeded:
        _remove(store, segment)
        yield store.segment_bytes >> 16
    store.commit.retained = Retained(oldest, sizes, True)
    store.touch()


def _restate(store: Store, sealed: list[Segment], bound: int) -> Iterator[int]:
    """Write the entries for all messages below an id, and yield the size of each step's."""
    for segment in sealed:
        extents = store.catalog.live_extents(segment)
        for extent in extents:
            place = (segment.number, extent.start, extent.stop)
            first, end, count, size = extent.first, extent.end, extent.count, extent.block_bytes
            layout.write_kept_entry(
                store.commit.entries, first, end, count, size, extent.body_id, place
            )
        if extents:
            _note_entries(store)
        yield layout.KEPT_ENTRY_BYTES * len(extents)
    for stream, placed in store.committer.streams.spans_in(set(sealed)):
        layout.write_kept_span_entry(
            store.commit.entries, stream, placed.span, placed.segment.number
        )
        _note_entries(store)
        yield layout.SPAN_ENTRY_BYTES
    for queue_index in list(store.queue_indexes.values()):
        end = 0
        yield 0
        while runs := queue_index.ids().runs(end, bound, _RUNS_PER_ENTRY):
            end = runs[-1][1]
            if durable := queue_index.durable_runs(runs[0][0], end):
                layout.write_runs_entry(store.commit.entries, queue_index.number, durable)
                _note_entries(store)
            yield checkpoint_bytes(len(runs))


def _note_entries(store: Store) -> None:
    store.commit.has_checkpoint = True
    store.touch()


def _rewrite_values(store: Store, segment: Segment) -> Iterator[Step]:
    rewritten = size = 0
    for name in list(segment.values):
        if rewritten == _SLICE_VALUES or size >= slice_bytes(store.segment_bytes):
            rewritten = size = 0
            yield SYNC
        if name in segment.values:
            rewritten, size = rewritten + 1, size + segment.values[name]
            store.rewrite(name[0], name[1])
    yield rewritten


def _remove(store: Store, segment: Segment) -> None:
    store.log.remove(segment)
    store.catalog.forget(segment)
