# parleymq: compiled
"""A queue's messages from their delivery until they are acknowledged, returned or rejected."""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.formats.conversion import format_of
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import (
    CUT_OFF,
    FAILED,
    HANDED_BACK,
    NACKED,
    RETURNED,
    UNSEEN,
)
from parleymq.swiftlets.queues.bcc_keys import may_have_bcc_keys, put_bcc_keys, take_bcc_keys
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Settler
from parleymq.swiftlets.queues.queue import SET_ASIDE, Queue
from parleymq.swiftlets.queues.rules.limits import Limits
from parleymq.swiftlets.queues.rules.rules import UNLIMITED
from parleymq.swiftlets.queues.storage.priority_level import READ_AHEAD
from parleymq.swiftlets.queues.storage.ready_messages import ReadyMessages
from parleymq.swiftlets.queues.storage.retries import Retries
from parleymq.swiftlets.queues.storage.watermarks import Watermark
from parleymq.swiftlets.store.errors import StoreError

from .eviction import Eviction, may_dead_letter
from .groups import Groups
from .handle import QueueHandle

_BY_BACKOFF: Final = 0
_RETRY_COST: Final = 4


class Deliveries(Settler):
    def __init__(
        self,
        queue: Queue,
        handle: QueueHandle,
        limits: Limits,
        ready: ReadyMessages,
        groups: Groups,
        eviction: Eviction,
    ) -> None:
        self.unsettled = 0
        self.retries: Final = Retries(queue.resources, ready, queue.number, queue.durable)
        self._turn: Final = queue.resources.turn
        self._scheduler: Final = queue.resources.scheduler
        self._store: Final = queue.resources.store
        self._watermarks: Final = queue.resources.watermarks
        self._counters: Final = queue.counters
        self._consumers: Final = queue.consumers
        self._durable = queue.durable
        self._handle: Final = handle
        self._limits: Final = limits
        self._ready: Final = ready
        self._groups: Final = groups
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
        # New values for old annotations need no room, so messages that are being retried go on.
        is_full = self._ready.memory.of_all.is_full_of_deliveries()
        if is_full and message.stored and not queue.is_annotated(message):
            raise _no_room_for_annotations(queue)
        level = self._ready.level(message.level)
        try:
            if message.is_paged_out:
                level.page_in(message)
        except StoreError as error:
            self._handle.stop(error)
            return
        annotated = message.copy()
        format_of(message).annotate(annotated, added)
        if is_full and len(annotated.properties) > len(message.properties):
            raise _no_room_for_annotations(queue)
        self._ready.memory.release(message)
        message.properties = annotated.properties
        self._ready.memory.hold(message)
        if message.stored:
            level.saved_annotations.save(message, self._durable and message.durable)

    def release(self, message: Message, why: int) -> None:
        self.release_until(message, why, _BY_BACKOFF)

    def release_until(self, message: Message, why: int, at_ms: int) -> None:
        self._take_back(message)
        limits, counts = self._limits, self._ready.delivery_counts
        limit, backoff = limits.delivery_limit, limits.backoff
        was_seen = why != UNSEEN and why != HANDED_BACK
        failed = was_seen and (why != RETURNED or limits.every_return_fails)
        if was_seen:
            message.deliveries += 1
            message.failures += failed
            counts.most_returns = max(counts.most_returns, message.deliveries)
        if self._handle.queue is None or UNLIMITED < limit < message.failures:
            self._eviction.discard(message, "delivery_limit", "")
            return
        # The queue's watermark stands for one delivery, and costs nothing for each message.
        counts_failures = limit != UNLIMITED or backoff is not None
        is_counted = message.deliveries > 1 or (failed and counts_failures)
        if is_counted and was_seen and self._durable and message.durable:
            counts.note(message)
        wait_ms = at_ms - self._turn.now_ms()
        if why == CUT_OFF and backoff is not None and not backoff.after_breaks:
            backoff = None
        if at_ms == _BY_BACKOFF and backoff is not None and why != UNSEEN:
            wait_ms = backoff.delay_ms(message.failures, failed, not failed or why == NACKED)
        self._handle.wake()
        self._groups.note_return(message, wait_ms > 0)
        if wait_ms > 0:
            self.retries.hold(message, wait_ms)
            return
        self._ready.requeue(message)
        if self._eviction.overflows() and not self._consumers.any_has_room():
            self._eviction.make_room()

    def requeue_due(self) -> None:
        """Put back the messages whose retry is due, as far as this turn has time."""
        retries = self.retries
        while retries.count:
            wait_ms = retries.wait_ms()
            if wait_ms > 0 or not self._scheduler.has_time():
                self._handle.wake_within(max(0, wait_ms))
                return
            self._scheduler.spend(_RETRY_COST)
            message = retries.take_first()
            self._groups.note_return(message, False)
            self._ready.requeue(message)

    def recover_retries(self) -> None:
        """Only a message itself says which group waits for its retry, so those are read."""
        for level, ids in self.retries.recover().items():
            first = 0
            while self._groups.is_on and (messages := self._store.read(ids, first, READ_AHEAD)):
                first = messages[-1].id + 1
                for message in messages:
                    message.level = level
                    self._groups.hold_for_retry(message)

    def drop_retries(self) -> None:
        if self.retries.count:
            self._scheduler.start(self.retries.clear(self._eviction.forget))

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
        self.drop_retries()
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
        if self.unsettled or self.retries.count:
            return False
        return not any(level.holds_redelivery() for level in self._ready.levels)


def _no_room_for_annotations(queue: Queue) -> LimitExceeded:
    problem = f"the annotations for a message of queue {queue.name!r} were refused"
    return LimitExceeded(f"{problem}: the memory budget, router.memory_bytes, is full")
