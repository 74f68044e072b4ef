"""The asyncio client. It has the blocking client's names, and runs the same operations.

Each call that opens something can be awaited, or used in `async with`.
"""

import asyncio
import inspect
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
)
from typing import Any, Generic, Self, SupportsIndex, TypeVar, Unpack

from parleymq.client.connection import ConnectionCore
from parleymq.client.consumer import ConsumerCore
from parleymq.client.failover import Failover
from parleymq.client.listeners import ListenerEntry, Worker
from parleymq.client.loop_driver import LoopDriver
from parleymq.client.options import Acknowledge, ConsumeOptions, connect_options
from parleymq.client.outgoing import SendOptions
from parleymq.client.producer import PendingSend, ProducerCore, each_body
from parleymq.client.received import Received
from parleymq.client.session import SessionCore
from parleymq.negotiation import Pins, Registry
from parleymq.stacks.kit.urls import Token, Url
from parleymq.stacks.model import message as model

__all__ = ["Connection", "Consumer", "Message", "Producer", "Session", "connect"]


class _Closable:
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        raise NotImplementedError


C = TypeVar("C", bound=_Closable)


class Opening(Awaitable[C], Generic[C]):
    """The result of a call that opens something: await it, or use it in `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, C]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, C]:
        return self._opening.__await__()

    async def __aenter__(self) -> C:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.close()


class OpeningConsumer(Opening["Consumer"]):
    """A consumer being opened. `async for` can use it directly, and closes it at the end."""

    async def __aiter__(self) -> AsyncIterator["Message"]:
        async with self as consumer:
            async for message in consumer:
                yield message


def connect(
    url: str | Url | None = None,
    *,
    version: int | None = None,
    timeout: float = 10,
    reconnect: bool | float = True,
    token: Token | None = None,
    pins: Pins | None = None,
    registry: Registry | None = None,
) -> "Opening[Connection]":
    """Connect to the first of the URL's hosts that answers, on the highest common version.

    A connection that breaks is made again for as long as the router's reconnect window, or for
    `reconnect` seconds. `token` is an access token, or a function that returns a fresh one for each
    login.
    """
    options = connect_options(url, version, timeout, reconnect, pins, registry, token)
    return Opening(_connect(Failover(options)))


async def _connect(failover: Failover) -> "Connection":
    driver, core = LoopDriver(failover), ConnectionCore(failover)
    try:
        await driver.run(core.open())
    except BaseException:
        driver.close()
        raise
    return Connection(driver, core)


class Connection(_Closable):
    def __init__(self, driver: LoopDriver, core: ConnectionCore) -> None:
        self._driver = driver
        self._core = core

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

    async def call(self, operation: str, /, **fields: Any) -> Any:
        """Run an operation that a plugin's stack has added, and return its result."""
        return await self._driver.run(self._core.call(operation, fields))

    def session(
        self, *, transacted: bool = False, acknowledge: Acknowledge = "client"
    ) -> "Opening[Session]":
        async def open_session() -> Session:
            opening = self._core.open_session(bool(transacted), acknowledge)
            return Session(self._driver, await self._driver.run(opening))

        return Opening(open_session())

    async def close(self) -> None:
        """Close the connection. Unacknowledged messages go back to their queues."""
        try:
            await self._driver.run(self._core.close(asyncio.current_task()))
        finally:
            self._driver.close()


class Session(_Closable):
    def __init__(self, driver: LoopDriver, core: SessionCore) -> None:
        self._driver = driver
        self._core = core
        self._listening: set[asyncio.Task[None]] = set()
        """The loop keeps only weak references to tasks."""

    def producer(self, destination: str) -> "Opening[Producer]":
        async def open_producer() -> Producer:
            opening = self._core.open_producer(destination)
            return Producer(self._driver, await self._driver.run(opening))

        return Opening(open_producer())

    def consumer(
        self,
        destination: str,
        *,
        listener: "Callable[[Message], object] | None" = None,
        concurrency: SupportsIndex = 1,
        **options: Unpack[ConsumeOptions],
    ) -> OpeningConsumer:
        """A listener is called, and awaited, for each message in the session's own task.

        Its return acknowledges the message, and an exception gives the message back. With a
        `concurrency` above 1 it has that many tasks, and each group of messages keeps its order.
        """
        count = self._core.listeners.check(listener, concurrency)
        if inspect.isgeneratorfunction(listener) or inspect.isasyncgenfunction(listener):
            raise TypeError("a listener must not be a generator: its body would never run")

        async def open_consumer() -> Consumer:
            core = await self._driver.run(self._core.open_consumer(destination, options))
            if listener is not None:
                for worker in self._core.listeners.add(core, listener, count):
                    task = asyncio.create_task(self._listen(worker), name="parleymq-listener")
                    self._listening.add(task)
                    task.add_done_callback(self._listening.discard)
            return Consumer(self, core)

        return OpeningConsumer(open_consumer())

    def browse(self, queue: str, *, selector: str | None = None) -> OpeningConsumer:
        """A consumer that takes nothing from the queue, and closes itself at the queue's end."""

        async def open_browser() -> Consumer:
            opening = self._core.open_consumer(queue, ConsumeOptions(selector=selector), True)
            return Consumer(self, await self._driver.run(opening))

        return OpeningConsumer(open_browser())

    async def send(self, destination: str, body: Any, **options: Unpack[SendOptions]) -> None:
        """Like `Producer.send`, through a producer that the session keeps."""
        await self._driver.run(self._core.send(destination, body, options))

    async def request(
        self,
        destination: str,
        body: Any,
        *,
        timeout: float | None = 30,
        **options: Unpack[SendOptions],
    ) -> "Message":
        """Send a request and return its reply, or raise TimeoutError."""
        asking = self._core.request(destination, body, timeout, options)
        message = Message(*await self._driver.run(asking), self)
        message.settled = True
        return message

    async def commit(self) -> None:
        """Commit the sends and acknowledgements of the transaction: all of them, or none."""
        await self._driver.run(self._core.commit())

    async def rollback(self) -> None:
        """Discard the transaction's sends, and have its received messages delivered again."""
        await self._driver.run(self._core.rollback())

    async def recover(self) -> None:
        """Have every unacknowledged message delivered again, oldest first."""
        await self._driver.run(self._core.recover())

    async def temporary_queue(self) -> str:
        """Create a queue that only this connection reads, and that ends with it."""
        return await self._driver.run(self._core.create_temporary(False))

    async def temporary_topic(self) -> str:
        return await self._driver.run(self._core.create_temporary(True))

    async def delete_temporary(self, destination: str) -> None:
        await self._driver.run(self._core.delete_temporary(destination))

    async def unsubscribe(self, name: str) -> None:
        """Delete a durable subscription that has no consumer, and its messages."""
        await self._driver.run(self._core.unsubscribe(name))

    async def join(self, timeout: float | None = None) -> bool:
        """Wait until the listeners have ended, and raise what ended them. False on timeout."""
        return await self._driver.run(self._core.listeners.join(timeout))

    async def close(self) -> None:
        """Close the session, and roll back its open transaction."""
        await self._driver.run(self._core.close(asyncio.current_task()))

    async def _listen(self, worker: Worker) -> None:
        driver, listeners = self._driver, self._core.listeners
        caller = asyncio.current_task()
        call: tuple[ListenerEntry, model.Message] | None = None
        while (call := call or await driver.run(listeners.next(worker, caller))) is not None:
            entry, taken = call
            consumer = entry.consumer
            message = Message(taken, consumer, self)
            try:
                if inspect.isawaitable(result := entry.listener(message)):
                    await result
            except (Exception, asyncio.CancelledError) as error:
                # A listener that awaited something cancelled has failed, like any other.
                if not isinstance(error, Exception) and caller and caller.cancelling():
                    raise
                await driver.run(listeners.failed(consumer, message, error))
                call = None
            else:
                listeners.succeeded(consumer, message)
                had_group = bool(worker.group)
                call = listeners.take(worker)
                if had_group and worker.pool.due:
                    driver.wake()


class Producer(_Closable):
    def __init__(self, driver: LoopDriver, core: ProducerCore) -> None:
        self._driver = driver
        self._core = core

    async def send(self, body: Any, **options: Unpack[SendOptions]) -> None:
        """Send bytes, text or a structured value, and return once the router has confirmed it."""
        await self._driver.run(self._core.send(body, options))

    async def send_many(
        self, bodies: Iterable[Any] | AsyncIterable[Any], **options: Unpack[SendOptions]
    ) -> int:
        """Send without waiting between messages. Returns their number once all are confirmed."""
        sending = self._core.begin(options)
        if isinstance(bodies, AsyncIterable):
            async for body in bodies:
                while not self._add(sending, body):
                    await self._driver.run(sending.make_room())
        else:
            for body in each_body(bodies):
                while not self._add(sending, body):
                    await self._driver.run(sending.make_room())
        await self._driver.run(sending.finish())
        return sending.count

    async def close(self) -> None:
        await self._driver.run(self._core.close())

    def _add(self, sending: PendingSend, body: Any) -> bool:
        if self._driver.failover.wire.has_much_output():
            self._driver.send()
        return sending.add(body)


class Consumer(_Closable):
    def __init__(self, session: Session, core: ConsumerCore) -> None:
        self._session = session
        self._driver = session._driver
        self._core = core

    async def __aiter__(self) -> AsyncIterator["Message"]:
        """Yield messages. Each is acknowledged when the next one is asked for."""
        core = self._core
        while not core.closed:
            if (message := self._wrap(core.take() or await self._wait(None))) is not None:
                yield message
                if not core.closed:
                    message._ack()

    async def receive(self, timeout: float | None = None) -> "Message | None":
        """The next message, or None after `timeout` seconds."""
        message = self._wrap(self._core.take() or await self._wait(timeout))
        if message is not None and self._core.acks_on_receipt:
            message._ack()
        return message

    async def close(self) -> None:
        """Close the consumer. Its unacknowledged messages go back to their queue."""
        closing = self._session._core.close_consumer(self._core, asyncio.current_task())
        await self._driver.run(closing)

    async def _wait(self, timeout: float | None) -> model.Message | None:
        return await self._driver.run(self._core.next(timeout))

    def _wrap(self, message: model.Message | None) -> "Message | None":
        if self._core.has_granted():
            self._driver.send()
        return None if message is None else Message(message, self._core, self._session)


class Message(Received):
    def __init__(self, message: model.Message, consumer: ConsumerCore, session: Session) -> None:
        super().__init__(message, consumer)
        self._session = session

    async def ack(self) -> None:
        """Acknowledge the message. Until then, it can be delivered again."""
        self._ack()

    async def release(self) -> None:
        """Return the message to its queue as failed. That counts towards the delivery limit."""
        self._release()

    async def reject(self, reason: str = "") -> None:
        """Move the message to the dead-letter queue."""
        self._reject(reason)

    async def reply(self, body: Any, **options: Unpack[SendOptions]) -> bool:
        """Answer a request. False if its temporary destination has gone."""
        return await self._session._driver.run(self._session._core.reply(self, body, options))

    async def send_back(self) -> None:
        """Return a dead letter to the queue that dead-lettered it, and acknowledge it here."""
        await self._session._driver.run(self._session._core.send_back(self))
        self._ack()
