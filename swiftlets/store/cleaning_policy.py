"""Decides what the cleaner does next. It copies a message only where that is worth the write."""

import itertools
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.ports.memory import MemoryAccount

from . import layout
from .catalog import Segment
from .checkpoint import checkpoint, checkpoint_bytes, remove_unneeded, retire_oldest
from .cleaning_steps import Step
from .compaction import Compaction
from .store import Store
from .streams.gathering import Gathering
from .survey import measure

_MIN_GARBAGE_BYTES: Final = 1024 * 1024
_SETTLED_SLACK_BYTES: Final = 16 * 1024 * 1024
_MESSAGE_OVERHEAD_BYTES: Final = 128
"""The most that a message usually takes in a block besides its body."""
_EXTENT_MEMORY_BYTES: Final = 200
_SPAN_MEMORY_BYTES: Final = 200
_REPLAYED_STREAM_SEGMENTS: Final = 2
"""Streams that fill more segments than this since the last checkpoint would slow a start."""
_CHEAP: Final = 16
"""A write that frees this many times its size is always worth it."""

Job = Iterator[Step]


class CleaningPolicy:
    def __init__(self, store: Store, memory: MemoryAccount) -> None:
        self.damaged: set[Segment] = set()
        """The segments that could not be read. They go once their messages are purged."""
        self.target: Segment | None = None
        """The segment that the last job reads."""
        self._index_bytes = 0
        """About how much the queue indexes and the streams take in a checkpoint."""
        self.is_idle = False
        self.is_calm = False
        """Clients write so little that the folder should settle at its least size."""
        self._store = store
        self._memory = memory
        self._counted_bytes = 0
        self._disk = store.writes.disk
        self._least_bytes = min(_MIN_GARBAGE_BYTES, store.segment_bytes)
        self._gathering = Gathering(store, lambda each: each not in self.damaged, self._fits)
        self._steady: set[Segment] = set()
        self._live_at_tick: dict[Segment, int] = {}

    def tick(self) -> None:
        before = self._live_at_tick
        self._live_at_tick = {
            segment: segment.live_bytes
            for segment in self._store.log.segments[:-1]
            if self._is_in_doubt(segment)
        }
        self._steady = {s for s, live in self._live_at_tick.items() if before.get(s) == live}
        self.damaged.intersection_update(self._store.log.segments)

    def free_removal(self) -> Job | None:
        """Return the job that removes an unneeded first segment. This is cheap to ask."""
        store = self._store
        first = store.log.segments[0]
        if first.live_bytes or first is store.log.active:
            return None
        if self._has_checkpoints() and first.number < store.committer.oldest:
            return remove_unneeded(store)
        if first.has_checkpoint or first.value_bytes > first.size // _CHEAP:
            return None
        return retire_oldest(store)

    def next_job(self) -> Job | None:
        job = self.free_removal()
        if job is None:
            job = self._job_for_any_segment() if self._has_checkpoints() else self._job_for_oldest()
        return job or self._measuring()

    def tally(self) -> Job:
        """Find out what a checkpoint would cost, and how much memory the indexes take."""
        store, index_bytes, memory_bytes = self._store, 0, 0
        for queue_index in [*store.queue_indexes.values(), *store.holders, store.bodies.held]:
            ids = queue_index.ids()
            runs = ids.run_count()
            index_bytes += checkpoint_bytes(runs)
            memory_bytes += ids.memory_bytes()
            yield 2 + runs // 1024
        spans = store.committer.streams.span_count()
        self._index_bytes = index_bytes + layout.SPAN_ENTRY_BYTES * spans
        memory_bytes += _EXTENT_MEMORY_BYTES * sum(
            map(store.catalog.extent_count, store.log.segments)
        )
        memory_bytes += _SPAN_MEMORY_BYTES * spans
        self._memory.add(memory_bytes - self._counted_bytes)
        self._counted_bytes = memory_bytes

    def _checkpoint(self) -> Job:
        """With a stale tally, the checkpoint itself would look like garbage worth another."""
        yield from checkpoint(self._store)
        yield from self.tally()

    def _has_checkpoints(self) -> bool:
        return self._store.log.active.format >= layout.CHECKPOINT_FORMAT

    def _job_for_oldest(self) -> Job | None:
        """Format 1 can only remove its oldest segment."""
        store = self._store
        oldest = store.log.segments[0]
        if oldest in self.damaged or not self._fits(oldest.needed_bytes()):
            return None
        if not self._has_too_much_garbage(0):
            return None
        if oldest is store.log.active:
            self._seal_if_quiet()
            return None
        return self._compaction(oldest) if oldest.live_bytes else retire_oldest(store)

    def _job_for_any_segment(self) -> Job | None:
        store = self._store
        sealed, oldest = store.log.segments[:-1], store.committer.oldest
        retained = [segment for segment in sealed if segment.number < oldest]
        replayed = sealed[len(retained) :]
        if any(not segment.live_bytes for segment in retained):
            return remove_unneeded(store)
        restated_bytes = self._restated_bytes()
        cost = layout.SEGMENT_OVERHEAD_BYTES + restated_bytes
        cost += sum(segment.value_bytes for segment in sealed)
        unneeded = sum(_garbage(segment) for segment in replayed if not segment.live_bytes)
        if unneeded > max(_CHEAP * cost, self._slack_bytes() // 2) and self._fits(cost):
            return self._checkpoint()
        streamed = sum(segment.size for segment in replayed if segment.stream_bytes)
        most_streamed = max(4 * _CHEAP * cost, _REPLAYED_STREAM_SEGMENTS * store.segment_bytes)
        if streamed > most_streamed and self._fits(cost):
            return self._checkpoint()
        if not self._has_too_much_garbage(restated_bytes):
            return None
        # The last checkpoint is among the garbage of these segments, and a new one replaces it.
        gain = sum(map(_garbage, replayed)) - restated_bytes if self._fits(cost) else 0
        emptiest, later = self._emptiest(retained), self._emptiest(replayed)
        is_later_better = later is not None and (emptiest is None or _fill(later) < _fill(emptiest))
        if gain > cost * _CHEAP // 2 and (unneeded or is_later_better):
            return self._checkpoint()
        if emptiest is not None:
            return self._compaction(emptiest)
        if gain > cost and (unneeded or later is not None):
            return self._checkpoint()
        if _garbage(store.log.active) > restated_bytes + cost + self._least_bytes:
            self._seal_if_quiet()
        return None

    def _restated_bytes(self) -> int:
        catalog, segments = self._store.catalog, self._store.log.segments
        extents = sum(catalog.extent_count(segment) for segment in segments if segment.live_bytes)
        return self._index_bytes + layout.KEPT_ENTRY_BYTES * extents

    def _has_too_much_garbage(self, restated_bytes: int) -> bool:
        segments = self._store.log.segments
        live = restated_bytes + sum(segment.needed_bytes() for segment in segments)
        garbage = sum(_garbage(each) for each in segments if not self._waits_for_calm(each))
        garbage -= restated_bytes
        if self._disk.short:
            return garbage > max(
                live // (4 * _CHEAP if self.is_calm else _CHEAP), self._least_bytes
            )
        if garbage > max(live, self._slack_bytes()):
            return True
        # At rest the log takes at most twice the bodies, where small messages' heads allow it.
        overhead = _MESSAGE_OVERHEAD_BYTES * sum(segment.live_count for segment in segments)
        allowed = max(live - 2 * (overhead + restated_bytes), live // _CHEAP)
        return self.is_calm and garbage > allowed + _SETTLED_SLACK_BYTES

    def _slack_bytes(self) -> int:
        return self._least_bytes if self.is_idle else 2 * self._store.segment_bytes

    def _emptiest(self, segments: list[Segment]) -> Segment | None:
        worthwhile = (
            segment
            for segment in segments
            if segment.live_bytes
            and _garbage(segment) > segment.size // (2 * _CHEAP) + layout.SEGMENT_OVERHEAD_BYTES
            and segment not in self.damaged
            and not self._waits_for_calm(segment)
            and self._fits(segment.live_bytes)
        )
        return min(worthwhile, key=_fill, default=None)

    def _waits_for_calm(self, segment: Segment) -> bool:
        return not (self.is_calm or self._disk.short) and self._gathering.is_futile(segment)

    def _fits(self, size: int) -> bool:
        """A write that filled the disk would leave no room for the acknowledgements to empty it."""
        mirror, free_bytes = self._store.log.mirror, self._disk.free_bytes
        if mirror is not None and mirror.is_stalled():
            free_bytes = self._store.disk.space()[0]
        return size + min(size, self._disk.reserve_bytes // 8) <= free_bytes

    def _compaction(self, segment: Segment) -> Job:
        """The estimate by count may be far too low, so it is corrected before a copy."""
        self.target = segment
        if self._is_in_doubt(segment) and segment in self._steady:
            return measure(self._store, segment)
        queued = Compaction(self._store, segment).steps()
        if not segment.stream_bytes:
            return queued
        return itertools.chain(queued, self._gathering.steps(segment, self._aim_at))

    def _aim_at(self, segment: Segment) -> None:
        self.target = segment

    def _measuring(self) -> Job | None:
        """Measure a segment whose estimate may hide garbage, once consumers have left it alone."""
        for segment in self._live_at_tick if self.is_calm else self._steady:
            if self._is_in_doubt(segment):
                self.target = segment
                return measure(self._store, segment)
        return None

    def _is_in_doubt(self, segment: Segment) -> bool:
        is_readable = segment.live_bytes > 0 and segment not in self.damaged
        return is_readable and segment.unmeasured_bytes > segment.size // (2 * _CHEAP)

    def _seal_if_quiet(self) -> None:
        if self.is_idle or self._disk.short:
            self._store.log.seal()


def _garbage(segment: Segment) -> int:
    return segment.size - segment.needed_bytes()


def _fill(segment: Segment) -> float:
    return segment.live_bytes / segment.size
