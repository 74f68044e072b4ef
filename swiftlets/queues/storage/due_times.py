# parleymq: compiled
"""Finds the delayed message that is due first, with an index that obeys the memory budget.

The messages are grouped in runs of consecutive ids. Without room, a run keeps only its earliest
entries, and reads its messages again when those are used up. So the store holds the rest of the
index, at no cost in writes.

A key is a message's time and id as one number, so that keys sort in the order of release.
"""

from __future__ import annotations

import heapq
from typing import Final

from parleymq.stacks.model.ports.memory import MemoryAccount

NEVER: Final = 1 << 130
_ID_BITS: Final = 60
_RUN_MESSAGES: Final = 4096
_ENTRY_BYTES: Final = 56
_LEAST_KEPT: Final = 16
_MESSAGES_PER_KEPT: Final = 16
_BODY_BYTES_PER_KEPT: Final = 16 * 1024
"""Large messages all stay in the index, since reading them again would cost too much."""


def key_of(due_ms: int, id: int) -> int:
    return due_ms << _ID_BITS | id


def due_ms_of(key: int) -> int:
    return key >> _ID_BITS


def id_of(key: int) -> int:
    return key & ((1 << _ID_BITS) - 1)


class Run:
    """The index of the messages with ids from `first` to `end`."""

    def __init__(self, account: MemoryAccount, least_kept: int = _LEAST_KEPT) -> None:
        self.first = 0
        self.end = 0
        self.keys: list[int] = []
        """A heap of all keys below `_horizon`."""
        self._horizon = NEVER
        """The least key that was left out."""
        self._count = 0
        self._body_bytes = 0
        self._least_kept = least_kept
        self._account: Final = account

    def is_full(self) -> bool:
        return self._count >= _RUN_MESSAGES

    def successor(self) -> Run:
        """Return an empty run for reading these messages again.

        It keeps enough from the start, or messages in order of time would leave it almost nothing.
        """
        return Run(self._account, self._kept())

    def least_key(self) -> int:
        return self.keys[0] if self.keys else self._horizon

    def add(self, key: int, body_bytes: int) -> None:
        """Add a message. Ids must rise."""
        self.end = id_of(key) + 1
        if not self._count:
            self.first = self.end - 1
        self._count += 1
        self._body_bytes += body_bytes
        if key < self._horizon:
            heapq.heappush(self.keys, key)
            self._account.add(_ENTRY_BYTES)
            if not self._account.has_room():
                self._trim()

    def pop(self) -> None:
        heapq.heappop(self.keys)
        self._account.remove(_ENTRY_BYTES)

    def clear(self) -> None:
        self._account.remove(_ENTRY_BYTES * len(self.keys))
        self.keys = []

    def _kept(self) -> int:
        kept = max(self._count // _MESSAGES_PER_KEPT, self._body_bytes // _BODY_BYTES_PER_KEPT)
        return max(kept, self._least_kept)

    def _trim(self) -> None:
        """Leave out the later keys, once enough have gathered to be worth a sort."""
        kept = self._kept()
        if len(self.keys) > kept + kept // 2:
            self.keys.sort()
            self._account.remove(_ENTRY_BYTES * (len(self.keys) - kept))
            self._horizon = self.keys[kept]
            self.keys = self.keys[:kept]


class DueTimes:
    def __init__(self, account: MemoryAccount) -> None:
        self._account: Final = account
        self._newest = Run(account)
        self._older: list[tuple[int, Run]] = []
        """A heap of the runs that take no more messages, each with its least key."""

    def add(self, key: int, body_bytes: int) -> None:
        """Add a new message, whose id is above all the others."""
        self._newest.add(key, body_bytes)
        if self._newest.is_full():
            self._close_newest()

    def add_run(self, run: Run) -> None:
        """Add messages that were read from the store."""
        if run.least_key() != NEVER:
            heapq.heappush(self._older, (run.least_key(), run))

    def least_key(self) -> int:
        """Return the key of the message that is due first, or NEVER."""
        newest = self._newest.least_key()
        return min(newest, self._older[0][0]) if self._older else newest

    def take_exhausted_run(self) -> Run | None:
        """Remove the first message's run if it has left that message out. It must be read again."""
        if self._is_newest_first():
            if self._newest.keys:
                return None
            self._close_newest()
        return None if self._older[0][1].keys else heapq.heappop(self._older)[1]

    def pop(self) -> None:
        """Remove the first message, whose run must not be exhausted."""
        if self._is_newest_first():
            self._newest.pop()
        else:
            run = heapq.heappop(self._older)[1]
            run.pop()
            self.add_run(run)

    def clear(self) -> None:
        self._close_newest()
        for _, run in self._older:
            run.clear()
        self._older = []

    def _is_newest_first(self) -> bool:
        return not self._older or self._newest.least_key() < self._older[0][0]

    def _close_newest(self) -> None:
        self.add_run(self._newest)
        self._newest = Run(self._account)
