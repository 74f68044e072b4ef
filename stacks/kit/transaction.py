# parleymq: compiled
"""A local transaction, for any stack. It is applied within one turn, and so in one commit."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Subscription
from parleymq.stacks.model.ports.publishing import STORED, UNROUTABLE, Target

from .budget import Budget
from .deferred_settlements import DeferredSettlements

MAX_TRANSACTION_BYTES: Final = 256 * 1024 * 1024
_MESSAGE_OVERHEAD_BYTES: Final = 256
_KEY_OVERHEAD_BYTES: Final = 64


def transaction_budget() -> Budget:
    return Budget(MAX_TRANSACTION_BYTES, "transactions")


class Transaction:
    def __init__(self, budget: Budget | None = None) -> None:
        """One connection's transactions share a budget. Each must commit or roll back."""
        self._budget = transaction_budget() if budget is None else budget
        self.acks: list[tuple[Message, Subscription]] = []
        self.deferred: DeferredSettlements | None = None
        """A commit applies the acks of this too. The rest of it is left to its stack."""
        self._sends: list[tuple[Target, Message, list[str]]] = []
        self._bytes = 0

    def has_sends(self) -> bool:
        return bool(self._sends)

    def publish(self, target: Target, message: Message, keys: list[str]) -> None:
        """Hold a message, with any further routing keys, until the commit."""
        size = len(message.body) + len(message.properties) + _MESSAGE_OVERHEAD_BYTES
        for key in keys:
            size += len(key) + _KEY_OVERHEAD_BYTES
        target.defer(message)
        self._budget.spend(size)
        self._bytes += size
        self._sends.append((target, message, keys))

    def commit(self, settles_more: bool = False) -> list[Message]:
        """Apply everything and return the unroutable messages, or raise and apply nothing.

        `settles_more` says that the caller settles deliveries in this commit, besides `acks`.
        """
        tally: dict[object, int] = {}
        for target, message, keys in self._sends:
            target.check(message, keys, tally)
        sends = self._sends
        # Consumers must not see a message before the sync if a crash could undo its commit.
        changes_disk = settles_more or STORED in tally
        deferred = self.deferred
        if deferred is not None:
            deferred.prepare()
            changes_disk = changes_disk or deferred.changes_disk
            for _ in deferred.ack_steps():
                pass
        for message, subscription in self.rollback():
            changes_disk = changes_disk or (message.stored and message.durable)
            subscription.ack(message)
        unroutable = []
        for target, message, keys in sends:
            message.uncommitted, message.admitted = changes_disk, True
            outcome = target.publish_also(message, keys) if keys else target.publish(message)
            if outcome == UNROUTABLE:
                unroutable.append(message)
        return unroutable

    def rollback(self) -> list[tuple[Message, Subscription]]:
        """Discard the sends, and return the acknowledged deliveries, which are still unsettled."""
        acks = self.acks
        self.acks = []
        self._sends = []
        self._budget.refund(self._bytes)
        self._bytes = 0
        return acks
