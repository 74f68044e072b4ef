# parleymq: compiled
"""Keeps the event loop from sleeping while reads come in quick succession.

Waking a sleeping core costs several times what a small message does. The loop polls only after two
reads that were close together, and offers its core to others between polls.

A write costs as much as twenty small messages. So while every poll brings more input, a socket that
was written a moment ago may wait that moment out, and then gets all its messages in one write.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic_ns
from typing import Final

from parleymq.swiftlets.kernel.turn import Turn

_MOMENT_NS: Final = 80_000


class BusyPoll:
    def __init__(self, turn: Turn, window_us: int) -> None:
        self._read_at_ns = 0
        self._turn = turn
        self._window_ns = 1000 * window_us
        self._spinning = False
        self._has_read = False
        self._postponed: list[Callable[[], None]] = []
        self._due_ns = 0
        self._next_poll: Callable[[], None] = self._poll

    def after_read(self) -> None:
        now_ns = monotonic_ns()
        if not self._spinning and now_ns < self._read_at_ns + self._window_ns:
            self._spinning = True
            self._turn.clock.call_later(0, self._next_poll)
        self._read_at_ns = now_ns
        self._has_read = True

    def may_postpone(self, written_at_ns: int) -> bool:
        return self._spinning and monotonic_ns() < written_at_ns + _MOMENT_NS

    def postpone(self, write: Callable[[], None], written_at_ns: int) -> None:
        if not self._postponed:
            self._due_ns = written_at_ns + _MOMENT_NS
        self._postponed.append(write)

    def _poll(self) -> None:
        now_ns = monotonic_ns()
        self._spinning = now_ns < self._read_at_ns + self._window_ns
        if self._postponed and (now_ns >= self._due_ns or not (self._has_read and self._spinning)):
            self._turn.call(self._write_postponed)
        # Right after a read more may be waiting, unless its sender needs this core to send it.
        if self._spinning and (self._postponed or not self._has_read):
            os.sched_yield()
        self._has_read = False
        if self._spinning:
            self._turn.clock.call_later(0, self._next_poll)

    def _write_postponed(self) -> None:
        postponed, self._postponed = self._postponed, []
        for write in postponed:
            write()
