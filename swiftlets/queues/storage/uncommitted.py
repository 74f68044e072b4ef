# parleymq: compiled
"""The end of a queue that waits for a transaction to reach the disk.

It begins with the transaction's first message. Later messages wait behind it, to keep their order.
"""

from __future__ import annotations

from collections import deque


class _Group:
    """The messages from one turn's transactions on, up to the next such turn's."""

    def __init__(self, first_id: int) -> None:
        self.first_id = first_id
        self.count = 0
        self.size = 0


class Uncommitted:
    def __init__(self) -> None:
        self.count = 0
        self.size = 0
        """The bytes of the waiting messages' bodies."""
        self._groups: deque[_Group] = deque()

    def first_id(self) -> int:
        """Return the id from which messages wait, or 0 if none does."""
        return self._groups[0].first_id if self._groups else 0

    def begin_group(self, first_id: int) -> None:
        self._groups.append(_Group(first_id))

    def add(self, size: int) -> None:
        group = self._groups[-1]
        group.count += 1
        group.size += size
        self.count += 1
        self.size += size

    def end_oldest_group(self) -> None:
        group = self._groups.popleft()
        self.count -= group.count
        self.size -= group.size

    def purged(self) -> None:
        self.count = self.size = 0
        for group in self._groups:
            group.count = group.size = 0
