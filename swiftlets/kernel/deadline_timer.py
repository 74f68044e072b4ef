# parleymq: compiled
"""A timer for the earliest of many deadlines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from .clock import Timer
from .turn import Turn

# The event loop's timers stand still while the machine is suspended.
_LONGEST_WAIT_MS: Final = 60_000


class DeadlineTimer:
    """The timer may fire early, so its callback must check the time and set it again."""

    def __init__(self, turn: Turn, callback: Callable[[], None]) -> None:
        self._turn = turn
        self._callback = callback
        self._timer: Timer | None = None
        self._at_ms = 0

    def fire_within(self, wait_ms: int) -> None:
        at_ms = self._turn.monotonic_ms() + wait_ms
        if self._timer is None or at_ms < self._at_ms:
            self.cancel()
            self._at_ms = at_ms
            self._timer = self._turn.call_later(min(wait_ms, _LONGEST_WAIT_MS), self._fire)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def close(self) -> None:
        """Cancel the timer and drop the callback, so that its owner is in no reference cycle."""
        self.cancel()
        self._callback = _do_nothing

    def _fire(self) -> None:
        self._timer = None
        self._callback()


def _do_nothing() -> None:
    pass
