# parleymq: compiled
"""Records which of a queue's stored messages wait as dead letters, so that they still do later.

The messages stay in their queue's index, where release 0.1.0 takes them for unacknowledged ones.
"""

from __future__ import annotations

from collections import deque
from typing import Any, Final

from parleymq.swiftlets.store.committer import Gatherer
from parleymq.swiftlets.store.store import Store

_KIND: Final = "waiting dead letters"

Group = list[Any]
"""A level, a reason, a detail, annotated properties or None, and the bounds of runs of ids."""
Records = dict[int, list[Group]]
"""One queue's records by their numbers, each with the letters that one commit added."""


def read_records(store: Store, queue_numbers: set[int]) -> dict[int, Records]:
    """Return the records of these queues, and delete those of any other."""
    found: dict[int, Records] = {}
    for key, groups in store.all(_KIND).items():
        queue_number, number = map(int, key.split())
        if queue_number in queue_numbers:
            found.setdefault(queue_number, {})[number] = groups
        else:
            store.delete(_KIND, key)
    return found


class SavedLetters(Gatherer):
    """A letter's position counts all letters of its queue up to it, stored or not."""

    def __init__(self, store: Store, queue_number: int) -> None:
        self._store: Final = store
        self._queue_number: Final = queue_number
        self._groups: list[Group] = []
        self._position = 0
        self._deferred: list[tuple[list[Group], int]] = []
        self._saved: deque[tuple[int, int]] = deque()
        """The number of each record, and the position of its last letter."""
        self._next_number = 0

    def add(
        self, id: int, level: int, reason: str, detail: str, properties: bytes | None, position: int
    ) -> None:
        head: Group = [level, reason, detail, properties]
        if not self._groups:
            self._store.committer.mark_dirty(self)
        if not self._groups or self._groups[-1][:4] != head:
            self._groups.append([*head, []])
        bounds: list[int] = self._groups[-1][4]
        if bounds and bounds[-1] == id:
            bounds[-1] = id + 1
        else:
            bounds.extend([id, id + 1])
        self._position = position

    def restore(self, number: int, position: int) -> None:
        self._saved.append((number, position))
        self._next_number = number + 1

    def forget_up_to(self, position: int) -> None:
        while self._saved and self._saved[0][1] <= position:
            self._store.delete(_KIND, self._key(self._saved.popleft()[0]))

    def clear(self) -> None:
        self._groups, self._deferred = [], []
        while self._saved:
            self._store.delete(_KIND, self._key(self._saved.popleft()[0]))

    def flush(self) -> None:
        groups, self._groups = self._groups, []
        deferring = self._store.committer.deferring
        if groups and deferring is None:
            self._save(groups, self._position)
        elif groups and deferring is not None:
            deferring[self] = None
            self._deferred.append((groups, self._position))

    def apply_deferred(self) -> None:
        deferred, self._deferred = self._deferred, []
        for groups, position in deferred:
            self._save(groups, position)

    def _save(self, groups: list[Group], position: int) -> None:
        self._store.put(_KIND, self._key(self._next_number), groups)
        self.restore(self._next_number, position)

    def _key(self, number: int) -> str:
        return f"{self._queue_number} {number}"
