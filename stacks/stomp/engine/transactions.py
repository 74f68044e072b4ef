"""The open transactions of one connection, by their names."""

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.deferred_settlements import DeferredSettlements
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.model.errors import LimitExceeded, ParleyError, ProtocolError
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.sends import Committed

from .frames import Frame
from .subscribers import Subscribers, apply_nack

MAX_TRANSACTIONS: Final = 16


class Transactions:
    def __init__(self, client: Client, subscribers: Subscribers) -> None:
        self.open: dict[str, Transaction] = {}
        self.committing: Transaction | None = None
        """The transaction whose commit takes several turns."""
        self._client = client
        self._subscribers = subscribers

    def begin(self, frame: Frame) -> None:
        name = frame.require("transaction")
        if name in self.open:
            raise ProtocolError(f"the transaction {name[:100]!r} has already begun")
        if len(self.open) >= MAX_TRANSACTIONS:
            raise LimitExceeded(f"a connection is limited to {MAX_TRANSACTIONS} open transactions")
        transaction = self.open[name] = Transaction(self._client)
        transaction.deferred = DeferredSettlements(self._client.settlements, apply_nack)

    def of(self, frame: Frame) -> Transaction:
        name = frame.require("transaction")
        if name not in self.open:
            raise ProtocolError(f"there is no transaction {name[:100]!r}")
        return self.open[name]

    def commit(self, frame: Frame, done: Committed) -> None:
        transaction = self.committing = self._take(frame)
        transaction.commit_then(functools.partial(self._committed, transaction, done))

    def abort(self, frame: Frame) -> None:
        self._roll_back(self._take(frame))

    def close(self, then: Callable[[], None]) -> None:
        """Abort the open ones, and call back once no commit is under way."""
        while self.open:
            self._roll_back(self.open.popitem()[1])
        if self.committing is None:
            then()
        else:
            self.committing.after_commit(then)

    def _take(self, frame: Frame) -> Transaction:
        transaction = self.of(frame)
        del self.open[frame.headers["transaction"]]
        return transaction

    def _committed(
        self, transaction: Transaction, done: Committed, error: ParleyError | None
    ) -> None:
        self.committing = None
        if error is not None:
            self._roll_back(transaction)
        elif transaction.deferred is not None:
            transaction.deferred.finish_commit()
        done(error)

    def _roll_back(self, transaction: Transaction) -> None:
        transaction.rollback()
        if transaction.deferred is not None:
            transaction.deferred.roll_back(self._subscribers.put_back)
