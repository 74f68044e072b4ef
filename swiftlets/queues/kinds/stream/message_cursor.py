# parleymq: compiled
"""Reads a stream one message at a time, and goes back for those that are wanted again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.errors import InternalError
from parleymq.stacks.model.message import NOWHERE, Message
from parleymq.stacks.model.ports.streams import OFFSET, ReadStream
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription
from parleymq.swiftlets.store.id_set import IdSet
from parleymq.swiftlets.store.streams.entries import ChunkMessages, filter_value_of

from .origins import OriginReader
from .queue import StreamQueue

_SEEK_ABOVE: Final = 16384
"""A cursor that is fewer offsets than this before its goal reads on, instead of starting anew."""
_LARGE_BATCH_BYTES: Final = 256 * 1024
"""A thread unpacks a sub-entry batch of more than this."""
_UNPACK_WORKER: Final = "batches"


class MessageCursor:
    def __init__(
        self,
        queue: StreamQueue,
        subscription: QueueSubscription,
        options: ReadStream,
        readable: Callable[[], None],
    ) -> None:
        """`readable` is called when a `take` that returned None can be tried again."""
        self.cost = 0
        """The work that was done since the caller last set this to 0."""
        self.is_waiting = False
        """Whether the last `take` returned None for want of a chunk, or of a large batch."""
        self.has_envelope = False
        """Whether the last message that was taken came by another than the stream protocol."""
        self._queue: Final = queue
        self._subscription: Final = subscription
        self._readable: Final = readable
        self._context: Final = queue.resources.streams.context
        self._held_bytes = 0
        self._filter_values: Final = options.filter_values
        self._wanted_values: Final = set(options.filter_values)
        self._origins: Final = OriginReader(queue.name)
        self._chunks = queue.open_cursor(subscription, options, False, readable)
        self._chunk: ChunkMessages | None = None
        self._again: Final = IdSet()
        self.next = self._chunks.start
        """Each message before this offset has been taken once, or passed over."""
        self._passed = self.next
        """The store's cursor has nothing more before this offset."""

    def take(self) -> Message | None:
        """Look at one message. None means that it was passed over, unless `is_waiting`."""
        self.cost += 1
        wanted = self._again.next_from(0) if self._again.count else self.next
        chunk, self.is_waiting = self._chunk, False
        if chunk is None or not chunk.offset <= wanted < chunk.end:
            self._load(wanted)
            return None
        is_unpacking = chunk.is_at_large_batch
        message = chunk.take_from(wanted)
        if chunk.is_at_large_batch:
            self.is_waiting = True
            if not is_unpacking:
                job = functools.partial(self._unpack, chunk)
                done = functools.partial(self._unpacked, chunk)
                self._queue.resources.turn.offload(_UNPACK_WORKER, job, done)
            return None
        if chunk.memory_bytes != self._held_bytes:
            self._hold(chunk.memory_bytes)
        if wanted < self.next:
            self._again.remove(wanted, wanted + 1)
        else:
            self.next = chunk.offset
        if chunk.offset >= chunk.end:
            self.drop_chunk()
        if message is None:
            return None
        self.has_envelope = message.address is not NOWHERE
        if not self.has_envelope:
            # It came over the stream protocol, so only its chunk's Bloom filter has its value.
            self._origins.restore(message)
        elif self._wanted_values and filter_value_of(message) not in self._wanted_values:
            return None
        return message

    def take_again(self, offset: int) -> None:
        self._again.add(offset, offset + 1)

    def reached(self) -> int:
        """Like `next`, but also past the chunks that were ruled out since the last `take`."""
        return self.next if self.next < self._passed else max(self.next, self._chunks.offset)

    def lag(self) -> int:
        log = self._queue.log
        return self._again.count + max(0, log.synced_end - max(self.reached(), log.spans.start))

    def holds_chunk(self) -> bool:
        return self._chunk is not None

    def drop_chunk(self) -> None:
        """What is left of it is read again when it is wanted."""
        if self._chunk is not None:
            self._hold(0)
            self._chunk = None

    def pause(self) -> None:
        """Keep the chunk for later only if other consumers have left room for it."""
        if self._chunk is not None and self._chunk.is_at_large_batch:
            return
        if self._context.opened_bytes - self._held_bytes > self._context.memory.limit_bytes:
            self.drop_chunk()

    def close(self) -> None:
        self.drop_chunk()
        self._queue.close_cursor(self._subscription)

    def _load(self, wanted: int) -> None:
        self.drop_chunk()
        first_kept = self._queue.log.spans.start
        if wanted < first_kept:
            self._pass_to(first_kept)
            return
        if not self._passed <= wanted < self._passed + _SEEK_ABOVE:
            self._seek(wanted)
        chunk = self._chunks.take()
        self.is_waiting = chunk is None
        self._passed = self._chunks.offset if chunk is None else chunk.first + chunk.records
        self._pass_to(self._passed if chunk is None else chunk.first)
        if chunk is not None and self._passed > wanted:
            self._chunk = ChunkMessages(chunk, _LARGE_BATCH_BYTES)
            self._hold(self._chunk.memory_bytes)
            self.cost += chunk.entries // 4

    def _unpack(self, chunk: ChunkMessages) -> list[bytes]:
        return chunk.unpack() if chunk is self._chunk else []

    def _unpacked(self, chunk: ChunkMessages, batch: Any, error: Exception | None) -> None:
        if chunk is self._chunk and error is not None:
            self._subscription.end(InternalError(f"a batch could not be unpacked: {error!r}"))
        elif chunk is self._chunk:
            chunk.enter_batch(batch)
            self._hold(chunk.memory_bytes)
        self._readable()

    def _hold(self, size: int) -> None:
        change, self._held_bytes = size - self._held_bytes, size
        self._context.memory.add(change)
        self._context.opened_bytes += change
        self.cost += max(0, change) // BYTES_PER_COST

    def _pass_to(self, offset: int) -> None:
        """What comes before this offset is gone, or was ruled out by its time or a Bloom filter."""
        self.next = max(self.next, offset)
        if self._again.count:
            self._again.remove(0, offset)

    def _seek(self, offset: int) -> None:
        options = ReadStream(OFFSET, offset)
        options.filter_values = self._filter_values
        self._queue.close_cursor(self._subscription)
        self._chunks = self._queue.open_cursor(self._subscription, options, False, self._readable)
        self._passed = offset
