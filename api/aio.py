"""The asyncio client. It has the blocking client's names, and runs the same operations.

Each call that opens something can be awaited, or used in `async with`.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Coroutine, Generator, Iterable
from typing import Any, Generic, Self, TypeVar, Unpack

from parleymq.client.core import (
    ConnectionCore,
    ConsumerCore,
    ProducerCore,
    Sending,
    SessionCore,
    each_body,
)
from parleymq.client.link import Link, Wait
from parleymq.client.loop_driver import LoopDriver
from parleymq.client.message import Received, SendOptions
from parleymq.client.options import Plan, plan, unreachable
from parleymq.negotiation import NegotiationError, Pins, Registry
from parleymq.stacks.kit.urls import Url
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
    def __init__(self, opening: Coroutine[Any, Any, C]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, C]:
        return self._opening.__await__()

    async def __aenter__(self) -> C:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.close()


def connect(
    url: str | Url | None = None,
    *,
    version: int | None = None,
    timeout: float = 10,
    pins: Pins | None = None,
    registry: Registry | None = None,
) -> "Opening[Connection]":
    """Connect to the first of the URL's hosts that answers, on the highest common version."""
    return Opening(_connect(plan(url, version, timeout, pins, registry)))


async def _connect(chosen: Plan) -> "Connection":
    failures: list[tuple[str, Exception]] = []
    for host, port in chosen.url.hosts:
        link = chosen.link(host, port)
        try:
            return Connection(await _open(chosen, link, host, port), chosen)
        except (OSError, NegotiationError) as error:
            failures.append((link.peer, error))
    raise unreachable(failures)


async def _open(chosen: Plan, link: Link, host: str, port: int) -> LoopDriver:
    driver = LoopDriver(link)
    async with asyncio.timeout(chosen.timeout):
        loop = asyncio.get_running_loop()
        await loop.create_connection(lambda: driver, host, port, ssl=chosen.url.tls_context())
        try:
            await driver.wait(Wait(link.logged_in))
        except BaseException:
            driver.close()
            raise
    return driver


class Connection(_Closable):
    def __init__(self, driver: LoopDriver, chosen: Plan) -> None:
        self._driver = driver
        self._core = ConnectionCore(driver.link, chosen)

    @property
    def version(self) -> int:
        return self._core.end.stack.version

    def session(self) -> "Opening[Session]":
        async def open_session() -> Session:
            return Session(self._driver, await self._driver.run(self._core.open_session()))

        return Opening(open_session())

    async def close(self) -> None:
        """What was received and not acknowledged goes back to its queue."""
        try:
            await self._driver.run(self._core.close())
        finally:
            self._driver.close()


class Session(_Closable):
    def __init__(self, driver: LoopDriver, core: SessionCore) -> None:
        self._driver = driver
        self._core = core

    def producer(self, destination: str) -> "Opening[Producer]":
        async def open_producer() -> Producer:
            opening = self._core.open_producer(destination)
            return Producer(self._driver, await self._driver.run(opening))

        return Opening(open_producer())

    def consumer(self, destination: str, *, prefetch: int | None = None) -> "Opening[Consumer]":
        """Without `prefetch`, the number fetched ahead follows the pace of the application."""

        async def open_consumer() -> Consumer:
            opening = self._core.open_consumer(destination, prefetch)
            return Consumer(self._driver, await self._driver.run(opening))

        return Opening(open_consumer())

    async def close(self) -> None:
        await self._driver.run(self._core.close())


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

    def _add(self, sending: Sending, body: Any) -> bool:
        if self._driver.link.has_much_output():
            self._driver.send()
        return sending.add(body)


class Consumer(_Closable):
    def __init__(self, driver: LoopDriver, core: ConsumerCore) -> None:
        self._driver = driver
        self._core = core

    async def __aiter__(self) -> AsyncIterator["Message"]:
        """Each message is acknowledged when the next is asked for."""
        core = self._core
        while not core.closed:
            if (message := await self.receive()) is not None:
                yield message
                if not core.closed:
                    core.ack(message)

    async def receive(self, timeout: float | None = None) -> "Message | None":
        """The next message, or None after `timeout` seconds."""
        core = self._core
        message = core.take() or await self._driver.run(core.next(timeout))
        if core.has_granted():
            self._driver.send()
        return None if message is None else Message(message, core)

    async def close(self) -> None:
        """What was received and not acknowledged goes back to its queue."""
        await self._driver.run(self._core.close())


class Message(Received):
    def __init__(self, message: model.Message, consumer: ConsumerCore) -> None:
        super().__init__(message, consumer.kind_of(message))
        self._consumer = consumer

    async def ack(self) -> None:
        """Until this is called, the message can be delivered again."""
        self._consumer.ack(self)
