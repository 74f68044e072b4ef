# parleymq: compiled
"""The blocking client. A connection and all that comes from it may be shared by threads."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, SupportsIndex, Unpack

from parleymq.negotiation import Pins, Registry
from parleymq.stacks.kit.urls import Token, Url
from parleymq.stacks.model.message import Message

from . import lifetime
from .connection import ConnectionCore
from .consumer import ConsumerCore
from .failover import Failover
from .listeners import ListenerEntry, Worker
from .options import Acknowledge, ConsumeOptions, connect_options
from .outgoing import SendOptions
from .producer import ProducerCore, each_body
from .received import Received
from .session import SessionCore
from .socket_driver import SocketDriver


def connect(
    url: str | Url | None = None,
    *,
    version: int | None = None,
    timeout: float = 10,
    reconnect: bool | float = True,
    token: Token | None = None,
    pins: Pins | None = None,
    registry: Registry | None = None,
) -> Connection:
    """Connect to the first of the URL's hosts that answers, on the highest common version.

    A connection that breaks is made again for as long as the router's reconnect window, or for
    `reconnect` seconds. `token` is an access token, or a function that returns a fresh one for each
    login.
    """
    options = connect_options(url, version, timeout, reconnect, pins, registry, token)
    return Connection(Failover(options))


def _is_async_or_generator(listener: object) -> bool:
    """Calling such a listener would return, and so acknowledge, before its body had run."""
    return (
        inspect.iscoroutinefunction(listener)
        or inspect.isgeneratorfunction(listener)
        or inspect.isasyncgenfunction(listener)
    )


class Connection:
    def __init__(self, failover: Failover) -> None:
        self._core = ConnectionCore(failover)
        self._driver = SocketDriver(failover)
        try:
            self._driver.run(self._core.open())
        except BaseException:
            self._driver.close()
            raise
        self._at_exit: lifetime.Action = self.close
        lifetime.watch(self._at_exit, self._driver.disown)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    @property
    def version(self) -> int:
        """The negotiated SMQP version. It may change with a reconnect."""
        return self._core.conversation.stack().version

    @property
    def router(self) -> str:
        return str(self._core.identity("router"))

    @property
    def release(self) -> int:
        return int(self._core.identity("release"))

    @property
    def connected(self) -> bool:
        """Whether the connection is up: False while it reconnects, and once it has ended."""
        return self._core.conversation.up

    def call(self, operation: str, /, **fields: Any) -> Any:
        """Run an operation that a plugin's stack has added, and return its result."""
        return self._driver.run(self._core.call(operation, fields))

    def session(self, *, transacted: bool = False, acknowledge: Acknowledge = "client") -> Session:
        opening = self._core.open_session(bool(transacted), acknowledge)
        return Session(self._driver, self._driver.run(opening))

    def close(self) -> None:
        """Close the connection. Unacknowledged messages go back to their queues."""
        if self._driver.defer_close(self.close):
            return
        lifetime.forget(self._at_exit)
        try:
            self._driver.run(self._core.close(threading.get_ident()))
        finally:
            self._driver.close()


class Session:
    def __init__(self, driver: SocketDriver, core: SessionCore) -> None:
        self._driver = driver
        self._core = core

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def producer(self, destination: str) -> Producer:
        return Producer(self._driver, self._driver.run(self._core.open_producer(destination)))

    def consumer(
        self,
        destination: str,
        *,
        listener: Callable[[ReceivedMessage], object] | None = None,
        concurrency: SupportsIndex = 1,
        **options: Unpack[ConsumeOptions],
    ) -> Consumer:
        """A listener is called for each message on the session's own thread.

        Its return acknowledges the message, and an exception gives the message back. With a
        `concurrency` above 1 it has that many threads, and each group of messages keeps its order.
        """
        if _is_async_or_generator(listener):
            raise TypeError(
                "a listener must be a plain function; for `async def`, use parleymq.aio"
            )
        count = self._core.listeners.check(listener, concurrency)
        core = self._driver.run(self._core.open_consumer(destination, options))
        if listener is not None:
            with self._driver.lock:
                workers = self._core.listeners.add(core, listener, count)
            for worker in workers:
                threading.Thread(
                    target=self._listen, args=(worker,), name="parleymq-listener", daemon=True
                ).start()
        return Consumer(self, core)

    def browse(self, queue: str, *, selector: str | None = None) -> Consumer:
        """A consumer that takes nothing from the queue, and closes itself at the queue's end."""
        opening = self._core.open_consumer(queue, ConsumeOptions(selector=selector), True)
        return Consumer(self, self._driver.run(opening))

    def send(self, destination: str, body: Any, **options: Unpack[SendOptions]) -> None:
        """Like `Producer.send`, through a producer that the session keeps."""
        self._driver.run(self._core.send(destination, body, options))

    def request(
        self,
        destination: str,
        body: Any,
        *,
        timeout: float | None = 30,
        **options: Unpack[SendOptions],
    ) -> ReceivedMessage:
        """Send a request and return its reply, or raise TimeoutError."""
        asking = self._core.request(destination, body, timeout, options)
        reply, consumer = self._driver.run(asking, False)
        message = ReceivedMessage(reply, consumer, self)
        message.settled = True
        return message

    def commit(self) -> None:
        """Commit the sends and acknowledgements of the transaction: all of them, or none."""
        self._driver.run(self._core.commit())

    def rollback(self) -> None:
        """Discard the transaction's sends, and have its received messages delivered again."""
        self._driver.run(self._core.rollback())

    def recover(self) -> None:
        """Have every unacknowledged message delivered again, oldest first."""
        self._driver.run(self._core.recover())

    def temporary_queue(self) -> str:
        """Create a queue that only this connection reads, and that ends with it."""
        return self._driver.run(self._core.create_temporary(False))

    def temporary_topic(self) -> str:
        return self._driver.run(self._core.create_temporary(True))

    def delete_temporary(self, destination: str) -> None:
        self._driver.run(self._core.delete_temporary(destination))

    def unsubscribe(self, name: str) -> None:
        """Delete a durable subscription that has no consumer, and its messages."""
        self._driver.run(self._core.unsubscribe(name))

    def join(self, timeout: float | None = None) -> bool:
        """Wait until the listeners have ended, and raise what ended them. False on timeout."""
        return self._driver.run(self._core.listeners.join(timeout))

    def close(self) -> None:
        """Close the session, and roll back its open transaction."""
        if not self._driver.defer_close(self.close):
            self._driver.run(self._core.close(threading.get_ident()))

    def _listen(self, worker: Worker) -> None:
        driver, listeners, caller = self._driver, self._core.listeners, threading.get_ident()
        call: tuple[ListenerEntry, Message] | None = None
        while (call := call or driver.run(listeners.next(worker, caller))) is not None:
            entry, taken = call
            consumer = entry.consumer
            message = ReceivedMessage(taken, consumer, self)
            try:
                result = entry.listener(message)
                if result is not None and inspect.iscoroutine(result):
                    raise TypeError("the listener returned a coroutine; use parleymq.aio")
            except Exception as error:
                driver.run(listeners.failed(consumer, message, error))
                call = None
            except BaseException as leaving:
                with driver.lock:
                    listeners.abort(leaving)
                call = None
            else:
                with driver.lock:
                    listeners.succeeded(consumer, message)
                    had_group = len(worker.group) > 0
                    call = listeners.take(worker)
                    if had_group and worker.pool.due:
                        driver.wake()


class Producer:
    def __init__(self, driver: SocketDriver, core: ProducerCore) -> None:
        self._driver = driver
        self._core = core

    def __enter__(self) -> Producer:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def send(self, body: Any, **options: Unpack[SendOptions]) -> None:
        """Send bytes, text or a structured value, and return once the router has confirmed it."""
        self._driver.run(self._core.send(body, options))

    def send_many(self, bodies: Iterable[Any], **options: Unpack[SendOptions]) -> int:
        """Send without waiting between messages. Returns their number once all are confirmed."""
        driver = self._driver
        sending = self._core.begin(options)
        for body in each_body(bodies):
            while True:
                with driver.lock:
                    added = sending.add(body)
                    if driver.failover.wire.has_much_output():
                        driver.send()
                if added:
                    break
                driver.run(sending.make_room())
        driver.run(sending.finish())
        return sending.count

    def close(self) -> None:
        self._driver.run(self._core.close())


class Consumer:
    def __init__(self, session: Session, core: ConsumerCore) -> None:
        self._session = session
        self._driver = session._driver
        self._core = core

    def __enter__(self) -> Consumer:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[ReceivedMessage]:
        """Yield messages. Each is acknowledged when the next one is asked for."""
        driver, core = self._driver, self._core
        message: ReceivedMessage | None = None
        while True:
            # The lock is held throughout, since another thread may close the consumer at any time.
            with driver.lock:
                if core.closed:
                    return
                if message is not None:
                    message._ack()
                taken = self._take()
            message = self._or_next(taken, None)
            if message is not None:
                yield message

    def receive(self, timeout: float | None = None) -> ReceivedMessage | None:
        """The next message, or None after `timeout` seconds."""
        with self._driver.lock:
            taken = self._take()
        message = self._or_next(taken, timeout)
        if message is not None and self._core.acks_on_receipt:
            message.ack()
        return message

    def close(self) -> None:
        """Close the consumer. Its unacknowledged messages go back to their queue."""
        if not self._driver.defer_close(self.close):
            self._driver.run(self._session._core.close_consumer(self._core, threading.get_ident()))

    def _take(self) -> Message | None:
        message = self._core.take()
        if self._core.has_granted():
            self._driver.send()
        return message

    def _or_next(self, message: Message | None, timeout: float | None) -> ReceivedMessage | None:
        if message is None:
            message = self._driver.run(self._core.next(timeout))
        return None if message is None else ReceivedMessage(message, self._core, self._session)


class ReceivedMessage(Received):
    def __init__(self, message: Message, consumer: ConsumerCore, session: Session) -> None:
        super().__init__(message, consumer)
        self._session = session

    def ack(self) -> None:
        """Acknowledge the message. Until then, it can be delivered again."""
        driver = self._session._driver
        with driver.lock:
            self._ack()
            # With more messages at hand, their acknowledgements go together a moment later.
            if not self._consumer.receiver.buffered():
                driver.send()

    def release(self) -> None:
        """Return the message to its queue as failed. That counts towards the delivery limit."""
        driver = self._session._driver
        with driver.lock:
            self._release()
            driver.send()

    def reject(self, reason: str = "") -> None:
        """Move the message to the dead-letter queue."""
        driver = self._session._driver
        with driver.lock:
            self._reject(reason)
            driver.send()

    def reply(self, body: Any, **options: Unpack[SendOptions]) -> bool:
        """Answer a request. False if its temporary destination has gone."""
        return self._session._driver.run(self._session._core.reply(self, body, options))

    def send_back(self) -> None:
        """Return a dead letter to the queue that dead-lettered it, and acknowledge it here."""
        self._session._driver.run(self._session._core.send_back(self))
        self.ack()
