# parleymq: compiled
"""The properties of stored messages that a consumer has annotated.

The log never rewrites a message, and other queues may share it, so these are saved beside it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.store.queue_index import QueueIndex
from parleymq.swiftlets.store.store import Store

from .memory import Memory

_OVERHEAD_BYTES: Final = 640


class SavedAnnotations:
    """The saved properties of the messages in one queue index."""

    def __init__(self, store: Store, queue_index: QueueIndex, memory: Memory) -> None:
        self._memory = memory
        self._store = store
        self._queue_index = queue_index
        self._kind = f"amended {queue_index.number}"
        self.ids: dict[int, int] = {}
        """The size of each message's saved properties."""
        self._transient: dict[int, bytes] = {}
        for key, properties in store.all(self._kind).items():
            self._count(int(key), properties)
        for _ in self.prune():
            pass

    def save(self, message: Message, durable: bool) -> None:
        self._count(message.id, message.properties)
        if durable:
            self._store.put(self._kind, str(message.id), message.properties)
        else:
            self._transient[message.id] = message.properties

    def apply(self, message: Message) -> None:
        """Give its saved properties to a message that was just read from the store."""
        if message.id in self._transient:
            message.properties = self._transient[message.id]
        elif message.id in self.ids:
            message.properties = self._store.get(self._kind, str(message.id))

    def drop(self, id: int) -> None:
        if id in self.ids:
            self._memory.unpin(self.ids.pop(id))
            if self._transient.pop(id, None) is None:
                self._store.delete(self._kind, str(id))

    def prune(self) -> Iterator[int]:
        """Drop, in steps, the annotations whose message has left the queue index."""
        for id in list(self.ids):
            if self._queue_index.ids().next_from(id) != id:
                self.drop(id)
            yield 4

    def _count(self, id: int, properties: bytes) -> None:
        size = len(properties) + _OVERHEAD_BYTES
        self._memory.pin(size - self.ids.get(id, 0))
        self.ids[id] = size
