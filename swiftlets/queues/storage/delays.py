# parleymq: compiled
"""Holds messages on disk until their `deliver_at_ms`."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.deadline_timer import DeadlineTimer
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.store.errors import StoreError

from .priority_level import READ_AHEAD

log: Final = logging.getLogger("parleymq.queues")

_ID_BITS: Final = 60
_RELEASE_COST: Final = 24
_NOT_BLOCKED: Final = -1


class Delays:
    def __init__(
        self,
        resources: Resources,
        queue_index: int,
        has_room: Callable[[int], bool],
        release: Callable[[Message], None],
    ) -> None:
        """A due message is removed and handed to `release` in the same commit.

        It stays, and so do all behind it, until `has_room` is true of its body's size.
        """
        self.size = 0
        """The bytes of the bodies. Those from before a restart count once they are recovered."""
        self._turn = turn = resources.turn
        self._store = store = resources.store
        self._scheduler = resources.scheduler
        self._queue_index = store.queue_index(queue_index)
        self._clock_steps = resources.clock_steps
        self._has_room = has_room
        self._release = release
        self._due: list[int] = []
        """A heap of each message's time and id as one number. The time omits the clock's steps."""
        self._blocked_bytes = _NOT_BLOCKED
        """The size of the due message that waits for room."""
        self._timer = DeadlineTimer(turn, self._postpone)
        self._recovered_to = 0
        self._recover_below = 0
        if self._queue_index.ids().count:
            self._recover_below = store.next_id()
            self._timer.fire_within(0)

    def count(self) -> int:
        return self._queue_index.ids().count

    def hold(self, message: Message, durable: bool) -> None:
        self._queue_index.add(message, durable and message.durable)
        self._schedule(message)

    def clear(self) -> None:
        self._queue_index.remove(0, self._store.next_id())
        self._due, self.size, self._blocked_bytes = [], 0, _NOT_BLOCKED

    def is_blocked(self) -> bool:
        return self._blocked_bytes != _NOT_BLOCKED

    def resume(self) -> None:
        """Call this when room may have been made."""
        if self.is_blocked() and self._has_room(self._blocked_bytes):
            self._blocked_bytes = _NOT_BLOCKED
            self._timer.fire_within(0)

    def close(self) -> None:
        self._timer.close()
        # The callbacks lead back to the queue, which is then freed without the cycle collector.
        self._has_room, self._release = has_room_always, _ignore
        self._due, self._recover_below = [], 0
        self._store.drop(self._queue_index)

    def _schedule(self, message: Message) -> None:
        self._clock_steps.adjust(message)
        due_ms = max(message.deliver_at_ms, message.arrived_at_ms) - self._clock_steps.total_ms
        heapq.heappush(self._due, due_ms << _ID_BITS | message.id)
        self.size += len(message.body)
        self._timer.fire_within(self._wait_ms())

    def _wait_ms(self) -> int:
        """How long it is until the first message is due."""
        return (self._due[0] >> _ID_BITS) - self._turn.now_ms() + self._clock_steps.total_ms

    def _postpone(self) -> None:
        self._scheduler.later(self._release_due)

    def _release_due(self) -> None:
        try:
            while self._scheduler.has_time() and (self.recover_slice() or self._release_first()):
                pass
        except StoreError as error:
            log.error("delayed messages are held up: %s", error)
            return
        if self._recovered_to < self._recover_below:
            self._timer.fire_within(0)
        elif self._due and not self.is_blocked():
            self._timer.fire_within(self._wait_ms())

    def _release_first(self) -> bool:
        """Release the first message. Return False if it is not due, or has no room."""
        if not self._due or self.is_blocked() or self._wait_ms() > 0:
            return False
        id = self._due[0] & ((1 << _ID_BITS) - 1)
        message = self._store.read(self._queue_index.ids(), id, 1)[0]
        if not self._has_room(len(message.body)):
            self._blocked_bytes = len(message.body)
            return False
        heapq.heappop(self._due)
        self.size -= len(message.body)
        self._scheduler.spend(_RELEASE_COST + len(message.body) // BYTES_PER_COST)
        self._queue_index.remove(id, id + 1)
        message.stored = False
        message.deliver_at_ms = 0
        self._release(message)
        return True

    def recover_slice(self) -> bool:
        """Learn when the messages from before the restart are due. False once that is done."""
        if self._recovered_to >= self._recover_below:
            return False
        messages = self._store.read(self._queue_index.ids(), self._recovered_to, READ_AHEAD)
        for message in messages:
            self._scheduler.spend(1 + len(message.body) // BYTES_PER_COST)
            if message.id < self._recover_below:
                self._schedule(message)
        self._recovered_to = messages[-1].id + 1 if messages else self._recover_below
        return True


def has_room_always(size: int) -> bool:
    return True


def _ignore(message: Message) -> None:
    pass
