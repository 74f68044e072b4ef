# parleymq: compiled
"""Keeps an instance from answering anyone once another instance may have taken over."""

from __future__ import annotations

from typing import Final

from parleymq.swiftlets.kernel.clock import Clock
from parleymq.swiftlets.kernel.turn import HOLD_CLIENTS, REFUSE, SEND, WAIT, OutputGate

FOREVER_MS: Final = 1 << 60
_READING_MS: Final = 200
"""A reading that shows an instance as the active lets it answer clients for this long."""
_WINNER_WAITS_MS: Final = 210
"""A new active waits that out, and a little more, since two clocks may run at different rates."""


class LeaseFence(OutputGate):
    """Output waits while the lease is overdue, and is refused once the instance steps down.

    While only a short lease is overdue, the links to the standbys go on, since they renew it.
    Clients are then answered only just after each reading of the group, which keeps them going
    while a standby is busy, or etcd takes no write that would cancel the short lease.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._until_ms = FOREVER_MS
        self._clients_from_ms = 0
        self._clients_until_ms = FOREVER_MS
        self._read_until_ms = 0

    def open_until(self, monotonic_ms: int) -> None:
        self._until_ms = monotonic_ms

    def open_to_clients_until(self, monotonic_ms: int) -> None:
        self._clients_until_ms = monotonic_ms

    def note_election(self) -> None:
        self._clients_from_ms = self._clock.monotonic_ms() + _WINNER_WAITS_MS

    def note_reading(self, began_ms: int) -> None:
        self._read_until_ms = began_ms + _READING_MS

    def shut(self) -> None:
        self._until_ms = 0

    def verdict(self) -> int:
        if not self._until_ms:
            return REFUSE
        # The clock is read afresh, since the process may have been paused within the turn.
        now_ms = self._clock.monotonic_ms()
        if now_ms > self._until_ms:
            return WAIT
        is_alone = now_ms <= self._clients_until_ms or now_ms <= self._read_until_ms
        return SEND if is_alone and now_ms > self._clients_from_ms else HOLD_CLIENTS
