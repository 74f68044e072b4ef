# parleymq: compiled
"""Keeps an instance from answering anyone once another instance may have taken over."""

from __future__ import annotations

from typing import Final

from parleymq.swiftlets.kernel.clock import Clock
from parleymq.swiftlets.kernel.turn import HOLD_CLIENTS, REFUSE, SEND, WAIT, OutputGate

FOREVER_MS: Final = 1 << 60


class LeaseFence(OutputGate):
    """Output waits while the lease is overdue, and is refused once the instance steps down.

    While only a short lease is overdue, the links to the standbys go on, since they renew it.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._until_ms = FOREVER_MS
        self._clients_until_ms = FOREVER_MS

    def open_until(self, monotonic_ms: int) -> None:
        self._until_ms = monotonic_ms

    def open_to_clients_until(self, monotonic_ms: int) -> None:
        self._clients_until_ms = monotonic_ms

    def shut(self) -> None:
        self._until_ms = 0

    def verdict(self) -> int:
        if not self._until_ms:
            return REFUSE
        # The clock is read afresh, since the process may have been paused within the turn.
        now_ms = self._clock.monotonic_ms()
        if now_ms > self._until_ms:
            return WAIT
        return SEND if now_ms <= self._clients_until_ms else HOLD_CLIENTS
