# parleymq: compiled
"""A turn is one event and all that follows from it.

Work that is cheaper in bulk waits for the turn's end: first deliveries, then one commit to the
store, then one write to each connection. That is also what makes a turn atomic on disk.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.message import LEAST_STEP_MS

from .clock import Clock, Done, Timer

log: Final = logging.getLogger("parleymq.kernel")

WORK: Final = 0
COMMIT: Final = 1
OUTPUT: Final = 2

_FOR_EVER_MS: Final = 1 << 60


@mypyc_attr(allow_interpreted_subclasses=True)
class Task:
    """Something to do once at the end of a turn, however often it is asked for."""

    def __init__(self) -> None:
        self.scheduled = False

    def run(self) -> None:
        raise NotImplementedError


class Call(Task):
    def __init__(self, callback: Callable[[], None]) -> None:
        super().__init__()
        self._callback = callback

    def run(self) -> None:
        self._callback()


class Turn:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.closed = False
        """Its router has stopped, and the timers that are left do nothing."""
        self.speaks_until_ms = _FOR_EVER_MS
        """Past this monotonic time output waits, since another instance may have taken over.

        With 0 it is dropped, since this instance has stepped down.
        """
        self.holds_output = False
        """Output waits for a later turn, since the store cannot yet write what must precede it."""
        self.piled_up_bytes = 0
        """Of large bodies that joined a queue whose consumers are far behind."""
        self.on_clock_step: Callable[[int], None] | None = None
        """Told by how many milliseconds the wall clock was set, before anyone reads it."""
        self._now_ms = clock.now_ms()
        self._monotonic_ms = clock.monotonic_ms()
        self._wall_offset_ms = self._now_ms - self._monotonic_ms
        self._active = False
        self._phases: list[list[Task]] = [[], [], []]

    def now_ms(self) -> int:
        """The wall clock, which is read once a turn."""
        if not self._active:
            self._read_clocks()
        return self._now_ms

    def monotonic_ms(self) -> int:
        """The clock for durations, which is read once a turn."""
        return self._monotonic_ms if self._active else self.clock.monotonic_ms()

    def may_speak(self) -> bool:
        """This reads the clock afresh, since the process may have been paused within the turn."""
        until_ms = self.speaks_until_ms
        return until_ms == _FOR_EVER_MS or self.clock.monotonic_ms() <= until_ms

    def schedule(self, task: Task, phase: int = WORK) -> None:
        if not task.scheduled:
            task.scheduled = True
            self._phases[phase].append(task)
            if not self._active:
                # Whatever the caller goes on to do belongs to the same turn.
                self.begin()
                self.clock.call_later(0, self.finish)

    def begin(self) -> None:
        self._active = True
        self._read_clocks()

    def finish(self) -> None:
        self._active = True
        phase = WORK
        while phase <= OUTPUT:
            tasks = self._phases[phase]
            if not tasks or (phase == OUTPUT and self.holds_output):
                phase += 1
                continue
            self._phases[phase] = []
            for task in tasks:
                task.scheduled = False
                try:
                    task.run()
                except Exception:
                    log.exception("a task failed")
            phase = WORK
        self._active = False

    def call(self, callback: Callable[..., None], *arguments: Any) -> None:
        """Run a callback as a turn of its own. Only from the event loop, never within a turn."""
        if self.closed:
            return
        self.begin()
        try:
            callback(*arguments)
        finally:
            self.finish()

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Timer:
        """With no delay it runs after other connections have had their turns."""
        return self.clock.call_later(delay_ms, functools.partial(self.call, callback))

    def offload(self, worker: str, job: Callable[[], Any], done: Done) -> None:
        self.clock.offload(worker, job, functools.partial(self.call, done))

    def every(self, interval_ms: int, callback: Callable[[], None]) -> Timer:
        return _Ticker(self, interval_ms, callback)

    def _read_clocks(self) -> None:
        self._now_ms = self.clock.now_ms()
        self._monotonic_ms = self.clock.monotonic_ms()
        step_ms = self._now_ms - self._monotonic_ms - self._wall_offset_ms
        if not -LEAST_STEP_MS < step_ms < LEAST_STEP_MS:
            self._wall_offset_ms += step_ms
            if self.on_clock_step is not None:
                self.on_clock_step(step_ms)


class _Ticker:
    def __init__(self, turn: Turn, interval_ms: int, callback: Callable[[], None]) -> None:
        self._turn = turn
        self._interval_ms = interval_ms
        self._callback = callback
        self._timer = turn.call_later(interval_ms, self._tick)

    def cancel(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self._timer = self._turn.call_later(self._interval_ms, self._tick)
        self._callback()
