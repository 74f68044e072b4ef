# parleymq: compiled
"""The ready messages of one queue at one priority, in order.

First comes the head, which is in memory, then the tail, of which memory holds only the ids. While
there is a tail, new messages join it. Requeued messages are merged in by their ids, or join the
tail if memory has no room for them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.stacks.model.packed_map import PackedMap
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST, TURN_BUDGET
from parleymq.swiftlets.store.id_set import ALL_IDS, NONE, IdSet
from parleymq.swiftlets.store.queue_index import QueueIndex
from parleymq.swiftlets.store.store import Store

from .buffer import MessageBuffer
from .clock_steps import ClockSteps
from .delivery_counts import DeliveryCounts, new_counts, pack_counts, unpack_counts
from .memory import QueueMemory, size_in_memory
from .read_allowance import ReadAllowance
from .saved_annotations import SavedAnnotations

LEVEL_BITS: Final = 9
"""A queue index's number is its queue's, then this many bits for the level."""
READ_AHEAD: Final = 512
_RETURNS_KEPT: Final = 512
_MOST_RETURNS_KEPT: Final = 4096
_READ_COST: Final = 16
_FREED_PER_STEP: Final = 256


class PriorityLevel:
    def __init__(
        self,
        store: Store,
        reads: ReadAllowance,
        queue_index: QueueIndex,
        memory: QueueMemory,
        counts: DeliveryCounts,
        priority: int,
    ) -> None:
        self.priority = priority
        self.queue_index: Final = queue_index
        self.tail = IdSet()
        self.saved_annotations: Final = SavedAnnotations(store, queue_index, memory.of_all)
        self.returns = 0
        """How many messages were ever requeued."""
        self.tail_returns = 0
        """How many messages ever went back to the tail."""
        self.delivered_below = 0
        """Messages with lower ids may have been delivered before the last restart."""
        self._store: Final = store
        self._reads: Final = reads
        self._memory: Final = memory
        self.head = MessageBuffer()
        self.returned = MessageBuffer()
        self._last_returns: list[int] = []
        self._returned_seen = False
        self._head_seen_below = 0
        """Below this id, the head may hold messages that were delivered before."""
        self._counts: Final = counts
        self._tail_counts: PackedMap | None = None
        """The counts of the messages that went back to the tail after a delivery."""
        self._mixed_below = 0
        """Below this id, unsettled messages may lie between those of the head and the tail."""
        self._is_overdrawn = False
        """The head is one message, which was read although memory had no room for it."""
        self._envelope: Message | None = None
        """The times of a message that was the tail's first, to save reading it again."""
        # The tail's messages in this range of ids are not yet counted in `ready_bytes`.
        self._uncounted_first = 0
        self._uncounted_end = 0

    def recover(self, delivered_below: int) -> None:
        self._uncounted_end = self._store.next_id()
        self.tail = self.queue_index.ids().copy(0, self._uncounted_end)
        self.delivered_below = delivered_below

    def withdraw(self, first: int, end: int) -> list[tuple[int, int]]:
        """Take a range out of the recovered tail, and return the runs that were in it."""
        self._mixed_below = max(self._mixed_below, end)
        return self.tail.remove(first, end)

    def count_sizes(self, may_wait: bool) -> int:
        """Add a few more messages to `ready_bytes`. Return the cost, or 0 if none was left."""
        if self._uncounted_first >= self._uncounted_end:
            return 0
        if may_wait and not self.prefetch(self._uncounted_first):
            return TURN_BUDGET
        messages = self._store.read(self.tail, self._uncounted_first, READ_AHEAD)
        size = sum([len(message.body) for message in messages if self._is_uncounted(message)])
        self._memory.ready_bytes += size
        self._uncounted_first = messages[-1].id + 1 if messages else self._uncounted_end
        return _READ_COST + len(messages) // 2 + size // BYTES_PER_COST

    def append(self, message: Message) -> None:
        self.head.append(message)

    # Messages that come back.

    def requeue(self, message: Message) -> None:
        self.returns += 1
        if message.is_paged_out or (message.stored and not self._memory.has_room(0)):
            self._mixed_below = max(self._mixed_below, self._first_unreturned_id())
            self._merge_head_into_returned()
            self._return_to_tail(message)
        else:
            self._returned_seen = self._holds_seen_in_memory() or message.deliveries > 0
            self.returned.insert(message)
        self._last_returns.append(message.id)
        kept = min(_RETURNS_KEPT + self.returned.count(), _MOST_RETURNS_KEPT)
        if len(self._last_returns) > 2 * kept:
            self._last_returns = self._last_returns[-kept:]

    def returned_since(self, returns: int, tail_returns: int) -> list[int] | None:
        """Return at least the ids of the waiting messages requeued since the counts were these.

        None means that they are too many to list.
        """
        first = len(self._last_returns) - (self.returns - returns)
        if first >= 0:
            return self._last_returns[first:]
        if tail_returns != self.tail_returns or self.returned.count() > _MOST_RETURNS_KEPT:
            return None
        return [message.id for message in self.returned.all()]

    def holds_redelivery(self) -> bool:
        in_tail = self._tail_counts is not None and self._tail_counts.count > 0
        return in_tail or self._holds_seen_in_memory()

    # The first message.

    def first(self) -> Message | None:
        """Return the first message if it is in memory. If not, `load` reads it from the tail."""
        requeued, message = self.returned.first(), self.head.first()
        if requeued is not None and self._comes_first(requeued, message):
            return requeued
        return message

    def first_id(self) -> int:
        """Return the id of the first message, or NONE."""
        message = self.first()
        return self.tail.next_from(0) if message is None else message.id

    def first_envelope(self) -> Message | None:
        """Return the times of the first message, if it is on disk and they are known."""
        envelope = self._envelope
        return envelope if envelope is not None and envelope.id == self.first_id() else None

    def arrivals_ms(self, clock_steps: ClockSteps) -> list[int]:
        """When the first messages came. Unlike `load`, this leaves the tail's on disk."""
        firsts = [each for each in (self.returned.first(), self.head.first()) if each is not None]
        if self.tail.count and not self.head.count():
            firsts.append(self._with_first_arrival())
        for message in firsts:
            clock_steps.adjust(message)
        return [message.arrived_at_ms for message in firsts]

    def prefetch(self, first: int) -> bool:
        """Return whether the tail's next message from this id is quick to read."""
        id = self.tail.next_from(first)
        return id == NONE or self._store.prefetch(id)

    def load(self, read_ahead: int) -> Message:
        """Move the tail's first message to the head, with as many more as memory has room for."""
        memory = self._memory
        if not memory.may_read_ahead(0):
            read_ahead = 1
        messages, end = self.read_tail(0, read_ahead), 0
        self._is_overdrawn = not memory.has_room(size_in_memory(messages[0]))
        for message in messages:
            if end and not memory.may_read_ahead(size_in_memory(message)):
                break
            self._hold(message)
            self.head.append(message)
            end = message.id + 1
        self.tail.remove(0, end)
        return messages[0]

    def unload(self) -> None:
        """Put back on disk a message that had no room, and was read but not taken."""
        if self._is_overdrawn:
            self._is_overdrawn = False
            message = self.head.first()
            if message is not None and message.stored and self.head.count() == 1:
                self.head.pop()
                self._return_to_tail(message)
                self._envelope = _envelope_of(message)

    def pop(self, message: Message) -> None:
        """Remove what `first` or `load` returned."""
        if self.returned.first() is message:
            self.returned.pop()
        else:
            self.head.pop()

    # Messages out of their order, for cursors.

    def read_tail(self, first: int, limit: int) -> list[Message]:
        messages, size = self._store.read(self.tail, first, limit), 0
        has_counts = not self._counts.is_empty()
        for message in messages:
            size += len(message.body) + len(message.properties)
            message.level = self.priority
            if message.id < self.delivered_below or message.may_repeat:
                message.deliveries = 1
            if self.saved_annotations.ids:
                self.saved_annotations.apply(message)
            if has_counts:
                self._counts.apply(message)
            if self._tail_counts is not None:
                unpack_counts(self._tail_counts.get(message.id), message)
        self._reads.spend(_READ_COST + size // BYTES_PER_COST)
        return messages

    def is_in_tail(self, id: int) -> bool:
        return self.end_of_tail_run(id) > id

    def end_of_tail_run(self, id: int) -> int:
        """The tail has every id from this one to below the result."""
        runs = self.tail.runs(id, ALL_IDS, 1)
        return runs[0][1] if runs and runs[0][0] == id else id

    def take_from_tail(self, message: Message) -> bool:
        """Return False if the message has left the tail since it was read."""
        if not self.tail.remove(message.id, message.id + 1):
            return False
        self._hold(message)
        self.note_overtaking(message)
        return True

    def take_at(self, buffer: MessageBuffer, index: int, message: Message) -> None:
        buffer.remove_at(index)
        self.note_overtaking(message)

    def note_overtaking(self, message: Message) -> None:
        """A message is delivered although earlier ones stay here."""
        self._mixed_below = max(self._mixed_below, message.id + 1)

    # Messages that were taken.

    def page_in(self, message: Message) -> None:
        """Read back all that a paged-out message may have lost. Its counts stay as they are."""
        stored = self._store.read(self.queue_index.ids(), message.id, 1)[0]
        self.saved_annotations.apply(stored)
        self._memory.release(message)
        message.page_in(stored)
        self._memory.hold(message)
        self._reads.spend(_READ_COST)

    def forget(self, message: Message) -> None:
        """Remove for good a message that was taken from this level."""
        self._memory.release(message)
        if message.stored:
            self.queue_index.remove(message.id, message.id + 1)
        if len(self.saved_annotations.ids) > 0:
            self.saved_annotations.drop(message.id)

    def clear(self, has_unsettled: bool) -> Iterator[int]:
        """Remove all ready messages, and return the steps that finish the work.

        As many as can be go as one range of ids, however many of other queues lie between them.
        """
        wide_from = max(self._mixed_below, self._first_unreturned_id()) if has_unsettled else 0
        if self.queue_index.ids().count and wide_from < self._store.next_id():
            self.queue_index.remove(wide_from, self._store.next_id())
        steps = self._free_steps(self.head, self.returned, self.tail, wide_from)
        self.head, self.returned, self.tail = MessageBuffer(), MessageBuffer(), IdSet()
        self._uncounted_end = 0
        if self._tail_counts is not None:
            self._tail_counts.clear()
            self._tail_counts = None
        return steps

    def _free_steps(
        self, head: MessageBuffer, returned: MessageBuffer, tail: IdSet, wide_from: int
    ) -> Iterator[int]:
        while head.count() or returned.count():
            buffer, count = head if head.count() else returned, 0
            while count < _FREED_PER_STEP and (message := buffer.first()) is not None:
                buffer.pop()
                message.stored = message.stored and message.id < wide_from
                self.forget(message)
                count += 1
            yield count
        end = 0
        while runs := tail.runs(end, wide_from, _FREED_PER_STEP // 4):
            for first, end in runs:
                self.queue_index.remove(first, end)
            yield _FREED_PER_STEP
        yield from self.saved_annotations.prune()

    def _with_first_arrival(self) -> Message:
        """Return a message that has the id and the time of arrival of the tail's first."""
        id = self.tail.next_from(0)
        if self._envelope is None or self._envelope.id != id:
            shown = Message(NATIVE, b"", b"", NOWHERE)
            shown.id, shown.arrived_at_ms = id, self._store.reader.arrival_if_large(id)
            if shown.arrived_at_ms:
                return shown
            self._envelope = _envelope_of(self._store.read(self.tail, 0, 1)[0])
        return self._envelope

    def _hold(self, message: Message) -> None:
        """Count a message that leaves the tail for memory."""
        self._memory.hold(message)
        if self._is_uncounted(message):
            self._memory.ready_bytes += len(message.body)
        if self._tail_counts is not None and self._tail_counts.pop(message.id) is not None:
            self._head_seen_below = max(self._head_seen_below, message.id + 1)
            if not self._tail_counts.count:
                self._tail_counts = None

    def _return_to_tail(self, message: Message) -> None:
        self.tail_returns += 1
        self._memory.release(message)
        self.tail.add(message.id, message.id + 1)
        if self._is_uncounted(message):
            self._memory.ready_bytes -= message.paged_out_bytes + len(message.body)
        if message.deliveries:
            if self._tail_counts is None:
                self._tail_counts = new_counts(self._memory.of_all.pages)
            self._tail_counts.put(message.id, pack_counts(message))

    def _merge_head_into_returned(self) -> None:
        """The head may hold nothing that comes after a message of the tail."""
        self._returned_seen = self._holds_seen_in_memory()
        if not self.returned.count():
            self.head, self.returned = self.returned, self.head
        while (message := self.head.first()) is not None:
            self.head.pop()
            self.returned.insert(message)

    def _holds_seen_in_memory(self) -> bool:
        message = self.head.first()
        if message is not None and message.id < self._head_seen_below:
            return True
        return self._returned_seen and self.returned.count() > 0

    def _first_unreturned_id(self) -> int:
        """Return the id of the first message of the head or tail, or else the next new id."""
        message = self.head.first()
        id = self.tail.next_from(0) if message is None else message.id
        return self._store.next_id() if id == NONE else id

    def _is_uncounted(self, message: Message) -> bool:
        return self._uncounted_first <= message.id < self._uncounted_end

    def _comes_first(self, requeued: Message, head: Message | None) -> bool:
        """A selective consumer may have taken the requeued message from anywhere in the level."""
        if head is not None:
            return requeued.id < head.id
        return not self.tail.count or requeued.id < self.tail.next_from(0)


def _envelope_of(message: Message) -> Message:
    envelope = message.copy()
    envelope.body = envelope.properties = envelope.extra = b""
    return envelope
