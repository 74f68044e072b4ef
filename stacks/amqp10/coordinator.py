"""The link on which a client declares and discharges transactions (4.2, 4.3)."""

import functools
from typing import Final

from parleymq.stacks.model.errors import ParleyError, ProtocolError, Unsupported
from parleymq.stacks.model.formats.amqp10.sections import VALUE, read_sections

from .conditions import ILLEGAL_STATE, TRANSACTION_ROLLBACK, UNKNOWN_TRANSACTION, ConditionError
from .incoming_link import IncomingLink, IncomingLinks
from .links import Delivery
from .outcomes import ACCEPTED
from .performatives import encode, from_value
from .transactions import LocalTransaction

CAPABILITIES: Final = (
    "amqp:local-transactions",
    "amqp:multi-txns-per-ssn",
    "amqp:multi-ssns-per-txn",
)


class Coordinator(IncomingLink):
    def __init__(self, incoming_links: IncomingLinks, handle: int) -> None:
        super().__init__(incoming_links, handle)
        self._transactions = incoming_links.transactions
        self._declared: set[bytes] = set()
        self._committing: set[LocalTransaction] = set()

    def process(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        if delivery.settled:
            raise ConditionError(ILLEGAL_STATE, "a declare or a discharge must be sent unsettled")
        request = from_value(read_sections(data[start:end]).get(VALUE))
        if request.name == "discharge":
            self._discharge(delivery, request["txn_id"], bool(request["fail"]))
        elif request.name != "declare":
            raise ProtocolError(f"a coordinator takes declare and discharge, not {request.name}")
        elif request["global_id"] is not None:
            raise Unsupported("distributed transactions are not supported")
        else:
            name = self._transactions.declare().name
            self._declared.add(name)
            self.answer(delivery, encode("declared", txn_id=name))

    def stop(self, closed: bool, lost: bool) -> None:
        super().stop(closed, lost)
        for transaction in [*map(self._transactions.take, self._declared), *self._committing]:
            transaction.end(False)
        self._declared.clear()
        self._committing.clear()

    def _discharge(self, delivery: Delivery, name: bytes, fail: bool) -> None:
        if name not in self._declared:
            raise ConditionError(
                UNKNOWN_TRANSACTION, f"this link has no transaction {name[:32].hex()}"
            )
        unfinished = self.context.size_limits.unfinished
        if not fail and any(self._transactions.name_in(d.state) == name for d in unfinished):
            # 4.4.1: the link must detach, which rolls the transaction back.
            self.fail(
                ConditionError(TRANSACTION_ROLLBACK, "a message of the transaction is unfinished")
            )
            return
        self._declared.remove(name)
        transaction = self._transactions.take(name)
        if fail:
            transaction.end(False)
            self.answer(delivery, ACCEPTED)
            return
        self._committing.add(transaction)
        if transaction.has_sends() and self.context.parking.is_blocked():
            self.postpone(delivery, functools.partial(self._commit, delivery, transaction), 0)
        else:
            self._commit(delivery, transaction)

    def _commit(self, delivery: Delivery, transaction: LocalTransaction) -> None:
        if transaction in self._committing:
            self._committing.remove(transaction)
            self.context.begin_commit()
            transaction.commit(functools.partial(self._committed, delivery))

    def _committed(self, delivery: Delivery, error: ParleyError | None) -> None:
        self.context.parking.is_halted = False
        if error is None:
            self.context.client.sync_settlements()
            self.answer(delivery, ACCEPTED)
        else:
            self.refuse(delivery, error)
        self.context.flush()
        self.context.unpark()
