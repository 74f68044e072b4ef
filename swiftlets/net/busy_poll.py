# parleymq: compiled
"""Keeps the event loop from sleeping while reads come in quick succession.

Waking a sleeping core costs several times what a small message does. The loop polls only after two
reads that were close together, and only while trials show that it pays. It offers its core to
others between polls.

A write costs as much as twenty small messages. So while every poll brings more input, a socket that
was written in the last 80 microseconds waits until those are over, and then gets one write.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic_ns, thread_time_ns
from typing import Final

from parleymq.swiftlets.kernel.turn import Turn

from .polling_trials import PollingTrials

_WRITE_INTERVAL_NS: Final = 80_000


class BusyPoll:
    def __init__(self, turn: Turn, window_us: int) -> None:
        self._read_at_ns = 0
        self._turn = turn
        self._window_ns = 1000 * window_us
        self._trials = PollingTrials(thread_time_ns)
        self._is_polling = False
        self._has_read = False
        self._postponed: list[Callable[[], None]] = []
        self._due_ns = 0
        self._next_poll: Callable[[], None] = self._poll

    def after_read(self, size: int) -> None:
        now_ns = monotonic_ns()
        self._trials.note_read(size, now_ns - self._read_at_ns)
        if not self._is_polling and self._should_poll(now_ns):
            self._is_polling = True
            self._turn.clock.call_later(0, self._next_poll)
        self._read_at_ns = now_ns
        self._has_read = True

    def may_postpone(self, written_at_ns: int) -> bool:
        return self._is_polling and monotonic_ns() < written_at_ns + _WRITE_INTERVAL_NS

    def postpone(self, write: Callable[[], None], written_at_ns: int) -> None:
        if not self._postponed:
            self._due_ns = written_at_ns + _WRITE_INTERVAL_NS
        self._postponed.append(write)

    def _should_poll(self, now_ns: int) -> bool:
        return self._trials.may_poll and now_ns < self._read_at_ns + self._window_ns

    def _poll(self) -> None:
        now_ns = monotonic_ns()
        self._is_polling = self._should_poll(now_ns)
        is_busy = self._has_read and self._is_polling
        if self._postponed and (now_ns >= self._due_ns or not is_busy):
            self._turn.call(self._write_postponed)
        # Yield the core, which a sender may need, unless the last poll found input to handle.
        if self._is_polling and (self._postponed or not self._has_read):
            os.sched_yield()
        self._has_read = False
        if self._is_polling:
            self._turn.clock.call_later(0, self._next_poll)

    def _write_postponed(self) -> None:
        postponed, self._postponed = self._postponed, []
        for write in postponed:
            write()
