"""What benchmarks share: servers, worker processes and the table of results."""

from .results import Result, Target, at_least, at_most, times
from .servers import Bench
from .workers import together

__all__ = ["Bench", "Result", "Target", "at_least", "at_most", "times", "together"]
