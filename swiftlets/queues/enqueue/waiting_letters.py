# parleymq: compiled
"""Dead letters that wait for the commit and disk budgets, so that their consumers need not.

A stored one waits by its id. It stays in its queue's index until it is sent, so a crash loses none.
"""

from __future__ import annotations

from array import array
from collections import deque
from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.store.queue_index import QueueIndex
from parleymq.swiftlets.store.store import Store

from .saved_letters import Records, SavedLetters

_IN_MEMORY: Final = 0
_PAGE_ENTRIES: Final = 4096
_MESSAGE_OVERHEAD_BYTES: Final = 400


class Letter:
    def __init__(self, queue: Queue, message: Message, reason: str, detail: str) -> None:
        self.queue = queue
        self.message = message
        self.reason = reason
        self.detail = detail


class HeldBodies:
    """Counts the waiting letters that only memory has. A body that several share counts once."""

    def __init__(self, store: Store) -> None:
        self._store: Final = store
        self._holders: dict[int, int] = {}

    def hold(self, message: Message) -> None:
        others = self._holders.get(id(message.body), 0)
        self._holders[id(message.body)] = others + 1
        self._store.writes.memory.add(_size(message, others))
        self._store.committer.schedule()

    def release(self, message: Message) -> None:
        others = self._holders.pop(id(message.body)) - 1
        if others:
            self._holders[id(message.body)] = others
        self._store.release_memory(_size(message, others))


class WaitingLetters:
    """The waiting dead letters of one queue, in the order in which it gave them up."""

    def __init__(self, queue: Queue, bodies: HeldBodies) -> None:
        self._queue: Final = queue
        self._store: Final = queue.resources.store
        self._memory: Final = queue.resources.memory
        self._bodies: Final = bodies
        self._holder: Final = self._store.new_holder()
        self._pages: deque[Any] = deque()
        """Each entry is a stored message's id and level, or `_IN_MEMORY`."""
        self._taken = 0
        """How many entries of the first page are gone."""
        self._in_memory: deque[Letter] = deque()
        self._causes: dict[int, tuple[str, str]] = {}
        """The reason and the detail of each stored letter whose predecessor had others."""
        self._last_cause = self._first_cause = ("", "")
        self._annotated: dict[int, bytes] = {}
        self._saved: Final = SavedLetters(self._store, queue.number)
        self._added = 0

    def restore(self, records: Records) -> None:
        """Take back from a queue that was just recovered the letters that waited before."""
        for number in sorted(records):
            for level, reason, detail, properties, bounds in records[number]:
                for at in range(0, len(bounds), 2):
                    for first, end in self._queue.withdraw(level, bounds[at], bounds[at + 1]):
                        self._holder.adopt_run(first, end)
                        for id in range(first, end):
                            self._append_stored(id, level, reason, detail, properties)
            self._saved.restore(number, self._added)

    def add(self, message: Message, reason: str, detail: str) -> None:
        """Take over a message, which its queue then forgets without touching the store."""
        queue, id = self._queue, message.id
        if message.stored:
            self._holder.adopt(id)
            message.stored = False
            properties = message.properties if queue.is_annotated(message) else None
            self._append_stored(id, message.level, reason, detail, properties)
            if message.durable and queue.durable:
                self._saved.add(id, message.level, reason, detail, properties, self._added)
        else:
            self._in_memory.append(Letter(queue, message.copy(), reason, detail))
            self._bodies.hold(message)
            self._append(_IN_MEMORY)

    def prefetch(self) -> bool:
        """Return whether the first letter is quick to read."""
        entry: int = self._pages[0][self._taken]
        return entry == _IN_MEMORY or self._store.prefetch(entry >> LEVEL_BITS)

    def take(self) -> Letter:
        """Take the first letter, which must be sent in this turn.

        Raises StoreError if it cannot be read. It then stays in its queue's index.
        """
        entry = self._pop()
        if entry == _IN_MEMORY:
            letter = self._in_memory.popleft()
            self._bodies.release(letter.message)
            return letter
        id = entry >> LEVEL_BITS
        properties = self._take_annotated(id)
        try:
            message = self._store.read(self._holder.ids(), id, 1)[0]
        finally:
            self._holder.remove(id, id + 1)
        message.properties = message.properties if properties is None else properties
        source = self._source_of(entry)
        if source is not None:
            source.remove(id, id + 1)
        return Letter(self._queue, message, self._first_cause[0], self._first_cause[1])

    def first_was_purged(self) -> bool:
        entry: int = self._pages[0][self._taken]
        if entry == _IN_MEMORY or self._queue.deleted:
            return self._queue.deleted
        source = self._source_of(entry)
        return source is None or source.ids().next_from(entry >> LEVEL_BITS) != entry >> LEVEL_BITS

    def drop_first(self) -> None:
        entry = self._pop()
        if entry == _IN_MEMORY:
            self._bodies.release(self._in_memory.popleft().message)
        else:
            self._take_annotated(entry >> LEVEL_BITS)
            self._holder.remove(entry >> LEVEL_BITS, (entry >> LEVEL_BITS) + 1)

    def close(self) -> None:
        while self._in_memory:
            self._bodies.release(self._in_memory.popleft().message)
        self._queue.waiting_dead_letters = 0
        for id in list(self._annotated):
            self._take_annotated(id)
        self._saved.clear()
        self._store.drop(self._holder)
        if self._queue.deleted:
            self._queue.host.forget_remains(self._queue)

    def _append_stored(
        self, id: int, level: int, reason: str, detail: str, properties: bytes | None
    ) -> None:
        if (reason, detail) != self._last_cause:
            self._last_cause = self._causes[id] = (reason, detail)
        if properties is not None:
            self._annotated[id] = properties
            self._memory.pin(_annotated_size(properties))
        self._append(id << LEVEL_BITS | level)

    def _append(self, entry: int) -> None:
        if not self._pages or len(self._pages[-1]) == _PAGE_ENTRIES:
            self._pages.append(array("Q"))
        self._pages[-1].append(entry)
        self._added += 1
        self._queue.waiting_dead_letters += 1

    def _take_annotated(self, id: int) -> bytes | None:
        properties = self._annotated.pop(id, None)
        if properties is not None:
            self._memory.unpin(_annotated_size(properties))
        return properties

    def _pop(self) -> int:
        entry: int = self._pages[0][self._taken]
        self._taken += 1
        if self._taken == len(self._pages[0]):
            self._pages.popleft()
            self._taken = 0
        self._queue.waiting_dead_letters -= 1
        self._saved.forget_up_to(self._added - self._queue.waiting_dead_letters)
        self._first_cause = self._causes.pop(entry >> LEVEL_BITS, self._first_cause)
        return entry

    def _source_of(self, entry: int) -> QueueIndex | None:
        level = entry % (1 << LEVEL_BITS)
        return self._store.queue_indexes.get(self._queue.number << LEVEL_BITS | level)


def _size(message: Message, other_holders: int) -> int:
    body_bytes = 0 if other_holders else len(message.body)
    return _MESSAGE_OVERHEAD_BYTES + len(message.properties) + body_bytes


def _annotated_size(properties: bytes) -> int:
    """The store keeps a second copy, in the letter's record."""
    return _MESSAGE_OVERHEAD_BYTES + 2 * len(properties)
