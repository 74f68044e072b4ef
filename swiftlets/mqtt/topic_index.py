# parleymq: compiled
"""A sorted map from topic names to message ids, in about ten bytes more than the names.

A page is one bytes object with up to a few dozen entries. An entry is a name, a NUL and an id.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import Final

from parleymq.stacks.model.ports.memory import MemoryAccount

_SEPARATOR: Final = b"\xff"
"""UTF-8 never has this byte."""
_PAGE_BYTES: Final = 2048
_PAGE_OVERHEAD_BYTES: Final = 160


class TopicIndex:
    def __init__(self, account: MemoryAccount) -> None:
        self.count = 0
        self._account: Final = account
        self._pages: list[bytes] = [b""]
        self._starts: list[bytes] = []
        """For each page but the first, the lowest name that belongs in it."""

    def get(self, name: bytes) -> int:
        """Return the id, or 0 if the name is not here."""
        entries = _entries(self._pages[bisect_right(self._starts, name)])
        index = bisect_left(entries, name)
        return _id_if_named(entries, index, name)

    def put(self, name: bytes, id: int) -> int:
        """Set the id, or remove the name if that is 0. Return the id that it had, or 0."""
        number = bisect_right(self._starts, name)
        entries = _entries(self._pages[number])
        index = bisect_left(entries, name)
        old_id = _id_if_named(entries, index, name)
        if old_id:
            del entries[index]
            self.count -= 1
        if id:
            entries.insert(index, name + b"\0" + hex(id)[2:].encode())
            self.count += 1
        self._store(number, entries)
        return old_id

    def following(self, first: bytes) -> list[tuple[bytes, int]]:
        """Return the next few names from this one on, in order, and none only at the end."""
        for number in range(bisect_right(self._starts, first), len(self._pages)):
            entries = _entries(self._pages[number])
            found = [_split(entry) for entry in entries[bisect_left(entries, first) :]]
            if found:
                return found
        return []

    def clear(self) -> None:
        self._account.remove(sum([_size(page) for page in self._pages]))
        self.count, self._pages, self._starts = 0, [b""], []

    def _store(self, number: int, entries: list[bytes]) -> None:
        pages = [_SEPARATOR.join(entries)]
        if len(pages[0]) > _PAGE_BYTES and len(entries) > 1:
            half = len(entries) // 2
            pages = [_SEPARATOR.join(entries[:half]), _SEPARATOR.join(entries[half:])]
            self._starts.insert(number, _split(entries[half])[0])
        elif not entries and self._starts:
            pages = []
            del self._starts[max(0, number - 1)]
        self._account.add(sum([_size(page) for page in pages]) - _size(self._pages[number]))
        self._pages[number : number + 1] = pages


def _entries(page: bytes) -> list[bytes]:
    return page.split(_SEPARATOR) if page else []


def _split(entry: bytes) -> tuple[bytes, int]:
    name, _, id = entry.partition(b"\0")
    return name, int(id, 16)


def _id_if_named(entries: list[bytes], index: int, name: bytes) -> int:
    if index == len(entries):
        return 0
    found, id = _split(entries[index])
    return id if found == name else 0


def _size(page: bytes) -> int:
    return len(page) + _PAGE_OVERHEAD_BYTES if page else 0
