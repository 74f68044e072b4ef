# parleymq: compiled
"""Keeps the event loop from sleeping while reads come in quick succession.

Waking a sleeping core costs several times what a small message does. The loop polls only after two
reads that were close together, and offers its core to others between polls.
"""

from __future__ import annotations

import asyncio
import os
from time import monotonic_ns


class Spinner:
    def __init__(self, loop: asyncio.AbstractEventLoop, window_us: int) -> None:
        self._call_soon = loop.call_soon
        self._window_ns = 1000 * window_us
        self._until_ns = 0
        self._spinning = False

    def after_read(self) -> None:
        now_ns = monotonic_ns()
        if now_ns < self._until_ns and not self._spinning:
            self._spinning = True
            self._call_soon(self._spin)
        self._until_ns = now_ns + self._window_ns

    def _spin(self) -> None:
        self._spinning = monotonic_ns() < self._until_ns
        if self._spinning:
            self._call_soon(self._yield)

    def _yield(self) -> None:
        # Not on the first round, since the turn's output is written only after that.
        os.sched_yield()
        self._spin()
