# parleymq: compiled
"""Keeps across a restart how often a queue's messages were delivered, and how often they failed."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.packed_map import NO_KEY, PackedMap, PageCache
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.queue_index import QueueIndex
from parleymq.swiftlets.store.store import Store

from .saved_map import SavedMap

_COUNTS: Final = struct.Struct(">QQ")
_KIND_OF_0_1_0: Final = "failures"
"""Release 0.1.0 saved one record for each queue, of ids and failures."""
_PRUNE_COST: Final = 4


def new_counts(pages: PageCache) -> PackedMap:
    """Return a map for the rows of `pack_counts`, by message id."""
    return PackedMap(pages, _COUNTS.size)


def pack_counts(message: Message) -> bytes:
    return _COUNTS.pack(message.deliveries, message.failures)


def unpack_counts(row: bytes | None, message: Message) -> None:
    if row is not None:
        message.deliveries, message.failures = _COUNTS.unpack(row)


class DeliveryCounts:
    def __init__(self, turn: Turn, store: Store, pages: PageCache, queue_number: int) -> None:
        self.most_returns = 0
        """The highest number of times that a message still in the queue has been requeued."""
        self._counts: PackedMap | None = None
        self._saved: SavedMap | None = None
        self._turn: Final = turn
        self._store: Final = store
        self._pages: Final = pages
        self._queue_number: Final = queue_number

    def is_empty(self) -> bool:
        return self._counts is None or not self._counts.count

    def recover(self, queue_indexes: list[QueueIndex]) -> None:
        """An earlier release may have removed messages since, and left their counts."""
        store, key = self._store, str(self._queue_number)
        if store.has_values(self._kind()):
            self._changing()
        for id, count in store.get(_KIND_OF_0_1_0, key) or []:
            if _next_id(queue_indexes, id) == id:
                self._changing().put(id, _COUNTS.pack(count, count))
        store.delete(_KIND_OF_0_1_0, key)
        for page in [] if self._counts is None else list(self._counts.pages):
            if not page.first <= _next_id(queue_indexes, page.first) <= page.last:
                self._changing().remove_range(page.first, page.last)

    def note(self, message: Message) -> None:
        self._changing().put(message.id, pack_counts(message))

    def apply(self, message: Message) -> None:
        """Give its counts to a message that was just read from the store."""
        if self._counts is not None:
            unpack_counts(self._counts.get(message.id), message)

    def forget(self, message: Message) -> None:
        if message.deliveries >= self.most_returns:
            self.most_returns = 0
        if self._counts is not None and self._counts.pop(message.id) is not None:
            self._changing()

    def prune(self, queue_indexes: list[QueueIndex]) -> Iterator[int]:
        """Drop, in steps, the counts of the messages that have left these indexes."""
        counts = self._counts
        id = NO_KEY if counts is None else counts.next_from(0)
        while counts is not None and id != NO_KEY:
            kept, before = _next_id(queue_indexes, id), counts.count
            if kept != id:
                # A step removes a few pages at most, since each is a value in the commit.
                end = id + (1 << 14)
                self._changing().remove_range(id, (end if kept == NO_KEY else min(kept, end)) - 1)
            yield _PRUNE_COST + (before - counts.count) // 16
            id = counts.next_from(id + 1)

    def _kind(self) -> str:
        return f"delivery count pages {self._queue_number}"

    def _changing(self) -> PackedMap:
        """Return the counts, whose changes are then saved at the end of this turn."""
        if self._saved is None:
            self._saved = SavedMap(self._turn, self._store, self._pages, self._kind(), _COUNTS.size)
            self._counts = self._saved.rows
        self._saved.save()
        return self._saved.rows


def _next_id(queue_indexes: list[QueueIndex], id: int) -> int:
    """Return the least id from this one on that is in one of the indexes, or NO_KEY."""
    found = [index.ids().next_from(id) for index in queue_indexes]
    return min([each for each in found if each >= id], default=NO_KEY)
