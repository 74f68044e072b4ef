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
from .time_share import TimeShare

log: Final = logging.getLogger("parleymq.kernel")

# The phases of a turn, in their order.
WORK: Final = 0
COMMIT: Final = 1
OUTPUT: Final = 2

# The verdicts of an output gate, from the mildest to the strictest.
SEND: Final = 0
HOLD_CLIENTS: Final = 1
"""This is WAIT, except for the links to HA standbys."""
WAIT: Final = 2
REFUSE: Final = 3


@mypyc_attr(allow_interpreted_subclasses=True)
class Task:
    """Something to do once at the end of a turn, however often it is asked for."""

    def __init__(self) -> None:
        self.scheduled = False

    def run(self) -> None:
        raise NotImplementedError


class CallbackTask(Task):
    """A task that calls a function."""

    def __init__(self, callback: Callable[[], None]) -> None:
        super().__init__()
        self._callback = callback

    def run(self) -> None:
        self._callback()


@mypyc_attr(allow_interpreted_subclasses=True)
class OutputGate:
    """A Swiftlet's say in whether connections may write. It is asked just before each write."""

    def verdict(self) -> int:
        """SEND lets the write go, WAIT has it tried again soon, and REFUSE drops the connection."""
        raise NotImplementedError


class ReadDelay:
    """The time that one connection has been asked to wait before it reads on."""

    def __init__(self) -> None:
        self.owed_ns = 0


class Turn:
    """Runs the phases of each turn, and keeps the time. A router has one, for all its turns."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.time_share: Final = TimeShare(clock)
        self.closed = False
        """Set once the router has stopped. The timers that are left then do nothing."""
        self.on_clock_step: Callable[[int], None] | None = None
        """Called with the milliseconds by which the wall clock was set, before anyone reads it."""
        self._now_ms = clock.now_ms()
        self._monotonic_ms = clock.monotonic_ms()
        self._wall_offset_ms = self._now_ms - self._monotonic_ms
        self._active = False
        self._phases: list[list[Task]] = [[], [], []]
        self._output_holders: set[str] = set()
        self._output_gates: list[OutputGate] = []
        self._read_delay: ReadDelay | None = None

    def now_ms(self) -> int:
        """The wall clock, which is read once a turn."""
        if not self._active:
            self._read_clocks()
        return self._now_ms

    def monotonic_ms(self) -> int:
        """The clock for durations, which is read once a turn."""
        return self._monotonic_ms if self._active else self.clock.monotonic_ms()

    def hold_output(self, holder: str, held: bool) -> None:
        """Start or end a hold. While anyone holds it, turns end without their output phase."""
        if held:
            self._output_holders.add(holder)
        elif self._output_holders:
            self._output_holders.discard(holder)

    def add_output_gate(self, gate: OutputGate) -> None:
        self._output_gates.append(gate)

    def output_verdict(self) -> int:
        """The strictest verdict of the output gates."""
        verdict = SEND
        for gate in self._output_gates:
            verdict = max(verdict, gate.verdict())
        return verdict

    def slow_reader(self, delay_ns: int) -> None:
        """Ask the connection whose input began this turn, if any, to wait before it reads on."""
        if self._read_delay is not None:
            self._read_delay.owed_ns += delay_ns

    def schedule(self, task: Task, phase: int = WORK) -> None:
        """Run the task once at the end of this turn. Outside a turn, this begins one."""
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

    def begin_read(self, delay: ReadDelay) -> None:
        """Begin a turn for a connection's input. `slow_reader` adds to this delay until it ends."""
        self._read_delay = delay
        self.begin()

    def finish(self) -> None:
        """Run the scheduled tasks. A phase runs only while no earlier phase has any left."""
        self._active = True
        phase = WORK
        while phase <= OUTPUT:
            tasks = self._phases[phase]
            if not tasks or (phase == OUTPUT and self._output_holders):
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
        self._read_delay = None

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
        """Run a callback as a later turn. With no delay, other connections go first."""
        return self.clock.call_later(delay_ms, functools.partial(self.call, callback))

    def offload(self, worker: str, job: Callable[[], Any], done: Done) -> None:
        """Run a job on the named thread, and then `done` as a turn of its own."""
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
        # The callback's object usually holds this ticker, which would be a reference cycle.
        self._callback = _do_nothing

    def _tick(self) -> None:
        self._timer = self._turn.call_later(self._interval_ms, self._tick)
        self._callback()


def _do_nothing() -> None:
    pass
