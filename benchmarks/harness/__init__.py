"""The harness has what benchmarks share: servers, worker processes and the table of results."""

from .comparison import floor_for, in_turns
from .results import PerformanceTarget, Result, at_least, at_most, times
from .servers import Bench
from .workers import together

__all__ = [
    "Bench",
    "PerformanceTarget",
    "Result",
    "at_least",
    "at_most",
    "floor_for",
    "in_turns",
    "times",
    "together",
]
