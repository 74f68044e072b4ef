# parleymq: compiled
"""A session's outgoing deliveries, from their transfer to their settlement."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import FAILED, Subscription

from . import outcomes
from .channel import OutgoingChannel
from .connection_context import ConnectionContext
from .links import ignore_error
from .outcomes import apply_outcome, is_outcome, requeues, without_details
from .performatives import Composite, decode, encode_composite
from .session import DispositionHandler, unwrap_serial
from .transactions import Transactions

UnsettledMessage = tuple[Message, Subscription]

_ACCEPTED: Final[bytes] = outcomes.ACCEPTED
_RELEASED_AT_ONCE: Final = 64


def release_in_order(held: list[UnsettledMessage], why: int) -> None:
    """Release messages to their queues in order. A great many take several turns."""
    rest = held[::-1]
    if _release_some(rest, why):
        rest[-1][1].gradually(functools.partial(_release_some, rest, why))


def _release_some(newest_first: list[UnsettledMessage], why: int) -> bool:
    for _ in range(min(len(newest_first), _RELEASED_AT_ONCE)):
        message, subscription = newest_first.pop()
        subscription.release(message, why)
    return len(newest_first) > 0


class OutgoingDeliveries(DispositionHandler):
    """Applies the receiver's dispositions to the messages that a session has sent."""

    def __init__(
        self,
        context: ConnectionContext,
        channel: OutgoingChannel,
        transactions: Transactions,
        sender_settled: Callable[[int, int], None],
        fail: Callable[[ParleyError], None],
    ) -> None:
        self.context = context
        self.channel = channel
        self.unsettled = Unsettled(0)
        self.defaults: dict[Subscription, Composite | None] = {}
        """The default outcome of each subscription whose link is attached."""
        self._transactions = transactions
        self._sender_settled = sender_settled
        self._fail = fail
        self._provisional: set[int] = set()
        """The ids of deliveries that have a transactional outcome but are not yet settled."""
        self._restored: dict[int, UnsettledMessage] = {}
        self._encoded = b""
        self._decoded: Composite | None = None

    def from_sender(self, first: int, count: int, settled: bool) -> None:
        if settled:
            self._sender_settled(first, count)

    def from_receiver(self, first: int, count: int, settled: bool, state: bytes) -> None:
        self._restore()
        first = unwrap_serial(first, self.unsettled.next_tag)
        last = first + count - 1
        if settled and self._provisional:
            self._forget_provisional(first, last)
        if state == _ACCEPTED:
            if self.unsettled.ack_range(first, last) and not settled:
                self._settle(first, last, state)
            return
        decoded = self._decode(state)
        if decoded is not None and decoded.name == "transactional-state":
            self._retire(first, last, settled, decoded)
        elif settled or is_outcome(decoded):
            taken = self.unsettled.take_range(first, last)
            if decoded is not None and taken and not settled:
                self._settle_with_outcome(first, last, decoded)
            for message, subscription in taken:
                self._apply(decoded, message, subscription)

    def dropped(self, state: bytes) -> None:
        self._transactions.mark_rollback_only(state)

    def holds(self, delivery_id: int) -> bool:
        return (
            self.unsettled.holds(delivery_id)
            or delivery_id in self._provisional
            or delivery_id in self._restored
        )

    def take_unsettled(
        self, delivery_ids: list[int], subscriptions: list[Subscription]
    ) -> list[UnsettledMessage]:
        """Remove and return the unsettled messages of a link that has stopped."""
        self._restore()
        for subscription in subscriptions:
            self.defaults.pop(subscription, None)
        held: list[UnsettledMessage] = []
        for delivery_id in delivery_ids:
            message = self.unsettled.take(delivery_id)
            if message is not None and self.unsettled.subscription is not None:
                held.append((message, self.unsettled.subscription))
        self.unsettled.tidy()
        return held

    def close(self) -> None:
        """Let go of the session. A transaction may still complete its retirements later."""
        self._fail = ignore_error

    def _restore(self) -> None:
        """Make rolled-back deliveries unsettled again, all at once since that costs no more."""
        if self._restored:
            self.unsettled.put_back(self._restored)
            self._restored = {}

    def _decode(self, state: bytes) -> Composite | None:
        if state != self._encoded:
            self._decoded = decode(state)[0] if state else None
            self._encoded = state
        return self._decoded

    def _apply(self, state: Composite | None, message: Message, subscription: Subscription) -> None:
        apply_outcome(
            state if is_outcome(state) else self.defaults.get(subscription), message, subscription
        )

    def _settle(self, first: int, last: int, state: bytes) -> None:
        """Settle once the outcome is on disk, since the receiver then forgets the delivery."""
        last = min(last, self.unsettled.next_tag - 1)
        self.context.client.sync_settlements()
        self.context.when_safe(
            functools.partial(self.channel.send_disposition, False, first, last, True, state)
        )

    def _settle_with_outcome(self, first: int, last: int, outcome: Composite) -> None:
        state = encode_composite(without_details(outcome))
        if requeues(outcome):
            # 2.6.12: its tag must be free before the message is delivered again.
            self.channel.send_disposition(
                False, first, min(last, self.unsettled.next_tag - 1), True, state
            )
        else:
            # By the end of the read, the outcome has been applied.
            self.context.at_flush(functools.partial(self._settle, first, last, state))

    def _forget_provisional(self, first: int, last: int) -> None:
        if last - first < len(self._provisional):
            self._provisional.difference_update(range(first, last + 1))
        else:
            self._provisional = {n for n in self._provisional if not first <= n <= last}

    def _retire(self, first: int, last: int, settled: bool, state: Composite) -> None:
        outcome: Composite | None = state["outcome"]
        taken = self.unsettled.take_by_tag(first, last) if settled or is_outcome(outcome) else {}
        if not taken:
            return
        if not settled:
            self._provisional.update(taken)
        try:
            transaction = self._transactions.find(state["txn_id"])
        except ParleyError as error:
            self._complete_retirement(taken, outcome, False)
            self._fail(error)
        else:
            transaction.retirements.append(
                functools.partial(self._complete_retirement, taken, outcome)
            )

    def _complete_retirement(
        self, taken: dict[int, UnsettledMessage], outcome: Composite | None, committed: bool
    ) -> None:
        """Apply an outcome now that its transaction is discharged (4.4.4).

        A rollback leaves a delivery with its receiver if that still holds it, and otherwise applies
        the default outcome.
        """
        for delivery_id, pair in taken.items():
            message, subscription = pair
            still_held = delivery_id in self._provisional and subscription in self.defaults
            self._provisional.discard(delivery_id)
            if committed:
                self._apply(outcome, message, subscription)
                if still_held and outcome is not None:
                    self._settle_with_outcome(delivery_id, delivery_id, outcome)
            elif still_held:
                self._restored[delivery_id] = pair
            elif self.defaults.get(subscription) is None:
                subscription.release(message, FAILED)
            else:
                self._apply(None, message, subscription)
