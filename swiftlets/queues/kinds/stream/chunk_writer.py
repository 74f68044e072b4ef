# parleymq: compiled
"""A publisher that appends whole entries to a stream, without an exchange or a `Message`."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.errors import NotFound, ParleyError
from parleymq.stacks.model.ports.streams import StreamListener, StreamWriter, most_chunk_entries
from parleymq.swiftlets.queues.enqueue.enqueuer import Publisher

from .queue import StreamQueue

NO_SEQUENCE: Final = -1


class ChunkWriter(StreamWriter):
    def __init__(
        self,
        queue: StreamQueue,
        name: str,
        publisher: Publisher,
        listener: StreamListener,
        siblings: dict[ChunkWriter, None],
    ) -> None:
        """It is among its client's `siblings` until it is closed."""
        self._queue: Final = queue
        self._appender: Final = queue.log.appender
        self._name: Final = name
        self._publisher: Final = publisher
        self._listener: StreamListener | None = listener
        self._siblings: Final = siblings
        siblings[self] = None
        queue.writers[self] = name, self._end

    def append(
        self, data: bytes, entries: int, records: int, sequence: int, filter_values: list[bytes]
    ) -> None:
        if self._listener is None:
            raise NotFound(f"the writer of stream {self._queue.name!r} is closed")
        self._appender.append(data, entries, records, filter_values)
        if self._name:
            self._appender.set_sequence(self._name, sequence)
        self._queue.counters.published += records
        self._publisher.counters.received += records
        self._publisher.counters.routed += records
        self._publisher.note_durable_write()

    def most_entries(self) -> int:
        return most_chunk_entries(self._appender.end)

    def sequence(self) -> int:
        return sequence_of(self._queue, self._name)

    def close(self) -> None:
        self._listener = None
        self._siblings.pop(self, None)
        self._queue.writers.pop(self, None)

    def _end(self, error: ParleyError) -> None:
        listener = self._listener
        self.close()
        if listener is not None:
            listener.gone(error)


def sequence_of(queue: StreamQueue, name: str) -> int:
    sequence = queue.log.sequences.get(name)
    return NO_SEQUENCE if sequence is None else sequence
