# parleymq: compiled
"""Matches a queue's ready messages with its consumers and browsers."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.bcc_keys import may_have_bcc_keys, take_bcc_keys
from parleymq.swiftlets.queues.consumers.cursor import SLICE_MESSAGES, Cursor, share_slice
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Source
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.limits import Limits
from parleymq.swiftlets.queues.storage.priority_level import READ_AHEAD, PriorityLevel
from parleymq.swiftlets.queues.storage.ready_messages import ReadyMessages
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.id_set import NONE

from .deliveries import Deliveries
from .eviction import Eviction
from .handle import QueueHandle
from .lifetime import Lifetime

_NO_END: Final = 1 << 60


class Dispatcher(Source):
    def __init__(
        self,
        queue: Queue,
        handle: QueueHandle,
        limits: Limits,
        ready: ReadyMessages,
        eviction: Eviction,
        deliveries: Deliveries,
        lifetime: Lifetime,
    ) -> None:
        self._consumers: Final = queue.consumers
        self._counters: Final = queue.counters
        self._handle: Final = handle
        self._limits: Final = limits
        self._ready: Final = ready
        self._eviction: Final = eviction
        self._deliveries: Final = deliveries
        self._lifetime: Final = lifetime
        self._draining = False
        """A consumer waits to hear that nothing is left."""
        self._allowance = 0
        """How many more messages may be delivered in this turn."""

    def attach(self, subscription: QueueSubscription) -> None:
        self._consumers.add(subscription)
        if self._consumers.subscriptions:
            self._ready.memory.has_consumers = True
            self._lifetime.is_abandoned = False

    def detach(self, subscription: QueueSubscription) -> None:
        self._consumers.remove(subscription)
        self._ready.memory.has_consumers = bool(self._consumers.subscriptions)
        self._lifetime.touch()
        self._handle.wake()
        if not self._consumers.subscriptions and not subscription.options.browse:
            self._lifetime.last_consumer_left()

    def has_room_again(self, subscription: QueueSubscription) -> None:
        if subscription.parked:
            self._consumers.unpark(subscription)
        if self._ready.count:
            self._handle.wake()

    def drain(self) -> None:
        self._draining = True
        self._handle.wake()

    def waiting(self) -> int:
        return self._ready.count

    def pull(self, subscription: QueueSubscription) -> bool:
        """A client waits for the answer, so the turn's limits on work do not apply."""
        queue, eviction = self._handle.queue, self._eviction
        if queue is None:
            return False
        self._lifetime.touch()
        self._allowance, eviction.is_interrupted, eviction.is_urgent = _NO_END, False, True
        if subscription.cursor is not None:
            subscription.cursor.allowance = _NO_END
        try:
            delivered = self._serve(subscription)
        except StoreError as error:
            raise self._handle.stop(error) from error
        finally:
            eviction.is_urgent = False
        self._ready.unload()
        # The next message may expire sooner, and a delayed one may have room now.
        if self._ready.may_expire or self._limits.refuses_overflow:
            self._handle.wake()
        return delivered

    def drop_expired(self) -> bool:
        if self._handle.queue is None:
            return True
        self._eviction.is_interrupted = False
        if not self._ready.may_expire:
            return not self._ready.count or self._eviction.may_read()
        try:
            for level in self._ready.levels:
                if self._eviction.first_unexpired(level, READ_AHEAD) is not None:
                    break
        except StoreError as error:
            raise self._handle.stop(error) from error
        return not self._eviction.is_interrupted

    def deliver_directly(self, message: Message) -> bool:
        """Give a new message straight to a waiting consumer. False if none takes it."""
        if self._consumers.selective or 0 < message.expires_at_ms < message.arrived_at_ms:
            return False
        subscription = self._consumers.next_with_room()
        if subscription is None:
            return False
        self._deliveries.deliver(subscription, message)
        return True

    def dispatch(self) -> bool:
        """Deliver one turn's worth. True if there is more to deliver, or to look at.

        Raises StoreError where a message cannot be read.
        """
        self._allowance = SLICE_MESSAGES
        self._eviction.is_interrupted = False
        consumers = self._consumers
        cursors = consumers.cursors()
        if cursors:
            share_slice([cursor for _, cursor in cursors])
        while self._ready.visible() and self._may_go_on():
            chosen = consumers.next_with_room()
            if chosen is None:
                break
            if not self._serve(chosen) and chosen.cursor is not None:
                chosen.found_nothing = True
        unfinished = self._allowance <= 0
        for subscription, cursor in cursors:
            while cursor.browsing and subscription.has_room() and not subscription.found_nothing:
                subscription.found_nothing = not self._serve(subscription)
            if cursor.allowance <= 0:
                unfinished = True
            elif subscription.found_nothing and self._may_go_on():
                subscription.end_drain()
            subscription.found_nothing = False
        if self._draining:
            self._end_drains()
        # A selector may lag for ever, so only other deliveries put off expiry and the limits.
        if self._may_go_on():
            self._ready.clear_revealed()
        return unfinished

    def _end_drains(self) -> None:
        consumers = self._consumers
        if not self._ready.visible():
            self._draining = False
            for subscription in list(consumers.subscriptions):
                subscription.end_drain()
        elif consumers.single_active and consumers.subscriptions:
            active = consumers.active()
            for subscription in list(consumers.subscriptions):
                if subscription is not active or consumers.is_changing_over():
                    subscription.end_drain()

    def _may_go_on(self) -> bool:
        return self._allowance > 0 and not self._eviction.is_interrupted

    def _serve(self, subscription: QueueSubscription) -> bool:
        cursor, levels = subscription.cursor, self._ready.levels
        is_browser = cursor is not None and cursor.browsing
        if self._limits.has_two_priorities and self._favours_normal() and not is_browser:
            levels = levels[::-1]
        for level in levels:
            message = self._next(level) if cursor is None else self._next_match(level, cursor)
            if message is not None:
                if is_browser:
                    subscription.deliver(_as_browsed(message))
                else:
                    self._deliveries.deliver(subscription, message)
                return True
            if not self._may_go_on() or (cursor is not None and cursor.allowance <= 0):
                break
        return False

    def _favours_normal(self) -> bool:
        """Every third delivery of a quorum queue is its oldest message, whatever its priority."""
        levels, counters = self._ready.levels, self._counters
        if len(levels) < 2 or (counters.delivered - counters.redelivered) % 3 != 2:
            return False
        return NONE < levels[1].first_id() < levels[0].first_id()

    def _next(self, level: PriorityLevel) -> Message | None:
        message = self._eviction.first_unexpired(level, READ_AHEAD)
        if message is not None:
            self._allowance -= 1
            self._ready.pop(level, message)
        return message

    def _next_match(self, level: PriorityLevel, cursor: Cursor) -> Message | None:
        while not level.tail.count or self._eviction.may_read():
            message = cursor.next(level, self._ready.hidden_from)
            if message is None:
                return None
            if not cursor.browsing:
                self._ready.count_out(message)
            if not self._eviction.has_expired(message):
                return message
            if not cursor.browsing:
                self._eviction.discard(message, "expired", "")
                if not self._eviction.has_time():
                    break
        return None


def _as_browsed(message: Message) -> Message:
    if not may_have_bcc_keys(message):
        return message
    shown = message.copy()
    shown.deliveries = message.deliveries
    take_bcc_keys(shown)
    return shown
