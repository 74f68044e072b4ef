# parleymq: compiled
"""Remembers across a restart which messages may have been delivered, at no cost per message.

A queue's mark is an id: all below it count as redelivered. It is raised to cover everything before
a queue's first delivery, and set back to the truth once the queue has been quiet for a tick.
Once every delivery is settled it returns to where it began, since selectors and priorities leave
messages with lower ids behind.

A raised mark is written before the delivery leaves, but not synced. So after a run whose unsynced
writes may be lost, every message counts as redelivered.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.store.recovery import Contents
from parleymq.swiftlets.store.store import Store

from .priority_level import ALL_IDS

_KIND: Final = "delivered"
_RUN: Final = "run"
_FLOOR: Final = "floor"
_SLICE: Final = 1024


def doubt_marks(contents: Contents) -> None:
    """For a store that has lost commits. It then counts as left by a run that lost its writes."""
    contents.values.setdefault(_KIND, {})[_RUN] = pack_value("repaired")


class Mark:
    def __init__(self, marks: Marks, key: str, below: int, settled: Callable[[], bool]) -> None:
        self.key = key
        self.settled = settled
        self.inherited = below
        self.below = below
        self.below_at_tick = 0
        self.raised = False
        self._marks = marks

    def delivered(self, id: int) -> None:
        if id >= self.below:
            self.below = id + 1
            if not self.raised:
                self._marks.raise_mark(self)


class Marks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watched: dict[str, Mark] = {}
        self._due: list[Mark] = []
        unfinished = store.get(_KIND, _RUN)
        if unfinished is not None and not store.disk.vouches_for(unfinished):
            store.put(_KIND, _FLOOR, store.next_id())
        self.floor: int = store.get(_KIND, _FLOOR) or 0
        """A run that may have lost writes came before this id. 0 if there was none."""
        store.put(_KIND, _RUN, store.disk.vouch())
        store.sync_now()

    def of(self, queue_number: int, settled: Callable[[], bool]) -> Mark:
        key = str(queue_number)
        below: int = self._store.get(_KIND, key) or 0
        if below == ALL_IDS:
            below = self._store.next_id()
            self._store.put(_KIND, key, below)
        return Mark(self, key, max(below, self.floor), settled)

    def raise_mark(self, mark: Mark) -> None:
        mark.raised = True
        self._watched[mark.key] = mark
        self._store.put(_KIND, mark.key, ALL_IDS)
        self._store.write_before_output()

    def lower(self, stopping: bool) -> None:
        if stopping:
            for mark in list(self._watched.values()):
                self._lower(mark)
            # Whoever reads this has every mark that was raised before it.
            self._store.delete(_KIND, _RUN)
        elif not self._due:
            self._due = list(self._watched.values())
            self._lower_quiet_ones()

    def forget(self, mark: Mark) -> None:
        self._watched.pop(mark.key, None)
        self._store.delete(_KIND, mark.key)
        # So that its queue is freed without the cycle collector.
        mark.settled = bool

    def _lower_quiet_ones(self) -> None:
        for mark in self._due[-_SLICE:]:
            if mark.below == mark.below_at_tick and mark.key in self._watched:
                self._lower(mark)
            mark.below_at_tick = mark.below
        del self._due[-_SLICE:]
        if self._due:
            self._store.turn.call_later(0, self._lower_quiet_ones)

    def _lower(self, mark: Mark) -> None:
        settled = mark.settled()
        if settled:
            mark.below = mark.inherited
            del self._watched[mark.key]
        if settled or mark.raised:
            mark.raised = False
            self._store.put(_KIND, mark.key, mark.below)
