# parleymq: compiled
"""Keeps across a restart how often a queue's messages were delivered, and how often they failed."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.turn import Task, Turn
from parleymq.swiftlets.store.store import Store

_RECORD_BITS: Final = 7
"""Messages whose ids differ only in this many low bits share a record."""
_KIND_OF_0_1_0: Final = "failures"
"""Release 0.1.0 saved one record for each queue, of ids and failures."""


class DeliveryCounts(Task):
    """A record is written at most once a turn."""

    def __init__(self, turn: Turn, store: Store, queue_number: int) -> None:
        super().__init__()
        self.records: dict[int, dict[int, tuple[int, int]]] = {}
        """The deliveries and failures of each message, by its record's number and its id."""
        self.most_returns = 0
        """The highest number of times that a message still in the queue has been requeued."""
        self._turn = turn
        self._store = store
        self._queue_number = queue_number
        self._changed: list[int] = []

    def recover(self, queue_indexes: list[int]) -> None:
        """An earlier release may have removed messages since, and left their counts."""
        store, key = self._store, str(self._queue_number)
        rows: list[list[int]] = []
        for number, record in store.all(self._kind()).items():
            rows += record
            self._change(int(number))
        rows += [[id, count, count] for id, count in store.get(_KIND_OF_0_1_0, key) or []]
        store.delete(_KIND_OF_0_1_0, key)
        for id, deliveries, failures in rows:
            if any(store.queue_index(index).ids().next_from(id) == id for index in queue_indexes):
                self._set(id, deliveries, failures)

    def note(self, message: Message) -> None:
        self._set(message.id, message.deliveries, message.failures)

    def apply(self, message: Message) -> None:
        """Give its counts to a message that was just read from the store."""
        record = self.records.get(message.id >> _RECORD_BITS)
        if record is not None and message.id in record:
            message.deliveries, message.failures = record[message.id]

    def forget(self, message: Message) -> None:
        if message.deliveries >= self.most_returns:
            self.most_returns = 0
        id = message.id
        number = id >> _RECORD_BITS
        record = self.records.get(number)
        if record is not None and id in record:
            del record[id]
            if not record:
                del self.records[number]
            self._change(number)

    def clear(self) -> None:
        for number in self.records:
            self._change(number)
        self.records, self.most_returns = {}, 0

    def run(self) -> None:
        changed, self._changed = set(self._changed), []
        for number in changed:
            record = self.records.get(number)
            if record is None:
                self._store.delete(self._kind(), str(number))
            else:
                rows = [[id, counts[0], counts[1]] for id, counts in record.items()]
                self._store.put(self._kind(), str(number), rows)

    def _kind(self) -> str:
        return f"delivery counts {self._queue_number}"

    def _set(self, id: int, deliveries: int, failures: int) -> None:
        self.records.setdefault(id >> _RECORD_BITS, {})[id] = (deliveries, failures)
        self._change(id >> _RECORD_BITS)

    def _change(self, number: int) -> None:
        if not self._changed or self._changed[-1] != number:
            self._changed.append(number)
            self._turn.schedule(self)
