# parleymq: compiled
"""Finds out whether busy polling pays, by trying both ways now and then.

A client that waits for each answer sends faster when the router polls. One that sends at its own
pace does not, and polling would only burn the time between its messages.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

_TRIAL_READS: Final = 256
_FIRST_RUN_READS: Final = 2048
_LONGEST_RUN_READS: Final = 32768
_IDLE_NS: Final = 50_000_000
_LEAST_GAIN: Final = 1.25
_MOST_EXTRA_COST: Final = 1.15


class PollingTrials:
    """A long run in the chosen way is followed by a short trial of the other."""

    def __init__(self, cpu_ns: Callable[[], int]) -> None:
        self.may_poll = True
        self._cpu_ns: Final = cpu_ns
        self._is_trial = False
        self._run_reads = self._reads_left = _TRIAL_READS
        self._bytes = self._passed_ns = 0
        self._cpu_at_start_ns = cpu_ns()
        self._run_rate = self._run_cost = 0.0

    def note_read(self, size: int, gap_ns: int) -> None:
        if gap_ns < _IDLE_NS:
            self._bytes += size
            self._passed_ns += gap_ns
            self._reads_left -= 1
            if not self._reads_left:
                self._end_phase()
        elif not self._is_trial:
            # What comes after a pause may be other traffic.
            self._run_reads = self._reads_left = min(self._reads_left, _TRIAL_READS)
            if self._reads_left == _TRIAL_READS:
                self._begin_phase(_TRIAL_READS)

    def _end_phase(self) -> None:
        size = self._bytes + 1
        rate, cost = size / (self._passed_ns + 1), (self._cpu_ns() - self._cpu_at_start_ns) / size
        self._is_trial = not self._is_trial
        if self._is_trial:
            self._run_rate, self._run_cost, self.may_poll = rate, cost, not self.may_poll
            self._begin_phase(_TRIAL_READS)
            return
        if self.may_poll:
            pays = _pays(rate, cost, self._run_rate, self._run_cost)
        else:
            pays = _pays(self._run_rate, self._run_cost, rate, cost)
        doubled = max(_FIRST_RUN_READS, min(2 * self._run_reads, _LONGEST_RUN_READS))
        self._run_reads = _FIRST_RUN_READS if pays == self.may_poll else doubled
        self.may_poll = pays
        self._begin_phase(self._run_reads)

    def _begin_phase(self, reads: int) -> None:
        self._reads_left, self._bytes, self._passed_ns = reads, 0, 0
        self._cpu_at_start_ns = self._cpu_ns()


def _pays(rate: float, cost: float, sleeping_rate: float, sleeping_cost: float) -> bool:
    """Rates are of bytes read, and costs are CPU time for each byte."""
    return rate > _LEAST_GAIN * sleeping_rate or cost <= _MOST_EXTRA_COST * sleeping_cost
