# parleymq: compiled
"""A producer, and the sending of one call's messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.replies import NAMING_QUEUE
from parleymq.stacks.smqp.engine.conversation import SmqpConversation
from parleymq.stacks.smqp.engine.errors import OutcomeUnknown
from parleymq.stacks.smqp.engine.send_window import Receipt

from .outgoing import Outgoing, Template
from .steps import Steps, Wait, answer, closed, sender_waits, text
from .transaction import TransactionCore


class ProducerCore:
    def __init__(
        self,
        conversation: SmqpConversation,
        session: int,
        destination: str,
        transaction: TransactionCore | None,
        siblings: dict[int, ProducerCore],
    ) -> None:
        self.conversation = conversation
        self.destination = text(destination, "the destination")
        self.transaction = transaction
        self.number = conversation.new_number()
        self.closed = False
        self.users = 0
        """How many calls are using this producer, if it is in its session's cache."""
        self._plain = Template({})
        self._siblings = siblings
        fields = {"session": session, "producer": self.number, "destination": destination}
        self.opening = conversation.request("open_producer", fields)
        siblings[self.number] = self

    def opened(self) -> Steps[None]:
        """Wait for the router's answer.

        It may have to store the queue first, which blocks while an HA group has too few copies.
        """
        if self.destination != NAMING_QUEUE:
            yield from sender_waits(self.conversation, self.opening.done)
        yield from answer(self.opening)

    def check_open(self) -> None:
        self.conversation.check_open()
        if self.closed:
            raise PreconditionFailed("the producer is closed")

    def begin(self, options: Mapping[str, Any]) -> PendingSend:
        self.check_open()
        return PendingSend(self, Template(options) if options else self._plain)

    def send(self, body: Any, options: Mapping[str, Any]) -> Steps[None]:
        if options and isinstance(body, Outgoing):
            for name, value in options.items():
                if body.options.get(name) != value:
                    raise TypeError(f"an Outgoing has its own options, so give {name} to it")
        sending = self.begin(options)
        while not sending.add(body):
            yield from sending.make_room()
        yield from sending.finish()

    def close(self) -> Steps[None]:
        if self.leave():
            request = self.conversation.request("close_producer", {"producer": self.number})
            yield from closed(self.conversation, request)

    def discard(self) -> None:
        """Close the producer without waiting."""
        if self.leave():
            self.conversation.request("close_producer", {"producer": self.number})

    def leave(self) -> bool:
        """Mark the producer as closed. Returns True if the caller must tell the router now."""
        if self.closed or self.conversation.error is not None:
            return False
        self.closed = True
        del self._siblings[self.number]
        if self.transaction is not None:
            self.transaction.close_producer(self.number)
        return self.transaction is None


def each_body(bodies: Iterable[Any]) -> Iterable[Any]:
    if isinstance(bodies, str | bytes | dict):
        raise TypeError("send_many takes an iterable of bodies; for one body, use send")
    return bodies


class PendingSend:
    """One call's messages, from the first being added until the last is confirmed."""

    def __init__(self, producer: ProducerCore, template: Template) -> None:
        self.count = 0
        self.receipt = Receipt(producer.number)
        self._producer = producer
        self._conversation = producer.conversation
        self._transaction = producer.transaction
        self._template = template
        self._is_never_blocked = producer.destination == NAMING_QUEUE

    def add(self, body: Any) -> bool:
        """Add a message, or return False if the caller must run `make_room` first."""
        conversation, transaction = self._conversation, self._transaction
        if self._producer.closed or self.receipt.failed():
            return False
        if transaction is None and not conversation.may_publish(self._is_never_blocked):
            return False
        template = self._template
        if isinstance(body, Outgoing):
            template, body = body.template, body.body
        now_ms = conversation.writer().wire.now_ms() if template.ttl_ms or template.delay_ms else 0
        message: Message = template.message(body, now_ms)
        if now_ms:
            conversation.writer().follow_clock(message, now_ms)
        conversation.check_message(message)
        if transaction is None:
            conversation.publish(message, self.receipt, now_ms)
        else:
            transaction.hold(self.receipt.producer, message)
        self.count += 1
        return True

    def make_room(self) -> Steps[None]:
        yield from sender_waits(self._conversation, self._can_continue)
        if self.receipt.failed():
            yield from self.finish()
        self._producer.check_open()

    def finish(self) -> Steps[None]:
        receipt = self.receipt
        if self._is_never_blocked:
            yield Wait(receipt.done)
        else:
            yield from sender_waits(self._conversation, receipt.done)
        if receipt.unknown:
            which = (
                "the message" if self.count == 1 else f"{receipt.unknown} of {self.count} messages"
            )
            raise OutcomeUnknown(f"it is unknown whether {which} arrived: {receipt.doubt}")
        refusal = receipt.refusal
        if refusal is not None and self.count == 1:
            raise refusal
        if refusal is not None:
            problem = f"{receipt.refused} of {self.count} messages were refused"
            raise type(refusal)(f"{problem}: {refusal}")

    def _can_continue(self) -> bool:
        has_room = self._conversation.may_publish(self._is_never_blocked)
        return has_room or self.receipt.failed() or self._producer.closed
