# parleymq: compiled
"""Chooses the next message for a session's listeners, which are called one at a time."""

from __future__ import annotations

import functools
import logging
from collections import deque
from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.smqp.engine.conversation import SmqpConversation

from .consumer import ConsumerCore
from .received import Received
from .steps import Steps, Wait
from .transaction import TransactionCore

log: Final = logging.getLogger("parleymq.client")


class ListenerEntry:
    def __init__(self, consumer: ConsumerCore, listener: Any) -> None:
        self.consumer = consumer
        self.listener = listener
        self.is_due = False
        self.is_removed = False


class Listeners:
    """A session's listeners.

    One thread or task calls them all; it starts with the first listener and ends with the last.
    """

    def __init__(self, conversation: SmqpConversation, transaction: TransactionCore | None) -> None:
        self._conversation = conversation
        self._transaction = transaction
        self._all: dict[ConsumerCore, ListenerEntry] = {}
        self._due: deque[ListenerEntry] = deque()
        self._is_running = False
        self._is_stopped = False
        self._error: BaseException | None = None
        self._in_call: ListenerEntry | None = None
        self._caller: object = None

    def add(self, consumer: ConsumerCore, listener: Any) -> bool:
        """Register a listener. Returns True if the caller must start the thread or task."""
        entry = self._all[consumer] = ListenerEntry(consumer, listener)
        consumer.receiver.on_ready = functools.partial(self._schedule, entry)
        self._schedule(entry)
        was_running, self._is_running = self._is_running, True
        return not was_running

    def take(self) -> tuple[ListenerEntry, Message] | None:
        """Mark the previous call as returned, and give the next one if a message is ready."""
        self._in_call = None
        while self._due and not self._have_ended():
            entry = self._due.popleft()
            entry.is_due = False
            if entry.is_removed:
                continue
            receiver = entry.consumer.receiver
            message = entry.consumer.take()
            if message is not None:
                if receiver.ready():
                    self._schedule(entry)
                self._in_call = entry
                return entry, message
            if receiver.error is not None:
                self._remove(entry.consumer)
                self._record_error(receiver.error)
        return None

    def next(self, caller: object) -> Steps[tuple[ListenerEntry, Message] | None]:
        """Like `take`, but wait for a message. None tells the thread or task to end."""
        self._caller = caller
        while (call := self.take()) is None:
            if self._have_ended():
                if self._conversation.error is not None and not self._conversation.closing:
                    self._record_error(self._conversation.error)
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
        """Stop all listeners, since one called `sys.exit` or the like.

        Its message stays unsettled, and `join` raises the error.
        """
        self._is_stopped = True
        self._error = self._error or error

    def stop(self, consumer: ConsumerCore | None, caller: object) -> Wait:
        """Make no more calls for one consumer, or for any, and wait for one that is running."""
        if consumer is None:
            self._is_stopped = True
        else:
            self._remove(consumer)
        in_call = self._in_call
        is_unaffected = in_call is None or consumer not in (None, in_call.consumer)
        need_not_wait = is_unaffected or caller == self._caller
        return Wait(
            lambda: (
                need_not_wait
                or self._in_call is not in_call
                or self._conversation.error is not None
            )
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

    def _schedule(self, entry: ListenerEntry) -> None:
        if not entry.is_due:
            entry.is_due = True
            self._due.append(entry)

    def _remove(self, consumer: ConsumerCore) -> None:
        if consumer in self._all:
            self._all.pop(consumer).is_removed = True
            consumer.receiver.on_ready = None

    def _record_error(self, error: Exception) -> None:
        self._error = self._error or error
        log.error("a listener has stopped: %s", error)
