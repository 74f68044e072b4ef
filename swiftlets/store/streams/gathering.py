"""Chooses the segments from which streams are copied together, so that few blocks move twice."""

from collections.abc import Callable, Iterator
from typing import Final

from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.cleaning_steps import Step
from parleymq.swiftlets.store.store import Store

from .copying import StreamCopying

_MOST_SEGMENTS: Final = 32
_SMALL_FRACTION: Final = 16
"""Copies that take less than this part of a segment are joined with later ones."""


class Gathering:
    def __init__(
        self, store: Store, may_read: Callable[[Segment], bool], fits: Callable[[int], bool]
    ) -> None:
        self._store = store
        self._may_read = may_read
        self._fits = fits
        self._with_copies: set[Segment] = set()
        self._fill = 1.0
        """The share that the latest copies had in all that was written meanwhile."""

    def is_futile(self, segment: Segment) -> bool:
        """Return whether other traffic would dilute a segment's copies as much a second time."""
        return segment in self._with_copies and segment.live_bytes > segment.size * self._fill / 2

    def steps(self, emptiest: Segment, reads: Callable[[Segment], None]) -> Iterator[Step]:
        store, first = self._store, self._store.log.active.number
        copying = StreamCopying(store, self._gathered_with(emptiest), reads)
        yield from copying.steps()
        written = [segment for segment in store.log.segments[:-1] if segment.number > first]
        self._with_copies.intersection_update(store.log.segments)
        self._with_copies.update(written)
        if written:
            self._fill = copying.copied_bytes / sum(segment.size for segment in written)

    def _gathered_with(self, emptiest: Segment) -> list[Segment]:
        """Add other segments that only a little of streams keeps, until they would fill one."""
        store, gathered, size = self._store, [emptiest], emptiest.stream_bytes
        others = [each for each in store.log.segments[:-1] if each.stream_bytes]
        for segment in sorted(others, key=lambda each: each.stream_bytes):
            if segment is not emptiest and self._is_worth_adding(segment, size):
                size += segment.stream_bytes
                is_full = len(gathered) == _MOST_SEGMENTS or size > store.segment_bytes
                if is_full or not self._fits(size):
                    break
                gathered.append(segment)
        return gathered

    def _is_worth_adding(self, segment: Segment, gathered_bytes: int) -> bool:
        store, live = self._store, segment.live_bytes
        is_retained = segment.number < store.committer.oldest
        is_sparse = is_retained and live < segment.size // 2 and not self.is_futile(segment)
        is_small = segment.stream_bytes == live < store.segment_bytes // _SMALL_FRACTION
        # Each joining adds at least a half, so there are few of them, and few small files.
        return (is_sparse or (is_small and live <= 2 * gathered_bytes)) and self._may_read(segment)
