# parleymq: compiled
"""One consumer at one queue: its prefetch, its deliveries and their settlement."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final

from parleymq.stacks.model.commands import Consume
from parleymq.stacks.model.errors import InternalError, ParleyError, PreconditionFailed
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.port import Consumer, Selector
from parleymq.swiftlets.logs import limited_log

from .consumers import Taker
from .cursor import Cursor
from .queue import Queue

log: Final = limited_log("queues")

_STEP_EFFORT: Final = 16


class Subscriptions:
    """A client's subscriptions that are attached or still hold messages."""

    def __init__(self, abort: Callable[[ParleyError], None]) -> None:
        self.open: dict[QueueSubscription, None] = {}
        self.settled_stored = False
        self.abort = abort

    def check_timeouts(self) -> int:
        """Returns how many it looked at."""
        for subscription in [each for each in self.open if each.unsettled]:
            subscription.check_timeout()
        return len(self.open)


class QueueSubscription(Taker):
    def __init__(
        self,
        queue: Queue,
        consumer: Consumer,
        options: Consume,
        selector: Selector | None,
        siblings: Subscriptions,
    ) -> None:
        needs_cursor = selector is not None or options.browse
        cursor = Cursor(selector, options.browse) if needs_cursor else None
        super().__init__(queue.name, options, cursor)
        self.queue = queue
        self.counts_deliveries = queue.rules.quorum
        self.attached = False
        self.on_cancel: Callable[[], None] | None = None
        self.consumer = consumer
        self._siblings = siblings
        self._turn = queue.host.turn
        self._awake = False
        self._draining = False
        # How many deliveries of each second are unsettled. The latest second is kept apart.
        self._second = 0
        self._of_second = 0
        self._of_earlier: dict[int, int] = {}
        siblings.open[self] = None

    def attach(self) -> None:
        self.attached = True
        self.queue.attach(self)

    def willing(self) -> bool:
        if self.prefetch and self.unsettled >= self.prefetch:
            return False
        try:
            return self._awake and self.consumer.wants()
        except Exception as error:
            self._failed(error)
            return False

    def give(self, message: Message) -> None:
        if self.acknowledged:
            second = self._turn.monotonic_ms() // 1000
            if second != self._second:
                if self._of_second:
                    self._of_earlier[self._second] = self._of_second
                self._second, self._of_second = second, self._of_earlier.pop(second, 0)
            message.given_at_second = second
            self._of_second += 1
            self.unsettled += 1
        try:
            self.consumer.deliver(message, self)
        except Exception as error:
            self._failed(error)

    def ran_dry(self) -> None:
        if self._draining:
            self._draining = False
            self.consumer.exhausted()

    def end(self, error: ParleyError) -> None:
        self.cancel()
        try:
            self.consumer.cancelled(error)
        except Exception as failure:
            self._failed(failure)

    def wake(self) -> None:
        self._awake = self.attached
        if self.resting:
            self.queue.consumers.rouse(self)
        if self.queue.ready:
            self.queue.wake()

    def drain(self) -> None:
        self.wake()
        self._draining = self.attached
        self.queue.draining = True
        self.queue.wake()

    def pull(self) -> bool:
        return not self.queue.deleted and self.queue.pull(self)

    def drop_expired(self) -> bool:
        return self.queue.deleted or self.queue.drop_expired()

    def waiting(self) -> int:
        return self.queue.ready

    def ack(self, message: Message) -> None:
        self._settle(message)
        self.queue.ack(message)

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        self.queue.annotate(message, added)

    def release(self, message: Message, why: int) -> None:
        self._settle(message)
        self.queue.release(message, why)

    def reject(self, message: Message, reason: str) -> None:
        self._settle(message)
        self.queue.reject(message, reason)

    def set_aside(self, message: Message, reason: str) -> None:
        self._settle(message)
        self.queue.set_aside(message, reason)

    def cancel(self) -> None:
        self._awake = self._draining = False
        if not self.unsettled:
            self._siblings.open.pop(self, None)
        if self.attached:
            self.attached = False
            self.queue.detach(self)
            if self.on_cancel is not None:
                self.on_cancel()

    def gradually(self, step: Callable[[], bool]) -> None:
        self.queue.host.chores.start(_repeated(step))

    def oldest_unsettled_ms(self) -> int:
        """How long the oldest delivery has been unsettled, at least."""
        if not self.unsettled:
            return 0
        second = next(iter(self._of_earlier)) if self._of_earlier else self._second
        return max(0, self._turn.monotonic_ms() - (second + 1) * 1000)

    def check_timeout(self) -> None:
        if not self.unsettled:
            return
        asked_ms: int | None = self.options.timeout_ms
        timeout_ms: int = self.queue.rules.consumer_timeout_ms if asked_ms is None else asked_ms
        if 0 < timeout_ms <= self.oldest_unsettled_ms():
            problem = f"delivery acknowledgement on queue {self.queue_name!r} timed out"
            self.consumer.timed_out(PreconditionFailed(f"{problem} after {timeout_ms} ms"))

    def _failed(self, error: Exception) -> None:
        """This may run in a publisher's turn, and must end the consumer's connection instead."""
        log.error("a consumer of queue %r failed", self.queue_name, exc_info=error)
        self._awake = False
        self._siblings.abort(InternalError(f"a delivery failed: {error!r}"))

    def _settle(self, message: Message) -> None:
        self.unsettled -= 1
        second = message.given_at_second
        if second == self._second:
            self._of_second -= 1
        elif self._of_earlier[second] == 1:
            del self._of_earlier[second]
        else:
            self._of_earlier[second] -= 1
        if message.stored:
            self._siblings.settled_stored = True
        if not self.attached:
            if not self.unsettled:
                self._siblings.open.pop(self, None)
        elif self.prefetch or self.queue.consumers.single_active:
            if self.resting:
                self.queue.consumers.rouse(self)
            if self.queue.ready and not self.queue.scheduled:
                self.queue.wake()


def _repeated(step: Callable[[], bool]) -> Iterator[int]:
    while step():
        yield _STEP_EFFORT
