# parleymq: compiled
"""Runs the reads that the memory budget has no room for, one at a time.

Each consumer must get its next chunk, however large, but a thousand must not hold theirs at once.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.ports.memory import MemoryAccount


class Overdrafts:
    def __init__(self, memory: MemoryAccount) -> None:
        self._memory: Final = memory
        self._waiting: Final[deque[tuple[Callable[[], bool], Callable[[], None]]]] = deque()
        self._holders: Final[deque[Callable[[], None]]] = deque()
        self._is_reading = False

    def add(self, read: Callable[[], bool], give_back: Callable[[], None]) -> None:
        """`read` returns whether it has begun. `give_back` drops what was read but not taken."""
        self._waiting.append((read, give_back))
        if not self._is_reading:
            self.read_next()

    def read_next(self) -> None:
        """Call this when a read that `add` has begun is over."""
        # The last reader is spared, since it may take its chunk later in this turn.
        while len(self._holders) > 1:
            give_back = self._holders.popleft()
            if not self._memory.has_room():
                give_back()
        self._is_reading = False
        while self._waiting and not self._is_reading:
            read, give_back = self._waiting.popleft()
            if read():
                self._is_reading = True
                self._holders.append(give_back)
