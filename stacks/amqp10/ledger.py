# parleymq: compiled
"""A session's outgoing deliveries, from their transfer to their settlement."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.broker import FAILED, Subscription

from . import outcomes
from .channel import Channel
from .intake import Intake
from .links import ignore
from .outcomes import apply_outcome, bare, is_outcome, requeues
from .performatives import Composite, decode, encode_composite
from .session import Settlements, unwrap
from .transactions import Transactions

Held = tuple[Message, Subscription]

_ACCEPTED: Final[bytes] = outcomes.ACCEPTED
_GIVEN_BACK_AT_ONCE: Final = 64


def give_back(held: list[Held], why: int) -> None:
    """In order. A great many reach their queues over several turns."""
    rest = held[::-1]
    if _give_back_some(rest, why):
        rest[-1][1].gradually(functools.partial(_give_back_some, rest, why))


def _give_back_some(newest_first: list[Held], why: int) -> bool:
    for _ in range(min(len(newest_first), _GIVEN_BACK_AT_ONCE)):
        message, holder = newest_first.pop()
        holder.release(message, why)
    return len(newest_first) > 0


class Ledger(Settlements):
    def __init__(
        self,
        intake: Intake,
        channel: Channel,
        transactions: Transactions,
        sender_settled: Callable[[int, int], None],
        fail: Callable[[ParleyError], None],
    ) -> None:
        self.intake = intake
        self.channel = channel
        self.unsettled = Unsettled(0)
        self.defaults: dict[Subscription, Composite | None] = {}
        """The default outcome of each subscription whose link is attached."""
        self._transactions = transactions
        self._sender_settled = sender_settled
        self._fail = fail
        self._undecided: set[int] = set()
        """Deliveries with an outcome in a transaction, which the receiver has not settled."""
        self._restored: dict[int, Held] = {}
        self._encoded = b""
        self._decoded: Composite | None = None

    def from_sender(self, first: int, count: int, settled: bool) -> None:
        if settled:
            self._sender_settled(first, count)

    def from_receiver(self, first: int, count: int, settled: bool, state: bytes) -> None:
        self._restore()
        first = unwrap(first, self.unsettled.next_tag)
        last = first + count - 1
        if settled and self._undecided:
            self._forget_undecided(first, last)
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
                self._settle_plainly(first, last, decoded)
            for message, holder in taken:
                self._apply(decoded, message, holder)

    def dropped(self, state: bytes) -> None:
        self._transactions.doom(state)

    def holds(self, number: int) -> bool:
        return self.unsettled.holds(number) or number in self._undecided or number in self._restored

    def surrender(self, numbers: list[int], holders: list[Subscription]) -> list[Held]:
        """Give up all that a link has unsettled."""
        self._restore()
        for holder in holders:
            self.defaults.pop(holder, None)
        held: list[Held] = []
        for number in numbers:
            message = self.unsettled.take(number)
            if message is not None and self.unsettled.subscription is not None:
                held.append((message, self.unsettled.subscription))
        self.unsettled.tidy()
        return held

    def close(self) -> None:
        """The session has ended. A transaction may still conclude what it has retired."""
        self._fail = ignore

    def _restore(self) -> None:
        """In one go, since putting back costs as much for one delivery as for many."""
        if self._restored:
            self.unsettled.put_back(self._restored)
            self._restored = {}

    def _decode(self, state: bytes) -> Composite | None:
        if state != self._encoded:
            self._decoded = decode(state)[0] if state else None
            self._encoded = state
        return self._decoded

    def _apply(self, state: Composite | None, message: Message, holder: Subscription) -> None:
        apply_outcome(state if is_outcome(state) else self.defaults.get(holder), message, holder)

    def _settle(self, first: int, last: int, state: bytes) -> None:
        """The receiver forgets a delivery on hearing this, so its outcome must be on disk."""
        last = min(last, self.unsettled.next_tag - 1)
        self.intake.client.sync_settlements()
        self.intake.when_safe(
            functools.partial(self.channel.dispose, False, first, last, True, state)
        )

    def _settle_plainly(self, first: int, last: int, outcome: Composite) -> None:
        state = encode_composite(bare(outcome))
        if requeues(outcome):
            # 2.6.12: its tag must be free before the message is delivered again.
            self.channel.dispose(False, first, min(last, self.unsettled.next_tag - 1), True, state)
        else:
            # By the end of the read, the outcome has been applied.
            self.intake.at_flush(functools.partial(self._settle, first, last, state))

    def _forget_undecided(self, first: int, last: int) -> None:
        if last - first < len(self._undecided):
            self._undecided.difference_update(range(first, last + 1))
        else:
            self._undecided = {n for n in self._undecided if not first <= n <= last}

    def _retire(self, first: int, last: int, settled: bool, state: Composite) -> None:
        outcome: Composite | None = state["outcome"]
        taken = self.unsettled.take_by_tag(first, last) if settled or is_outcome(outcome) else {}
        if not taken:
            return
        if not settled:
            self._undecided.update(taken)
        try:
            work = self._transactions.find(state["txn_id"])
        except ParleyError as error:
            self._conclude(taken, outcome, False)
            self._fail(error)
        else:
            work.retirements.append(functools.partial(self._conclude, taken, outcome))

    def _conclude(self, taken: dict[int, Held], outcome: Composite | None, committed: bool) -> None:
        """4.4.4: a rollback leaves a delivery with its receiver, or else applies the default."""
        for number, pair in taken.items():
            message, holder = pair
            still_held = number in self._undecided and holder in self.defaults
            self._undecided.discard(number)
            if committed:
                self._apply(outcome, message, holder)
                if still_held and outcome is not None:
                    self._settle_plainly(number, number, outcome)
            elif still_held:
                self._restored[number] = pair
            elif self.defaults.get(holder) is None:
                holder.release(message, FAILED)
            else:
                self._apply(None, message, holder)
