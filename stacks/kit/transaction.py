# parleymq: compiled
"""A local transaction, for any stack. On disk it takes effect whole or not at all."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded, ParleyError, PreconditionFailed
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.consuming import Subscription
from parleymq.stacks.model.ports.publishing import COPIES, STORED, UNROUTABLE, Target
from parleymq.stacks.model.ports.sends import Committed, Send, Sends

from .deferred_settlements import DeferredSettlements

MAX_TRANSACTION_BYTES: Final = 256 * 1024 * 1024
_MESSAGE_OVERHEAD_BYTES: Final = 256
_KEY_OVERHEAD_BYTES: Final = 64
_ONE_TURN_COPIES: Final = 8192
_ONE_TURN_ACKS: Final = 4096
_SEND_COST: Final = 2
_BYTES_PER_COST: Final = 1024
_WHOLE_TURN_COST: Final = 1 << 20

Returned = Callable[[Message], None]


class Transaction:
    """Holds sends and acknowledgements, which take effect together or not at all."""

    def __init__(self, client: Client | None = None) -> None:
        """With a client it obeys the router's budgets, and must be committed by `commit_then`."""
        self.acks: list[tuple[Message, Subscription]] = []
        self.deferred: DeferredSettlements | None = None
        """A commit applies this too. Its stack then calls `finish_commit`."""
        self._sends: Final = Sends() if client is None else client.open_sends()
        self._bytes = 0
        self._copies_each = 0
        """How many queues a send reached on average, when the sends were checked."""
        self._after_commit: list[Callable[[], None]] | None = None

    def has_sends(self) -> bool:
        """Return whether it holds a message."""
        return self._bytes > 0

    def publish(
        self, target: Target, message: Message, keys: list[str], mandatory: bool = False
    ) -> None:
        """Hold a message, with any further routing keys, until the commit."""
        size = len(message.body) + len(message.properties) + _MESSAGE_OVERHEAD_BYTES
        for key in keys:
            size += len(key) + _KEY_OVERHEAD_BYTES
        target.defer(message)
        if self._bytes + size > MAX_TRANSACTION_BYTES:
            raise LimitExceeded(f"transactions are limited to {MAX_TRANSACTION_BYTES} bytes each")
        self._sends.add(Send(target, message, keys, mandatory), size)
        self._bytes += size

    def commit(self, settles_more: bool = False) -> list[Message]:
        """Apply everything now and return the unroutable messages, or raise and apply nothing.

        `settles_more` says that the caller settles deliveries in this commit, besides `acks`.
        """
        if self._sends.is_paged():
            raise PreconditionFailed("a transaction of this size needs commit_then")
        tally = self._sends.new_tally()
        for send in self._sends.latest:
            send.target.check(send.message, send.keys, tally)
        return [send.message for send in self._apply(settles_more or STORED in tally)]

    def commit_then(
        self, done: Committed, settles_more: bool = False, returned: Returned | None = None
    ) -> None:
        """Commit, over many turns if need be, and call `done` in the turn that completes it.

        After an error the caller must roll back. `returned` gets each mandatory message that no
        queue takes.
        """
        tally = self._sends.new_tally()
        try:
            fits = self._fits_one_turn(tally)
        except ParleyError as error:
            done(error)
            return
        if fits:
            for send in self._apply(settles_more or STORED in tally):
                if send.mandatory and returned is not None:
                    returned(send.message)
            done(None)
        else:
            self._after_commit = []
            ended = functools.partial(self._commit_ended, done)
            self._sends.commit(self._check_steps(), self._apply_steps(returned), ended)

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call back once no commit is under way. One that has begun cannot be rolled back."""
        if self._after_commit is None:
            callback()
        else:
            self._after_commit.append(callback)

    def rollback(self) -> list[tuple[Message, Subscription]]:
        """Discard the sends, and return the acknowledged deliveries, which are still unsettled."""
        acks = self.acks
        self.acks = []
        self._sends.clear()
        self._bytes = 0
        return acks

    def _fits_one_turn(self, tally: dict[object, int]) -> bool:
        """Return whether the transaction is small. If so, it has been checked."""
        acks = len(self.acks)
        if self.deferred is not None:
            self.deferred.prepare()
            acks += self.deferred.acks.count
            if self.deferred.has_many_others():
                return False
        if self._sends.is_paged() or acks > _ONE_TURN_ACKS:
            return False
        sends = self._sends.latest
        for send in sends:
            send.target.check(send.message, send.keys, tally)
            if tally.get(COPIES, 0) > _ONE_TURN_COPIES and len(sends) > 1:
                return False
        return True

    def _apply(self, changes_disk: bool) -> list[Send]:
        """Apply a checked transaction, and return the unroutable sends."""
        sends = self._sends.latest
        # Consumers must not see a message before the sync if a crash could undo its commit.
        deferred = self.deferred
        if deferred is not None:
            deferred.prepare()
            changes_disk = changes_disk or deferred.changes_disk
            for _ in deferred.ack_steps():
                pass
        for message, subscription in self.rollback():
            changes_disk = changes_disk or (message.stored and message.durable)
            subscription.ack(message)
        return [send for send in sends if _publish(send, changes_disk) == UNROUTABLE]

    def _check_steps(self) -> Iterator[int]:
        tally, count = self._sends.new_tally(), 0
        for send in self._sends.read():
            if send is None:
                yield _WHOLE_TURN_COST
            else:
                copies = tally.get(COPIES, 0)
                send.target.check(send.message, send.keys, tally)
                count += 1
                self._copies_each = tally.get(COPIES, 0) // count
                yield _cost(send) + tally.get(COPIES, 0) - copies

    def _apply_steps(self, returned: Returned | None) -> Iterator[int]:
        if self.deferred is not None:
            yield from self.deferred.ack_steps()
            yield from self.deferred.other_steps()
        acks, self.acks = self.acks, []
        acks.reverse()
        while acks:
            message, subscription = acks.pop()
            subscription.ack(message)
            yield 1
        for send in self._sends.read_once():
            if send is None:
                yield _WHOLE_TURN_COST
                continue
            outcome = UNROUTABLE
            # Its destination may have gone since the check, and with it the right to send there.
            with contextlib.suppress(ParleyError):
                outcome = _publish(send, True)
            if outcome == UNROUTABLE and send.mandatory and returned is not None:
                returned(send.message)
            yield _cost(send) + self._copies_each

    def _commit_ended(self, done: Committed, error: ParleyError | None) -> None:
        callbacks, self._after_commit = self._after_commit or [], None
        if error is None:
            self.rollback()
        try:
            done(error)
        finally:
            for callback in callbacks:
                callback()


def _publish(send: Send, is_hidden: bool) -> int:
    message, target = send.message, send.target
    message.uncommitted, message.admitted = is_hidden, True
    return target.publish_also(message, send.keys) if send.keys else target.publish(message)


def _cost(send: Send) -> int:
    return _SEND_COST + len(send.message.body) // _BYTES_PER_COST
