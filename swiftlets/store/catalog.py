# parleymq: compiled
"""Tracks where each message is in the log, and how much of each segment is still live.

It holds one extent for about 16 KiB of log, however many commits that took. Ids never change, so
moving a message changes nothing but its extent.
"""

from __future__ import annotations

from bisect import bisect_right
from typing import Final

from mypy_extensions import mypyc_attr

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
        self.references = 0
        self.live_bytes = 0
        self.moved_runs = 0

    def update_live_bytes(self) -> None:
        # If a moved block's index entries counted as garbage, a wide fan-out would be copied again
        # and again.
        size = self.stop - self.start + ENTRY_BYTES * self.moved_runs
        live = size if self.references >= self.count else size * self.references // self.count
        self.segment.live_bytes += live - self.live_bytes
        self.live_bytes = live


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

    def overlapping(self, first: int, end: int) -> list[Extent]:
        found: list[Extent] = []
        number = bisect_right(self._page_starts, first)
        start = max(0, bisect_right(self._firsts[number], first) - 1)
        while number < len(self._pages):
            page = self._pages[number]
            for index in range(start, len(page)):
                extent = page[index]
                if extent.first >= end:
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

    def add(
        self, segment: Segment, start: int, size: int, first: int, end: int, count: int
    ) -> None:
        extent = self._by_segment[segment][-1] if segment in self._by_segment else None
        if extent is None or extent.moved_runs or start + size - extent.start > _EXTENT_BYTES:
            extent = Extent(segment, first, start)
            self._put(extent)
        extent.end = end
        extent.stop = start + size
        extent.count += count

    def move(
        self, segment: Segment, start: int, size: int, first: int, end: int, count: int, runs: int
    ) -> None:
        extent = Extent(segment, first, start)
        extent.end, extent.stop, extent.count, extent.moved_runs = end, start + size, count, runs
        old = self._put(extent)
        if old is not None:
            extent.references, old.references = old.references, 0
            old.update_live_bytes()
            extent.update_live_bytes()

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
        """Count one more, or one fewer, queue for these ids. Returns how many were found."""
        found = 0
        for extent in self.extents.overlapping(first, end):
            overlap = min(end, extent.end) - max(first, extent.first)
            found += overlap
            extent.references += change * overlap
            extent.update_live_bytes()
        return found

    def forget(self, segment: Segment) -> None:
        for extent in self._by_segment.pop(segment, []):
            self.extents.discard(extent)

    def _put(self, extent: Extent) -> Extent | None:
        self._by_segment.setdefault(extent.segment, []).append(extent)
        return self.extents.put(extent)
