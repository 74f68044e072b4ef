"""One load on both brokers."""

import statistics
from collections.abc import Callable

from benchmarks.generator.load import LARGE_BYTES, Load

from .results import Target, times


def in_turns(
    ours: Callable[[], float], peer: Callable[[], float] | None, runs: int = 3
) -> tuple[float, float | None]:
    """The median of each."""
    turns = [(ours(), peer() if peer else 0) for _ in range(runs)]
    mine, theirs = map(statistics.median, zip(*turns, strict=True))
    return mine, theirs or None


def floor_for(load: Load) -> Target:
    """A load that waits for one disk sync a message need only match the peer."""
    if load.persistent and load.window * load.pairs == 1:
        return times(1)
    return times(1.5 if load.size >= LARGE_BYTES else 2)
