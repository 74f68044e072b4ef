"""What benchmarks share: servers, worker processes and the table of results."""

from .contest import floor_for, in_turns
from .results import Result, Target, at_least, at_most, times
from .servers import Bench
from .workers import together

__all__ = [
    "Bench",
    "Result",
    "Target",
    "at_least",
    "at_most",
    "floor_for",
    "in_turns",
    "times",
    "together",
]
