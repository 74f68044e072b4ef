# parleymq: compiled
"""The ids of the stored messages of one queue at one priority, delivered or not.

A queue index has nothing to do with a commit's index, which lists what the commit changes.
"""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message

from . import layout
from .committer import Committer, Gatherer
from .id_set import ALL_IDS, IdSet

NO_QUEUE: Final = -1
"""The number of a queue index that only adopts messages."""
_BULK_REMOVAL_IDS: Final = 4096


class QueueIndex(Gatherer):
    def __init__(self, committer: Committer, number: int, ids: IdSet) -> None:
        self.number = number
        self._committer: Final = committer
        self._ids: Final = ids
        self._has_durable = ids.count > 0 and number != NO_QUEUE
        self._transient: IdSet | None = None
        """The ids that do not outlast a restart. They are kept only once there are others."""
        self._deferred_additions: IdSet | None = None
        self._deferred_removals: IdSet | None = None
        self._dirty = False
        # Consecutive ids gather in these two runs, each of which becomes one entry of the commit.
        self._add_first = 0
        self._add_end = 0
        self._add_durable = False
        self._remove_first = 0
        self._remove_end = 0

    def add(self, message: Message, durable: bool) -> None:
        """Add a message. Ids must rise. A message for several queues is written once."""
        self._committer.write(message)
        message.stored = True
        if message.id != self._add_end or durable != self._add_durable:
            self._flush_added()
            self._add_first = message.id
            self._add_durable = durable
        self._add_end = message.id + 1
        if not self._dirty:
            self._mark_dirty()

    def adopt(self, id: int) -> None:
        """Hold a message that another queue index has, until the next restart at most."""
        if self.ids().next_from(id) != id:
            self.adopt_run(id, id + 1)

    def adopt_run(self, first: int, end: int) -> None:
        """Adopt a run of messages, none of which is here yet."""
        self._add(first, end, False)
        self._committer.touch()

    def remove(self, first: int, end: int) -> None:
        if first != self._remove_end:
            self._flush_removed()
            self._remove_first = first
        self._remove_end = end
        if not self._dirty:
            self._mark_dirty()

    def ids(self) -> IdSet:
        self._flush_removed()
        return self._ids

    def durable_runs(self, first: int, end: int) -> list[tuple[int, int]]:
        """Return the runs within a range that a restart would find here."""
        runs = self.ids().runs(first, end) if self._has_durable else []
        for excluded in (self._transient, self._deferred_additions):
            if excluded is not None and runs:
                runs = _difference(runs, excluded.runs(first, end))
        return runs

    def defers_removals(self) -> bool:
        return self._deferred_removals is not None

    def deferred_runs(self, first: int, end: int) -> list[tuple[int, int]]:
        additions = self._deferred_additions
        return [] if additions is None else additions.runs(first, end)

    def record_deferred(self, first: int, end: int) -> None:
        """In format 1, have deferred messages join and leave. They join for good in the end.

        Release 0.1.0 copies a message only for the queue indexes that its own segment names.
        """
        self._committer.commit.add_run(layout.ADD, self.number, first, end)
        self._committer.commit.add_run(layout.REMOVE, self.number, first, end)

    def flush(self) -> None:
        """Put the additions and removals that have gathered into the commit."""
        self._dirty = False
        self._flush_removed()

    def apply_deferred(self) -> None:
        self._flush_removed()
        additions, self._deferred_additions = self._deferred_additions, None
        removals, self._deferred_removals = self._deferred_removals, None
        if additions is not None:
            for first, end in additions.runs(0, ALL_IDS):
                self._committer.commit.add_run(layout.ADD, self.number, first, end)
        if removals is not None:
            for first, end in removals.runs(0, ALL_IDS):
                self.remove(first, end)

    def _mark_dirty(self) -> None:
        self._dirty = True
        self._committer.mark_dirty(self)

    def _flush_added(self) -> None:
        first, end = self._add_first, self._add_end
        if end > first:
            self._add_first = end
            self._add(first, end, self._add_durable)

    def _add(self, first: int, end: int, durable: bool) -> None:
        committer = self._committer
        if durable:
            if not self._has_durable:
                self._has_durable = True
                self._transient = self._ids.copy(0, ALL_IDS) if self._ids.count else None
            if committer.deferring is None:
                committer.commit.add_run(layout.ADD, self.number, first, end)
            else:
                if committer.log.active.format < layout.CHECKPOINT_FORMAT:
                    self.record_deferred(first, end)
                committer.deferring[self] = None
                self._deferred_additions = _with(self._deferred_additions, first, end)
        elif self._has_durable:
            self._transient = _with(self._transient, first, end)
        self._ids.add(first, end)
        committer.commit.add_references(first, end, 1)

    def _flush_removed(self) -> None:
        self._flush_added()
        committer, first, end = self._committer, self._remove_first, self._remove_end
        if end <= first:
            return
        self._remove_first = end
        if committer.deferring is not None and self.number != NO_QUEUE:
            committer.deferring[self] = None
            self._deferred_removals = _with(self._deferred_removals, first, end)
            return
        commit = committer.commit
        if end - first > _BULK_REMOVAL_IDS and self._ids.count > _BULK_REMOVAL_IDS:
            self._record_removal(first, end)
            commit.bulk_removals.append(self._ids.cut(first, end))
        else:
            for gone_first, gone_end in self._ids.remove(first, end):
                self._record_removal(gone_first, gone_end)
                commit.add_references(gone_first, gone_end, -1)
                committer.removed_to = max(committer.removed_to, gone_end)
        if self._transient is not None:
            self._transient = _without(self._transient, first, end)
        if self._deferred_additions is not None:
            self._deferred_additions = _without(self._deferred_additions, first, end)

    def _record_removal(self, first: int, end: int) -> None:
        if self._has_durable:
            self._committer.commit.add_run(layout.REMOVE, self.number, first, end)


def _difference(
    runs: list[tuple[int, int]], excluded: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    ids = IdSet()
    for first, end in runs:
        ids.add(first, end)
    for first, end in excluded:
        ids.remove(first, end)
    return ids.runs(0, ALL_IDS)


def _with(ids: IdSet | None, first: int, end: int) -> IdSet:
    if ids is None:
        ids = IdSet()
    ids.add(first, end)
    return ids


def _without(ids: IdSet, first: int, end: int) -> IdSet | None:
    if end - first > _BULK_REMOVAL_IDS:
        ids.cut(first, end)
    else:
        ids.remove(first, end)
    return ids if ids.count else None
