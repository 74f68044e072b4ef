# parleymq: compiled
"""Chooses the next message for a session's listeners, which are called one at a time."""

from __future__ import annotations

import functools
import logging
from collections import deque
from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.smqp.engine.conversation import Conversation

from .consumer import ConsumerCore
from .received import Received
from .steps import Steps, Wait
from .transaction import TransactionCore

log: Final = logging.getLogger("parleymq.client")


class Listening:
    def __init__(self, consumer: ConsumerCore, listener: Any) -> None:
        self.consumer = consumer
        self.listener = listener
        self.is_due = False
        self.has_left = False


class Listeners:
    """One thread or task calls them. It starts with the first listener, and ends with the last."""

    def __init__(self, conversation: Conversation, transaction: TransactionCore | None) -> None:
        self._conversation = conversation
        self._transaction = transaction
        self._all: dict[ConsumerCore, Listening] = {}
        self._due: deque[Listening] = deque()
        self._is_running = False
        self._is_stopped = False
        self._error: BaseException | None = None
        self._serving: Listening | None = None
        self._caller: object = None

    def add(self, consumer: ConsumerCore, listener: Any) -> bool:
        """True if the thread or task is to be started."""
        listening = self._all[consumer] = Listening(consumer, listener)
        consumer.receiver.on_ready = functools.partial(self._line_up, listening)
        self._line_up(listening)
        was_running, self._is_running = self._is_running, True
        return not was_running

    def take(self) -> tuple[Listening, Message] | None:
        """The next call to make, if a message is at hand. The one before it has returned."""
        self._serving = None
        while self._due and not self._have_ended():
            listening = self._due.popleft()
            listening.is_due = False
            if listening.has_left:
                continue
            receiver = listening.consumer.receiver
            message = listening.consumer.take()
            if message is not None:
                if receiver.ready():
                    self._line_up(listening)
                self._serving = listening
                return listening, message
            if receiver.error is not None:
                self._remove(listening.consumer)
                self._note(receiver.error)
        return None

    def next(self, caller: object) -> Steps[tuple[Listening, Message] | None]:
        """Like `take`, but it waits. None is the end of the thread or task."""
        self._caller = caller
        while (call := self.take()) is None:
            if self._have_ended():
                if self._conversation.error is not None and not self._conversation.closing:
                    self._note(self._conversation.error)
                self._is_running = False
                break
            yield Wait(lambda: bool(self._due) or self._have_ended())
        return call

    def succeeded(self, consumer: ConsumerCore, message: Received) -> None:
        if self._conversation.error is None and not consumer.closed and not message.settled:
            consumer.ack(message.raw)

    def failed(
        self, consumer: ConsumerCore, message: Received, error: BaseException
    ) -> Steps[None]:
        log.error("a listener failed on a message from %r", message.destination, exc_info=error)
        if self._conversation.error is not None or consumer.closed:
            return
        if self._transaction is None:
            if not message.settled:
                consumer.release(message.raw)
            return
        try:
            yield from self._transaction.rollback()
        except ConnectionError as lost:
            self._error = self._error or lost

    def abort(self, error: BaseException) -> None:
        """A listener called `sys.exit`, say. Its message stays unsettled, and `join` raises."""
        self._is_stopped = True
        self._error = self._error or error

    def stop(self, consumer: ConsumerCore | None, caller: object) -> Wait:
        """Make no more calls for one consumer, or for any, and wait for one that is running."""
        if consumer is None:
            self._is_stopped = True
        else:
            self._remove(consumer)
        serving = self._serving
        is_apart = serving is None or consumer not in (None, serving.consumer)
        is_free = is_apart or caller == self._caller
        return Wait(
            lambda: is_free or self._serving is not serving or self._conversation.error is not None
        )

    def join(self, timeout: float | None) -> Steps[bool]:
        conversation = self._conversation
        yield Wait(lambda: not self._is_running or conversation.error is not None, timeout)
        error = self._error or (None if conversation.closing else conversation.error)
        if error is not None:
            raise error
        return not self._is_running or conversation.closing

    def _have_ended(self) -> bool:
        return self._is_stopped or not self._all or self._conversation.error is not None

    def _line_up(self, listening: Listening) -> None:
        if not listening.is_due:
            listening.is_due = True
            self._due.append(listening)

    def _remove(self, consumer: ConsumerCore) -> None:
        if consumer in self._all:
            self._all.pop(consumer).has_left = True
            consumer.receiver.on_ready = None

    def _note(self, error: Exception) -> None:
        self._error = self._error or error
        log.error("a listener has stopped: %s", error)
