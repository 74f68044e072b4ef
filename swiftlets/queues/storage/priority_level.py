# parleymq: compiled
"""The ready messages of one queue at one priority, in order.

First comes the head, which is in memory, then the rest, of which memory holds only the ids. While
there is a rest, new messages join it. Those that were given back are merged in by their ids.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST
from parleymq.swiftlets.store.id_set import IdSet
from parleymq.swiftlets.store.store import QueueIndex, Store

from .buffer import MessageBuffer
from .delivery_counts import DeliveryCounts
from .memory import Share
from .saved_annotations import SavedAnnotations

LEVEL_BITS: Final = 9
"""A queue index's number is its queue's, then this many bits for the level."""
ALL_IDS: Final = 1 << 60
READ_AHEAD: Final = 512
_RETURNS_KEPT: Final = 512
_READ_COST: Final = 16
_RELEASED_A_STEP: Final = 256


class PriorityLevel:
    def __init__(
        self,
        store: Store,
        queue_index: QueueIndex,
        share: Share,
        counts: DeliveryCounts,
        priority: int,
    ) -> None:
        self.priority = priority
        self.queue_index = queue_index
        self.rest = IdSet()
        self.saved_annotations = SavedAnnotations(store, queue_index)
        self.returns = 0
        """How many messages were ever given back."""
        self.delivered_below = 0
        """Messages with lower ids may have been delivered before the last restart."""
        self._store = store
        self._share = share
        self.head = MessageBuffer()
        self.returned = MessageBuffer()
        self._last_returns: list[int] = []
        self._returned_seen = False
        self._counts = counts
        self._picked: dict[int, None] = {}
        """The ids of those that a cursor took out of turn, until they are finished with."""
        # Of the rest, the messages with these ids are not yet counted in `ready_bytes`.
        self._uncounted_first = 0
        self._uncounted_end = 0

    def recover(self, delivered_below: int) -> None:
        for first, end in self.queue_index.ids().runs(0, ALL_IDS):
            self.rest.add(first, end)
            self._uncounted_end = end
        self.delivered_below = delivered_below

    def count_sizes(self) -> int:
        """Count a few more in `ready_bytes`. Returns the cost, which is 0 once all are."""
        if self._uncounted_first >= self._uncounted_end:
            return 0
        messages = self._store.read(self.rest, self._uncounted_first, READ_AHEAD)
        size = sum([len(message.body) for message in messages if self._is_uncounted(message)])
        self._share.ready_bytes += size
        self._uncounted_first = messages[-1].id + 1 if messages else self._uncounted_end
        return _READ_COST + len(messages) // 2 + size // BYTES_PER_COST

    def append(self, message: Message) -> None:
        self.head.append(message)

    def give_back(self, message: Message) -> None:
        self.returns += 1
        self._returned_seen = self.holds_redelivery() or message.deliveries > 0
        self.returned.insert(message)
        self._last_returns.append(message.id)
        kept = _RETURNS_KEPT + self.returned.count()
        if len(self._last_returns) > 2 * kept:
            self._last_returns = self._last_returns[-kept:]

    def returned_since(self, returns: int) -> list[int]:
        """Includes the ids of all that came back after `returns` had this value, and still wait."""
        first = len(self._last_returns) - (self.returns - returns)
        return self._last_returns[first:] if first >= 0 else [m.id for m in self.returned.all()]

    def holds_redelivery(self) -> bool:
        return self._returned_seen and self.returned.count() > 0

    def peek(self, read_ahead: int) -> Message | None:
        given_back, message = self.returned.first(), self.head.first()
        if given_back is not None and self._comes_first(given_back, message):
            return given_back
        if message is None and self.rest.count:
            messages = self.read_rest(0, read_ahead)
            self.rest.remove(0, messages[-1].id + 1)
            for loaded in messages:
                self._load(loaded)
                self.head.append(loaded)
            message = messages[0]
        return message

    def pop(self, message: Message) -> None:
        """Remove what `peek` returned."""
        if self.returned.first() is message:
            self.returned.pop()
        else:
            self.head.pop()

    def read_rest(self, first: int, limit: int) -> list[Message]:
        messages = self._store.read(self.rest, first, limit)
        for message in messages:
            message.level = self.priority
            if message.id < self.delivered_below or message.may_repeat:
                message.deliveries = 1
            if self.saved_annotations.ids:
                self.saved_annotations.apply(message)
            if self._counts.records:
                self._counts.apply(message)
        return messages

    def is_in_rest(self, message: Message) -> bool:
        return self.rest.next_from(message.id) == message.id

    def take_from_rest(self, message: Message) -> bool:
        """False if it has left the rest since it was read."""
        if not self.rest.remove(message.id, message.id + 1):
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
        """A message that was taken from this level is finished with."""
        self._share.release(message)
        if self._picked:
            self._picked.pop(message.id, None)
        if message.stored:
            self.queue_index.remove(message.id, message.id + 1)
        if self.saved_annotations.ids:
            self.saved_annotations.drop(message.id)

    def clear(self, has_unsettled: bool) -> Iterator[int] | None:
        """Returns the steps that let go of those in memory, if there are any."""
        if has_unsettled:
            self._unindex_head_and_rest()
        elif self.queue_index.ids().count:
            self.queue_index.remove(0, self._store.next_id())
        head, returned = self.head, self.returned
        self.head, self.returned, self.rest = MessageBuffer(), MessageBuffer(), IdSet()
        self._uncounted_end = 0
        self.saved_annotations.prune()
        return self._let_go(head, returned) if head.count() or returned.count() else None

    def _unindex_head_and_rest(self) -> None:
        """In a few wide ranges, however many other queues' messages lie between them."""
        message = self.head.first()
        if message is not None or self.rest.count:
            first = self.rest.next_from(0) if message is None else message.id
            for picked in sorted([id for id in self._picked if id > first]):
                if first < picked:
                    self.queue_index.remove(first, picked)
                first = picked + 1
            self.queue_index.remove(first, self._store.next_id())

    def _let_go(self, head: MessageBuffer, returned: MessageBuffer) -> Iterator[int]:
        while head.count() or returned.count():
            buffer, count = head if head.count() else returned, 0
            while count < _RELEASED_A_STEP and (message := buffer.first()) is not None:
                buffer.pop()
                message.stored = message.stored and buffer is returned
                self.forget(message)
                count += 1
            yield count

    def _load(self, message: Message) -> None:
        self._share.hold(message)
        if self._is_uncounted(message):
            self._share.ready_bytes += len(message.body)

    def _is_uncounted(self, message: Message) -> bool:
        return self._uncounted_first <= message.id < self._uncounted_end

    def _replace_body(self, message: Message, body: bytes) -> None:
        self._share.release(message)
        message.body = body
        self._share.hold(message)

    def _comes_first(self, given_back: Message, head: Message | None) -> bool:
        """A selective consumer may have taken it from anywhere."""
        if head is not None:
            return given_back.id < head.id
        return not self.rest.count or given_back.id < self.rest.next_from(0)
