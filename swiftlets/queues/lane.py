# parleymq: compiled
"""The ready messages of one queue at one priority, in order.

First comes the head, which is in memory, then the rest, of which memory holds only the ids. While
there is a rest, new messages join it. Those that were given back are merged in by their ids.
"""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.store.id_set import IdSet
from parleymq.swiftlets.store.store import Shelf, Store

from .memory import Share

LANE_BITS: Final = 9
"""A shelf's number is its queue's, then this many bits for the lane."""
ALL_IDS: Final = 1 << 60
READ_AHEAD: Final = 512
_RETURNS_KEPT: Final = 512

_id_of: Final = attrgetter("id")


class Lane:
    def __init__(self, store: Store, shelf: Shelf, share: Share, priority: int) -> None:
        self.priority = priority
        self.shelf = shelf
        self.rest = IdSet()
        self.returns = 0
        """How many messages were ever given back."""
        self.delivered_below = 0
        """Messages with lower ids may have been delivered before the last restart."""
        self._store = store
        self._share = share
        self.head = Line()
        self.returned = Line()
        self._last_returns: list[int] = []
        self._returned_seen = False

    def recover(self) -> None:
        for first, end in self.shelf.ids().runs(0, ALL_IDS):
            self.rest.add(first, end)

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
                self._share.hold(loaded)
                self.head.append(loaded)
            message = messages[0]
        return message

    def pop(self, message: Message) -> None:
        """Remove what `peek` returned."""
        if self.returned.first() is message:
            self.returned.pop()
        else:
            self.head.pop()

    def lines(self) -> list[Line]:
        return [self.returned, self.head]

    def read_rest(self, first: int, limit: int) -> list[Message]:
        messages = self._store.read(self.rest, first, limit)
        for message in messages:
            message.lane = self.priority
            if message.id < self.delivered_below:
                message.deliveries = 1
        return messages

    def is_in_rest(self, message: Message) -> bool:
        return self.rest.next_from(message.id) == message.id

    def take_from_rest(self, message: Message) -> bool:
        """False if it has left the rest since it was read."""
        if not self.rest.remove(message.id, message.id + 1):
            return False
        self._share.hold(message)
        return True

    def hollow_out(self, message: Message) -> None:
        message.hollowed_bytes = len(message.body)
        self._replace_body(message, b"")

    def fill(self, message: Message) -> None:
        self._replace_body(message, self._store.read(self.shelf.ids(), message.id, 1)[0].body)
        message.hollowed_bytes = 0

    def forget(self, message: Message) -> None:
        """A message that was taken from this lane is finished with."""
        self._share.release(message)
        if message.stored:
            self.shelf.remove(message.id, message.id + 1)

    def body_bytes(self) -> int:
        """Reads the whole rest."""
        total = 0
        for line in self.lines():
            total += sum([message.hollowed_bytes + len(message.body) for message in line.all()])
        messages = self.read_rest(0, READ_AHEAD)
        while messages:
            total += sum([len(message.body) for message in messages])
            messages = self.read_rest(messages[-1].id + 1, READ_AHEAD)
        return total

    def clear(self) -> None:
        for line in self.lines():
            for message in line.all():
                self.forget(message)
        self.head, self.returned = Line(), Line()
        for first, end in self.rest.remove(0, ALL_IDS):
            self.shelf.remove(first, end)

    def _replace_body(self, message: Message, body: bytes) -> None:
        self._share.release(message)
        message.body = body
        self._share.hold(message)

    def _comes_first(self, given_back: Message, head: Message | None) -> bool:
        """A selective consumer may have taken it from anywhere."""
        if head is not None:
            return given_back.id < head.id
        return not self.rest.count or given_back.id < self.rest.next_from(0)


class Line:
    """Messages in the order of their ids. Taking the first moves nothing."""

    def __init__(self) -> None:
        self._items: list[Message | None] = []
        self._start = 0

    def count(self) -> int:
        return len(self._items) - self._start

    def first(self) -> Message | None:
        return self._items[self._start] if self._start < len(self._items) else None

    def append(self, message: Message) -> None:
        self._items.append(message)

    def pop(self) -> None:
        self._items[self._start] = None
        self._start += 1
        if 2 * self._start > len(self._items):
            self._items = self._items[self._start :]
            self._start = 0

    def insert(self, message: Message) -> None:
        self._items.insert(self.index_of(message.id), message)

    def index_of(self, id: int) -> int:
        """The place of the first message with at least this id."""
        last = self._items[-1] if self.count() else None
        if last is None or last.id < id:
            return len(self._items)
        return bisect_left(self._items, id, self._start, key=_id_of)

    def at(self, index: int) -> Message | None:
        return self._items[index] if index < len(self._items) else None

    def remove_at(self, index: int) -> None:
        if index == self._start:
            self.pop()
        else:
            del self._items[index]

    def all(self) -> list[Message]:
        return [message for message in self._items if message is not None]
