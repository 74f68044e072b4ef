# parleymq: compiled
"""Moves a named consumer's stored offset, up to the first message that it has not finished."""

from __future__ import annotations

from typing import Final

from parleymq.swiftlets.store.id_set import IdSet

from .queue import StreamQueue


class StoredOffset:
    """The offset is that of the last finished message, as RabbitMQ's stream clients store it."""

    def __init__(self, queue: StreamQueue, name: str, start: int) -> None:
        self._queue: Final = queue
        self._name: Final = name
        self._unfinished: Final = IdSet()
        self._saved = start - 1

    def begin(self, offset: int) -> None:
        self._unfinished.append(offset)

    def finish(self, offset: int) -> None:
        self._unfinished.remove(offset, offset + 1)

    def save(self, next: int) -> None:
        """`next` is the first offset that the consumer has not come to."""
        log, unfinished = self._queue.log, self._unfinished
        first = unfinished.next_from(log.spans.start) if unfinished.count else -1
        finished = (next if first < 0 else first) - 1
        if finished > self._saved and not self._queue.deleted:
            self._saved = finished
            # A consumer that has lost the name to another may still acknowledge what it holds.
            stored = log.offsets.get(self._name)
            if stored is not None and finished > stored:
                log.offsets.put(self._name, finished)
