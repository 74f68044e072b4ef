# parleymq: compiled
"""Chooses the next message for a session's listeners, which are called one at a time."""

from __future__ import annotations

import logging
from collections import deque
from typing import Any, Final

from parleymq.stacks.kit.messaging.conversation import Conversation
from parleymq.stacks.model.message import Message

from .consumer import ConsumerCore
from .message import Received
from .steps import Steps, Wait
from .transaction import TransactionCore

log: Final = logging.getLogger("parleymq.client")


class Listeners:
    """One thread or task calls them. It starts with the first listener, and ends with the last."""

    def __init__(self, conversation: Conversation, transaction: TransactionCore | None) -> None:
        self.running = False
        self.stopping = False
        self._conversation = conversation
        self._transaction = transaction
        self._turns: deque[tuple[ConsumerCore, Any]] = deque()
        self._error: Exception | None = None
        self._serving: ConsumerCore | None = None
        self._caller: object = None

    def add(self, consumer: ConsumerCore, listener: Any) -> bool:
        """True if the thread or task is to be started."""
        self._turns.append((consumer, listener))
        was_running, self.running = self.running, True
        return not was_running

    def next(self, caller: object) -> Steps[tuple[ConsumerCore, Any, Message] | None]:
        """A consumer, its listener and a message; or None at the end."""
        self._serving, self._caller = None, caller
        turns = self._turns
        while turns and not self.stopping and self._conversation.error is None:
            yield Wait(self._turn_to_ready)
            consumer, listener = turns[0]
            if self.stopping or self._conversation.error is not None:
                break
            message = None if consumer.leaving else consumer.take()
            if message is not None:
                self._serving = consumer
                turns.rotate(-1)
                return consumer, listener, message
            turns.popleft()
            if not consumer.leaving:
                self._note(consumer.receiver.error)
        if not self.stopping:
            self._note(self._conversation.error)
        self.running = False
        return None

    def succeeded(self, consumer: ConsumerCore, message: Received) -> None:
        if self._conversation.error is None and not consumer.closed and not message.settled:
            consumer.ack(message.raw)

    def failed(self, consumer: ConsumerCore, message: Received, error: Exception) -> Steps[None]:
        log.error("a listener failed on a message from %r", message.destination, exc_info=error)
        if self._conversation.error is not None or consumer.closed:
            return
        if self._transaction is not None:
            yield from self._transaction.rollback()
        elif not message.settled:
            consumer.release(message.raw)

    def leave_alone(self, consumer: ConsumerCore | None, caller: object) -> Wait:
        """Stop calling for one consumer, or for all, and wait for a call that is running."""
        if consumer is None:
            self.stopping = True
        else:
            consumer.leaving = True
        return Wait(
            lambda: (
                self._serving is None
                or caller == self._caller
                or (consumer is not None and consumer is not self._serving)
                or self._conversation.error is not None
            )
        )

    def join(self, timeout: float | None) -> Steps[bool]:
        yield Wait(lambda: not self.running or self._conversation.error is not None, timeout)
        error = self._error or (None if self.stopping else self._conversation.error)
        if error is not None:
            raise error
        return not self.running or self.stopping

    def _turn_to_ready(self) -> bool:
        if self.stopping or self._conversation.error is not None:
            return True
        turns = self._turns
        for _ in range(len(turns)):
            if turns[0][0].leaving or turns[0][0].receiver.ready():
                return True
            turns.rotate(-1)
        return False

    def _note(self, error: Exception | None) -> None:
        if error is not None:
            self._error = self._error or error
            log.error("a listener has stopped: %s", error)
