# parleymq: compiled
"""A sorted map from numbers to rows of bytes, in which a row takes about two bytes of memory.

Rows lie in pages, and a page that is not in use is compressed. Its bytes are first regrouped by
their place in the row, since neighbouring rows differ in only a few places.
"""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from typing import Final

from zlib_ng import zlib_ng

from .ports.memory import MemoryAccount

NO_KEY: Final = -1
ALL_KEYS: Final = 1 << 60
_PAGE_ROWS: Final = 256
_OPEN_PAGES: Final = 128
_KEY_BYTES: Final = 8
_PAGE_OVERHEAD_BYTES: Final = 400


class Page:
    """While a page is closed, `keys` and `rows` are empty."""

    def __init__(self, number: int, row_bytes: int) -> None:
        self.number: Final = number
        self.first = 0
        self.last = 0
        self.count = 0
        self.keys: list[int] = []
        self.rows: list[bytes] = []
        self.packed = b""
        """The compressed page, which is empty once the open page has changed."""
        self._row_bytes: Final = row_bytes

    def pack(self) -> bytes:
        keys = struct.pack(f">{self.count}q", *self.keys)
        planes = _to_planes(keys, _KEY_BYTES) + _to_planes(b"".join(self.rows), self._row_bytes)
        return zlib_ng.compress(planes, 1)

    def unpack(self) -> None:
        planes, width = zlib_ng.decompress(self.packed), self._row_bytes
        count = self.count = len(planes) // (_KEY_BYTES + width)
        keys = _from_planes(planes[: _KEY_BYTES * count], _KEY_BYTES)
        rows = _from_planes(planes[_KEY_BYTES * count :], width)
        self.keys = list(struct.unpack(f">{count}q", keys))
        self.rows = [rows[index * width : (index + 1) * width] for index in range(count)]
        self.first, self.last = self.keys[0], self.keys[-1]


class PageCache:
    """Keeps a few pages open for all the maps of a router, and counts the closed ones' memory."""

    def __init__(self, account: MemoryAccount) -> None:
        self.opened = 0
        """How many times a page was decompressed."""
        self._account: Final = account
        self._open: dict[Page, None] = {}

    def add(self, page: Page) -> None:
        """Take a new page, which is open."""
        self._account.add(_PAGE_OVERHEAD_BYTES + len(page.packed))
        self._keep_open(page)

    def open(self, page: Page) -> None:
        if not page.keys:
            self.opened += 1
            page.unpack()
            self._keep_open(page)

    def pack(self, page: Page) -> bytes:
        if not page.packed:
            page.packed = page.pack()
            self._account.add(len(page.packed))
        return page.packed

    def note_change(self, page: Page) -> None:
        if page.packed:
            self._account.remove(len(page.packed))
            page.packed = b""

    def remove(self, page: Page) -> None:
        self._account.remove(_PAGE_OVERHEAD_BYTES + len(page.packed))
        self._open.pop(page, None)
        page.count, page.keys, page.rows, page.packed = 0, [], [], b""

    def _keep_open(self, page: Page) -> None:
        if len(self._open) >= _OPEN_PAGES:
            oldest = next(iter(self._open))
            del self._open[oldest]
            self.pack(oldest)
            oldest.keys, oldest.rows = [], []
        self._open[page] = None


class PackedMap:
    """All rows have the same size. A map must be emptied, or its memory stays counted."""

    def __init__(self, cache: PageCache, row_bytes: int) -> None:
        self.count = 0
        self.pages: Final[list[Page]] = []
        self.changed: dict[Page, None] | None = None
        """An owner that saves the pages sets this, to learn which have changed or become empty."""
        self._cache: Final = cache
        self._row_bytes: Final = row_bytes
        self._firsts: Final[list[int]] = []
        self._next_number = 0

    def get(self, key: int) -> bytes | None:
        index = self._index_holding(key)
        if index < 0:
            return None
        page = self.pages[index]
        at = bisect_left(page.keys, key)
        return page.rows[at] if page.keys[at] == key else None

    def put(self, key: int, row: bytes) -> None:
        index = max(0, bisect_right(self._firsts, key) - 1)
        if not self.pages or (key > self.pages[-1].last and self.pages[-1].count >= _PAGE_ROWS):
            self.count += 1
            self._insert_page(len(self.pages), [key], [row])
            return
        page = self.pages[index]
        self._cache.open(page)
        at = page.count if key > page.last else bisect_left(page.keys, key)
        if at < page.count and page.keys[at] == key:
            page.rows[at] = row
        else:
            page.keys.insert(at, key)
            page.rows.insert(at, row)
            self.count += 1
        if len(page.keys) < 2 * _PAGE_ROWS:
            self._after_change(index, page)
            return
        keys, rows = page.keys[_PAGE_ROWS:], page.rows[_PAGE_ROWS:]
        del page.keys[_PAGE_ROWS:], page.rows[_PAGE_ROWS:]
        self._after_change(index, page)
        self._insert_page(index + 1, keys, rows)

    def pop(self, key: int) -> bytes | None:
        index = self._index_holding(key)
        if index < 0:
            return None
        page = self.pages[index]
        at = 0 if key == page.first else bisect_left(page.keys, key)
        if page.keys[at] != key:
            return None
        page.keys.pop(at)
        row = page.rows.pop(at)
        self.count -= 1
        self._after_change(index, page)
        return row

    def next_from(self, key: int) -> int:
        """Return the least key that is at least this one, or NO_KEY."""
        index = self._index_holding(key)
        if index >= 0:
            keys = self.pages[index].keys
            return keys[bisect_left(keys, key)]
        index = bisect_right(self._firsts, key)
        return self._firsts[index] if index < len(self._firsts) else NO_KEY

    def remove_range(self, first: int, last: int) -> None:
        """Remove the keys from one to another, both included. Only the two end pages are opened."""
        low, high = bisect_left(self._firsts, first), bisect_right(self._firsts, last)
        if low < high and self.pages[high - 1].last > last:
            high -= 1
        for page in self.pages[low:high]:
            self.count -= page.count
            self._cache.remove(page)
            self._note_change(page)
        del self.pages[low:high], self._firsts[low:high]
        for key in (first, last):
            index = self._index_holding(key)
            if index >= 0:
                page = self.pages[index]
                start, stop = bisect_left(page.keys, first), bisect_right(page.keys, last)
                del page.keys[start:stop], page.rows[start:stop]
                self.count -= stop - start
                self._after_change(index, page)

    def clear(self) -> None:
        self.remove_range(0, ALL_KEYS)

    def restore(self, number: int, packed: bytes) -> None:
        """Add a page that was saved from `PageCache.pack`."""
        page = Page(number, self._row_bytes)
        page.packed = packed
        page.unpack()
        index = bisect_right(self._firsts, page.first)
        self.pages.insert(index, page)
        self._firsts.insert(index, page.first)
        self.count += page.count
        self._next_number = max(self._next_number, number + 1)
        self._cache.add(page)

    def _index_holding(self, key: int) -> int:
        """Open the page whose range has the key, and return its index, or -1 if there is none."""
        index = bisect_right(self._firsts, key) - 1
        if index < 0 or key > self.pages[index].last:
            return -1
        self._cache.open(self.pages[index])
        return index

    def _insert_page(self, index: int, keys: list[int], rows: list[bytes]) -> None:
        page = Page(self._next_number, self._row_bytes)
        self._next_number += 1
        page.keys, page.rows = keys, rows
        self.pages.insert(index, page)
        self._firsts.insert(index, keys[0])
        self._after_change(index, page)
        self._cache.add(page)

    def _after_change(self, index: int, page: Page) -> None:
        self._note_change(page)
        keys = page.keys
        if keys:
            page.count, page.first, page.last = len(keys), keys[0], keys[-1]
            self._firsts[index] = page.first
            self._cache.note_change(page)
        else:
            del self.pages[index], self._firsts[index]
            self._cache.remove(page)

    def _note_change(self, page: Page) -> None:
        if self.changed is not None:
            self.changed[page] = None


def _to_planes(rows: bytes, width: int) -> bytes:
    """Return the first byte of every row, then the second of every row, and so on."""
    return b"".join([rows[place::width] for place in range(width)])


def _from_planes(planes: bytes, width: int) -> bytes:
    rows = bytearray(len(planes))
    for place in range(width):
        count = len(planes) // width
        rows[place::width] = planes[place * count : (place + 1) * count]
    return bytes(rows)
