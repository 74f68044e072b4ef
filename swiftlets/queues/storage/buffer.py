# parleymq: compiled
"""Messages in memory, in the order of their ids."""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter
from typing import Final

from mypy_extensions import i64

from parleymq.stacks.model.message import Message

_SPARSE: Final = 256
"""Inserted messages further apart than this are placed one by one, and closer ones by a sort."""
_NEAR_THE_START: Final = 32
"""Shifting a message towards the end costs about this many times more than towards the start."""

_id_of: Final = attrgetter("id")


class MessageBuffer:
    """Taking the first message shifts no others, and a batch of insertions shifts them once."""

    def __init__(self) -> None:
        self._items: list[Message | None] = []
        self._start: i64 = 0
        self._unplaced: list[Message] | None = None

    def count(self) -> int:
        unplaced = 0 if self._unplaced is None else len(self._unplaced)
        return len(self._items) - self._start + unplaced

    def first(self) -> Message | None:
        if self._unplaced is not None:
            self._place(self._unplaced)
        return self._items[self._start] if self._start < len(self._items) else None

    def append(self, message: Message) -> None:
        self._items.append(message)

    def pop(self) -> None:
        """Remove what `first` returned."""
        self._items[self._start] = None
        self._start += 1
        if 2 * self._start > len(self._items):
            self._items = self._items[self._start :]
            self._start = 0

    def insert(self, message: Message) -> None:
        first = self.at(self._start)
        last = None if first is None else self._items[-1]
        if first is None or last is None or last.id < message.id:
            self._items.append(message)
        elif self._start and message.id < first.id:
            self._start -= 1
            self._items[self._start] = message
        elif self._unplaced is None:
            self._unplaced = [message]
        else:
            self._unplaced.append(message)

    def index_of(self, id: int) -> int:
        """The place of the first message with at least this id."""
        last = None if self.first() is None else self._items[-1]
        if last is None or last.id < id:
            return len(self._items)
        return bisect_left(self._items, id, self._start, key=_id_of)

    def at(self, index: int) -> Message | None:
        return self._items[index] if index < len(self._items) else None

    def remove_at(self, index: int) -> None:
        if index == self._start:
            self.pop()
        elif _NEAR_THE_START * (index - self._start) < len(self._items) - index:
            start = self._start
            self._items[start + 1 : index + 1] = self._items[start:index]
            self.pop()
        else:
            del self._items[index]

    def all(self) -> list[Message]:
        self.first()
        return [message for message in self._items if message is not None]

    def _place(self, inserted: list[Message]) -> None:
        self._unplaced = None
        inserted.sort(key=_id_of)
        low, high = self.index_of(inserted[0].id), self.index_of(inserted[-1].id)
        if high - low > _SPARSE * len(inserted):
            for message in inserted:
                self._items.insert(self.index_of(message.id), message)
        else:
            span = self._items[low:high]
            span.extend(inserted)
            span.sort(key=_id_of)
            self._items[low:high] = span
