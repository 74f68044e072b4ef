# parleymq: compiled
"""Holds messages on disk until their `deliver_at_ms`."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.deadline_timer import DeadlineTimer
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST, TURN_BUDGET
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.id_set import NONE

from .due_times import NEVER, DueTimes, Run, due_ms_of, id_of, key_of
from .priority_level import READ_AHEAD

log: Final = logging.getLogger("parleymq.queues")

_RELEASE_COST: Final = 8
_READ_COST: Final = 16
_NEIGHBOUR_IDS: Final = 4
_NOT_BLOCKED: Final = -1


class _Scan:
    """A pass over stored messages that learns their times: after a start, or for one run."""

    def __init__(self, first: int, end: int, run: Run, is_recovery: bool) -> None:
        self.next_id = first
        self.end = end
        self.run = run
        self.is_recovery = is_recovery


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
        self._account = resources.budgets.memory.delays
        self._due = DueTimes(self._account)
        self._released_id = 0
        self._writes = store.writes
        self._waits_to_write = False
        self._blocked_bytes = _NOT_BLOCKED
        """The size of the due message that waits for room."""
        self._timer = DeadlineTimer(turn, self._postpone)
        self._scan: _Scan | None = None
        if self._queue_index.ids().count:
            self._scan = _Scan(0, store.next_id(), Run(self._account), True)
            self._timer.fire_within(0)

    def count(self) -> int:
        return self._queue_index.ids().count

    def hold(self, message: Message, durable: bool) -> None:
        self._queue_index.add(message, durable and message.durable)
        key = self._key_of(message)
        self._due.add(key, len(message.body))
        self.size += len(message.body)
        self._timer.fire_within(self._wait_ms(key))

    def clear(self) -> None:
        self._queue_index.remove(0, self._store.next_id())
        self._forget_all()
        self.size, self._blocked_bytes = 0, _NOT_BLOCKED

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
        self._forget_all()
        self._store.drop(self._queue_index)

    def recover_slice(self, may_wait: bool) -> bool:
        """Read on in the messages whose times are not known. False once none is left."""
        scan = self._scan
        if scan is None:
            return False
        if may_wait and not self._prefetch(self._queue_index.ids().next_from(scan.next_id)):
            return True
        messages = self._store.read(self._queue_index.ids(), scan.next_id, READ_AHEAD)
        scan.next_id = messages[-1].id + 1 if messages else scan.end
        for message in messages:
            self._scheduler.spend(1 + len(message.body) // BYTES_PER_COST)
            if message.id < scan.end:
                scan.run.add(self._key_of(message), len(message.body))
                self.size += len(message.body) if scan.is_recovery else 0
        if scan.run.is_full() or scan.next_id >= scan.end:
            self._due.add_run(scan.run)
            scan.run = Run(self._account)
        if scan.next_id >= scan.end:
            self._scan = None
        return True

    def _forget_all(self) -> None:
        self._due.clear()
        if self._scan is not None:
            self._scan.run.clear()
            self._scan = None

    def _key_of(self, message: Message) -> int:
        """The time in a key omits the clock's steps."""
        self._clock_steps.adjust(message)
        due_ms = max(message.deliver_at_ms, message.arrived_at_ms) - self._clock_steps.total_ms
        return key_of(due_ms, message.id)

    def _wait_ms(self, key: int) -> int:
        return due_ms_of(key) - self._turn.now_ms() + self._clock_steps.total_ms

    def _postpone(self) -> None:
        self._scheduler.later(self._release_due)

    def _may_write(self) -> None:
        self._waits_to_write = False
        self._postpone()

    def _release_due(self) -> None:
        read_ahead: dict[int, Message] = {}
        try:
            while self._scheduler.has_time() and (
                self.recover_slice(True) or self._release_first(read_ahead)
            ):
                pass
        except StoreError as error:
            log.error("delayed messages are held up: %s", error)
            return
        if self._scan is not None:
            self._timer.fire_within(0)
        elif self._due.least_key() != NEVER and not self.is_blocked() and not self._waits_to_write:
            self._timer.fire_within(self._wait_ms(self._due.least_key()))

    def _release_first(self, read_ahead: dict[int, Message]) -> bool:
        """Release the first message. Return False if it is not due, or has no room."""
        key = self._due.least_key()
        if key == NEVER or self.is_blocked() or self._wait_ms(key) > 0:
            return False
        if not self._writes.has_room():
            if not self._waits_to_write:
                self._waits_to_write = True
                self._writes.when_room(self._may_write)
            return False
        exhausted = self._due.take_exhausted_run()
        if exhausted is not None:
            self._scan = _Scan(exhausted.first, exhausted.end, exhausted.successor(), False)
            return True
        id = id_of(key)
        if id not in read_ahead and not self._prefetch(id):
            return False
        message = read_ahead.pop(id, None) or self._read(id, read_ahead)
        if not self._has_room(len(message.body)):
            self._blocked_bytes = len(message.body)
            return False
        self._due.pop()
        self._released_id = id
        self.size -= len(message.body)
        self._scheduler.spend(_RELEASE_COST + len(message.body) // BYTES_PER_COST)
        self._store.reuse_body(message)
        self._queue_index.remove(id, id + 1)
        message.stored = False
        message.deliver_at_ms = 0
        self._release(message)
        return True

    def _prefetch(self, id: int) -> bool:
        """Return whether a message is quick to read. If not, this turn has no more time."""
        if id == NONE or self._store.prefetch(id):
            return True
        self._scheduler.spend(TURN_BUDGET)
        return False

    def _read(self, id: int, read_ahead: dict[int, Message]) -> Message:
        """Messages that fall due in the order of their ids are read several at a time."""
        is_in_order = 0 < id - self._released_id <= _NEIGHBOUR_IDS
        messages = self._store.read(self._queue_index.ids(), id, READ_AHEAD if is_in_order else 1)
        self._scheduler.spend(_READ_COST)
        read_ahead.clear()
        for message in messages[1:]:
            read_ahead[message.id] = message
        return messages[0]


def has_room_always(size: int) -> bool:
    return True


def _ignore(message: Message) -> None:
    pass
