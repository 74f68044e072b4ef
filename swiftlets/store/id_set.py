# parleymq: compiled
"""A sorted set of message ids, as pages of runs. A run of up to 1,024 ids takes 8 bytes.

A large set compresses the pages that it is not using. Where the ids of several queues interleave,
each id is a run, and then takes about a byte.
"""

from __future__ import annotations

from array import array
from bisect import bisect_right
from itertools import accumulate, cycle
from operator import sub
from typing import Any, Final

from zlib_ng import zlib_ng

NONE: Final = -1
ALL_IDS: Final = 1 << 60
_COUNT_BITS: Final = 10
_MAX_RUN: Final = 1 << _COUNT_BITS
_LEAST_PAGE_RUNS: Final = 384
_PAGE_RUNS: Final = cycle(range(_LEAST_PAGE_RUNS, 640))
"""Each set has its own size of page, or those of a fan-out would all split at the same message."""
_OPEN_PAGES: Final = 8
_PAGE_OVERHEAD_BYTES: Final = 160


class _CompressedPage:
    """A page as the differences between its runs. It never changes, so sets may share it."""

    def __init__(self, page: Any) -> None:
        self._length: Final = len(page)
        differences = page[:1] + array("Q", map(sub, page[1:], page))
        self.data: Final[bytes] = zlib_ng.compress(differences.tobytes(), 1)

    def __len__(self) -> int:
        return self._length

    def open(self) -> Any:
        return array("Q", accumulate(array("Q", zlib_ng.decompress(self.data))))


class IdSet:
    """Ranges are half open: `first` is in, and `end` is not."""

    def __init__(self) -> None:
        self.count = 0
        self._pages: list[Any] = []
        self._firsts: list[int] = []
        self._counts: list[int] = []
        self._page_runs = 0
        self._recent: list[Any] | None = None
        """The pages that were last opened or split. The oldest of them is compressed next."""
        # Consecutive additions gather here before they reach a page.
        self._open_first = 0
        self._open_end = 0

    def append(self, id: int) -> None:
        """Add an id that is greater than all the others."""
        if id != self._open_end:
            self._close_open_run()
            self._open_first = id
        self._open_end = id + 1
        self.count += 1

    def add(self, first: int, end: int) -> None:
        self._close_open_run()
        if self._pages and first < _end_of(self._page(len(self._pages) - 1)[-1]):
            self.remove(first, end)
        self._insert(first, end)
        self.count += end - first

    def remove(self, first: int, end: int) -> list[tuple[int, int]]:
        """Remove a range, and return the runs of it that were in the set."""
        self._close_open_run()
        removed: list[tuple[int, int]] = []
        number = self._page_of(first)
        while number < len(self._pages) and self._firsts[number] < end:
            page = self._page(number)
            start = stop = _index_of(page, first)
            kept: list[int] = []
            while stop < len(page):
                run: int = page[stop]
                run_first, run_end = run >> _COUNT_BITS, _end_of(run)
                if run_first >= end:
                    break
                if run_first < first:
                    kept.append(_pack(run_first, first))
                if run_end > end:
                    kept.append(_pack(end, run_end))
                gone_first, gone_end = max(first, run_first), min(end, run_end)
                _extend(removed, gone_first, gone_end)
                self._counts[number] -= gone_end - gone_first
                self.count -= gone_end - gone_first
                stop += 1
            page[start:stop] = array("Q", kept)
            number += self._rebalance_page(number)
        return removed

    def cut(self, first: int, end: int) -> IdSet:
        """Like `remove`, but return the ids as a set.

        Whole pages move to that set, so millions of runs take no time.
        """
        self._close_open_run()
        gone = IdSet()
        low, high = self._page_of(first) + 1, self._page_of(end)
        if low < high:
            gone._pages, gone._firsts = self._pages[low:high], self._firsts[low:high]
            gone._counts = self._counts[low:high]
            del self._pages[low:high], self._firsts[low:high], self._counts[low:high]
            gone.count = sum(gone._counts)
            self.count -= gone.count
        for gone_first, gone_end in self.remove(first, end):
            gone._insert(gone_first, gone_end)
            gone.count += gone_end - gone_first
        return gone

    def copy(self, first: int, end: int) -> IdSet:
        """Return the ids within a range as a set of their own. It is made by whole pages."""
        self._close_open_run()
        copy = IdSet()
        low, high = self._page_of(first), self._page_of(end) + 1
        copy._pages = [
            page if isinstance(page, _CompressedPage) else page[:] for page in self._pages[low:high]
        ]
        copy._firsts, copy._counts = self._firsts[low:high], self._counts[low:high]
        copy.count = sum(copy._counts)
        copy.remove(0, first)
        copy.remove(end, ALL_IDS)
        return copy

    def runs(self, first: int, end: int, limit: int = ALL_IDS) -> list[tuple[int, int]]:
        """The runs within a range, in order, and no more than `limit` of them."""
        self._close_open_run()
        found: list[tuple[int, int]] = []
        if first >= end:
            return found
        for number in range(self._page_of(first), len(self._pages)):
            page = self._page(number)
            for index in range(_index_of(page, first), len(page)):
                run: int = page[index]
                if run >> _COUNT_BITS >= end or len(found) >= limit:
                    return found
                found.append((max(first, run >> _COUNT_BITS), min(end, _end_of(run))))
        return found

    def run_count(self) -> int:
        return sum([len(page) for page in self._pages]) + int(self._open_end > self._open_first)

    def memory_bytes(self) -> int:
        sizes = [
            len(page.data) if isinstance(page, _CompressedPage) else page.itemsize * len(page)
            for page in self._pages
        ]
        return sum(sizes) + _PAGE_OVERHEAD_BYTES * len(sizes)

    def next_from(self, id: int) -> int:
        """The least id that is at least this one, or NONE."""
        found = self.runs(id, ALL_IDS, 1)
        return found[0][0] if found else NONE

    def _close_open_run(self) -> None:
        if self._open_end > self._open_first:
            self._insert(self._open_first, self._open_end)
            self._open_first = self._open_end

    def _insert(self, first: int, end: int) -> None:
        while first < end:
            stop = min(end, first + _MAX_RUN)
            self._insert_run(first, stop)
            first = stop

    def _insert_run(self, first: int, end: int) -> None:
        if not self._pages:
            self._pages.append(array("Q", [_pack(first, end)]))
            self._firsts.append(first)
            self._counts.append(end - first)
            return
        number = self._page_of(first)
        page = self._page(number)
        self._counts[number] += end - first
        index = _index_of(page, first)
        before: int = page[index - 1] if index else 0
        if index and _end_of(before) == first and end - (before >> _COUNT_BITS) <= _MAX_RUN:
            page[index - 1] = _pack(before >> _COUNT_BITS, end)
        else:
            page.insert(index, _pack(first, end))
            self._rebalance_page(number)

    def _page(self, number: int) -> Any:
        page = self._pages[number]
        if isinstance(page, _CompressedPage):
            page = self._pages[number] = page.open()
            self._note_use(page)
        return page

    def _note_use(self, page: Any) -> None:
        if self._recent is None:
            self._recent = []
        self._recent.append(page)
        if len(self._recent) > _OPEN_PAGES:
            oldest = self._recent.pop(0)
            # It may have left the set since.
            number = self._page_of(oldest[0] >> _COUNT_BITS) if len(oldest) else 0
            if self._pages[number] is oldest:
                self._pages[number] = _CompressedPage(oldest)

    def _page_of(self, id: int) -> int:
        last = len(self._firsts) - 1
        if last <= 0 or id >= self._firsts[last]:
            return max(0, last)
        return max(0, bisect_right(self._firsts, id) - 1)

    def _rebalance_page(self, number: int) -> int:
        """Drop or split a page that has changed. Returns how many pages it is now."""
        page = self._pages[number]
        if not len(page):
            del self._pages[number], self._firsts[number], self._counts[number]
            return 0
        self._firsts[number] = page[0] >> _COUNT_BITS
        if len(page) <= _LEAST_PAGE_RUNS:
            return 1
        self._page_runs = self._page_runs or next(_PAGE_RUNS)
        if len(page) <= self._page_runs:
            return 1
        half = len(page) // 2
        self._pages[number : number + 1] = [page[:half], page[half:]]
        self._firsts.insert(number + 1, page[half] >> _COUNT_BITS)
        count = sum([_end_of(run) - (run >> _COUNT_BITS) for run in page[:half]])
        self._counts[number : number + 1] = [count, self._counts[number] - count]
        self._note_use(self._pages[number])
        self._note_use(self._pages[number + 1])
        return 2


def _pack(first: int, end: int) -> int:
    return first << _COUNT_BITS | (end - first - 1)


def _end_of(run: int) -> int:
    return (run >> _COUNT_BITS) + (run & (_MAX_RUN - 1)) + 1


def _index_of(page: Any, id: int) -> int:
    """Return the position in the page of the first run that ends after the id."""
    index: int = bisect_right(page, id << _COUNT_BITS | (_MAX_RUN - 1))
    return index - 1 if index and _end_of(page[index - 1]) > id else index


def _extend(runs: list[tuple[int, int]], first: int, end: int) -> None:
    if runs and runs[-1][1] == first:
        runs[-1] = (runs[-1][0], end)
    else:
        runs.append((first, end))
