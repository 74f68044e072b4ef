# parleymq: compiled
"""Holds back a client's answers, such as confirms, until what it wrote is on disk."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable

from parleymq.stacks.model.ports.settling import SettlementQueue
from parleymq.swiftlets.queues.enqueue.enqueuer import Publisher
from parleymq.swiftlets.queues.resources import Resources


class SyncBarrier:
    def __init__(
        self, resources: Resources, publisher: Publisher, settlements: SettlementQueue
    ) -> None:
        self._settlements = settlements
        self._store = resources.store
        self._scheduler = resources.scheduler
        self._publisher = publisher
        self._waiting: deque[Callable[[], None]] | None = None
        self._has_jobs = False
        """The client may have started background jobs that its answers must wait for."""

    def note_write(self, durable: bool) -> None:
        if durable:
            self._publisher.note_durable_write()

    def note_removal(self, durable: bool) -> None:
        """A large purge or deletion goes on in the background, and the next answer waits for it."""
        if durable:
            self._publisher.note_durable_write()
            self._has_jobs = True

    def when_safe(self, callback: Callable[[], None]) -> None:
        is_settling = self._settlements.is_busy
        if not self._publisher.take_durable_write() and not self._waiting and not is_settling:
            callback()
            return
        if self._waiting is None:
            self._waiting = deque()
        self._waiting.append(callback)
        if is_settling:
            self._settlements.then(self._await_disk)
        else:
            self._await_disk()

    def _await_disk(self) -> None:
        if self._has_jobs and self._scheduler.has_jobs():
            self._scheduler.after_jobs(functools.partial(self._store.after_sync, self._now_safe))
        else:
            self._has_jobs = False
            self._publisher.enqueuer.after_sync(self._publisher, self._now_safe)

    def _now_safe(self) -> None:
        assert self._waiting is not None
        self._waiting.popleft()()
