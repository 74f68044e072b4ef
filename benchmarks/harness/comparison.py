"""These functions measure one load on both brokers, and set the ratio that ParleyMQ must reach."""

import statistics
from collections.abc import Callable

from benchmarks.generator.load import LARGE_BYTES, Workload

from .results import PerformanceTarget, times


def in_turns(
    ours: Callable[[], float], peer: Callable[[], float] | None, runs: int = 3
) -> tuple[float, float | None]:
    """Measure ParleyMQ and the peer alternately, and return the median of each."""
    turns = [(ours(), peer() if peer else 0) for _ in range(runs)]
    mine, theirs = map(statistics.median, zip(*turns, strict=True))
    return mine, theirs or None


def floor_for(load: Workload) -> PerformanceTarget:
    """Return a load's target. One that waits for a sync per message need only match the peer."""
    if load.persistent and load.window * load.pairs == 1:
        return times(1)
    return times(1.5 if load.size >= LARGE_BYTES else 2)
