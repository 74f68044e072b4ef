# parleymq: compiled
"""The budgets for a commit's size and for the disk. The store keeps their figures up to date."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.ports.memory import MemoryAccount

COMMIT_BYTES: Final = 16 * 2**20
"""A commit takes no further turn's changes once it has this size."""
BACKGROUND_BYTES: Final = 2 * 2**20
"""The router's own work waits for a sync after this much, so no confirm queues behind more."""


class DiskBudget:
    """The free space of the data folder's disk, or of the fullest instance of an HA group."""

    def __init__(self) -> None:
        self.free_bytes = 0
        self.reserve_bytes = 0
        self.short = False
        """The reserve is all that is left. It is kept for acknowledgements and for cleaning."""
        self.exhausted = False
        """Even messages that only move must wait. They may use a quarter of the reserve.

        Without it, a disk full of expired or delayed messages could never reach their consumers.
        """

    @property
    def room_bytes(self) -> int:
        return max(0, self.free_bytes - self.reserve_bytes)

    def is_critical(self) -> bool:
        """Return whether even a transaction that has begun to commit must wait."""
        return self.free_bytes < self.reserve_bytes // 2


class WriteBudget:
    """Says when publishers must wait, and when the messages that the router moves itself must."""

    def __init__(self, memory: MemoryAccount, disk: DiskBudget) -> None:
        self.memory: Final = memory
        self.disk: Final = disk
        self.paused = False
        """A large transaction is being committed, and has the disk in the meantime."""
        self._moved_bytes = 0
        self._waiters: list[Callable[[], None]] = []

    def is_behind(self) -> bool:
        """Return whether so much is on its way to the disk or a standby that publishers wait."""
        return 3 * self.memory.used_bytes > 2 * self.memory.limit_bytes

    def has_room(self) -> bool:
        """Return whether the router may move one more message."""
        return self._moved_bytes < BACKGROUND_BYTES and not self.disk.exhausted and not self.paused

    def when_room(self, callback: Callable[[], None]) -> None:
        """Call back once there is room again. Others may have used it up by then."""
        self._waiters.append(callback)

    def spend(self, size: int) -> bool:
        """Count moved bytes. True means that the caller must `renew` after the next sync."""
        had_room = self._moved_bytes < BACKGROUND_BYTES
        self._moved_bytes += size
        return had_room and self._moved_bytes >= BACKGROUND_BYTES

    def renew(self) -> None:
        self._moved_bytes = 0
        self.wake()

    def wake(self) -> None:
        """Call the waiters if there is room. Those that do not get to it keep their places."""
        if not self._waiters:
            return
        waiters, self._waiters = self._waiters, []
        called = 0
        try:
            while called < len(waiters) and self.has_room():
                called += 1
                waiters[called - 1]()
        finally:
            self._waiters = waiters[called:] + self._waiters
