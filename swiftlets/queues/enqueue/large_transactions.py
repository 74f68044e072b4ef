"""Commits a transaction that is too large for one turn, in steps that count on disk together."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from typing import Final

from parleymq.swiftlets.kernel.write_budget import BACKGROUND_BYTES
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.store.batch import Batch

from .transactions import TransactionGroup, UnsyncedTransactions

log: Final = logging.getLogger("parleymq.queues")

_DISK_POLL_MS: Final = 100

Done = Callable[[], None]


class LargeTransactions:
    """They take turns, so that the disk and the queues are held up by one at a time."""

    def __init__(self, resources: Resources, unsynced: UnsyncedTransactions) -> None:
        self._turn, self._store = resources.turn, resources.store
        self._scheduler = resources.scheduler
        self._writes = resources.store.writes
        self._unsynced = unsynced
        self._waiting: deque[tuple[Iterator[int], Done, bool]] = deque()
        self._group: TransactionGroup | None = None
        self._batch = Batch(self._store)
        self._unsynced_bytes = 0
        self._held_up: list[Callable[[], None]] = []

    def add(self, steps: Iterator[int], done: Done, has_sends: bool) -> None:
        self._waiting.append((steps, done, has_sends))
        if len(self._waiting) == 1:
            self._scheduler.later(self._begin)

    def after_sync(self, hidden_behind_id: int, callback: Callable[[], None]) -> None:
        """Like the store's, but it also waits for a transaction that began by that id."""
        if self._group is not None and self._group.first_id <= hidden_behind_id:
            self._held_up.append(callback)
        else:
            self._store.after_sync(callback)

    def _begin(self) -> None:
        self._group = self._unsynced.begin(self._store.next_id())
        # A delayed message of this transaction must not fall due before it is committed.
        self._writes.paused = True
        self._advance()

    def _advance(self) -> None:
        steps, _, has_sends = self._waiting[0]
        if has_sends and self._writes.disk.is_critical():
            self._turn.call_later(_DISK_POLL_MS, self._advance)
            return
        try:
            has_more = self._take_steps(steps)
        except Exception as error:
            # Its steps cannot be undone in memory. The batch stays open, so a restart finds none.
            log.error("a transaction failed halfway", exc_info=error)
            self._store.stop_router(f"a commit cannot be finished, and will be undone: {error}")
            return
        if not has_more:
            self._end()
        elif self._unsynced_bytes < BACKGROUND_BYTES:
            self._plan()
        else:
            self._unsynced_bytes = 0
            self._store.after_sync(self._plan)

    def _plan(self) -> None:
        self._scheduler.later(self._advance)

    def _take_steps(self, steps: Iterator[int]) -> bool:
        """Take the steps that the budgets allow, and return whether any may be left."""
        commit = self._store.commit
        began_at = commit.size() - self._unsynced_bytes
        self._unsynced.applying = self._group
        try:
            with self._batch:
                for cost in steps:
                    self._scheduler.spend(cost)
                    self._unsynced_bytes = commit.size() - began_at
                    if self._unsynced_bytes >= BACKGROUND_BYTES or not self._scheduler.has_time():
                        return True
        finally:
            self._unsynced.applying = None
        return False

    def _end(self) -> None:
        assert self._group is not None
        self._batch.commit()
        self._unsynced.reveal_after_sync(self._group)
        for callback in self._held_up:
            self._store.after_sync(callback)
        self._group, self._batch, self._held_up = None, Batch(self._store), []
        self._writes.paused = False
        self._store.after_sync(self._writes.wake)
        done = self._waiting.popleft()[1]
        if self._waiting:
            self._store.after_sync(lambda: self._scheduler.later(self._begin))
        done()
