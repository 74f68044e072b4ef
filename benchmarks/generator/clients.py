"""These loads go through Python clients: ParleyMQ's own, and pika and aio-pika for comparison.

A producer process sends, and a consumer process acknowledges each message. The messages of
ParleyMQ's clients are always confirmed. Those of pika and aio-pika are confirmed only with a window
of 1.
"""

import itertools
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Final

import aio_pika
import pika

import parleymq
import parleymq.aio
from benchmarks.harness import together
from testbed.processes import COMMAND

from .load import BrokerPorts, Workload

QUEUE: Final = "clients"
Start = Callable[[], object]


def native_url(ports: BrokerPorts, load: Workload, version: int | None = None) -> str:
    options = [f"ca_file={ports.authority}"] * load.tls + [f"version={version}"] * bool(version)
    return f"{'smqps' if load.tls else 'smqp'}://127.0.0.1:{ports.port}?{'&'.join(options)}"


def rate(where: str | BrokerPorts, load: Workload, seconds: float) -> float:
    """Return the messages per second. `where` is a URL for our clients, or else the ports."""
    parties = PRODUCERS[load.publisher], CONSUMERS[load.consumer]
    count = 4
    while True:
        began, ended = together(*((party, where, load, count) for party in parties))
        if ended - began >= seconds / 2:
            return float(count / (ended - began))
        count = int(count * min(100, seconds / (ended - began)))


def _produce(start: Start, url: str, load: Workload, count: int) -> float:
    with parleymq.connect(url) as connection:
        producer, messages = connection.session().producer(QUEUE), _outgoing(load, count)
        began = _begin(start)
        if load.window == 1:
            for message in messages:
                producer.send(message, persistent=load.persistent)
        else:
            producer.send_many(messages, persistent=load.persistent)
    return began


def _consume(start: Start, url: str, load: Workload, count: int) -> float:
    with parleymq.connect(url) as connection:
        consumer = connection.session().consumer(QUEUE, prefetch=load.prefetch)
        start()
        for message in itertools.islice(consumer, count):
            assert len(message.body) == load.size
            assert not load.headers or len(message.properties) == load.headers
        message.ack()
        return time.monotonic()


async def _produce_async(start: Start, url: str, load: Workload, count: int) -> float:
    async with parleymq.aio.connect(url) as connection:
        producer = await (await connection.session()).producer(QUEUE)
        messages = _outgoing(load, count)
        began = _begin(start)
        if load.window == 1:
            for message in messages:
                await producer.send(message, persistent=load.persistent)
        else:
            await producer.send_many(messages, persistent=load.persistent)
    return began


async def _consume_async(start: Start, url: str, load: Workload, count: int) -> float:
    async with parleymq.aio.connect(url) as connection:
        consumer = await (await connection.session()).consumer(QUEUE, prefetch=load.prefetch)
        start()
        async for message in consumer:
            assert len(message.body) == load.size
            assert not load.headers or len(message.properties) == load.headers
            count -= 1
            if not count:
                await message.ack()
                break
        return time.monotonic()


def _produce_by_command(start: Start, url: str, load: Workload, count: int) -> float:
    """The command's start-up is part of the time."""
    with tempfile.TemporaryFile() as lines:
        lines.writelines(itertools.repeat(b"x" * load.size + b"\n", count))
        lines.seek(0)
        began = _begin(start)
        subprocess.run([*COMMAND, "send", QUEUE, "--url", url], stdin=lines, check=True)
    return began


def _consume_by_command(start: Start, url: str, load: Workload, count: int) -> float:
    start()
    command = [*COMMAND, "receive", QUEUE, "--url", url, "--count", str(count)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic()


def _produce_pika(start: Start, ports: BrokerPorts, load: Workload, count: int) -> float:
    channel, body = _pika_channel(ports, load), load.body()
    if load.window == 1:
        channel.confirm_delivery()
    tables = _tables(load, count)
    began = _begin(start)
    for table in tables:
        properties = pika.BasicProperties(delivery_mode=1 + load.persistent, headers=table or None)
        channel.basic_publish("", QUEUE, body, properties)
    channel.connection.close()
    return began


def _consume_pika(start: Start, ports: BrokerPorts, load: Workload, count: int) -> float:
    channel = _pika_channel(ports, load)
    channel.basic_qos(prefetch_count=load.prefetch)

    def received(channel: Any, method: Any, properties: Any, body: bytes) -> None:
        assert len(body) == load.size
        channel.basic_ack(method.delivery_tag)
        if method.delivery_tag == count:
            channel.stop_consuming()

    channel.basic_consume(QUEUE, received)
    start()
    channel.start_consuming()
    ended = time.monotonic()
    channel.queue_delete(QUEUE)
    channel.connection.close()
    return ended


async def _produce_aio_pika(start: Start, ports: BrokerPorts, load: Workload, count: int) -> float:
    async with await _aio_pika_connection(ports, load) as connection:
        channel, body = await connection.channel(publisher_confirms=load.window == 1), load.body()
        tables = _tables(load, count)
        began = _begin(start)
        for table in tables:
            message = aio_pika.Message(body, delivery_mode=1 + load.persistent, headers=table)
            await channel.default_exchange.publish(message, QUEUE)
    return began


async def _consume_aio_pika(start: Start, ports: BrokerPorts, load: Workload, count: int) -> float:
    async with await _aio_pika_connection(ports, load) as connection:
        channel = await connection.channel()
        await channel.set_qos(load.prefetch)
        queue = await channel.declare_queue(QUEUE, durable=True, arguments=load.queue_arguments)
        async with queue.iterator() as messages:
            start()
            for _ in range(count):
                message = await anext(messages)
                assert len(message.body) == load.size
                await message.ack()
        ended = time.monotonic()
        await queue.delete(if_unused=False, if_empty=False)
    return ended


def _pika_channel(ports: BrokerPorts, load: Workload) -> Any:
    port, tls = ports.port_and_tls(load)
    parameters = pika.ConnectionParameters(
        "127.0.0.1", port, ssl_options=tls and pika.SSLOptions(tls)
    )
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        channel = pika.BlockingConnection(parameters).channel()
    channel.queue_declare(QUEUE, durable=True, arguments=load.queue_arguments)
    return channel


async def _aio_pika_connection(ports: BrokerPorts, load: Workload) -> Any:
    port, tls = ports.port_and_tls(load)
    return await aio_pika.connect(host="127.0.0.1", port=port, ssl=load.tls, ssl_context=tls)


def _tables(load: Workload, count: int) -> Iterator[dict[str, str]]:
    return itertools.islice(itertools.cycle(load.header_tables()), count)


def _outgoing(load: Workload, count: int) -> Iterator[Any]:
    body, persistent = load.body(), load.persistent
    if not load.headers:
        return itertools.repeat(body, count)
    tables = _tables(load, count)
    return (parleymq.Outgoing(body, properties=table, persistent=persistent) for table in tables)


def _begin(start: Start) -> float:
    start()
    return time.monotonic()


PRODUCERS: Final = {
    "blocking": _produce,
    "asyncio": _produce_async,
    "command line": _produce_by_command,
    "pika": _produce_pika,
    "aio-pika": _produce_aio_pika,
}
CONSUMERS: Final = {
    "blocking": _consume,
    "asyncio": _consume_async,
    "command line": _consume_by_command,
    "pika": _consume_pika,
    "aio-pika": _consume_aio_pika,
}
PEERS: Final = {"blocking": "pika", "asyncio": "aio-pika", "command line": "pika"}
