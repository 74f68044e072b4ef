# parleymq: compiled
"""A session's transaction. Its messages stay here until the commit, and then go in one write.

So a transaction costs one round trip, and one that has only sent outlives a broken connection.
"""

from __future__ import annotations

from typing import Final

from parleymq.stacks.kit.transaction import MAX_TRANSACTION_BYTES
from parleymq.stacks.model.errors import LimitExceeded, ParleyError, PreconditionFailed
from parleymq.stacks.model.message import Message
from parleymq.stacks.smqp.engine.conversation import SmqpConversation
from parleymq.stacks.smqp.engine.errors import RolledBack
from parleymq.stacks.smqp.engine.receiver import SmqpReceiver
from parleymq.stacks.smqp.engine.requests import ClientRequest

from .steps import Steps, Wait, answer, sender_waits

_MESSAGE_OVERHEAD_BYTES: Final = 256


class _Uncommitted:
    """The sends and receipts since the last commit or rollback."""

    def __init__(self) -> None:
        self.sends: list[tuple[int, Message]] = []
        self.size = 0
        self.received_in = 0
        """The epoch of the connection that delivered the first message; 0 if none was received."""
        self.receivers: dict[SmqpReceiver, None] = {}


class TransactionCore:
    def __init__(self, conversation: SmqpConversation, session: int) -> None:
        self.closed = False
        self._conversation = conversation
        self._session = session
        self._work = _Uncommitted()
        self._is_committing = False
        self._commit: ClientRequest | None = None
        self._closed_producers: list[int] = []

    def hold(self, producer: int, message: Message) -> None:
        work = self._work
        size = work.size + len(message.body) + len(message.properties) + _MESSAGE_OVERHEAD_BYTES
        if size > MAX_TRANSACTION_BYTES:
            raise LimitExceeded(f"a transaction is limited to {MAX_TRANSACTION_BYTES} bytes")
        work.size = size
        work.sends.append((producer, message))

    def took_from(self, receiver: SmqpReceiver) -> None:
        work = self._work
        work.receivers[receiver] = None
        if not work.received_in:
            work.received_in = self._conversation.connected_epoch

    def close_producer(self, producer: int) -> None:
        """Close a producer once its messages are committed; the router needs it until then."""
        self._closed_producers.append(producer)
        self._close_unused_producers()

    def is_idle(self) -> bool:
        """Whether no commit is under way. The router remembers only one commit per session."""
        return not self._is_committing and (self._commit is None or self._commit.done())

    def commit(self) -> Steps[None]:
        yield Wait(self.is_idle)
        self._is_committing = True
        try:
            yield from sender_waits(self._conversation, lambda: self._may_send(self._work))
            work, self._work = self._work, _Uncommitted()
            yield from self._commit_work(work)
        finally:
            self._is_committing = False
            self._close_unused_producers()

    def rollback(self) -> Steps[None]:
        yield Wait(self.is_idle)
        work, self._work = self._work, _Uncommitted()
        self._close_unused_producers()
        yield from self._return_received(work)

    def _may_send(self, work: _Uncommitted) -> bool:
        conversation = self._conversation
        return conversation.up and not (work.sends and conversation.blocked_by)

    def _commit_work(self, work: _Uncommitted) -> Steps[None]:
        conversation = self._conversation
        crashes = conversation.crashes
        while True:
            error: ParleyError | None = None
            try:
                request = self._commit = self._write(work, conversation.crashes != crashes)
            except ParleyError as problem:
                error = problem
            else:
                yield Wait(request.done)
                error = request.error
            if error is None:
                return
            if work.received_in or not isinstance(error, RolledBack):
                if conversation.error is None:
                    yield from self._return_received(work)
                raise error
            yield Wait(lambda: self._may_send(work))

    def _write(self, work: _Uncommitted, after_crash: bool) -> ClientRequest:
        conversation = self._conversation
        if self.closed:
            raise PreconditionFailed("the session was closed, which rolled its transaction back")
        if work.received_in not in (0, conversation.connected_epoch):
            raise RolledBack("the connection broke, so the messages that were received went back")
        for _, message in work.sends:
            conversation.check_message(message)
        writer = conversation.writer()
        now_ms = writer.wire.now_ms()
        for producer, message in work.sends:
            message.deliveries = int(after_crash)
            writer.follow_clock(message, now_ms)
            writer.publish(producer, 0, message, now_ms)
        for receiver in work.receivers:
            receiver.ack_taken()
        return conversation.request("commit", {"session": self._session})

    def _return_received(self, work: _Uncommitted) -> Steps[None]:
        conversation = self._conversation
        if conversation.up and work.received_in and not self.closed:
            # The consumers stop first, so that the messages are redelivered in order.
            for receiver in work.receivers:
                conversation.recover(receiver)
            yield from answer(conversation.request("rollback", {"session": self._session}))

    def _close_unused_producers(self) -> None:
        if not self._work.sends and not self._is_committing and self._conversation.error is None:
            while self._closed_producers:
                producer = self._closed_producers.pop()
                self._conversation.request("close_producer", {"producer": producer})
