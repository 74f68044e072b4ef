# parleymq: compiled
"""A queue's messages from their delivery until they are acknowledged, returned or rejected."""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.model.formats.conversion import format_of
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import FAILED, UNSEEN
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.queues.bcc_keys import may_have_bcc_keys, put_bcc_keys, take_bcc_keys
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Settler
from parleymq.swiftlets.queues.queue import SET_ASIDE, Queue
from parleymq.swiftlets.queues.rules.limits import Limits
from parleymq.swiftlets.queues.rules.rules import UNLIMITED
from parleymq.swiftlets.queues.storage.ready_messages import ReadyMessages
from parleymq.swiftlets.queues.storage.watermarks import Watermark
from parleymq.swiftlets.store.errors import StoreError

from .eviction import Eviction, may_dead_letter
from .handle import QueueHandle

log: Final = limited_log("queues")


class Deliveries(Settler):
    def __init__(
        self,
        queue: Queue,
        handle: QueueHandle,
        limits: Limits,
        ready: ReadyMessages,
        eviction: Eviction,
    ) -> None:
        self.unsettled = 0
        self._store: Final = queue.resources.store
        self._watermarks: Final = queue.resources.watermarks
        self._counters: Final = queue.counters
        self._consumers: Final = queue.consumers
        self._durable = queue.durable
        self._handle: Final = handle
        self._limits: Final = limits
        self._ready: Final = ready
        self._eviction: Final = eviction
        self._bcc_keys: dict[int, list[str]] = {}
        """The BCC keys of each unsettled message, by message id."""
        self._watermark: Watermark | None = None
        if queue.durable:
            self._watermark = self._watermarks.of(queue.number, self._all_settled)

    def delivered_below(self) -> int:
        """Messages with lower ids may have been delivered before."""
        return 0 if self._watermark is None else self._watermark.below

    def deliver(self, subscription: QueueSubscription, message: Message) -> None:
        self._counters.delivered += 1
        if message.deliveries:
            self._counters.redelivered += 1
        if may_have_bcc_keys(message):
            keys = take_bcc_keys(message)
            if subscription.acknowledged:
                self._bcc_keys[message.id] = keys
        self._store.before_delivery(message.id)
        if message.stored and self._watermark is not None:
            self._watermark.delivered(message.id)
        subscription.deliver(message)
        if not subscription.acknowledged:
            self._eviction.forget(message)
            return
        self.unsettled += 1
        if message.stored and not self._ready.memory.has_room(0):
            self._ready.memory.page_out(message)
            # The store has its BCC keys too.
            self._bcc_keys.pop(message.id, None)
            subscription.note_page_out()

    def ack(self, message: Message) -> None:
        self.unsettled -= 1
        self._counters.acknowledged += 1
        if self._bcc_keys:
            self._bcc_keys.pop(message.id, None)
        self._eviction.forget(message)

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        queue = self._handle.queue
        if queue is None:
            return
        if self._ready.memory.of_all.is_full_of_deliveries():
            log.warning("queue %r returns a message unannotated: memory is full", queue.name)
            return
        level = self._ready.level(message.level)
        try:
            if message.is_paged_out:
                level.page_in(message)
        except StoreError as error:
            self._handle.stop(error)
            return
        self._ready.memory.release(message)
        try:
            format_of(message).annotate(message, added)
        finally:
            self._ready.memory.hold(message)
        if message.stored:
            level.saved_annotations.save(message, self._durable and message.durable)

    def release(self, message: Message, why: int) -> None:
        self._take_back(message)
        limit, counts = self._limits.delivery_limit, self._ready.delivery_counts
        failed = why == FAILED or (why != UNSEEN and self._limits.every_return_fails)
        if why != UNSEEN:
            message.deliveries += 1
            message.failures += failed
            counts.most_returns = max(counts.most_returns, message.deliveries)
        if self._handle.queue is None or UNLIMITED < limit < message.failures:
            self._eviction.discard(message, "delivery_limit", "")
            return
        # The queue's watermark stands for one delivery, and costs nothing for each message.
        is_counted = message.deliveries > 1 or (failed and limit != UNLIMITED)
        if is_counted and why != UNSEEN and self._durable and message.durable:
            counts.note(message)
        self._ready.requeue(message)
        self._handle.wake()
        if self._eviction.overflows() and not self._consumers.any_has_room():
            self._eviction.make_room()

    def reject(self, message: Message, reason: str) -> None:
        self._take_back(message)
        self._eviction.discard(message, "rejected", reason)

    def set_aside(self, message: Message, reason: str) -> None:
        queue = self._handle.queue
        if queue is None or not may_dead_letter(queue):
            self.release(message, FAILED)
        else:
            self._take_back(message)
            self._eviction.discard(message, SET_ASIDE, reason)

    def timeout_ms(self) -> int:
        return self._limits.consumer_timeout_ms

    def close(self) -> None:
        if self._watermark is not None:
            self._watermarks.forget(self._watermark)
            self._watermark = None

    def _take_back(self, message: Message) -> None:
        self.unsettled -= 1
        if self._bcc_keys and message.id in self._bcc_keys:
            put_bcc_keys(message, self._bcc_keys.pop(message.id))

    def _all_settled(self) -> bool:
        queue = self._handle.queue
        if self._ready.awaits_commit() or (queue is not None and queue.waiting_dead_letters):
            # A restart undoes an open commit, and release 0.1.0 puts waiting dead letters back.
            return False
        return not self.unsettled and not any(
            level.holds_redelivery() for level in self._ready.levels
        )
