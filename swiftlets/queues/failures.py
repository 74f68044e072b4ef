# parleymq: compiled
"""Keeps the counts towards a queue's delivery limit across a restart."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.turn import Task, Turn

_KIND: Final = "failures"
_MOST_SAVED: Final = 256
"""Further messages are saved at their next failure after one of these has gone."""


class Failures(Task):
    """One record for the queue, which is written at most once a turn."""

    def __init__(self, turn: Turn, store: Store, queue_number: int) -> None:
        super().__init__()
        self.counts: dict[int, int] = {}
        """By message id."""
        self._turn = turn
        self._store = store
        self._queue_number = queue_number

    def recover(self, shelves: list[int]) -> None:
        """A release that knew nothing of the record may have removed its messages since."""
        for id, count in self._store.get(_KIND, str(self._queue_number)) or []:
            if any(self._store.shelf(shelf).ids().next_from(id) == id for shelf in shelves):
                self.counts[id] = count

    def note(self, message: Message) -> None:
        if len(self.counts) < _MOST_SAVED or message.id in self.counts:
            self.counts[message.id] = message.failures
            self._turn.schedule(self)

    def forget(self, message: Message) -> None:
        if self.counts.pop(message.id, 0):
            self._turn.schedule(self)

    def clear(self) -> None:
        self.counts.clear()
        self.run()

    def run(self) -> None:
        if self.counts:
            pairs = [[id, count] for id, count in self.counts.items()]
            self._store.put(_KIND, str(self._queue_number), pairs)
        else:
            self._store.delete(_KIND, str(self._queue_number))
