# parleymq: compiled
"""Tracks where each message is in the log, and how much of each segment is still live.

It holds one extent for about 16 KiB of log, however many commits that took. Ids never change, so
moving a message changes nothing but its extent.
"""

from __future__ import annotations

from bisect import bisect_right
from typing import Final

from mypy_extensions import mypyc_attr

from .id_set import ALL_IDS
from .layout import ENTRY_BYTES, SEGMENT_HEADER_BYTES, segment_name, value_entry_bytes

# Part of the format: a moved block replaces the extent that recovery forms by this rule.
_EXTENT_BYTES: Final = 16 * 1024
_PAGE_EXTENTS: Final = 1024


class Segment:
    def __init__(self, number: int, salt: bytes, format: int) -> None:
        self.number = number
        self.name = segment_name(number)
        self.salt = salt
        self.format = format
        self.size = SEGMENT_HEADER_BYTES
        self.live_bytes = 0
        """This is an estimate, but it is 0 only if no queue needs any message in the segment."""
        self.stream_bytes = 0
        """The part of `live_bytes` that streams have."""
        self.live_count = 0
        """An estimate of how many of its messages are needed."""
        self.unmeasured_bytes = 0
        """The size of the extents that have lost messages since they were measured."""
        self.has_checkpoint = False
        """Its indexes say where older messages are, so it is needed even with none of its own."""
        self.values: dict[tuple[str, str], int] = {}
        """The kind, key and size of each value whose latest copy is here."""
        self.value_bytes = 0

    def needed_bytes(self) -> int:
        return self.live_bytes + self.value_bytes


@mypyc_attr(acyclic=True)
class Extent:
    """A span of one segment that holds all stored messages with ids from `first` to `end`."""

    def __init__(self, segment: Segment, first: int, start: int) -> None:
        self.segment = segment
        self.first = first
        self.end = first
        self.start = start
        self.stop = start
        self.count = 0
        self.block_bytes = 0
        """The size of its blocks, without the commits' headers and indexes between them."""
        self.references = 0
        self.body_id = 0
        """The id of the message that has the body of this extent's one message, or 0."""
        self.is_closed = False
        """No later block joins it."""
        self.is_measured = True
        self._measured_bytes = 0
        self._measured_count = 0
        self.live_bytes = 0
        self._live_count = 0

    def extend(self, stop: int, size: int, end: int, count: int) -> None:
        self.stop, self.end = stop, end
        self.count += count
        self.block_bytes += size
        self._measured_count += count
        self._measured_bytes += size

    def measured(self, live_bytes: int, live_count: int) -> None:
        self._measured_bytes, self._measured_count = live_bytes, max(1, live_count)
        self.update_live_bytes()

    def doubt(self) -> None:
        """Note that a message may have left, whose size the catalog does not know."""
        if self.is_measured and self.count > 1:
            self.is_measured = False
            self.segment.unmeasured_bytes += self.block_bytes

    def update_live_bytes(self) -> None:
        """Estimate by count how much is left of what was last measured."""
        segment, count = self.segment, min(self.references, self._measured_count)
        live = max(1, self._measured_bytes * count // self._measured_count) if count > 0 else 0
        segment.live_bytes += live - self.live_bytes
        segment.live_count += count - self._live_count
        self.live_bytes, self._live_count = live, count


def whole_extent(
    segment: Segment, start: int, size: int, first: int, end: int, count: int
) -> Extent:
    extent = Extent(segment, first, start)
    extent.extend(start + size, size, end, count)
    extent.is_closed = True
    return extent


class Extents:
    """Keeps extents in the order of their ids, and in pages, so that a change stays cheap.

    Its cost does not grow with the size of the store.
    """

    def __init__(self) -> None:
        self._pages: list[list[Extent]] = [[]]
        self._firsts: list[list[int]] = [[]]
        self._page_starts: list[int] = []
        """The id at which each page but the first begins."""

    def put(self, extent: Extent) -> Extent | None:
        """Add an extent, and return the one with the same first id that it replaces."""
        number = bisect_right(self._page_starts, extent.first)
        page, firsts = self._pages[number], self._firsts[number]
        index = bisect_right(firsts, extent.first)
        if index and firsts[index - 1] == extent.first:
            old, page[index - 1] = page[index - 1], extent
            return old
        page.insert(index, extent)
        firsts.insert(index, extent.first)
        if len(page) > _PAGE_EXTENTS:
            half = _PAGE_EXTENTS // 2
            self._pages[number : number + 1] = [page[:half], page[half:]]
            self._firsts[number : number + 1] = [firsts[:half], firsts[half:]]
            self._page_starts.insert(number, firsts[half])
        return None

    def discard(self, extent: Extent) -> None:
        """Remove an extent, unless another has replaced it."""
        number = bisect_right(self._page_starts, extent.first)
        page, firsts = self._pages[number], self._firsts[number]
        index = bisect_right(firsts, extent.first)
        if index and page[index - 1] is extent:
            del page[index - 1], firsts[index - 1]
            if not page and self._page_starts:
                del self._pages[number], self._firsts[number], self._page_starts[max(0, number - 1)]

    def overlapping(self, first: int, end: int, limit: int = ALL_IDS) -> list[Extent]:
        found: list[Extent] = []
        number = bisect_right(self._page_starts, first)
        start = bisect_right(self._firsts[number], first) - 1
        if start < 0 and number:
            # A copy that joins extents may reach from the end of one page into the next one's ids.
            number -= 1
            start = len(self._pages[number]) - 1
        start = max(0, start)
        while number < len(self._pages):
            page = self._pages[number]
            for index in range(start, len(page)):
                extent = page[index]
                if extent.first >= end or len(found) >= limit:
                    return found
                if extent.end > first:
                    found.append(extent)
            number, start = number + 1, 0
        return found


class Catalog:
    def __init__(self) -> None:
        self.extents = Extents()
        self._by_segment: dict[Segment, list[Extent]] = {}
        self._value_segments: dict[tuple[str, str], Segment] = {}
        self.idle_sharers: list[Extent] = []
        """The extents that share a body and may have lost their last reference."""

    def add(
        self, segment: Segment, start: int, size: int, first: int, end: int, count: int
    ) -> None:
        extent = self._by_segment[segment][-1] if segment in self._by_segment else None
        if extent is None or extent.is_closed or start + size - extent.start > _EXTENT_BYTES:
            extent = Extent(segment, first, start)
            self._put(extent)
        extent.extend(start + size, size, end, count)

    def replace(self, extent: Extent, body_id: int, moved_runs: int) -> None:
        """Add a whole extent, which takes over from those within its range of ids."""
        for old in self.extents.overlapping(extent.first, extent.end):
            extent.references += old.references
            if old.references:
                # Otherwise it is among `idle_sharers`, and has its body yet to let go of.
                old.references = old.body_id = 0
            old.update_live_bytes()
            self.extents.discard(old)
        self._put(extent)
        extent.body_id = body_id
        # If a moved block's index entries counted as garbage, a wide fan-out would be copied again
        # and again.
        extent.measured(extent.block_bytes + ENTRY_BYTES * (1 + moved_runs), extent.count)
        if extent.references != extent.count:
            extent.doubt()

    def live_extents(self, segment: Segment) -> list[Extent]:
        """Return a segment's extents that hold a needed message, in the order of their ids."""
        found = [extent for extent in self._by_segment.get(segment, []) if extent.references]
        return sorted(found, key=_first_of)

    def extent_count(self, segment: Segment) -> int:
        return len(self._by_segment.get(segment, []))

    def forget_unused(self, segment: Segment) -> None:
        """Forget the extents of a sealed segment that nobody needs."""
        for extent in self._by_segment.get(segment, []):
            if not extent.references:
                self.extents.discard(extent)
        self._by_segment[segment] = self.live_extents(segment)

    def place_value(self, segment: Segment, kind: str, key: str, value: bytes | None) -> None:
        """Record that the segment has a value's latest copy, or its deletion if `value` is None."""
        name = (kind, key)
        previous = self._value_segments.pop(name, None)
        if previous is not None:
            previous.value_bytes -= previous.values.pop(name)
        if value is not None:
            self._value_segments[name] = segment
            size = segment.values[name] = value_entry_bytes(kind, key, value)
            segment.value_bytes += size

    def find(self, id: int) -> Extent | None:
        found = self.extents.overlapping(id, id + 1)
        return found[0] if found else None

    def change_references(self, first: int, end: int, change: int) -> int:
        """Count more, or fewer, queues for these ids. Returns how many were found."""
        found = 0
        for extent in self.extents.overlapping(first, end):
            overlap = min(end, extent.end) - max(first, extent.first)
            found += overlap
            extent.references += change * overlap
            if change < 0:
                extent.doubt()
            if extent.body_id and not extent.references:
                self.idle_sharers.append(extent)
            extent.update_live_bytes()
        return found

    def forget(self, segment: Segment) -> None:
        for extent in self._by_segment.pop(segment, []):
            self.extents.discard(extent)

    def _put(self, extent: Extent) -> None:
        self._by_segment.setdefault(extent.segment, []).append(extent)
        self.extents.put(extent)


def _first_of(extent: Extent) -> int:
    return extent.first
