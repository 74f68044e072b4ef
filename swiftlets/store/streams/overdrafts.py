# parleymq: compiled
"""Runs the reads that the memory budget has no room for, one at a time.

Each consumer must get its next chunk, however large, but a thousand must not hold theirs at once.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.ports.memory import MemoryAccount
from parleymq.swiftlets.kernel.turn import Turn


class Overdrafts:
    def __init__(self, turn: Turn, memory: MemoryAccount, output: MemoryAccount) -> None:
        self._turn: Final = turn
        self._memory: Final = memory
        self._output: Final = output
        self._waiting: Final[deque[tuple[Callable[[], bool], Callable[[], None]]]] = deque()
        self._holder: Callable[[], None] | None = None
        self._is_busy = False

    def add(self, read: Callable[[], bool], give_back: Callable[[], None]) -> None:
        """`read` returns whether it has begun. `give_back` drops what was read but not taken."""
        self._waiting.append((read, give_back))
        if not self._is_busy:
            self._read_next()

    def end_read(self) -> None:
        """The next read waits a turn, by when this one's chunks are taken and count as output."""
        self._turn.call_later(0, self._read_next)

    def _read_next(self) -> None:
        self._is_busy = True
        while self._waiting:
            if self._output.is_overdrawn():
                self._output.wait(self._read_next)
                return
            holder, self._holder = self._holder, None
            if holder is not None and not self._memory.has_room():
                holder()
            read, give_back = self._waiting.popleft()
            if read():
                self._holder = give_back
                return
        self._is_busy = False
