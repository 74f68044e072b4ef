# parleymq: compiled
"""One consumer at one queue: its prefetch, its deliveries and their settlement.

A kind of queue gives each subscription a `Source` and a `Settler`. The standard queue shares one
of each among its subscriptions. A kind whose consumers each read from a position of their own makes
them for each subscription, and delivers a `Message` object to one subscription only.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.errors import (
    InternalError,
    LimitExceeded,
    ParleyError,
    PreconditionFailed,
)
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import Consumer, Subscription
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.queues.traffic import DeliveryCounters

from .cursor import Cursor
from .settlement_queue import ClientSettlementQueue
from .unsettled_ages import UnsettledAges

log: Final = limited_log("queues")

VisitKey = tuple[int, int, int]
"""A queue's number, and the identities of a consumer and of its options."""

_PACK_EVERY: Final = 256
_PACK_ABOVE: Final = 2048
"""A consumer that holds fewer deliveries keeps them as objects, unless memory is very short."""
_PACKED_PER_PAGE_OUT: Final = 4
"""Older deliveries are packed first, so packing must outrun the new ones."""
_CANCELLED_BYTES: Final = 1536
_CANCELLED_ALWAYS_ALLOWED: Final = 64
_NO_CONSUMER: Final = Consumer()
_NEVER_READ: Final = DeliveryCounters()
"""Browsers and the router's own subscriptions count here, which spares each delivery a test."""


class Source:
    """Where a subscription's messages come from. See also the methods of `Subscription`."""

    def attach(self, subscription: QueueSubscription) -> None:
        raise NotImplementedError

    def detach(self, subscription: QueueSubscription) -> None:
        raise NotImplementedError

    def has_room_again(self, subscription: QueueSubscription) -> None:
        """The subscription's consumer may want messages again."""
        raise NotImplementedError

    def drain(self) -> None:
        """Call `end_drain` of each subscription once there is nothing more for it."""
        raise NotImplementedError

    def pull(self, subscription: QueueSubscription) -> bool:
        raise NotImplementedError

    def drop_expired(self) -> bool:
        return True

    def waiting(self) -> int:
        raise NotImplementedError


class Settler:
    """Where a subscription's deliveries are settled. `Subscription` says what each method means."""

    def ack(self, message: Message) -> None:
        raise NotImplementedError

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        """Raises LimitExceeded, and leaves the message as it is, if there is no room."""
        raise NotImplementedError

    def release(self, message: Message, why: int) -> None:
        raise NotImplementedError

    def release_until(self, message: Message, why: int, at_ms: int) -> None:
        self.release(message, why)

    def reject(self, message: Message, reason: str) -> None:
        raise NotImplementedError

    def set_aside(self, message: Message, reason: str) -> None:
        raise NotImplementedError

    def timeout_ms(self) -> int:
        """How long a delivery may stay unsettled, unless its consumer says. 0 is for ever."""
        raise NotImplementedError


class Subscriptions:
    """A client's subscriptions that are attached or still hold messages."""

    def __init__(
        self,
        resources: Resources,
        abort: Callable[[ParleyError], None],
        settlements: ClientSettlementQueue | None = None,
    ) -> None:
        self.resources: Final = resources
        self.open: dict[QueueSubscription, None] = {}
        self.visits: dict[VisitKey, QueueSubscription] = {}
        """The visits that are not over. The same one serves again while it holds messages."""
        self.settlements: Final = settlements or ClientSettlementQueue(resources)
        self.cancelled = 0
        """How many consumers were cancelled, and still hold messages."""
        self.settled_stored = False
        self.is_closing = False
        """The client has gone, and its subscriptions are being cancelled a few in each turn."""
        self.abort = abort

    def report_failures_to(self, abort: Callable[[ParleyError], None]) -> None:
        self.abort = abort

    def check_room(self) -> None:
        """A client that cancels consumers and never settles must not fill the memory with them."""
        memory = self.resources.memory
        if self.cancelled > _CANCELLED_ALWAYS_ALLOWED and memory.is_full_of_deliveries():
            problem = f"{self.cancelled} cancelled consumers of this connection hold messages"
            raise LimitExceeded(f"{problem}; settle those first")

    def count_cancelled(self, change: int) -> None:
        self.cancelled += change
        self.resources.memory.pin(change * _CANCELLED_BYTES)

    def take_stored_settlement(self) -> bool:
        """Return whether a stored message has been settled since the last call."""
        settled, self.settled_stored = self.settled_stored, False
        return settled

    def check_timeouts(self) -> int:
        """Time out the overdue deliveries, and return the number of open subscriptions."""
        if not self.settlements.is_busy:
            for subscription in [each for each in self.open if each.unsettled]:
                subscription.check_timeout()
        return len(self.open)


class QueueSubscription(Subscription):
    def __init__(
        self,
        queue_name: str,
        source: Source,
        settler: Settler,
        consumer: Consumer,
        options: Consume,
        cursor: Cursor | None,
        siblings: Subscriptions,
    ) -> None:
        super().__init__(queue_name, options)
        self.consumer = consumer
        self.cursor = cursor
        """A standard queue gives one to a browser, and to a consumer that has a selector."""
        self.priority = options.priority
        self.attached = False
        self.serial = 0
        """The subscription's place among the queue's consumers, which are ordered by age."""
        self.found_nothing = False
        """The cursor has found nothing in this round of dispatching."""
        self.ignores_groups = False
        """It is an administrator's, and also takes messages that wait for their group."""
        self.parked = False
        """The consumer has no room, and is passed over until `Consumers.unpark`."""
        self._source: Final = source
        self._settler: Final = settler
        self._siblings: Final = siblings
        self._turn: Final = siblings.resources.turn
        self._ages: Final = UnsettledAges()
        self._counters = _NEVER_READ
        self._visit_key: VisitKey | None = None
        self._unpacked = 0
        """How many deliveries were paged out since the consumer was last asked to pack."""
        self._is_held_back = False
        self._awake = False
        self._draining = False
        self._is_ending = False
        self._cancelled = False
        self._lingers = False
        self._on_cancel: Callable[[], None] | None = None
        siblings.open[self] = None

    def count_in(self, counters: DeliveryCounters) -> None:
        self._counters = counters

    def attach(self) -> None:
        self.attached = True
        self._counters.consumers += 1
        self._source.attach(self)

    def begin_visit(self, key: VisitKey) -> None:
        self.is_visit, self._visit_key = True, key
        self._siblings.visits[key] = self

    def when_cancelled(self, callback: Callable[[], None]) -> None:
        self._on_cancel = callback

    # The queue calls these.

    def has_room(self) -> bool:
        if (self.prefetch and self.unsettled >= self.prefetch) or self._is_held_back:
            return False
        try:
            return self._awake and self.consumer.wants()
        except Exception as error:
            self._failed(error)
            return False

    def deliver(self, message: Message) -> None:
        self._counters.delivered += 1
        if message.deliveries:
            self._counters.redelivered += 1
        if self.acknowledged:
            message.given_at_second = self._turn.monotonic_ms() // 1000
            self._ages.add(message.given_at_second)
            self.unsettled += 1
        try:
            self.consumer.deliver(message, self)
        except Exception as error:
            self._failed(error)

    def note_page_out(self) -> None:
        """Have the consumer pack its deliveries. One that cannot may have to settle some first."""
        memory = self._siblings.resources.memory
        self._unpacked = min(self._unpacked + 1, _PACK_EVERY)
        holds_many = self.unsettled > _PACK_ABOVE
        if (holds_many and self._unpacked == _PACK_EVERY) or memory.needs_packing():
            count, self._unpacked = _PACKED_PER_PAGE_OUT * self._unpacked, 0
            try:
                if not self.consumer.pack(count):
                    self._is_held_back = holds_many and memory.is_full_of_deliveries()
            except Exception as error:
                self._failed(error)

    def end_drain(self) -> None:
        """Tell a consumer that asked for a drain that nothing is left for it."""
        if self._draining:
            self._draining = False
            self.consumer.exhausted()

    def end(self, error: ParleyError) -> None:
        consumer = self.consumer
        self.cancel()
        try:
            consumer.cancelled(error)
        except Exception as failure:
            self._failed(failure)

    # The protocol stack calls these.

    def wake(self) -> None:
        self._awake = self.attached and not self._is_ending
        self._source.has_room_again(self)

    def drain(self) -> None:
        self.wake()
        self._draining = self.attached
        self._source.drain()

    def pull(self) -> bool:
        return self._source.pull(self)

    def drop_expired(self) -> bool:
        return self._source.drop_expired()

    def waiting(self) -> int:
        return self._source.waiting()

    def ack(self, message: Message) -> None:
        self._counters.acknowledged += 1
        self._settle(message)
        self._settler.ack(message)

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        try:
            self._settler.annotate(message, added)
        except LimitExceeded as error:
            log.warning("%s", error)
            if not self._is_ending:
                # The consumer is in the middle of settling, so it is ended in a later turn.
                self._is_ending, self._awake = True, False
                self._turn.call_later(0, functools.partial(self._end_at_limit, str(error)))

    def release(self, message: Message, why: int) -> None:
        self._settle(message)
        self._settler.release(message, why)

    def release_until(self, message: Message, why: int, at_ms: int) -> None:
        self._settle(message)
        self._settler.release_until(message, why, at_ms)

    def reject(self, message: Message, reason: str) -> None:
        self._settle(message)
        self._settler.reject(message, reason)

    def set_aside(self, message: Message, reason: str) -> None:
        self._settle(message)
        self._settler.set_aside(message, reason)

    def cancel_if_client_has_gone(self) -> None:
        if self._siblings.is_closing:
            self.cancel()

    def cancel(self) -> None:
        self._awake = self._draining = False
        self._cancelled = True
        if not self.unsettled:
            self._finish()
        elif self.attached:
            self._lingers = True
            self._siblings.count_cancelled(1)
        if self.attached:
            self.attached = False
            self._counters.consumers -= 1
            self._source.detach(self)
            on_cancel, self._on_cancel = self._on_cancel, None
            if on_cancel is not None:
                on_cancel()

    def gradually(self, step: Callable[[], bool]) -> None:
        self._siblings.settlements.add(step)

    # Timeouts.

    def oldest_unsettled_ms(self) -> int:
        """How long the oldest delivery has been unsettled, at least."""
        if not self.unsettled:
            return 0
        return max(0, self._turn.monotonic_ms() - (self._ages.oldest_second() + 1) * 1000)

    def check_timeout(self) -> None:
        if self._is_held_back and not self._siblings.resources.memory.is_full_of_deliveries():
            self._is_held_back = False
            self._source.has_room_again(self)
        asked_ms: int | None = self.options.timeout_ms
        timeout_ms = self._settler.timeout_ms() if asked_ms is None else asked_ms
        if 0 < timeout_ms <= self.oldest_unsettled_ms():
            problem = f"delivery acknowledgement on queue {self.queue_name!r} timed out"
            self.consumer.timed_out(PreconditionFailed(f"{problem} after {timeout_ms} ms"))

    def _end_at_limit(self, problem: str) -> None:
        if self.attached:
            self.end(LimitExceeded(problem))

    def _failed(self, error: Exception) -> None:
        """This may run in a publisher's turn, and must end the consumer's connection instead."""
        log.error("a consumer of queue %r failed", self.queue_name, exc_info=error)
        self._awake = False
        self._siblings.abort(InternalError(f"a delivery failed: {error!r}"))

    def _settle(self, message: Message) -> None:
        self.unsettled -= 1
        self._ages.remove(message.given_at_second)
        if message.stored:
            self._siblings.settled_stored = True
        if not self.attached:
            if not self.unsettled:
                self._finish()
        elif self.unsettled + 1 == self.prefetch or not self.unsettled or self._is_held_back:
            # It was full, or it may now give way to another single active consumer.
            self._is_held_back = False
            self._source.has_room_again(self)

    def _finish(self) -> None:
        """The subscription is detached and holds nothing. It may pull again unless cancelled."""
        self._siblings.open.pop(self, None)
        if self._lingers:
            self._lingers = False
            self._siblings.count_cancelled(-1)
        key, self._visit_key = self._visit_key, None
        if key is not None:
            del self._siblings.visits[key]
        if self._cancelled:
            # The consumer refers back to this subscription, which would be a reference cycle.
            self.consumer = _NO_CONSUMER
