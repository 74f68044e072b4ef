# parleymq: compiled
"""A consumer or a browser: takes prefetched messages, and settles them."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.view import DATA
from parleymq.stacks.model.message import Message
from parleymq.stacks.smqp.engine.conversation import SmqpConversation
from parleymq.stacks.smqp.engine.features import REJECT
from parleymq.stacks.smqp.engine.receiver import SmqpReceiver
from parleymq.stacks.smqp.engine.requests import ClientRequest

from .options import CheckedConsumeOptions
from .steps import Steps, Wait, closed, text
from .transaction import TransactionCore

_MAX_REASON_CHARACTERS: Final = 4096


class ConsumerCore:
    def __init__(
        self,
        conversation: SmqpConversation,
        session: int,
        options: CheckedConsumeOptions,
        transaction: TransactionCore | None,
        siblings: dict[int, ConsumerCore],
    ) -> None:
        number = conversation.new_number()
        fields = {"session": session, "consumer": number, **options.fields}
        self.opening = conversation.request("open_consumer", fields, options.needs())
        self.conversation = conversation
        self.receiver = SmqpReceiver(
            conversation.writer(), number, options.prefetch, not fields["no_ack"], fields["browse"]
        )
        self.acks_on_receipt: bool = options.acknowledge == "auto"
        self.closed = False
        self.last_properties = (b"", DATA)
        """The latest message's packed properties and body kind. Most messages repeat them."""
        self._transaction = transaction if self.receiver.acknowledged else None
        self._siblings = siblings
        self.opening.then = self._start
        conversation.receivers[number] = self.receiver
        siblings[number] = self

    def take(self) -> Message | None:
        """The next prefetched message."""
        if self.closed or self.conversation.error is not None:
            if self.closed and self.receiver.browsed:
                return None
            self.check_open()
        message = self.receiver.take()
        if self._transaction is not None and message is not None:
            self._transaction.took_from(self.receiver)
        return message

    def is_ready(self) -> bool:
        return self.closed or self.receiver.ready()

    def next(self, timeout: float | None) -> Steps[Message | None]:
        yield Wait(self.is_ready, timeout)
        message = None if self.closed else self.take()
        if message is None and not self.closed:
            if self.receiver.error is not None:
                raise self.receiver.error
            if self.receiver.browsed:
                self.discard()
        return message

    def ack(self, message: Message) -> None:
        if self.closed or self.conversation.error is not None:
            self.check_open()
        if self._transaction is None:
            self.receiver.ack(message.id)

    def release(self, message: Message) -> None:
        self.check_open()
        self.receiver.release(message.id)

    def reject(self, message: Message, reason: str) -> None:
        self.check_open()
        self.conversation.require(REJECT)
        self.receiver.reject(message.id, text(reason, "the reason")[:_MAX_REASON_CHARACTERS])

    def has_granted(self) -> bool:
        """Whether credit was written since the last call. It should be sent at once."""
        granted = self.receiver.granted
        self.receiver.granted = False
        return granted

    def check_open(self) -> None:
        self.conversation.check_open()
        if self.closed:
            raise PreconditionFailed(
                "the consumer is closed; its unacknowledged messages went back"
            )

    def discard(self) -> ClientRequest | None:
        """Close the consumer without waiting. What it received in a transaction stays in that."""
        conversation, receiver = self.conversation, self.receiver
        if self.closed or conversation.error is not None:
            return None
        self.closed = True
        del conversation.receivers[receiver.number], self._siblings[receiver.number]
        if self._transaction is not None:
            receiver.ack_taken()
        fields = {"consumer": receiver.number, "seen": receiver.seen_tag()}
        return conversation.request("close_consumer", fields)

    def close(self) -> Steps[None]:
        request = self.discard()
        if request is not None:
            yield from closed(self.conversation, request)

    def _start(self) -> None:
        if not self.closed:
            self.receiver.start(self.conversation.writer())
