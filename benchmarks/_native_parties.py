"""The producers and consumers of `native`. Each returns when it began or when it ended."""

import asyncio
import itertools
import time
import warnings
from collections.abc import Callable
from typing import Any, Final

import pika

import parleymq
import parleymq.aio
from tests.support import processes

QUEUE: Final = "native"
Start = Callable[[], object]


def produce(start: Start, url: str, body: bytes, count: int, one_by_one: bool = False) -> float:
    with parleymq.connect(url) as connection:
        producer = connection.session().producer(QUEUE)
        began = _begin(start)
        if one_by_one:
            for _ in range(count):
                producer.send(body)
        else:
            producer.send_many(itertools.repeat(body, count))
    return began


def consume(start: Start, url: str, body: bytes | str, count: int) -> float:
    with parleymq.connect(url) as connection:
        consumer = connection.session().consumer(QUEUE)
        start()
        for message in itertools.islice(consumer, count):
            assert message.body == body
        message.ack()
    return time.monotonic()


def produce_async(start: Start, url: str, body: bytes, count: int) -> float:
    async def run() -> float:
        async with parleymq.aio.connect(url) as connection:
            producer = await (await connection.session()).producer(QUEUE)
            began = _begin(start)
            await producer.send_many(itertools.repeat(body, count))
        return began

    return asyncio.run(run())


def consume_async(start: Start, url: str, body: bytes, count: int) -> float:
    async def run() -> None:
        async with parleymq.aio.connect(url) as connection:
            consumer = await (await connection.session()).consumer(QUEUE)
            start()
            left = count
            async for message in consumer:
                assert message.body == body
                left -= 1
                if not left:
                    await message.ack()
                    return

    asyncio.run(run())
    return time.monotonic()


def produce_from_pipe(start: Start, url: str, body: str, count: int) -> float:
    """The command's start-up is part of the time."""
    lines = f"{body}\n".encode() * count
    began = _begin(start)
    processes.parleymq("send", QUEUE, "--url", url, stdin=lines).check_returncode()
    return began


def produce_pika(
    start: Start, url: str, body: bytes, count: int, one_by_one: bool = False
) -> float:
    """Unconfirmed, except one by one."""
    channel = _pika_channel(url)
    if one_by_one:
        channel.confirm_delivery()
    persistent = pika.BasicProperties(delivery_mode=2)
    began = _begin(start)
    for _ in range(count):
        channel.basic_publish("", QUEUE, body, persistent)
    channel.connection.close()
    return began


def consume_pika(start: Start, url: str, body: bytes, count: int) -> float:
    channel = _pika_channel(url)
    channel.basic_qos(prefetch_count=1000)

    def received(channel: Any, method: Any, properties: Any, data: bytes) -> None:
        assert data == body
        channel.basic_ack(method.delivery_tag)
        if method.delivery_tag == count:
            channel.stop_consuming()

    channel.basic_consume(QUEUE, received)
    start()
    channel.start_consuming()
    channel.connection.close()
    return time.monotonic()


def _pika_channel(url: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
    channel.queue_declare(QUEUE, durable=True)
    return channel


def _begin(start: Start) -> float:
    start()
    return time.monotonic()
