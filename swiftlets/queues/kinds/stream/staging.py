# parleymq: compiled
"""Keeps messages that cannot be appended to a stream yet, as a queue keeps its own.

Those of a large transaction wait for its commit, since an offset cannot be taken back. A large
message for many streams waits for room in the commits. Whatever is sent to the stream meanwhile
waits behind them, and each then moves to the stream within one commit.
"""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.queue_index import QueueIndex
from parleymq.swiftlets.store.streams.appender import Appender

log: Final = limited_log("queues")

_READ_MESSAGES: Final = 256
_MOVE_COST: Final = 4


class Staging:
    def __init__(self, resources: Resources, queue_index: int, appender: Appender) -> None:
        self._store: Final = resources.store
        self._committer: Final = resources.store.committer
        self._scheduler: Final = resources.scheduler
        self._fan_out: Final = resources.streams.fan_out
        self._number: Final = queue_index
        self._appender: Final = appender
        self._waiting: QueueIndex | None = None
        if queue_index in self._store.queue_indexes:
            self._begin()

    def is_needed(self, message: Message) -> bool:
        is_held_up = self._waiting is not None or self._committer.deferring is not None
        return is_held_up or not self._fan_out.admits(message)

    def count(self) -> int:
        return 0 if self._waiting is None else self._waiting.ids().count

    def add(self, message: Message) -> None:
        (self._waiting or self._begin()).add(message, True)

    def close(self) -> None:
        if self._waiting is not None:
            self._store.drop(self._waiting)
            self._waiting = None

    def _begin(self) -> QueueIndex:
        waiting = self._waiting = self._store.queue_index(self._number)
        self._plan()
        return waiting

    def _plan(self) -> None:
        self._scheduler.later(self._move)

    def _move(self) -> None:
        """The budget for writes has no room while a large transaction is being committed."""
        store = self._store
        while self._waiting is not None:
            if not store.writes.has_room():
                store.writes.when_room(self._plan)
                return
            if not self._scheduler.has_time():
                self._plan()
                return
            try:
                self._move_some(self._waiting)
            except StoreError as error:
                log.error("a stream takes no more messages until the store is repaired: %s", error)
                return

    def _move_some(self, waiting: QueueIndex) -> None:
        messages = self._store.read(waiting.ids(), 0, _READ_MESSAGES)
        for message in messages:
            self._appender.append_message(message)
            waiting.remove(message.id, message.id + 1)
            self._store.charge_move(message)
            self._scheduler.spend(_MOVE_COST + len(message.body) // BYTES_PER_COST)
        if not waiting.ids().count:
            self.close()
