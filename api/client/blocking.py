# parleymq: compiled
"""The blocking client. A connection and all that comes from it may be shared by threads."""

from __future__ import annotations

import atexit
import socket
from collections.abc import Iterable, Iterator
from typing import Any, Unpack

from parleymq.negotiation import NegotiationError, Pins, Registry
from parleymq.stacks.kit.urls import Url
from parleymq.stacks.model.message import Message

from .core import ConnectionCore, ConsumerCore, ProducerCore, SessionCore, each_body
from .link import Link, Wait
from .message import Received, SendOptions
from .options import Plan, plan, unreachable
from .socket_driver import SocketDriver


def connect(
    url: str | Url | None = None,
    *,
    version: int | None = None,
    timeout: float = 10,
    pins: Pins | None = None,
    registry: Registry | None = None,
) -> Connection:
    """Connect to the first of the URL's hosts that answers, on the highest common version."""
    chosen = plan(url, version, timeout, pins, registry)
    failures: list[tuple[str, Exception]] = []
    for host, port in chosen.url.hosts:
        link = chosen.link(host, port)
        try:
            return Connection(_open(chosen, link, host, port), chosen)
        except (OSError, NegotiationError) as error:
            failures.append((link.peer, error))
    raise unreachable(failures)


def _open(chosen: Plan, link: Link, host: str, port: int) -> SocketDriver:
    context = chosen.url.tls_context()
    connected = socket.create_connection((host, port), chosen.timeout)
    if context is not None:
        connected = context.wrap_socket(connected, server_hostname=host)
    driver = SocketDriver(link, connected)
    try:
        with driver.lock:
            driver.wait(Wait(link.logged_in, chosen.timeout))
        if not link.logged_in():
            raise TimeoutError(f"no answer within {chosen.timeout:g} s")
    except BaseException:
        driver.close()
        raise
    return driver


class Connection:
    def __init__(self, driver: SocketDriver, chosen: Plan) -> None:
        self._driver = driver
        self._core = ConnectionCore(driver.link, chosen)
        # A program that just ends must not lose its last acknowledgements.
        self._at_exit = atexit.register(self.close)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    @property
    def version(self) -> int:
        return self._core.end.stack.version

    def session(self) -> Session:
        return Session(self._driver, self._driver.run(self._core.open_session()))

    def close(self) -> None:
        """What was received and not acknowledged goes back to its queue."""
        atexit.unregister(self._at_exit)
        try:
            self._driver.run(self._core.close())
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

    def consumer(self, destination: str, *, prefetch: int | None = None) -> Consumer:
        """Without `prefetch`, the number fetched ahead follows the pace of the application."""
        opening = self._core.open_consumer(destination, prefetch)
        return Consumer(self._driver, self._driver.run(opening))

    def close(self) -> None:
        self._driver.run(self._core.close())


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
                    if driver.link.has_much_output():
                        driver.send()
                if added:
                    break
                driver.run(sending.make_room())
        driver.run(sending.finish())
        return sending.count

    def close(self) -> None:
        self._driver.run(self._core.close())


class Consumer:
    def __init__(self, driver: SocketDriver, core: ConsumerCore) -> None:
        self._driver = driver
        self._core = core

    def __enter__(self) -> Consumer:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[ReceivedMessage]:
        """Each message is acknowledged when the next is asked for."""
        while not self._core.closed:
            message = self.receive()
            if message is not None:
                yield message
                if not self._core.closed:
                    message.ack()

    def receive(self, timeout: float | None = None) -> ReceivedMessage | None:
        """The next message, or None after `timeout` seconds."""
        driver, core = self._driver, self._core
        with driver.lock:
            message = core.take()
            if core.has_granted():
                driver.send()
        if message is None:
            message = driver.run(core.next(timeout))
        return None if message is None else ReceivedMessage(message, driver, core)

    def close(self) -> None:
        """What was received and not acknowledged goes back to its queue."""
        self._driver.run(self._core.close())


class ReceivedMessage(Received):
    def __init__(self, message: Message, driver: SocketDriver, consumer: ConsumerCore) -> None:
        super().__init__(message, consumer.kind_of(message))
        self._driver = driver
        self._consumer = consumer

    def ack(self) -> None:
        """Until this is called, the message can be delivered again."""
        driver = self._driver
        with driver.lock:
            self._consumer.ack(self)
            # With more messages at hand, their acknowledgements go together a moment later.
            if not self._consumer.receiver.buffered():
                driver.send()
