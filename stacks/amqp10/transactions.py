"""A connection's local transactions (part 4). Any of its sessions can work in any of them."""

import functools
from typing import Any, Final

from parleymq.stacks.kit.deferred_settlements import DeferredSettlements
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.kit.unsettled import Action
from parleymq.stacks.model.errors import LimitExceeded, ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.consuming import Subscription
from parleymq.stacks.model.ports.publishing import Target
from parleymq.stacks.model.ports.sends import Committed

from .conditions import TRANSACTION_ROLLBACK, UNKNOWN_TRANSACTION, ConditionError
from .connection_context import ConnectionContext
from .performatives import decode, encode, error_field, make

MAX_TRANSACTIONS: Final = 2048


def _retire(
    committed: bool, message: Message, subscription: Subscription, id: int, note: Any
) -> None:
    deliveries, state = note
    deliveries.complete_retirement(message, subscription, id, state, committed)


_COMMITTED: Final = functools.partial(_retire, True)
_ROLLED_BACK: Final = functools.partial(_retire, False)


class LocalTransaction:
    """One transaction. A refused send makes it rollback-only, so it never commits in part."""

    def __init__(self, name: bytes, client: Client) -> None:
        self.name = name
        self.accepted = encode("transactional-state", txn_id=name, outcome=make("accepted"))
        self._sends = Transaction(client)
        self._failure: str | None = None
        """Why it is rollback-only. The error itself would refer back here by its traceback."""

    def has_sends(self) -> bool:
        return self._sends.has_sends()

    def publish(self, target: Target, message: Message, cc_keys: list[str]) -> None:
        self._sends.publish(target, message, cc_keys)

    def retiring(
        self, context: ConnectionContext, accepts: bool, note: tuple[Any, bytes]
    ) -> Action:
        """Return the action that retires deliveries (4.4.2).

        The note is their session's `OutgoingDeliveries`, and the state that the receiver gave.
        """
        if self._sends.deferred is None:
            settlements = context.client.settlements
            self._sends.deferred = DeferredSettlements(settlements, _COMMITTED, _COMMITTED)
        return self._sends.deferred.deferring(accepts, note)

    def refuse(self, error: ParleyError) -> bytes:
        if self._failure is None:
            self._failure = str(error)
        outcome = make("rejected", error=error_field(error))
        return encode("transactional-state", txn_id=self.name, outcome=outcome)

    def commit(self, done: Committed) -> None:
        """After an error, the transaction has been rolled back."""
        ended = functools.partial(self._commit_ended, done)
        if self._failure is None:
            self._sends.commit_then(ended, self._sends.deferred is not None)
        else:
            ended(ParleyError(self._failure))

    def _commit_ended(self, done: Committed, error: ParleyError | None) -> None:
        self.end(error is None)
        done(error and ConditionError(TRANSACTION_ROLLBACK, f"rolled back: {error}"))

    def end(self, committed: bool) -> None:
        self._sends.rollback()
        deferred = self._sends.deferred
        if deferred is None:
            return
        if committed:
            deferred.finish_commit()
        else:
            deferred.roll_back(_ROLLED_BACK)


class Transactions:
    """The open transactions of one connection, by txn-id."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._open: dict[bytes, LocalTransaction] = {}
        self._declared = 0
        self._state = b""
        self._named: bytes | None = None

    def declare(self) -> LocalTransaction:
        if len(self._open) >= MAX_TRANSACTIONS:
            raise LimitExceeded(f"a connection is limited to {MAX_TRANSACTIONS} transactions")
        self._declared += 1
        name = self._declared.to_bytes(8, "big")
        transaction = self._open[name] = LocalTransaction(name, self._client)
        return transaction

    def find(self, name: bytes) -> LocalTransaction:
        if name not in self._open:
            raise ConditionError(UNKNOWN_TRANSACTION, f"no transaction {name[:32].hex()} is open")
        return self._open[name]

    def take(self, name: bytes) -> LocalTransaction:
        """Remove a transaction, so that it takes no more work. The caller commits or ends it."""
        return self._open.pop(self.find(name).name)

    def named_by(self, state: bytes) -> LocalTransaction | None:
        name = self.name_in(state)
        return None if name is None else self.find(name)

    def name_in(self, state: bytes) -> bytes | None:
        if state != self._state:
            fields = decode(state)[0].fields if state else {}
            self._state, self._named = state, fields.get("txn_id")
        return self._named

    def mark_rollback_only(self, state: bytes) -> None:
        """Keep a transaction from committing without a message that was sent in it (4.4.4)."""
        try:
            transaction = self.named_by(state)
        except ParleyError:
            return  # It names no transaction that could still commit.
        if transaction is not None:
            transaction.refuse(ParleyError("a message was sent on a link that ended"))
