# parleymq: compiled
"""Limits the bytes that all connections write in one round of the event loop.

The kernel copies what is written, so a large message for many consumers would hold up every other
client. Connections with much to write take turns instead. Small writes never wait.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from parleymq.swiftlets.kernel.turn import Turn

LARGE_WRITE_BYTES: Final = 16 * 1024
ROUND_BYTES: Final = 8 * 2**20


class WriteShare:
    def __init__(self, turn: Turn) -> None:
        self._turn: Final = turn
        self._left_bytes: i64 = ROUND_BYTES
        self._waiting: Final[deque[Callable[[], None]]] = deque()

    def is_spent(self) -> bool:
        return self._left_bytes <= 0

    def spend(self, size: i64) -> None:
        if 0 < self._left_bytes <= size:
            self._turn.clock.call_later(0, self._next_round)
        self._left_bytes -= size

    def wait(self, write: Callable[[], None]) -> None:
        """Call back as a turn of a later round. Use it only while the share is spent."""
        self._waiting.append(write)

    def _next_round(self) -> None:
        self._left_bytes = ROUND_BYTES
        while self._waiting and self._left_bytes > 0:
            self._turn.call(self._waiting.popleft())
