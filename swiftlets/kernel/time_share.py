# parleymq: compiled
"""Shares the event loop between connections, however costly their frames are.

A connection's input is handled until its slice of time is over. Its stack is then suspended between
two frames, and goes on in a later round of the loop. The connections that wait take turns, and the
more of a round has been used, the shorter are the slices in the rest of it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Final

from librt.time import time
from mypy_extensions import i64

from parleymq.stacks.model.ports.wire import Wire

from .clock import Clock

_ROUND_SECONDS: Final = 0.010
_RESUMED_SECONDS: Final = 0.004
"""The part of a round that goes to the connections which wait. New reads have the rest."""
_LEAST_SECONDS: Final = 0.00025
_COST_PER_CHECK: Final = 32


class TimeShare:
    """It reads the wall clock, which is the cheapest. A step of that clock misjudges one slice."""

    def __init__(self, clock: Clock) -> None:
        self._clock: Final = clock
        self._wire: Wire | None = None
        self._ends_at = 0.0
        self._unchecked_cost: i64 = 0
        self._used_seconds = 0.0
        self._allowed_seconds = _ROUND_SECONDS
        self._waiting: Final[deque[Callable[[], None]]] = deque()
        self._brief: Final[deque[Callable[[], None]]] = deque()
        self._is_planned = False

    def begin(self, wire: Wire) -> float:
        """Begin a slice for this wire's input, and return the time for `charge`."""
        now = time()
        left = self._allowed_seconds - self._used_seconds
        self._ends_at = now + (left if left > _LEAST_SECONDS else _LEAST_SECONDS)
        self._wire = wire
        self._unchecked_cost = 0
        return now

    def end(self) -> None:
        self._wire = None

    def charge(self, began_at: float, may_repeat: bool) -> None:
        """Count a slice against this round. A short one counts only if it may repeat in a turn."""
        seconds = time() - began_at
        if seconds > _LEAST_SECONDS or (may_repeat and seconds > 0):
            self._used_seconds += seconds
            self._plan()

    def is_round_over(self) -> bool:
        return self._used_seconds >= self._allowed_seconds

    def spend(self, cost: i64) -> None:
        """Count cheap work, in messages put into a queue. The clock is read only now and then."""
        self._unchecked_cost += cost
        if self._unchecked_cost >= _COST_PER_CHECK:
            self.check()

    def check(self) -> None:
        """If a connection's input is being handled and its slice is over, make it yield."""
        self._unchecked_cost = 0
        wire = self._wire
        if wire is not None and time() > self._ends_at:
            self._wire = None
            wire.yield_time()

    def wait(self, resume: Callable[[], None], is_brief: bool) -> None:
        """Call back from the event loop, after those that wait already. It must `charge`.

        One that has little left to do goes first instead, with the shortest slice.
        """
        (self._brief if is_brief else self._waiting).append(resume)
        self._plan()

    def _plan(self) -> None:
        if not self._is_planned:
            self._is_planned = True
            self._clock.call_later(0, self._next_round)

    def _next_round(self) -> None:
        self._is_planned = False
        try:
            self._allowed_seconds = 0.0
            self._serve(self._brief)
            self._used_seconds, self._allowed_seconds = 0.0, _RESUMED_SECONDS
            self._serve(self._waiting)
        finally:
            self._allowed_seconds = _ROUND_SECONDS
            if self._waiting or self._brief:
                self._plan()

    def _serve(self, waiting: deque[Callable[[], None]]) -> None:
        began_at = time()
        for _ in range(len(waiting)):
            waiting.popleft()()
            if time() - began_at > _RESUMED_SECONDS:
                break
