# parleymq: compiled
"""Both ends of a delivery: a stack implements `Consumer`, and the router the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message

from .commands import Consume

# Why a delivered message goes back to its queue.
UNSEEN: Final = 0
"""The application never saw it: nothing is counted."""
RETURNED: Final = 1
"""It may have been seen: it is flagged as redelivered."""
FAILED: Final = 2
"""The application failed on it: it also counts towards the delivery limit."""
HANDED_BACK: Final = 3
"""The application handed it back untouched. This is UNSEEN, but the queue's backoff may apply."""
NACKED: Final = 4
"""This is FAILED, but the backoff for returns applies to it too, as in RabbitMQ."""
CUT_OFF: Final = 5
"""This is FAILED, by a broken connection. The default backoff spares it, to keep the order."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Consumer:
    """A stack's receiving end of a subscription."""

    def wants(self) -> bool:
        """Whether it can take a message now. Call `Subscription.wake` when that turns true."""
        return True

    def credit(self) -> int:
        """Return the peer's remaining credit, for operators, or -1 if only prefetch bounds it."""
        return -1

    def deliver(self, message: Message, subscription: Subscription) -> None:
        """Hold the message as unsettled, then write it. Its body may be paged out afterwards."""
        raise NotImplementedError

    def pack(self, count: int) -> bool:
        """Memory is short: call `Unsettled.pack` with this count, and return True.

        A consumer that keeps its messages itself must settle some once they fill the memory budget.
        """
        return False

    def cancelled(self, error: ParleyError) -> None:
        """The router ended the subscription: its queue was deleted, say."""

    def timed_out(self, error: ParleyError) -> None:
        """A delivery stayed unsettled for too long. Cancel, and release what is held."""

    def exhausted(self) -> None:
        """The queue has nothing more for this consumer. This comes only after `drain`."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Subscription:
    """Ties a consumer to a queue. Each delivery that needs it is settled here exactly once."""

    def __init__(self, queue_name: str, options: Consume) -> None:
        self.queue_name = queue_name
        self.options = options
        self.acknowledged = options.acknowledged and not options.browse
        self.prefetch = options.prefetch
        self.unsettled = 0
        self.is_visit = False
        """Whether it comes from `Client.visit`, and so is only pulled from."""
        self.counts_deliveries = False
        """Whether the queue's type tells consumers the delivery count in a header."""

    def wake(self) -> None:
        """Deliver at the end of this turn. Nothing is delivered before the first call."""
        raise NotImplementedError

    def drain(self) -> None:
        """Like `wake`, and call `Consumer.exhausted` once there is nothing more for it."""
        raise NotImplementedError

    def pull(self) -> bool:
        """Deliver one message now, whatever the credit. False if there is none."""
        raise NotImplementedError

    def drop_expired(self) -> bool:
        """Drop as many expired messages as one turn may, and return False if some are left.

        `pull` would drop all of those at once.
        """
        raise NotImplementedError

    def waiting(self) -> int:
        """Return the number of ready messages in the queue."""
        raise NotImplementedError

    def ack(self, message: Message) -> None:
        """Remove a delivered message from its queue for good."""
        raise NotImplementedError

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        """Add properties to an unsettled message. They are as durable as the message.

        If memory has no room for them, the message stays as it is and must still be settled. The
        consumer gets no more deliveries, and is then cancelled with `LimitExceeded`.
        """
        raise NotImplementedError

    def release(self, message: Message, why: int) -> None:
        """Put a message back in its place in the queue. `why` is one of the reasons above."""
        raise NotImplementedError

    def release_until(self, message: Message, why: int, at_ms: int) -> None:
        """Like `release`, but the message is not delivered again before this time."""
        raise NotImplementedError

    def reject(self, message: Message, reason: str) -> None:
        """Dead-letter a message, or drop it if the queue has nowhere to send it."""
        raise NotImplementedError

    def set_aside(self, message: Message, reason: str) -> None:
        """Dead-letter a message but never drop it, since only this consumer has declined it."""
        raise NotImplementedError

    def gradually(self, step: Callable[[], bool]) -> None:
        """Call `step` until it returns False, over several turns. Each call settles a few dozen."""
        raise NotImplementedError

    def cancel(self) -> None:
        """Stop delivering. Unsettled messages can still be settled."""
        raise NotImplementedError


Equalities = tuple[tuple[object, object], ...]
"""Names, each with the value that it must have."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Selector:
    def __init__(self) -> None:
        self.cost = 1
        """The cost of the last `matches`, where a plain message costs 1."""

    def matches(self, message: Message) -> bool:
        raise NotImplementedError

    def equalities(self) -> list[Equalities]:
        """Return alternatives, of which one holds for each message that matches."""
        return [()]

    def values(self, message: Message, names: dict[object, int]) -> dict[object, object]:
        """Return the message's value for each of these names from `equalities`, if it has one."""
        return {}
