# parleymq: compiled
"""Chooses the next message for each thread or task that calls a session's listeners."""

from __future__ import annotations

import functools
import logging
from collections import deque
from typing import Any, Final

from parleymq.stacks.model.formats.message_keys import group_of
from parleymq.stacks.model.message import Message
from parleymq.stacks.smqp.engine.conversation import SmqpConversation

from .consumer import ConsumerCore
from .received import Received
from .steps import Steps, Wait
from .transaction import TransactionCore

log: Final = logging.getLogger("parleymq.client")

MAX_CONCURRENCY: Final = 1024


class _Pool:
    """Some listeners, and the workers that call them."""

    def __init__(self, concurrency: int) -> None:
        self.concurrency: Final = concurrency
        self.due: Final[deque[ListenerEntry]] = deque()
        self.listeners = 0
        self.workers = 0
        self.busy_groups: Final[set[bytes]] = set()


class ListenerEntry:
    def __init__(self, consumer: ConsumerCore, listener: Any, pool: _Pool) -> None:
        self.consumer = consumer
        self.listener = listener
        self.pool = pool
        self.is_due = False
        self.is_removed = False


class Worker:
    """One thread or task, which calls one listener at a time."""

    def __init__(self, pool: _Pool) -> None:
        self.pool: Final = pool
        self.caller: object = None
        self.in_call: ListenerEntry | None = None
        self.group = b""
        """The group of the message that it works on. Other workers may be waiting for that."""
        self.is_closing = False
        """Its listener waits in a close, and so must not be waited for by another that closes."""


class Listeners:
    """A session's listeners.

    One worker calls them all; it starts with the first listener and ends with the last. But a
    listener with a concurrency above 1 has that many workers of its own.
    """

    def __init__(self, conversation: SmqpConversation, transaction: TransactionCore | None) -> None:
        self._conversation = conversation
        self._transaction = transaction
        self._all: dict[ConsumerCore, ListenerEntry] = {}
        self._shared_pool = _Pool(1)
        self._workers: dict[Worker, None] = {}
        self._is_stopped = False
        self._error: BaseException | None = None

    def check(self, listener: object, concurrency: object) -> int:
        """Return the concurrency, which is given as any object so that an error can name it."""
        if listener is not None and not callable(listener):
            raise TypeError(f"a listener must be a function, not {listener!r}")
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
            limits = f"a whole number from 1 to {MAX_CONCURRENCY}"
            raise ValueError(f"concurrency must be {limits}, not {concurrency!r}")
        if concurrency > 1 and listener is None:
            raise ValueError("concurrency is for a listener: give listener= too")
        if concurrency > 1 and self._transaction is not None:
            raise ValueError("a transacted session has one transaction, so its concurrency is 1")
        return concurrency

    def add(self, consumer: ConsumerCore, listener: Any, concurrency: int) -> list[Worker]:
        """Register a listener. The caller starts a thread or task for each worker returned."""
        pool = self._shared_pool if concurrency == 1 else _Pool(concurrency)
        entry = self._all[consumer] = ListenerEntry(consumer, listener, pool)
        consumer.receiver.on_ready = functools.partial(self._schedule, entry)
        self._schedule(entry)
        workers = [Worker(pool) for _ in range(concurrency - pool.workers)]
        self._workers.update(dict.fromkeys(workers))
        pool.listeners, pool.workers = pool.listeners + 1, concurrency
        return workers

    def take(self, worker: Worker) -> tuple[ListenerEntry, Message] | None:
        """Mark the worker's last call as returned, and give its next one if a message is ready."""
        pool = worker.pool
        if len(worker.group) and worker.in_call is not None:
            pool.busy_groups.remove(worker.group)
            worker.group = b""
            self._schedule(worker.in_call)
        worker.in_call, worker.is_closing = None, False
        while pool.due and not self._has_ended(pool):
            entry = pool.due.popleft()
            entry.is_due = False
            receiver = entry.consumer.receiver
            if entry.is_removed or (pool.concurrency > 1 and not _claim(worker, receiver.peek())):
                continue
            message = entry.consumer.take()
            if message is not None:
                if receiver.ready():
                    self._schedule(entry)
                worker.in_call = entry
                return entry, message
            if receiver.error is not None:
                self._remove(entry.consumer)
                self._record_error(receiver.error)
        return None

    def next(self, worker: Worker, caller: object) -> Steps[tuple[ListenerEntry, Message] | None]:
        """Like `take`, but wait for a message. None tells the thread or task to end."""
        worker.caller, pool = caller, worker.pool
        while (call := self.take(worker)) is None:
            if self._has_ended(pool):
                error = None if self._conversation.closing else self._conversation.error
                pool.workers -= 1
                del self._workers[worker]
                if error is not None and not pool.workers:
                    self._record_error(error)
                break
            yield Wait(lambda: bool(pool.due) or self._has_ended(pool))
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
        """Make no more calls for one consumer, or for any, and wait for those that are running."""
        if consumer is None:
            self._is_stopped = True
        else:
            self._remove(consumer)
        calls: list[tuple[Worker, ListenerEntry]] = []
        own: Worker | None = None
        for worker in self._workers:
            if worker.caller == caller:
                own = worker
            elif worker.in_call is not None and consumer in (None, worker.in_call.consumer):
                calls.append((worker, worker.in_call))
        if own is not None and calls:
            own.is_closing = True
        return Wait(functools.partial(self._have_returned, calls, own is not None))

    def join(self, timeout: float | None) -> Steps[bool]:
        conversation = self._conversation
        yield Wait(lambda: not self._workers or conversation.error is not None, timeout)
        error = self._error or (None if conversation.closing else conversation.error)
        if error is not None:
            raise error
        return not self._workers or conversation.closing

    def _have_returned(self, calls: list[tuple[Worker, ListenerEntry]], is_listener: bool) -> bool:
        return self._conversation.error is not None or all(
            worker.in_call is not entry or (is_listener and worker.is_closing)
            for worker, entry in calls
        )

    def _has_ended(self, pool: _Pool) -> bool:
        return self._is_stopped or not pool.listeners or self._conversation.error is not None

    def _schedule(self, entry: ListenerEntry) -> None:
        if not entry.is_due:
            entry.is_due = True
            entry.pool.due.append(entry)

    def _remove(self, consumer: ConsumerCore) -> None:
        entry = self._all.pop(consumer, None)
        if entry is not None:
            entry.is_removed = True
            entry.pool.listeners -= 1
            consumer.receiver.on_ready = None

    def _record_error(self, error: Exception) -> None:
        self._error = self._error or error
        log.error("a listener has stopped: %s", error)


def _claim(worker: Worker, message: Message | None) -> bool:
    """Give the worker the message's group. False means that another worker has it."""
    group = b"" if message is None else group_of(message)
    if group in worker.pool.busy_groups:
        return False
    if len(group):
        worker.pool.busy_groups.add(group)
        worker.group = group
    return True
