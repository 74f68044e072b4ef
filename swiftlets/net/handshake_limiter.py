# parleymq: compiled
"""Handshakes are slow, so only a few are read in each round of the loop. The rest are queued."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Final

from parleymq.swiftlets.kernel.clock import Clock

_READS_A_ROUND: Final = 32


class HandshakeLimiter:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._admitted = 0
        self._waiting: deque[Callable[[], None]] = deque()

    def admits(self) -> bool:
        """Whether one more read fits in this round. If so, it is counted."""
        if self._admitted >= _READS_A_ROUND:
            return False
        if not self._admitted:
            self._clock.call_later(0, self._next_round)
        self._admitted += 1
        return True

    def wait(self, read: Callable[[], None]) -> None:
        """Queue a read that `admits` refused. It is called in a later round."""
        self._waiting.append(read)

    def _next_round(self) -> None:
        self._admitted = 0
        while self._waiting and self.admits():
            self._waiting.popleft()()
