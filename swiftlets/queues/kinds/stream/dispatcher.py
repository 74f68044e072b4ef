# parleymq: compiled
"""Delivers a stream's messages to one consumer, whatever its protocol.

An unsettled delivery keeps no body. If it is to come again, it is read again.
"""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.model.errors import InternalError, PreconditionFailed, ResourceLocked
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.message import AMQP091, Message
from parleymq.stacks.model.ports.commands import AS_PUBLISHED, Consume
from parleymq.stacks.model.ports.consuming import UNSEEN, Consumer, Selector
from parleymq.stacks.model.ports.streams import FIRST, NEXT, OFFSET, TIME, ReadStream
from parleymq.stacks.model.stream_options import AGE, StreamOptions
from parleymq.swiftlets.kernel.deadline_timer import DeadlineTimer
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST
from parleymq.swiftlets.kernel.turn import CallbackTask
from parleymq.swiftlets.queues.consumers.subscription import (
    QueueSubscription,
    Settler,
    Source,
    Subscriptions,
)

from .message_cursor import MessageCursor
from .offset_header import OffsetHeader
from .queue import StreamQueue, log
from .rabbitmq_forms import prepare_for_amqp091
from .stored_offset import StoredOffset

_IDLE_MS: Final = 2000
"""A consumer that takes nothing for this long gives back the memory of its chunk."""
_LEAST_STEPS: Final = 16
"""A consumer gets this far in each turn, even if others have used up the turn's time."""


def subscribe(
    queue: StreamQueue,
    consumer: Consumer,
    options: Consume,
    selectors: list[Selector],
    siblings: Subscriptions,
) -> QueueSubscription:
    """Return a subscription, which the caller attaches. A message must match all selectors."""
    asked = options.stream or StreamOptions(start=FIRST if options.browse else NEXT)
    if asked.name:
        if options.browse:
            raise PreconditionFailed("a browser of a stream has no stored offset, and no name")
        queue.log.offsets.check(asked.name)
    dispatcher = StreamDispatcher(queue, options, asked, selectors)
    settler = _StreamSettler(dispatcher, queue)
    return QueueSubscription(queue.name, dispatcher, settler, consumer, options, None, siblings)


class StreamDispatcher(Source):
    def __init__(
        self, queue: StreamQueue, options: Consume, asked: StreamOptions, selectors: list[Selector]
    ) -> None:
        self._queue: Final = queue
        self._resources: Final = queue.resources
        self._asked: Final = asked
        self._selectors: Final = selectors
        self._converter: Final = FormatConverter(options.format)
        self._header: Final = OffsetHeader()
        self._subscription: QueueSubscription | None = None
        self._cursor: MessageCursor | None = None
        self._task: CallbackTask | None = None
        self._idle_timer: DeadlineTimer | None = None
        self._stored: StoredOffset | None = None
        self._next = 0
        self._returns: Final[dict[int, int]] = {}
        """How often each message that is to come again was delivered before, by its offset."""
        self._is_postponed = False
        self._is_saving = False
        self._was_used = False

    def attach(self, subscription: QueueSubscription) -> None:
        queue, name = self._queue, self._asked.name
        if name in queue.named_consumers:
            problem = f"another consumer of stream {queue.name!r} has taken the name {name!r}"
            queue.named_consumers[name].end(ResourceLocked(problem))
        self._subscription, self._task = subscription, CallbackTask(self._run)
        self._idle_timer = DeadlineTimer(self._resources.turn, self._check_idle)
        cursor = self._cursor = MessageCursor(queue, subscription, self._start(), self._wake)
        self._next = cursor.next
        queue.consumers.add(subscription)
        if name:
            queue.named_consumers[name] = subscription
            self._stored = StoredOffset(queue, name, cursor.next)
            # An offset that was stored beyond the end would never move, and skip what comes.
            stored = queue.log.offsets.get(name)
            if stored is None or stored >= cursor.next:
                queue.log.offsets.put(name, cursor.next - 1)

    def detach(self, subscription: QueueSubscription) -> None:
        if self._cursor is not None and self._cursor.is_waiting:
            # A long search for a filter value must not begin again with each consumer.
            self._next = self._cursor.reached()
        self._save_offset()
        queue = self._queue
        queue.consumers.remove(subscription)
        queue.named_consumers.pop(self._asked.name, None)
        if self._cursor is not None and self._idle_timer is not None:
            self._cursor.close()
            self._idle_timer.close()
        self._returns.clear()
        # Each of these leads back here, which would be a reference cycle.
        self._subscription = self._cursor = self._task = self._idle_timer = None

    def has_room_again(self, subscription: QueueSubscription) -> None:
        self._wake()

    def drain(self) -> None:
        self._wake()

    def waiting(self) -> int:
        return 0 if self._cursor is None else self._cursor.lag()

    def finish(self, message: Message) -> None:
        self._let_go(message)
        if self._stored is not None:
            self._stored.finish(message.id)
            if not self._is_saving:
                self._is_saving = True
                self._resources.turn.schedule(CallbackTask(self._save_offset))

    def give_back(self, message: Message, why: int) -> None:
        if not self._asked.redelivers:
            self.finish(message)
            return
        self._let_go(message)
        if self._cursor is not None:
            if deliveries := message.deliveries + (why != UNSEEN):
                self._returns[message.id] = deliveries
            self._cursor.take_again(message.id)
            self._wake()

    def _start(self) -> ReadStream:
        asked = self._asked
        stored = self._queue.log.offsets.get(asked.name)
        if stored is not None:
            options = ReadStream(OFFSET, stored + 1)
        elif asked.start == AGE:
            options = ReadStream(TIME, max(0, self._resources.turn.now_ms() - asked.at))
        else:
            options = ReadStream(asked.start, asked.at)
        options.filter_values = list(asked.filter_values)
        return options

    def _wake(self) -> None:
        if self._task is not None and not self._is_postponed:
            self._resources.turn.schedule(self._task)

    def _resume(self) -> None:
        self._is_postponed = False
        self._wake()

    def _run(self) -> None:
        subscription, cursor = self._subscription, self._cursor
        if subscription is None or cursor is None:
            return
        try:
            self._dispatch(subscription, cursor)
        except Exception as error:
            log.error("a consumer of stream %r failed", self._queue.name, exc_info=error)
            subscription.end(InternalError(f"a delivery failed: {error!r}"))
        self._save_offset()
        cursor.pause()
        if self._idle_timer is not None and cursor.holds_chunk():
            self._was_used = True
            self._idle_timer.fire_within(_IDLE_MS)

    def _dispatch(self, subscription: QueueSubscription, cursor: MessageCursor) -> None:
        scheduler, output = self._resources.scheduler, self._resources.budgets.memory.output
        steps = 0
        while subscription.has_room():
            if output.is_overdrawn():
                output.wait(self._wake)
                return
            if steps >= _LEAST_STEPS and not scheduler.has_time():
                self._is_postponed = True
                scheduler.later(self._resume)
                return
            steps += 1
            message = cursor.take()
            cost, cursor.cost = cursor.cost, 0
            if message is not None:
                if self._converter.format == AMQP091 and not cursor.has_envelope:
                    prepare_for_amqp091(message)
                cost += self._offer(subscription, message)
            self._next = cursor.next
            scheduler.spend(cost)
            if cursor.is_waiting:
                if not cursor.lag():
                    subscription.end_drain()
                return

    def _offer(self, subscription: QueueSubscription, message: Message) -> int:
        """Deliver the message if it is selected, and return the cost."""
        cost = (len(message.body) + len(message.properties)) // BYTES_PER_COST
        is_first = message.id >= self._next
        if self._converter.format != AS_PUBLISHED:
            message = self._converter.convert(message)
        for selector in self._selectors if is_first else _NO_SELECTORS:
            matches = selector.matches(message)
            cost += selector.cost
            if not matches:
                return cost
        self._header.add_to(message)
        message.expires_at_ms = message.deliver_at_ms = 0
        message.deliveries = 0 if is_first else self._returns.pop(message.id, 0)
        self._queue.counters.delivered += 1
        if message.deliveries:
            self._queue.counters.redelivered += 1
        if not subscription.acknowledged:
            subscription.deliver(message)
            return cost
        if is_first and self._stored is not None:
            self._stored.begin(message.id)
        message.stored = self._stored is not None
        self._queue.unsettled_count += 1
        self._resources.memory.hold_paged_out(message)
        subscription.deliver(message)
        message.is_paged_out, message.body = True, b""
        subscription.note_page_out()
        return cost

    def _let_go(self, message: Message) -> None:
        self._queue.unsettled_count -= 1
        self._resources.memory.release_paged_out(message)

    def _save_offset(self) -> None:
        self._is_saving = False
        if self._stored is not None:
            self._stored.save(self._next)

    def _check_idle(self) -> None:
        if self._cursor is not None and self._idle_timer is not None:
            if self._was_used:
                self._idle_timer.fire_within(_IDLE_MS)
            else:
                self._cursor.drop_chunk()
        self._was_used = False


_NO_SELECTORS: Final[list[Selector]] = []


class _StreamSettler(Settler):
    """Nothing leaves a stream, so it has no dead letters: a rejection only finishes a message."""

    def __init__(self, dispatcher: StreamDispatcher, queue: StreamQueue) -> None:
        self._dispatcher: Final = dispatcher
        self._queue: Final = queue

    def ack(self, message: Message) -> None:
        self._queue.counters.acknowledged += 1
        self._dispatcher.finish(message)

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        """A stream's messages never change."""

    def release(self, message: Message, why: int) -> None:
        self._dispatcher.give_back(message, why)

    def reject(self, message: Message, reason: str) -> None:
        self._dispatcher.finish(message)

    def set_aside(self, message: Message, reason: str) -> None:
        self._dispatcher.finish(message)

    def timeout_ms(self) -> int:
        return self._queue.rules.consumer_timeout_ms
