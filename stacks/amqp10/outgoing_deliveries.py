# parleymq: compiled
"""A session's outgoing deliveries, from their transfer to their settlement."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.unsettled import Action, Unsettled
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.packed_map import ALL_KEYS, PackedMap
from parleymq.stacks.model.ports.consuming import FAILED, Subscription

from . import outcomes
from .channel import OutgoingChannel
from .connection_context import ConnectionContext
from .links import ignore_error
from .outcomes import apply_outcome, is_outcome, requeues, without_details
from .performatives import Composite, decode, encode_composite
from .session import DispositionHandler, unwrap_serial
from .transactions import Transactions

_ACCEPTED: Final[bytes] = outcomes.ACCEPTED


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
        self.settlements: Final = context.client.settlements
        self.unsettled: Final = Unsettled(self.settlements, 0)
        self.defaults: dict[Subscription, Composite | None] = {}
        """The default outcome of each subscription whose link is attached."""
        self._transactions = transactions
        self._sender_settled = sender_settled
        self._fail = fail
        self._provisional: Final = PackedMap(self.settlements.pages, 0)
        """The ids of deliveries that have a transactional outcome but are not yet settled."""
        self._to_settle: list[tuple[int, int, bytes]] = []
        self._abandoned: dict[Subscription, Action] = {}
        self._abandoned_from = ALL_KEYS
        self._after_sweep: list[Callable[[], None]] = []
        self._is_closed = False
        self._encoded = b""
        self._decoded: Composite | None = None

    def from_sender(self, first: int, count: int, settled: bool) -> None:
        if settled:
            self._sender_settled(first, count)

    def from_receiver(self, first: int, count: int, settled: bool, state: bytes) -> None:
        unsettled = self.unsettled
        first = unwrap_serial(first, unsettled.next_tag)
        last = first + count - 1
        if settled and self._provisional.count:
            self._provisional.remove_range(first, last)
        if state == _ACCEPTED:
            if not settled and unsettled.holds_any(first, last):
                self._settle_when_safe(first, last, state)
            unsettled.ack(first, last)
            return
        decoded = self._decode(state)
        if decoded is not None and decoded.name == "transactional-state":
            self._retire(first, last, settled, decoded, state)
        elif settled or is_outcome(decoded):
            if decoded is not None and not settled and unsettled.holds_any(first, last):
                self._settle_with_outcome(first, last, decoded)
            unsettled.settle(first, last, functools.partial(self._apply, decoded))

    def dropped(self, state: bytes) -> None:
        self._transactions.mark_rollback_only(state)

    def abandon(
        self,
        subscriptions: list[Subscription],
        first_id: int,
        action: Action,
        done: Callable[[], None] | None = None,
    ) -> None:
        """Hand the deliveries of a link that has stopped to the action. None is before this id."""
        for subscription in subscriptions:
            self.defaults.pop(subscription, None)
            if subscription.unsettled:
                self._abandoned[subscription] = action
                self._abandoned_from = min(self._abandoned_from, first_id)
        if done is not None:
            self._after_sweep.append(done)
        if not self._is_closed:
            self.sweep()

    def close(self) -> None:
        """Let go of the session, whose links then stop. One `sweep` afterwards serves them all.

        A transaction may still complete its retirements later.
        """
        self._fail, self._is_closed = ignore_error, True

    def sweep(self) -> None:
        actions, callbacks, first = self._abandoned, self._after_sweep, self._abandoned_from
        self._abandoned, self._after_sweep, self._abandoned_from = {}, [], ALL_KEYS
        if actions:
            action = functools.partial(_act_by_subscription, actions)
            self.settlements.add(self.unsettled.steps(first, ALL_KEYS, action, actions))
        for callback in callbacks:
            self.settlements.then(callback)

    def complete_retirement(
        self, message: Message, subscription: Subscription, id: int, state: bytes, committed: bool
    ) -> None:
        """Apply an outcome now that its transaction is discharged (4.4.4).

        A rollback leaves a delivery with its receiver if that still holds it, and otherwise applies
        the default outcome.
        """
        decoded = self._decode(state)
        outcome: Composite | None = None if decoded is None else decoded["outcome"]
        still_held = self._provisional.pop(id) is not None and subscription in self.defaults
        if committed:
            # The commit itself has acknowledged what was accepted.
            if not _accepts(outcome):
                self._apply(outcome, message, subscription, id)
            if still_held and outcome is not None:
                self._settle_with_outcome(id, id, outcome)
        elif still_held:
            self.unsettled.put_back(message, subscription, id)
        else:
            self._apply_after_rollback(message, subscription, id)

    def _decode(self, state: bytes) -> Composite | None:
        if state != self._encoded:
            self._decoded = decode(state)[0] if state else None
            self._encoded = state
        return self._decoded

    def _apply(
        self, state: Composite | None, message: Message, subscription: Subscription, id: int
    ) -> None:
        apply_outcome(
            state if is_outcome(state) else self.defaults.get(subscription), message, subscription
        )

    def _apply_after_rollback(self, message: Message, subscription: Subscription, id: int) -> None:
        if self.defaults.get(subscription) is None:
            subscription.release(message, FAILED)
        else:
            self._apply(None, message, subscription, id)

    def _settle_with_outcome(self, first: int, last: int, outcome: Composite) -> None:
        state = encode_composite(without_details(outcome))
        if requeues(outcome):
            # 2.6.12: its tag must be free before the message is delivered again.
            self.channel.send_disposition(
                False, first, min(last, self.unsettled.next_tag - 1), True, state
            )
        else:
            self._settle_when_safe(first, last, state)

    def _settle_when_safe(self, first: int, last: int, state: bytes) -> None:
        """Settle once the outcome is on disk, since the receiver then forgets the delivery."""
        ranges = self._to_settle
        if not ranges:
            # By the end of the read, the outcome has been applied or waits to be.
            self.context.at_flush(self._await_outcomes)
        elif ranges[-1][1] + 1 == first and ranges[-1][2] == state:
            first = ranges.pop()[0]
        ranges.append((first, min(last, self.unsettled.next_tag - 1), state))

    def _await_outcomes(self) -> None:
        ranges, self._to_settle = self._to_settle, []
        self.context.client.sync_settlements()
        self.context.when_safe(functools.partial(self._send_settled, ranges))

    def _send_settled(self, ranges: list[tuple[int, int, bytes]]) -> None:
        for first, last, state in ranges:
            self.channel.send_disposition(False, first, last, True, state)

    def _retire(
        self, first: int, last: int, settled: bool, state: Composite, encoded: bytes
    ) -> None:
        outcome: Composite | None = state["outcome"]
        if not (settled or is_outcome(outcome)) or not self.unsettled.holds_any(first, last):
            return
        try:
            transaction = self._transactions.find(state["txn_id"])
        except ParleyError as error:
            if settled:
                self.unsettled.settle(first, last, self._apply_after_rollback)
            self._fail(error)
            return
        defer = transaction.retiring(self.context, _accepts(outcome), (self, encoded))
        action: Action = defer if settled else functools.partial(self._defer_provisional, defer)
        self.unsettled.settle(first, last, action)

    def _defer_provisional(
        self, defer: Action, message: Message, subscription: Subscription, id: int
    ) -> None:
        self._provisional.put(id, b"")
        defer(message, subscription, id)


def _accepts(outcome: Composite | None) -> bool:
    return outcome is not None and outcome.name == "accepted"


def _act_by_subscription(
    actions: dict[Subscription, Action], message: Message, subscription: Subscription, id: int
) -> None:
    actions[subscription](message, subscription, id)
