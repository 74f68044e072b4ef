# parleymq: compiled
"""Remembers across a restart which messages may have been delivered, at no cost per message.

A queue's watermark is an id: all below it count as redelivered. It is raised to cover everything
before a queue's first delivery, and set back to the truth once the queue has been quiet for a tick.
Once every delivery is settled it returns to where it began, since selectors and priorities leave
messages with lower ids behind.

A raised watermark is written before the delivery leaves, but not synced. So after a run whose
unsynced writes may be lost, every message counts as redelivered.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.store.id_set import ALL_IDS
from parleymq.swiftlets.store.recovery import Contents
from parleymq.swiftlets.store.store import Store

_KIND: Final = "delivered"
_RUN: Final = "run"
_FLOOR: Final = "floor"
_LOWER_COST: Final = 4


def invalidate_watermarks(contents: Contents) -> None:
    """Make every message count as redelivered at the next start, in a store that lost commits."""
    contents.values.setdefault(_KIND, {})[_RUN] = pack_value("repaired")


class Watermark:
    def __init__(
        self, watermarks: Watermarks, key: str, below: int, settled: Callable[[], bool]
    ) -> None:
        self.key = key
        self.settled = settled
        self.inherited = below
        """The value at start-up, to which the watermark returns once all is settled."""
        self.below = below
        self.below_at_tick = 0
        self.raised = False
        """The saved value covers all ids, so a delivery needs no write."""
        self._watermarks = watermarks

    def delivered(self, id: int) -> None:
        if id >= self.below:
            self.below = id + 1
            if not self.raised:
                self._watermarks.raise_watermark(self)


class Watermarks:
    def __init__(self, store: Store, scheduler: Scheduler) -> None:
        self._store = store
        self._scheduler = scheduler
        self._watched: dict[str, Watermark] = {}
        self._due: list[Watermark] = []
        unfinished = store.get(_KIND, _RUN)
        if unfinished is not None and not store.disk.has_boot_token(unfinished):
            store.put(_KIND, _FLOOR, store.next_id())
        self.floor: int = store.get(_KIND, _FLOOR) or 0
        """A run that may have lost writes came before this id. 0 if there was none."""
        store.put(_KIND, _RUN, store.disk.new_boot_token())
        store.sync_now()

    def of(self, queue_number: int, settled: Callable[[], bool]) -> Watermark:
        key = str(queue_number)
        below: int = self._store.get(_KIND, key) or 0
        if below == ALL_IDS:
            below = self._store.next_id()
            self._store.put(_KIND, key, below)
        return Watermark(self, key, max(below, self.floor), settled)

    def raise_watermark(self, watermark: Watermark) -> None:
        watermark.raised = True
        self._watched[watermark.key] = watermark
        self._store.put(_KIND, watermark.key, ALL_IDS)
        self._store.write_before_output()

    def lower(self, stopping: bool) -> None:
        if stopping:
            for watermark in list(self._watched.values()):
                self._lower(watermark)
            # Whoever reads this has every watermark that was raised before it.
            self._store.delete(_KIND, _RUN)
        elif not self._due:
            self._due = list(self._watched.values())
            self._lower_quiet_ones()

    def forget(self, watermark: Watermark) -> None:
        self._watched.pop(watermark.key, None)
        self._store.delete(_KIND, watermark.key)
        # The callback leads back to the queue, which is now freed without the cycle collector.
        watermark.settled = bool

    def _lower_quiet_ones(self) -> None:
        while self._due and self._scheduler.has_time():
            self._scheduler.spend(_LOWER_COST)
            watermark = self._due.pop()
            if watermark.below == watermark.below_at_tick and watermark.key in self._watched:
                self._lower(watermark)
            watermark.below_at_tick = watermark.below
        if self._due:
            self._scheduler.later(self._lower_quiet_ones)

    def _lower(self, watermark: Watermark) -> None:
        settled = watermark.settled()
        if settled:
            watermark.below = watermark.inherited
            del self._watched[watermark.key]
        if settled or watermark.raised:
            watermark.raised = False
            self._store.put(_KIND, watermark.key, watermark.below)
