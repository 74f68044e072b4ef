# parleymq: compiled
"""Applies a bulk removal, such as a purge, to the catalog, one slice in each turn."""

from __future__ import annotations

from typing import Final

from parleymq.swiftlets.kernel.scheduler import Scheduler

from .catalog import Catalog
from .id_set import IdSet

_SLICE_IDS: Final = 16 * 1024
_SLICE_RUNS: Final = 1024


class BulkRemovals:
    def __init__(self, catalog: Catalog, scheduler: Scheduler) -> None:
        self._catalog = catalog
        self._scheduler = scheduler
        self._waiting: list[IdSet] = []

    def add(self, ids: IdSet) -> None:
        """Queue ids whose removal is already in the log."""
        if not self._waiting:
            self._scheduler.add_slice(self._step)
        self._waiting.append(ids)

    def _step(self) -> None:
        ids, released, done_to = self._waiting[-1], 0, 0
        for first, end in ids.runs(0, 1 << 60, _SLICE_RUNS):
            if released < _SLICE_IDS:
                self._catalog.change_references(first, end, -1)
                released, done_to = released + end - first, end
        ids.remove(0, done_to)
        if not ids.count:
            self._waiting.pop()
        if self._waiting:
            self._scheduler.add_slice(self._step)
