# parleymq: compiled
"""Spreads long work over many turns, so that other clients are served in between.

All queues share one allowance a turn. Work that fits is done at once, in the commit of whatever
caused it. The rest goes on in the background, one turn for each round of the event loop.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterator
from typing import Final

from parleymq.swiftlets.store.store import Store

from .turn import COMMIT, Task, Turn

log: Final = logging.getLogger("parleymq.queues")

TURN_BUDGET: Final = 4096
"""Cost is counted in small messages that are dropped, which take about a microsecond each."""
BYTES_PER_COST: Final = 1024
_CALL_COST: Final = 8


class Job:
    """Work in steps. Each step yields the cost that it took."""

    def __init__(self, scheduler: Scheduler, steps: Iterator[int]) -> None:
        self.done = False
        self._scheduler = scheduler
        self._steps = steps

    def step(self) -> None:
        # A step that fails ends its job.
        self.done = True
        for cost in self._steps:
            self.done = False
            self._scheduler.spend(cost)
            break

    def finish(self) -> None:
        while not self.done:
            self.step()


class Scheduler(Task):
    def __init__(self, turn: Turn, store: Store) -> None:
        super().__init__()
        self._turn = turn
        self._store = store
        self._allowance = TURN_BUDGET
        self._calls: deque[Callable[[], None]] = deque()
        self._jobs: deque[Job] = deque()
        self._calls_go_first = False
        self._is_planned = False

    def has_time(self) -> bool:
        return self._allowance > 0

    def spend(self, cost: int) -> None:
        self._allowance -= cost
        self._turn.schedule(self, COMMIT)

    def later(self, callback: Callable[[], None]) -> None:
        """Call back in a later turn, of which the callback may use what time is left."""
        self._calls.append(callback)
        self._plan()

    def start(self, steps: Iterator[int]) -> Job:
        job = Job(self, steps)
        while not job.done and self.has_time():
            job.step()
        if not job.done:
            self._jobs.append(job)
            self._plan()
        return job

    def has_jobs(self) -> bool:
        return bool(self._jobs)

    def after_jobs(self, callback: Callable[[], None]) -> None:
        """Call back once the jobs that were started so far are done: now, if they are."""
        if self._jobs:
            self._jobs.append(Job(self, _calling(callback)))
        else:
            callback()

    def finish_jobs(self) -> None:
        while self._jobs:
            self._jobs.popleft().finish()

    def run(self) -> None:
        self._allowance = TURN_BUDGET

    def _plan(self) -> None:
        if not self._is_planned:
            self._is_planned = True
            self._turn.call_later(0, self._work)

    def _work(self) -> None:
        if self._store.is_backed_up():
            self._turn.call_later(1, self._work)
            return
        self._is_planned = False
        self._calls_go_first = not self._calls_go_first
        try:
            if self._calls and (self._calls_go_first or not self._jobs):
                self._make_calls()
            else:
                self._advance_jobs()
        except Exception:
            log.exception("background work failed")
        if self._calls or self._jobs:
            self._plan()

    def _make_calls(self) -> None:
        for _ in range(len(self._calls)):
            if not self.has_time():
                break
            self.spend(_CALL_COST)
            self._calls.popleft()()

    def _advance_jobs(self) -> None:
        while self._jobs and self.has_time():
            if self._jobs[0].done:
                self._jobs.popleft()
            else:
                self._jobs[0].step()


def _calling(callback: Callable[[], None]) -> Iterator[int]:
    callback()
    yield _CALL_COST
