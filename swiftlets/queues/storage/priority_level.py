# parleymq: compiled
"""The ready messages of one queue at one priority, in order.

First comes the head, which is in memory, then the tail, of which memory holds only the ids. While
there is a tail, new messages join it. Requeued messages are merged in by their ids.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST
from parleymq.swiftlets.store.id_set import IdSet
from parleymq.swiftlets.store.store import QueueIndex, Store

from .buffer import MessageBuffer
from .clock_steps import ClockSteps
from .delivery_counts import DeliveryCounts
from .memory import QueueMemory
from .saved_annotations import SavedAnnotations

LEVEL_BITS: Final = 9
"""A queue index's number is its queue's, then this many bits for the level."""
ALL_IDS: Final = 1 << 60
READ_AHEAD: Final = 512
_RETURNS_KEPT: Final = 512
_READ_COST: Final = 16
_FREED_PER_STEP: Final = 256


class PriorityLevel:
    def __init__(
        self,
        store: Store,
        queue_index: QueueIndex,
        memory: QueueMemory,
        counts: DeliveryCounts,
        priority: int,
    ) -> None:
        self.priority = priority
        self.queue_index: Final = queue_index
        self.tail = IdSet()
        self.saved_annotations: Final = SavedAnnotations(store, queue_index)
        self.returns = 0
        """How many messages were ever requeued."""
        self.delivered_below = 0
        """Messages with lower ids may have been delivered before the last restart."""
        self._store: Final = store
        self._memory: Final = memory
        self.head = MessageBuffer()
        self.returned = MessageBuffer()
        self._last_returns: list[int] = []
        self._returned_seen = False
        self._counts: Final = counts
        self._picked: dict[int, None] = {}
        """The ids of the messages that a cursor took out of order, until they are forgotten."""
        # The tail's messages in this range of ids are not yet counted in `ready_bytes`.
        self._uncounted_first = 0
        self._uncounted_end = 0
        self._tail_arrival = (0, 0)
        """The id of the tail's first message when last asked, and its arrival less clock steps."""

    def recover(self, delivered_below: int) -> None:
        for first, end in self.queue_index.ids().runs(0, ALL_IDS):
            self.tail.add(first, end)
            self._uncounted_end = end
        self.delivered_below = delivered_below

    def count_sizes(self) -> int:
        """Add a few more messages to `ready_bytes`. Return the cost, or 0 if none was left."""
        if self._uncounted_first >= self._uncounted_end:
            return 0
        messages = self._store.read(self.tail, self._uncounted_first, READ_AHEAD)
        size = sum([len(message.body) for message in messages if self._is_uncounted(message)])
        self._memory.ready_bytes += size
        self._uncounted_first = messages[-1].id + 1 if messages else self._uncounted_end
        return _READ_COST + len(messages) // 2 + size // BYTES_PER_COST

    def append(self, message: Message) -> None:
        self.head.append(message)

    def requeue(self, message: Message) -> None:
        self.returns += 1
        self._returned_seen = self.holds_redelivery() or message.deliveries > 0
        self.returned.insert(message)
        self._last_returns.append(message.id)
        kept = _RETURNS_KEPT + self.returned.count()
        if len(self._last_returns) > 2 * kept:
            self._last_returns = self._last_returns[-kept:]

    def returned_since(self, returns: int) -> list[int]:
        """Return at least the ids of the waiting messages requeued since `returns` was this."""
        first = len(self._last_returns) - (self.returns - returns)
        return self._last_returns[first:] if first >= 0 else [m.id for m in self.returned.all()]

    def holds_redelivery(self) -> bool:
        return self._returned_seen and self.returned.count() > 0

    def peek(self, read_ahead: int) -> Message | None:
        requeued, message = self.returned.first(), self.head.first()
        if requeued is not None and self._comes_first(requeued, message):
            return requeued
        if message is None and self.tail.count:
            messages = self.read_tail(0, read_ahead)
            self.tail.remove(0, messages[-1].id + 1)
            for loaded in messages:
                self._load(loaded)
                self.head.append(loaded)
            message = messages[0]
        return message

    def arrivals_ms(self, clock_steps: ClockSteps) -> list[int]:
        """When the first messages came. Unlike `peek`, this leaves a paged-out one on disk."""
        arrivals = []
        for message in (self.returned.first(), self.head.first()):
            if message is not None:
                clock_steps.adjust(message)
                arrivals.append(message.arrived_at_ms)
        if self.tail.count and not self.head.count():
            if self._tail_arrival[0] != self.tail.next_from(0):
                first = self._store.read(self.tail, 0, 1)[0]
                clock_steps.adjust(first)
                self._tail_arrival = (first.id, first.arrived_at_ms - clock_steps.total_ms)
            arrivals.append(self._tail_arrival[1] + clock_steps.total_ms)
        return arrivals

    def pop(self, message: Message) -> None:
        """Remove what `peek` returned."""
        if self.returned.first() is message:
            self.returned.pop()
        else:
            self.head.pop()

    def read_tail(self, first: int, limit: int) -> list[Message]:
        messages = self._store.read(self.tail, first, limit)
        for message in messages:
            message.level = self.priority
            if message.id < self.delivered_below or message.may_repeat:
                message.deliveries = 1
            if self.saved_annotations.ids:
                self.saved_annotations.apply(message)
            if self._counts.records:
                self._counts.apply(message)
        return messages

    def is_in_tail(self, message: Message) -> bool:
        return self.tail.next_from(message.id) == message.id

    def take_from_tail(self, message: Message) -> bool:
        """Return False if the message has left the tail since it was read."""
        if not self.tail.remove(message.id, message.id + 1):
            return False
        self._load(message)
        self._picked[message.id] = None
        return True

    def take_at(self, buffer: MessageBuffer, index: int, message: Message) -> None:
        buffer.remove_at(index)
        self._picked[message.id] = None

    def page_out(self, message: Message) -> None:
        message.paged_out_bytes = len(message.body)
        self._replace_body(message, b"")

    def page_in(self, message: Message) -> None:
        self._replace_body(message, self._store.read(self.queue_index.ids(), message.id, 1)[0].body)
        message.paged_out_bytes = 0

    def forget(self, message: Message) -> None:
        """Remove for good a message that was taken from this level."""
        self._memory.release(message)
        if self._picked:
            self._picked.pop(message.id, None)
        if message.stored:
            self.queue_index.remove(message.id, message.id + 1)
        if len(self.saved_annotations.ids) > 0:
            self.saved_annotations.drop(message.id)

    def clear(self, has_unsettled: bool) -> Iterator[int] | None:
        """Remove all ready messages. Return the steps that free those in memory, if any are."""
        if has_unsettled:
            self._unindex_head_and_tail()
        elif self.queue_index.ids().count:
            self.queue_index.remove(0, self._store.next_id())
        head, returned = self.head, self.returned
        self.head, self.returned, self.tail = MessageBuffer(), MessageBuffer(), IdSet()
        self._uncounted_end = 0
        self.saved_annotations.prune()
        return self._free_steps(head, returned) if head.count() or returned.count() else None

    def _unindex_head_and_tail(self) -> None:
        """Remove the ids in a few wide ranges, however many of other queues lie between them."""
        message = self.head.first()
        if message is not None or self.tail.count:
            first = self.tail.next_from(0) if message is None else message.id
            for picked in sorted([id for id in self._picked if id > first]):
                if first < picked:
                    self.queue_index.remove(first, picked)
                first = picked + 1
            self.queue_index.remove(first, self._store.next_id())

    def _free_steps(self, head: MessageBuffer, returned: MessageBuffer) -> Iterator[int]:
        while head.count() or returned.count():
            buffer, count = head if head.count() else returned, 0
            while count < _FREED_PER_STEP and (message := buffer.first()) is not None:
                buffer.pop()
                message.stored = message.stored and buffer is returned
                self.forget(message)
                count += 1
            yield count

    def _load(self, message: Message) -> None:
        self._memory.hold(message)
        if self._is_uncounted(message):
            self._memory.ready_bytes += len(message.body)

    def _is_uncounted(self, message: Message) -> bool:
        return self._uncounted_first <= message.id < self._uncounted_end

    def _replace_body(self, message: Message, body: bytes) -> None:
        self._memory.release(message)
        message.body = body
        self._memory.hold(message)

    def _comes_first(self, requeued: Message, head: Message | None) -> bool:
        """A selective consumer may have taken the requeued message from anywhere in the level."""
        if head is not None:
            return requeued.id < head.id
        return not self.tail.count or requeued.id < self.tail.next_from(0)
