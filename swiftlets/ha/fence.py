# parleymq: compiled
"""Keeps an instance from answering anyone once another instance may have taken over."""

from __future__ import annotations

from typing import Final

from parleymq.swiftlets.kernel.clock import Clock
from parleymq.swiftlets.kernel.turn import REFUSE, SEND, WAIT, OutputGate

_FOREVER_MS: Final = 1 << 60


class LeaseFence(OutputGate):
    """Output waits while the lease is overdue, and is refused once the instance steps down."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._until_ms = _FOREVER_MS

    def open_until(self, monotonic_ms: int) -> None:
        self._until_ms = monotonic_ms

    def shut(self) -> None:
        self._until_ms = 0

    def verdict(self) -> int:
        if not self._until_ms:
            return REFUSE
        # The clock is read afresh, since the process may have been paused within the turn.
        return SEND if self._clock.monotonic_ms() <= self._until_ms else WAIT
