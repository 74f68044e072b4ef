# parleymq: compiled
"""A consumer that takes a stream's chunks as they are stored, and settles nothing."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import Consumer
from parleymq.stacks.model.ports.streams import Chunk, ReadStream, StreamListener, StreamReader
from parleymq.swiftlets.queues.consumers.subscription import (
    QueueSubscription,
    Settler,
    Source,
    Subscriptions,
)
from parleymq.swiftlets.queues.traffic import DeliveryCounters
from parleymq.swiftlets.store.streams.cursor import StreamCursor

from .queue import StreamQueue


class _Listening(Consumer):
    def __init__(self, listener: StreamListener) -> None:
        self._listener = listener

    def cancelled(self, error: ParleyError) -> None:
        self._listener.gone(error)


class _Membership(Source):
    """Lists the reader among its stream's consumers."""

    def __init__(self, queue: StreamQueue) -> None:
        self._queue = queue
        self._cursor: StreamCursor | None = None

    def attach(self, subscription: QueueSubscription) -> None:
        self._cursor = self._queue.cursors[subscription]
        self._queue.consumers.add(subscription)
        self._queue.chunk_readers[subscription] = False

    def detach(self, subscription: QueueSubscription) -> None:
        self._queue.consumers.remove(subscription)
        del self._queue.chunk_readers[subscription]
        self._queue.close_cursor(subscription)
        self._cursor = None

    def waiting(self) -> int:
        return 0 if self._cursor is None else self._cursor.lag()


class ChunkReader(StreamReader):
    """It has a subscription, through which operators see it and the router ends it."""

    def __init__(
        self,
        queue: StreamQueue,
        options: ReadStream,
        listener: StreamListener,
        siblings: Subscriptions,
        counters: DeliveryCounters,
    ) -> None:
        self._queue: Final = queue
        self._counters: Final = counters
        consume = Consume(name=options.name, acknowledged=False)
        self._subscription: Final = QueueSubscription(
            queue.name, _Membership(queue), Settler(), _Listening(listener), consume, None, siblings
        )
        self._cursor: Final = queue.open_cursor(
            self._subscription, options, True, listener.readable
        )
        self._subscription.count_in(counters)
        self._subscription.attach()

    def next_chunk(self) -> Chunk | None:
        chunk = self._cursor.take()
        if chunk is not None:
            self._counters.delivered += chunk.records
            self._queue.counters.delivered += chunk.records
        return chunk

    def set_active(self, is_active: bool) -> None:
        if self._subscription.attached:
            self._queue.chunk_readers[self._subscription] = is_active

    def lag(self) -> int:
        return self._cursor.lag()

    def last_chunk(self) -> int:
        return self._queue.log.last_chunk

    def close(self) -> None:
        self._subscription.cancel()
