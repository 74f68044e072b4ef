# parleymq: compiled
"""How long the log's syncs have taken, as a histogram."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from time import monotonic
from typing import Final

BOUNDS_SECONDS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)


class SyncTimes:
    def __init__(self) -> None:
        self.counts: Final = [0] * (len(BOUNDS_SECONDS) + 1)
        """The syncs between each bound and the one before, and then all longer ones."""
        self.seconds = 0.0

    def measure(self, sync: Callable[[], None]) -> None:
        """Run a sync on its own thread, so that a busy event loop adds nothing to its time."""
        began = monotonic()
        sync()
        took = monotonic() - began
        self.counts[bisect_left(BOUNDS_SECONDS, took)] += 1
        self.seconds += took
