# parleymq: compiled
"""Limits what queues read from the disk in one round of the event loop.

A turn's budget is not enough for that: hundreds of consumers may each begin a turn in one round.
"""

from __future__ import annotations

from typing import Final

from parleymq.swiftlets.kernel.clock import Clock
from parleymq.swiftlets.kernel.scheduler import TURN_BUDGET, Scheduler

_WORTH_A_TIMER: Final = TURN_BUDGET // 4


class ReadAllowance:
    def __init__(self, clock: Clock, scheduler: Scheduler) -> None:
        self.is_waived = False
        """The scheduler is running a reader that has waited, and does so once in a round."""
        self._clock: Final = clock
        self._scheduler: Final = scheduler
        self._spent = 0

    def is_left(self) -> bool:
        return self._spent < TURN_BUDGET or self.is_waived

    def spend(self, cost: int) -> None:
        self._scheduler.spend(cost)
        if self._spent < _WORTH_A_TIMER <= self._spent + cost:
            self._clock.call_later(0, self._renew)
        self._spent += cost

    def _renew(self) -> None:
        self._spent = 0
