# parleymq: compiled
"""Removes the messages that a queue gives up: those that expire, overflow or are rejected."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST
from parleymq.swiftlets.queues.consumers.cursor import SLICE_MESSAGES
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.queues.rules.limits import Limits
from parleymq.swiftlets.queues.rules.rules import UNLIMITED
from parleymq.swiftlets.queues.storage.priority_level import READ_AHEAD, PriorityLevel
from parleymq.swiftlets.queues.storage.ready_messages import ReadyMessages
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.id_set import ALL_IDS
from parleymq.swiftlets.store.prefetcher import PREFETCH_BYTES

from .groups import Groups
from .handle import QueueHandle


class Eviction:
    """Unless it says otherwise, a method raises StoreError where a message cannot be read."""

    def __init__(
        self,
        resources: Resources,
        handle: QueueHandle,
        limits: Limits,
        ready: ReadyMessages,
        groups: Groups,
    ) -> None:
        self.is_interrupted = False
        """The turn had no time left for all that is to be dropped or read."""
        self.is_urgent = False
        """A client waits for the answer, so the turn's time does not count."""
        self.is_awaiting_room = False
        """Expired messages stay here until the budgets have room for their dead letters."""
        self._resources: Final = resources
        self._handle: Final = handle
        self._limits: Final = limits
        self._ready: Final = ready
        self._groups: Final = groups

    def has_time(self) -> bool:
        if not self.is_urgent and not self._resources.scheduler.has_time():
            self.is_interrupted = True
        return not self.is_interrupted

    def may_read(self) -> bool:
        """What is read from the disk takes time, and may go on to an output buffer."""
        resources = self._resources
        is_short = resources.budgets.memory.output.is_overdrawn() or not resources.reads.is_left()
        if is_short and not self.is_urgent:
            self.is_interrupted = True
        return self.has_time()

    def may_load(self, level: PriorityLevel) -> bool:
        """Like `may_read`, for the tail's first message. A very large one waits for a thread."""
        if self.may_read() and not self.is_urgent and not level.prefetch(0):
            self.is_interrupted = True
        return not self.is_interrupted

    def has_expired(self, message: Message) -> bool:
        # The clock comes first, since reading it is what detects that it was set.
        now_ms = self._resources.turn.now_ms()
        deadline_ms = self._deadline_ms(message)
        if message.id >= self._ready.revealed_from:
            # The wait for the disk does not count, or a time to live of 0 would reach nobody.
            return 0 < deadline_ms < message.arrived_at_ms
        return 0 < deadline_ms <= now_ms

    def first_unexpired(
        self, level: PriorityLevel, read_ahead: int, may_wait: bool = False
    ) -> Message | None:
        """Drop the expired messages at the head of a level, and return the one that follows.

        With `may_wait`, they stay in the queue while their dead letters would have to wait.
        """
        ready = self._ready
        while True:
            message = level.first()
            is_on_disk = message is None and level.tail.count > 0
            if is_on_disk:
                message = self._load(level, read_ahead)
            if message is None or message.id >= ready.hidden_from:
                return None
            if not ready.may_expire or not self.has_expired(message):
                return message
            # If reading it took the turn's time, so would reading it again.
            if not (is_on_disk or self.has_time()) or (may_wait and self._awaits_room()):
                return None
            ready.pop(level, message)
            self.discard(message, "expired", "")
            read_ahead = READ_AHEAD

    def drop_expired(self) -> None:
        """As in RabbitMQ, a message is found to have expired when it comes first in its level."""
        if not self._ready.may_expire or not self._ready.count or self._handle.is_stopped():
            return
        earliest_ms = 0
        for level in self._ready.levels:
            message = level.first_envelope()
            if message is None or self.has_expired(message):
                message = self.first_unexpired(level, 1, True)
            deadline_ms = 0 if message is None else self._deadline_ms(message)
            if deadline_ms and (not earliest_ms or deadline_ms < earliest_ms):
                earliest_ms = deadline_ms
        if earliest_ms:
            self._handle.wake_within(earliest_ms - self._resources.turn.now_ms())

    def overflows(self) -> bool:
        """Whether the queue is too long, and drops its oldest messages for that."""
        limits, ready = self._limits, self._ready
        if not limits.bounded or limits.refuses_overflow or ready.revealed_from != ALL_IDS:
            return False
        is_over = limits.are_passed_by(ready.visible(), ready.visible_bytes())
        return is_over and not self._handle.is_stopped()

    def drop_overflow(self) -> None:
        while self.overflows() and self.has_time() and self._drop_oldest():
            pass

    def make_room(self) -> None:
        """Drop a few old messages at once, for one that has just come. Damage stops the queue."""
        self.is_interrupted = False
        try:
            for _ in range(SLICE_MESSAGES // 16):
                if not self.overflows() or not self._drop_oldest():
                    break
        except StoreError as error:
            self._handle.stop(error)

    def discard(self, message: Message, reason: str, detail: str) -> None:
        """Dead-letter a message that has been taken out. Damage stops the queue."""
        queue = self._handle.queue
        if queue is not None:
            if message.is_paged_out and _is_needed_now(queue, message):
                try:
                    self._ready.level(message.level).page_in(message)
                except StoreError as error:
                    self._ready.requeue(message)
                    self._handle.stop(error)
                    return
            # Size counts too, since a turn's dead letters are all in memory at its end.
            self._resources.scheduler.spend(1 + len(message.body) // BYTES_PER_COST)
            self._handle.dead_letter(message, reason, detail)
        self.forget(message)

    def forget(self, message: Message) -> None:
        if self._handle.queue is None:
            self._ready.memory.release(message)
        else:
            self._ready.forget(message)
            if self._groups.is_on:
                self._groups.forget(message)

    def _awaits_room(self) -> bool:
        queue, writes = self._handle.queue, self._resources.store.writes
        if queue is None or queue.rules.dead_letter_exchange is None or writes.has_room():
            return False
        if not self.is_awaiting_room:
            self.is_awaiting_room = True
            writes.when_room(self._has_room_again)
        return True

    def _has_room_again(self) -> None:
        self.is_awaiting_room = False
        self._handle.postpone()

    def _load(self, level: PriorityLevel, read_ahead: int) -> Message | None:
        """Read the level's first message, unless it may not leave yet or must wait to be read."""
        hidden_from = self._ready.hidden_from
        if hidden_from != ALL_IDS and level.first_id() >= hidden_from:
            return None
        return level.load(read_ahead) if self.may_load(level) else None

    def _drop_oldest(self) -> bool:
        """Drop a message of the lowest priority. False if there is none."""
        for level in reversed(self._ready.levels):
            message = level.first()
            if message is None and level.tail.count:
                message = self._load(level, READ_AHEAD)
                if self.is_interrupted:
                    return False
            if message is not None and message.id < self._ready.hidden_from:
                self._ready.pop(level, message)
                self.discard(message, "maxlen", "")
                return True
        return False

    def _deadline_ms(self, message: Message) -> int:
        """When the message expires, or 0 if it never does."""
        clock_steps, ttl_ms = self._resources.clock_steps, self._limits.ttl_ms
        if clock_steps.has_stepped:
            clock_steps.adjust(message)
        own_ms, queue = message.expires_at_ms, self._handle.queue
        if own_ms and queue is not None and queue.unexpiring and message.id in queue.unexpiring:
            own_ms = 0
        if ttl_ms == UNLIMITED:
            return own_ms
        by_queue = message.arrived_at_ms + ttl_ms
        return min(by_queue, own_ms) if own_ms else by_queue


def may_dead_letter(queue: Queue) -> bool:
    return queue.rules.dead_letter_exchange is not None or bool(queue.rules.dead_letter_queue)


def _is_needed_now(queue: Queue, message: Message) -> bool:
    """Return whether to read a paged-out message that is given up. A very large one can wait."""
    is_small = message.paged_out_bytes < PREFETCH_BYTES
    return may_dead_letter(queue) and (
        is_small or message.uncommitted or queue.is_annotated(message)
    )
