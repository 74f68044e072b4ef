# parleymq: compiled
"""Passes dead letters on as fast as the commit and disk budgets allow. Their queues take turns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.store.errors import StoreError

from .saved_letters import Records
from .waiting_letters import HeldBodies, Letter, WaitingLetters

log: Final = limited_log("queues")

_READ_COST: Final = 32
_PURGE_CHECK_MS: Final = 500


class LetterPacing:
    def __init__(
        self,
        resources: Resources,
        send: Callable[[Letter], None],
        drop: Callable[[Queue, str], None],
    ) -> None:
        self._turn: Final = resources.turn
        self._scheduler: Final = resources.scheduler
        self._writes: Final = resources.store.writes
        self._send: Final = send
        self._drop: Final = drop
        self._bodies: Final = HeldBodies(resources.store)
        self._waiting: dict[Queue, WaitingLetters] = {}
        self._is_planned = False
        self._checks_purges = False

    def add(self, queue: Queue, message: Message, reason: str, detail: str) -> None:
        if queue not in self._waiting:
            self._waiting[queue] = WaitingLetters(queue, self._bodies)
        self._waiting[queue].add(message, reason, detail)
        self._plan()

    def restore(self, queue: Queue, records: Records) -> None:
        letters = WaitingLetters(queue, self._bodies)
        letters.restore(records)
        if queue.waiting_dead_letters:
            self._waiting[queue] = letters
            self._plan()
        else:
            letters.close()

    def has_unsaved(self) -> bool:
        """Whether letters wait whose queue a restart would not find."""
        return any(queue.deleted or not queue.durable for queue in self._waiting)

    def clear(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1].close()

    def _plan(self) -> None:
        if not self._is_planned:
            self._is_planned = True
            if self._writes.has_room():
                self._resume()
            else:
                self._writes.when_room(self._resume)
        if not self._checks_purges:
            self._checks_purges = True
            self._turn.call_later(_PURGE_CHECK_MS, self._drop_purged)

    def _resume(self) -> None:
        self._scheduler.later(self._send_some)

    def _send_some(self) -> None:
        self._is_planned = False
        while self._waiting and self._writes.has_room() and self._scheduler.has_time():
            queue = next(iter(self._waiting))
            if not self._waiting[queue].prefetch():
                break
            letters = self._waiting[queue] = self._waiting.pop(queue)
            try:
                letter = letters.take()
                self._scheduler.spend(_READ_COST + len(letter.message.body) // BYTES_PER_COST)
                self._send(letter)
            except StoreError as error:
                log.error("a dead letter of queue %r cannot be read: %s", queue.name, error)
            if not queue.waiting_dead_letters:
                self._waiting.pop(queue).close()
        if self._waiting:
            self._plan()

    def _drop_purged(self) -> None:
        """On a full disk, purging or deleting a queue brings back the space of its letters too."""
        for queue, letters in list(self._waiting.items()) if self._writes.disk.exhausted else []:
            while queue.waiting_dead_letters and letters.first_was_purged():
                if not self._scheduler.has_time():
                    self._scheduler.later(self._drop_purged)
                    return
                self._scheduler.spend(2)
                letters.drop_first()
                self._drop(queue, "purged while its dead letters waited for disk space")
            if not queue.waiting_dead_letters:
                self._waiting.pop(queue).close()
        self._checks_purges = False
        if self._waiting:
            self._plan()
