# parleymq: compiled
"""Tracks which segment has which offsets of each stream. That is all that memory holds of them."""

from __future__ import annotations

from bisect import bisect_right
from operator import attrgetter
from typing import Final

from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.layout import STREAM_BLOCK_ENTRY_BYTES, Span

from .index import SegmentIndex

STARTS: Final = "stream"
"""The kind of value that has a stream's first offset, under its number, while the stream exists."""

_end_of: Final = attrgetter("span.end")
_time_of: Final = attrgetter("span.time_ms")


class PlacedSpan:
    def __init__(self, span: Span, segment: Segment) -> None:
        self.span: Final = span
        self.segment: Final = segment


class StreamSpans:
    """One stream's spans, in the order of their offsets."""

    def __init__(self) -> None:
        self.placed: Final[list[PlacedSpan]] = []
        self.start = 0
        """The first offset that retention has not dropped."""
        self.count = 0
        self.size = 0

    def end(self) -> int:
        return self.placed[-1].span.end if self.placed else self.start

    def with_offset(self, offset: int) -> PlacedSpan | None:
        """Return the span that has the offset, or else the next one."""
        return self._at(bisect_right(self.placed, offset, key=_end_of))

    def with_time(self, time_ms: int) -> PlacedSpan | None:
        """Return the first span that has a block from this time or later."""
        return self._at(bisect_right(self.placed, time_ms - 1, key=_time_of))

    def place(self, span: Span, segment: Segment, may_join: bool) -> None:
        """Add a span, which takes over from older copies. Those are copied from their front."""
        if span.end <= self.start:
            return
        placed, at = self.placed, len(self.placed)
        if span.first < self.end():
            at = bisect_right(placed, span.first, key=_end_of)
            self._remove(at, bisect_right(placed, span.end, key=_end_of))
            if at < len(placed) and placed[at].span.first < span.end:
                self._cut_front(placed[at], span)
        self._count(segment, span.count, span.size)
        before = placed[at - 1] if at and may_join else None
        if before is not None and before.segment is segment and before.span.end == span.first:
            before.span.extend(span)
        else:
            placed.insert(at, PlacedSpan(span, segment))

    def drop_before(self, start: int) -> None:
        self.start = start
        self._remove(0, bisect_right(self.placed, start, key=_end_of))
        if self.placed and self.placed[0].span.first < start:
            # A start joins copies to ones that had been dropped when they were written.
            span = self.placed[0].span
            dropped = span.count - min(span.count, span.end - start)
            span.first, span.count, self.count = start, span.count - dropped, self.count - dropped

    def first_missing(self) -> int | None:
        expected = self.start
        for each in self.placed:
            if each.span.first != expected:
                return expected
            expected = each.span.end
        return None

    def _at(self, index: int) -> PlacedSpan | None:
        return self.placed[index] if index < len(self.placed) else None

    def _cut_front(self, old: PlacedSpan, copy: Span) -> None:
        count, size = min(copy.count, old.span.count), min(copy.size, old.span.size - 1)
        old.span.first = copy.end
        old.span.count -= count
        old.span.size -= size
        self._count(old.segment, -count, -size)

    def _remove(self, first: int, end: int) -> None:
        for gone in self.placed[first:end]:
            self._count(gone.segment, -gone.span.count, -gone.span.size)
        del self.placed[first:end]

    def _count(self, segment: Segment, count: int, size: int) -> None:
        self.count += count
        self.size += size
        segment.live_bytes += size
        segment.stream_bytes += size


class StreamCatalog:
    def __init__(self) -> None:
        self.streams: Final[dict[int, StreamSpans]] = {}
        self.copied_count = 0
        """How many messages the cleaner has copied since the start."""
        self.unsaved: Final[dict[Segment, SegmentIndex]] = {}
        """The indexes that no file has yet. That of the active segment is among them."""

    def open(self, stream: int) -> StreamSpans:
        if stream not in self.streams:
            self.streams[stream] = StreamSpans()
        return self.streams[stream]

    def delete(self, stream: int) -> None:
        spans = self.streams.pop(stream)
        spans.drop_before(spans.end())

    def add_block(
        self, stream: int, block: Span, begins_span: bool, segment: Segment, at: int
    ) -> None:
        spans = self.streams.get(stream)
        if spans is not None:
            if segment not in self.unsaved:
                self.unsaved[segment] = SegmentIndex()
            self.unsaved[segment].add(stream, block, at)
            # If its entry counted as garbage, a stream of tiny blocks would be copied for ever.
            block.size += STREAM_BLOCK_ENTRY_BYTES
            spans.place(block, segment, not begins_span)

    def span_count(self) -> int:
        return sum([len(spans.placed) for spans in self.streams.values()])

    def spans_in(self, segments: set[Segment]) -> list[tuple[int, PlacedSpan]]:
        return [
            (stream, each)
            for stream, spans in self.streams.items()
            for each in spans.placed
            if each.segment in segments
        ]
