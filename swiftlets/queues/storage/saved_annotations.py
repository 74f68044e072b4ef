# parleymq: compiled
"""The properties of stored messages that a consumer has annotated.

The log never rewrites a message, and other queues may share it, so these are saved beside it.
"""

from __future__ import annotations

from collections.abc import Iterator

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.store.queue_index import QueueIndex
from parleymq.swiftlets.store.store import Store


class SavedAnnotations:
    """The saved properties of the messages in one queue index."""

    def __init__(self, store: Store, queue_index: QueueIndex) -> None:
        self._store = store
        self._queue_index = queue_index
        self._kind = f"amended {queue_index.number}"
        self.ids: dict[int, bytes | None] = {int(key): None for key in store.all(self._kind)}
        """A transient message's properties are here, and a persistent one's in the store."""
        for _ in self.prune():
            pass

    def save(self, message: Message, durable: bool) -> None:
        self.ids[message.id] = None if durable else message.properties
        if durable:
            self._store.put(self._kind, str(message.id), message.properties)

    def apply(self, message: Message) -> None:
        """Give its saved properties to a message that was just read from the store."""
        if message.id in self.ids:
            kept = self.ids[message.id]
            message.properties = kept or self._store.get(self._kind, str(message.id))

    def drop(self, id: int) -> None:
        if id in self.ids and self.ids.pop(id) is None:
            self._store.delete(self._kind, str(id))

    def prune(self) -> Iterator[int]:
        """Drop, in steps, the annotations whose message has left the queue index."""
        for id in list(self.ids):
            if self._queue_index.ids().next_from(id) != id:
                self.drop(id)
            yield 4
