# parleymq: compiled
"""Where each message is in the log, and how much of each segment is alive.

It holds one extent for about 16 KiB of log, however many commits that took. Ids never change, so
moving a message changes nothing but its extent.
"""

from __future__ import annotations

from bisect import bisect_right
from typing import Final

from .layout import ENTRY_BYTES, SEGMENT_HEADER_BYTES, segment_name, value_entry_bytes

# Part of the format: a moved block replaces the extent that recovery forms by this rule.
_EXTENT_BYTES: Final = 16 * 1024


class Segment:
    def __init__(self, number: int, salt: bytes, format: int) -> None:
        self.number = number
        self.name = segment_name(number)
        self.salt = salt
        self.format = format
        self.size = SEGMENT_HEADER_BYTES
        self.live_bytes = 0
        """An estimate, but 0 only if no queue needs any message in it."""
        self.extents: list[Extent] = []
        self.values: dict[tuple[str, str], int] = {}
        """The kind, key and size of each value whose latest copy is here."""
        self.value_bytes = 0

    def needed_bytes(self) -> int:
        return self.live_bytes + self.value_bytes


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

    def weigh(self) -> None:
        # If a copy's index counted as garbage, a wide fan-out would be copied again and again.
        size = self.stop - self.start + ENTRY_BYTES * self.moved_runs
        live = size if self.references >= self.count else size * self.references // self.count
        self.segment.live_bytes += live - self.live_bytes
        self.live_bytes = live


class Catalog:
    def __init__(self) -> None:
        self._firsts: list[int] = []
        self._extents: list[Extent] = []
        self._homes: dict[tuple[str, str], Segment] = {}

    def add(
        self, segment: Segment, start: int, size: int, first: int, end: int, count: int
    ) -> None:
        extent = segment.extents[-1] if segment.extents else None
        if extent is None or extent.moved_runs or start + size - extent.start > _EXTENT_BYTES:
            extent = Extent(segment, first, start)
            segment.extents.append(extent)
            self._firsts.append(first)
            self._extents.append(extent)
        extent.end = end
        extent.stop = start + size
        extent.count += count

    def move(
        self, segment: Segment, start: int, size: int, first: int, end: int, count: int, runs: int
    ) -> None:
        extent = Extent(segment, first, start)
        extent.end, extent.stop, extent.count, extent.moved_runs = end, start + size, count, runs
        segment.extents.append(extent)
        index = bisect_right(self._firsts, first)
        if index and self._firsts[index - 1] == first:
            old = self._extents[index - 1]
            extent.references, old.references = old.references, 0
            old.weigh()
            extent.weigh()
            self._extents[index - 1] = extent
        else:
            self._firsts.insert(index, first)
            self._extents.insert(index, extent)

    def place_value(self, segment: Segment, kind: str, key: str, value: bytes | None) -> None:
        """This segment has the value's latest copy, or with None, its deletion."""
        name = (kind, key)
        home = self._homes.pop(name, None)
        if home is not None:
            home.value_bytes -= home.values.pop(name)
        if value is not None:
            self._homes[name] = segment
            size = segment.values[name] = value_entry_bytes(kind, key, value)
            segment.value_bytes += size

    def find(self, id: int) -> Extent | None:
        index = bisect_right(self._firsts, id)
        return self._extents[index - 1] if index and id < self._extents[index - 1].end else None

    def overlapping(self, first: int, end: int) -> list[Extent]:
        found = []
        for index in range(max(0, bisect_right(self._firsts, first) - 1), len(self._extents)):
            extent = self._extents[index]
            if extent.first >= end:
                break
            if extent.end > first:
                found.append(extent)
        return found

    def refer(self, first: int, end: int, change: int) -> int:
        """One more, or one fewer, queue holds these ids. Returns how many of them were found."""
        found = 0
        for extent in self.overlapping(first, end):
            overlap = min(end, extent.end) - max(first, extent.first)
            found += overlap
            extent.references += change * overlap
            extent.weigh()
        return found

    def forget(self, segment: Segment) -> None:
        if segment.extents:
            firsts = [extent.first for extent in segment.extents]
            low = max(0, bisect_right(self._firsts, min(firsts)) - 1)
            high = bisect_right(self._firsts, max(firsts))
            kept = [extent for extent in self._extents[low:high] if extent.segment is not segment]
            self._extents[low:high] = kept
            self._firsts[low:high] = [extent.first for extent in kept]
            segment.extents = []
