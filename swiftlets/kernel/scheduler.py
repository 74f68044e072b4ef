# parleymq: compiled
"""The scheduler spreads all background work over many turns, so that clients are served between.

Work that counts its cost shares one budget a turn. What fits is done at once, in the commit of
whatever caused it. The rest goes on in one turn for each round of the event loop, which jobs
(`start`) and callbacks (`later`) take alternately. Only jobs hold up `after_jobs`.

Work that bounds its own slices, such as a coroutine, waits in a queue of its own (`add_slice` and
`next_slice`), of which one slice runs in each round. So neither kind can starve the other.
"""

from __future__ import annotations

import asyncio
import functools
import logging
from collections import deque
from collections.abc import Callable, Iterator
from typing import Final

from .turn import COMMIT, CallbackTask, Task, Turn

log: Final = logging.getLogger("parleymq.kernel")

TURN_BUDGET: Final = 4096
"""Cost is counted in small messages that are dropped, which take about a microsecond each."""
BYTES_PER_COST: Final = 1024
_CALL_COST: Final = 8


class Job:
    """A job is work in steps, each of which yields its cost. Jobs run in the order they began."""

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
    """As a task of the commit phase, it renews the budget for the next turn."""

    def __init__(self, turn: Turn) -> None:
        super().__init__()
        self._turn = turn
        self._pause_conditions: list[Callable[[], bool]] = []
        self._slow_conditions: list[Callable[[], bool]] = []
        self._budget_left = TURN_BUDGET
        self._calls: deque[Callable[[], None]] = deque()
        self._jobs: deque[Job] = deque()
        self._calls_go_first = False
        self._is_planned = False
        self._calls_left = 0
        self._next_call = CallbackTask(self._make_call)
        self._slices: deque[Callable[[], None]] = deque()
        self._is_slice_planned = False

    def pause_while(self, condition: Callable[[], bool]) -> None:
        """Jobs and callbacks wait while this holds. Slices go on, so that reports are answered."""
        self._pause_conditions.append(condition)

    def slow_while(self, condition: Callable[[], bool]) -> None:
        """While this holds, work that keeps coming back to wait for it does not spin."""
        self._slow_conditions.append(condition)

    def delay_ms(self) -> int:
        """Return how long unfinished work should wait for its next turn."""
        return 1 if any(condition() for condition in self._slow_conditions) else 0

    def has_time(self) -> bool:
        return self._budget_left > 0

    def spend(self, cost: int) -> None:
        self._budget_left -= cost
        self._turn.schedule(self, COMMIT)

    def later(self, callback: Callable[[], None]) -> None:
        """Call back in a later turn. The callback may use what is left of that turn's budget."""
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

    def add_slice(self, callback: Callable[[], None], delay_ms: int = 0) -> None:
        """Call back in a turn of its own, after the delay and the slices that are queued then."""
        self._queue_slice(functools.partial(self._turn.call, callback), delay_ms)

    def next_slice(self, delay_ms: int = 0) -> asyncio.Future[None]:
        """A coroutine awaits this between two slices of its work."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queue_slice(functools.partial(_resume, future), delay_ms)
        return future

    def run(self) -> None:
        self._budget_left = TURN_BUDGET

    def _queue_slice(self, work: Callable[[], None], delay_ms: int) -> None:
        if delay_ms:
            self._turn.clock.call_later(delay_ms, functools.partial(self._queue_slice, work, 0))
        else:
            self._slices.append(work)
            self._plan_slice()

    def _plan_slice(self) -> None:
        if not self._is_slice_planned:
            self._is_slice_planned = True
            # The turn's timers end when the router stops, and would leave coroutines hanging.
            self._turn.clock.call_later(0, self._run_slice)

    def _run_slice(self) -> None:
        self._is_slice_planned = False
        if self._slices:
            try:
                self._slices.popleft()()
            finally:
                # A coroutine is queued again by the next round, and need not wait for another.
                self._plan_slice()

    def _plan(self) -> None:
        if not self._is_planned:
            self._is_planned = True
            self._turn.call_later(self.delay_ms(), self._work)

    def _work(self) -> None:
        if any(condition() for condition in self._pause_conditions):
            self._turn.call_later(1, self._work)
            return
        self._is_planned = False
        self._calls_go_first = not self._calls_go_first
        try:
            if self._calls and (self._calls_go_first or not self._jobs):
                self._calls_left = len(self._calls)
                self._turn.schedule(self._next_call)
            else:
                self._advance_jobs()
        except Exception:
            log.exception("background work failed")
        if self._calls or self._jobs:
            self._plan()

    def _make_call(self) -> None:
        """The tasks that one callback schedules run before the next can use up the budget."""
        if self._calls_left and self.has_time():
            self._calls_left -= 1
            self.spend(_CALL_COST)
            self._calls.popleft()()
            self._turn.schedule(self._next_call)

    def _advance_jobs(self) -> None:
        while self._jobs and self.has_time():
            if self._jobs[0].done:
                self._jobs.popleft()
            else:
                self._jobs[0].step()


def _resume(future: asyncio.Future[None]) -> None:
    if not future.cancelled():
        future.set_result(None)


def _calling(callback: Callable[[], None]) -> Iterator[int]:
    callback()
    yield _CALL_COST
