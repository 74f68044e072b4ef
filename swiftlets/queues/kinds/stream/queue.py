# parleymq: compiled
"""The queue of type `stream`. The store keeps its messages, and only retention removes them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.errors import InternalError, ParleyError, Unsupported
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume, DeclareQueue
from parleymq.stacks.model.ports.consuming import Consumer, Selector
from parleymq.stacks.model.ports.streams import ReadStream, StreamStatus
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Subscriptions
from parleymq.swiftlets.queues.queue import DELAYED, Queue, QueueHost
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.queues.rules.rules import Rules
from parleymq.swiftlets.queues.storage.delays import Delays, has_room_always
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.streams.cursor import StreamCursor

from .staging import Staging

log: Final = limited_log("queues")


class StreamQueue(Queue):
    def __init__(
        self, host: QueueHost, resources: Resources, number: int, declaration: DeclareQueue
    ) -> None:
        super().__init__(host, resources, number, declaration)
        self.stores_transient = True
        self.log: Final = resources.streams.open(number)
        self.cursors: Final[dict[QueueSubscription, StreamCursor]] = {}
        """Where each consumer reads."""
        self.named_consumers: Final[dict[str, QueueSubscription]] = {}
        self.chunk_readers: Final[dict[QueueSubscription, bool]] = {}
        """The consumers that take whole chunks, each with whether it is active."""
        self.unsettled_count = 0
        self.writers: Final[dict[object, tuple[str, Callable[[ParleyError], None]]]] = {}
        """Those who append chunks, each with its name and the call that ends it."""
        self._staging: Final = Staging(resources, number << LEVEL_BITS, self.log.appender)
        self._delays: Delays | None = None

    def put(self, message: Message) -> None:
        if message.deliver_at_ms > message.arrived_at_ms:
            self.hold(DELAYED, message)
            return
        self.counters.published += 1
        if self._staging.is_needed(message):
            self._staging.add(message)
        else:
            self.log.appender.append_message(message)

    def hold(self, level: int, message: Message) -> None:
        self._open_delays().hold(message, True)

    @property
    def ready(self) -> int:
        return self.log.spans.count + self._staging.count()

    @property
    def ready_bytes(self) -> int:
        """What the stream takes on disk, which is what `x-max-length-bytes` limits."""
        return self.log.spans.size

    @property
    def unsettled(self) -> int:
        return self.unsettled_count

    def held_count(self, level: int) -> int:
        return self._delays.count() if self._delays is not None and level == DELAYED else 0

    def status(self) -> StreamStatus:
        return self.log.status()

    def open_cursor(
        self,
        subscription: QueueSubscription,
        options: ReadStream,
        joins: bool,
        readable: Callable[[], None],
    ) -> StreamCursor:
        """Damage ends the subscription. Whoever reads from another offset goes on."""
        failed = functools.partial(self._end_at_damage, subscription)
        context = self.resources.streams.context
        cursor = StreamCursor(context, self.log, options, joins, readable, failed)
        self.cursors[subscription] = cursor
        return cursor

    def close_cursor(self, subscription: QueueSubscription) -> None:
        self.cursors.pop(subscription).close()

    def subscribe(
        self,
        consumer: Consumer,
        options: Consume,
        selector: Selector | None,
        siblings: Subscriptions,
    ) -> QueueSubscription:
        """Consumers come through `dispatcher.subscribe`. This is for those who pull."""
        raise Unsupported(
            f"messages cannot be taken out of stream {self.name!r}; read it with a consumer"
        )

    def purge(self) -> int:
        raise Unsupported(f"stream {self.name!r} cannot be purged: only retention shortens it")

    def recover(self, levels: list[int]) -> None:
        if DELAYED in levels:
            self._open_delays()

    def count_sizes(self, may_wait: bool) -> bool:
        return self._delays is not None and self._delays.recover_slice(may_wait)

    def apply(self, rules: Rules) -> None:
        self.rules = rules
        self.log.retention.set(rules.max_bytes, rules.max_age_ms, rules.stream_segment_bytes)
        self.log.appender.filter_bytes = rules.stream_filter_bytes

    def close(self, error: ParleyError) -> None:
        self.deleted = True
        self.consumers.end_all(error)
        for _, end in list(self.writers.values()):
            end(error)
        self._staging.close()
        if self._delays is not None:
            self._delays.close()
            self._delays = None
        self.resources.streams.delete(self.log)
        self.set_filter(None)

    def _open_delays(self) -> Delays:
        if self._delays is None:
            release = functools.partial(self.host.release_held, self, DELAYED)
            queue_index = self.number << LEVEL_BITS | DELAYED
            self._delays = Delays(self.resources, queue_index, has_room_always, release)
        return self._delays

    def _end_at_damage(self, subscription: QueueSubscription, error: StoreError) -> None:
        log.error("stream %r in vhost %r is damaged: %s", self.name, self.host.name, error)
        subscription.end(InternalError(f"stream {self.name!r} cannot be read on: {error}"))
