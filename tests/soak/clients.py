"""Each protocol's real client behind the same calls. A client has one destination or source."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import pika
import proton
from proton.reactor import Selector
from proton.utils import BlockingConnection

import parleymq
from testbed.stacks import VERSIONS
from tests.support.ha_load import PIKA_FAILURES

from .ledger import body_of

BREAKS = (*PIKA_FAILURES, proton.ConnectionException, proton.Timeout, parleymq.RolledBack)
"""What a client raises when its router goes away."""
_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.5
_PREFETCH = 20


class Delivery(NamedTuple):
    body: bytes
    redelivered: bool
    accept: Callable
    reject: Callable


def native_url(ports):
    return "smqp://" + ",".join(f"127.0.0.1:{port}" for port in ports)


def headers_of(number):
    return {"parity": number % 2, "label": f"message {number}"}


def _outgoing(numbers):
    return [
        parleymq.Outgoing(body_of(n), properties=headers_of(n), priority=n % 7) for n in numbers
    ]


class Native:
    def __init__(self, ports, version=None, transacted=False):
        self.connection = parleymq.connect(
            native_url(ports), version=version, timeout=_PATIENCE_SECONDS
        )
        self.session = self.connection.session(transacted=transacted)
        self.close = self.connection.close

    def open_sender(self, destination):
        self._producer = self.session.producer(destination)

    def send(self, numbers):
        self._producer.send_many(_outgoing(numbers))

    def subscribe(self, source, **options):
        self._consumer = self.session.consumer(source, prefetch=_PREFETCH, **options)

    def receive(self):
        message = self._consumer.receive(_POLL_SECONDS)
        return message and Delivery(
            message.body, message.redelivered, message.ack, lambda: message.reject("unwanted")
        )


class Asyncio:
    def __init__(self, ports):
        with contextlib.ExitStack() as opened:
            loop = opened.enter_context(contextlib.closing(asyncio.new_event_loop()))
            self._run = loop.run_until_complete
            opening = parleymq.aio.connect(native_url(ports), timeout=_PATIENCE_SECONDS)
            connection = self._run(opening)
            opened.callback(lambda: self._run(connection.close()))
            self._session = self._run(connection.session())
            self.close = opened.pop_all().close

    def open_sender(self, destination):
        self._producer = self._run(self._session.producer(destination))

    def send(self, numbers):
        self._run(self._producer.send_many(_outgoing(numbers)))

    def subscribe(self, source, **options):
        self._consumer = self._run(self._session.consumer(source, prefetch=_PREFETCH, **options))

    def receive(self):
        message = self._run(self._consumer.receive(_POLL_SECONDS))
        return message and Delivery(
            message.body,
            message.redelivered,
            lambda: self._run(message.ack()),
            lambda: self._run(message.reject("unwanted")),
        )


class Pika:
    def __init__(self, ports, transacted=False):
        hosts = [
            pika.ConnectionParameters("127.0.0.1", port, stack_timeout=_PATIENCE_SECONDS)
            for port in ports
        ]
        self.connection = pika.BlockingConnection(hosts)
        self.channel = self.connection.channel()
        self.close = self.connection.close
        (self.channel.tx_select if transacted else self.channel.confirm_delivery)()

    def open_sender(self, destination):
        is_topic, key = destination.startswith("topic:"), destination.removeprefix("topic:")
        exchange = "amq.topic" if is_topic else "amq.remote" if "@" in key else ""
        self._publish = functools.partial(self.channel.basic_publish, exchange, key)

    def send(self, numbers):
        for n in numbers:
            self._publish(body_of(n), pika.BasicProperties(delivery_mode=2, headers=headers_of(n)))

    def subscribe(self, source):
        self.channel.basic_qos(prefetch_count=_PREFETCH)
        self._deliveries = self.channel.consume(source, inactivity_timeout=_POLL_SECONDS)

    def receive(self):
        method, _, body = next(self._deliveries)
        return method and Delivery(
            body,
            method.redelivered,
            lambda: self.channel.basic_ack(method.delivery_tag),
            lambda: self.channel.basic_reject(method.delivery_tag, requeue=False),
        )


class Proton:
    def __init__(self, ports):
        for port in ports:
            try:
                url = f"amqp://guest:guest@127.0.0.1:{port}"
                self._connection = BlockingConnection(url, _PATIENCE_SECONDS, allowed_mechs="PLAIN")
                break
            except proton.ConnectionException:
                if port == ports[-1]:
                    raise

    def close(self):
        # Proton waits out its timeout for the answer of a router that has gone.
        self._connection.timeout = 2
        with contextlib.suppress(proton.Timeout):
            self._connection.close()

    def open_sender(self, destination):
        self._sender = self._connection.create_sender(destination)

    def send(self, numbers):
        for n in numbers:
            message = proton.Message(body_of(n), properties=headers_of(n), durable=True)
            message.inferred = True
            self._sender.send(message)

    def subscribe(self, source, selector=None):
        options = selector and Selector(selector)
        self._receiver = self._connection.create_receiver(source, _PREFETCH, options=options)

    def receive(self):
        try:
            message = self._receiver.receive(_POLL_SECONDS)
        except proton.Timeout:
            return None
        redelivered = message.delivery_count > 0 or not message.first_acquirer
        receiver = self._receiver
        return Delivery(bytes(message.body), redelivered, receiver.accept, receiver.reject)


def kinds(release=VERSIONS[-1]):
    """Every kind of client that a router of this release serves, by name."""
    native = {f"smqp {v}": functools.partial(Native, version=v) for v in VERSIONS if v <= release}
    return native | {"asyncio": Asyncio, "AMQP 0-9-1": Pika, "AMQP 1.0": Proton}
