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
    """It may ring early, so the callback looks at the time and sets it again."""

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
            self._timer = self._turn.call_later(min(wait_ms, _LONGEST_WAIT_MS), self._ring)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def close(self) -> None:
        """It lets go of the callback, whose object then holds no cycle through it."""
        self.cancel()
        self._callback = _do_nothing

    def _ring(self) -> None:
        self._timer = None
        self._callback()


def _do_nothing() -> None:
    pass
