# parleymq: compiled
"""A router has one budget for memory, and each use of memory has an account in it.

An account only counts. Whoever holds the memory asks `has_room` before it takes more, and
otherwise waits or goes to disk.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

_RESERVED_FRACTION: Final = 32


class MemoryTotal:
    """The sum of all accounts, and its limit."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes: i64 = limit_bytes
        self.used_bytes: i64 = 0


class MemoryAccount:
    """Counts one use of memory, which may take up to `share` of the budget.

    A little is reserved for each account, so that no use can stop another altogether.
    """

    def __init__(self, total: MemoryTotal, name: str, share: float, summary: str) -> None:
        self.name: Final = name
        self.summary: Final = summary
        self.used_bytes: i64 = 0
        self.limit_bytes: i64 = 0
        self.movable_bytes: i64 = 0
        """The part of `used_bytes` that its holders can move to disk, without a client's help."""
        self._waiters: dict[Callable[[], None], None] = {}
        self._total: Final = total
        self._share: Final = share
        self._reserved_bytes: i64 = 0
        self._cap_bytes = 0
        self.resize()

    def add(self, size: i64) -> None:
        self.used_bytes += size
        self._total.used_bytes += size

    def remove(self, size: i64) -> None:
        self.used_bytes -= size
        self._total.used_bytes -= size

    def has_room(self, size: i64 = 0) -> bool:
        """Return whether this many more bytes fit."""
        used = self.used_bytes + size
        if used < self._reserved_bytes:
            return True
        return used < self.limit_bytes and self._total.used_bytes + size < self._total.limit_bytes

    def is_overdrawn(self) -> bool:
        """Return whether large work must `wait`. An overdraft ends, whatever clients do."""
        return self.movable_bytes > self.limit_bytes

    def wait(self, callback: Callable[[], None]) -> None:
        """Call back once, in a later turn and in order, when the overdraft has ended."""
        self._waiters[callback] = None

    def has_waiters(self) -> bool:
        return len(self._waiters) > 0

    def wake_waiters(self) -> None:
        """Whoever moves memory to disk calls this from time to time, within a turn."""
        if self._waiters and not self.is_overdrawn():
            waiters, self._waiters = self._waiters, {}
            for callback in waiters:
                callback()

    def cap(self, cap_bytes: int) -> None:
        """Limit the account to this size, in place of its share. 0 goes back to the share."""
        self._cap_bytes = cap_bytes
        self.resize()

    def resize(self) -> None:
        """Follow a change of the budget."""
        budget_bytes: int = self._total.limit_bytes
        self.limit_bytes = self._cap_bytes or int(budget_bytes * self._share)
        self._reserved_bytes = min(budget_bytes // _RESERVED_FRACTION, int(self.limit_bytes))
