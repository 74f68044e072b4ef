"""This benchmark times selectors on a million-message queue, and on a topic's 1,000 subscribers.

Every message has properties of its own, so each is decoded. RabbitMQ's queues have no selectors, so
there is no peer.
"""

import statistics
import time
from collections.abc import Iterator
from typing import Final

import parleymq
from benchmarks.harness import Bench, Result

DEPTH: Final = 1_000_000
SIZES: Final = {"16 B": 16, "1 KiB": 1024}
SUBSCRIBERS: Final = 1000
PUBLISHED: Final = 20_000
_REGIONS: Final = ("eu", "us", "apac", "latam")
_ROUND_TRIPS: Final = 1000
_TIMEOUT: Final = 120


def run(bench: Bench) -> Iterator[Result]:
    for label, size in SIZES.items():
        with bench.new_router() as router, parleymq.connect(router.url) as connection:
            yield from _deep_queue(connection.session(), f"a million of {label}", bytes(size))
    with bench.new_router() as router, parleymq.connect(router.url) as connection:
        yield _subscribers(connection.session())


def _messages(body: bytes, count: int, persistent: bool) -> Iterator[parleymq.Outgoing]:
    for n in range(count):
        properties = {"n": n, "shop": n % SUBSCRIBERS, "region": _REGIONS[n % len(_REGIONS)]}
        yield parleymq.Outgoing(body, properties=properties, persistent=persistent)


def _take(consumer: parleymq.Consumer, count: int) -> None:
    for _ in range(count):
        message = consumer.receive(timeout=_TIMEOUT)
        if message is None:
            raise TimeoutError("a selected message did not arrive")
        message.ack()


def _deep_queue(session: parleymq.Session, label: str, body: bytes) -> Iterator[Result]:
    producer = session.producer("deep")
    producer.send_many(_messages(body, DEPTH, persistent=True))

    began = time.monotonic()
    rare = session.consumer("deep", selector="region LIKE '%am' AND shop = 999 AND n > 3")
    _take(rare, DEPTH // SUBSCRIBERS)
    yield Result(f"select 1 in 1,000 from {label}", "judged/s", DEPTH / (time.monotonic() - began))

    waits = []
    for _ in range(_ROUND_TRIPS):
        began = time.monotonic()
        producer.send(body, properties={"n": 4, "shop": 999, "region": "latam"}, persistent=False)
        _take(rare, 1)
        waits.append(time.monotonic() - began)
    yield Result(f"select a new one behind {label}, median", "ms", 1000 * statistics.median(waits))
    rare.close()

    began = time.monotonic()
    with session.consumer("deep", selector="region = 'eu'") as common:
        _take(common, DEPTH // len(_REGIONS))
    rate = DEPTH // len(_REGIONS) / (time.monotonic() - began)
    yield Result(f"select 1 in 4 from {label}", "msg/s", rate)


def _subscribers(session: parleymq.Session) -> Result:
    selectors = [f"shop = {shop} AND n >= 0" for shop in range(SUBSCRIBERS)]
    consumers = [session.consumer("topic:orders", selector=text) for text in selectors]
    began = time.monotonic()
    session.producer("topic:orders").send_many(_messages(bytes(16), PUBLISHED, persistent=False))
    for consumer in consumers:
        _take(consumer, PUBLISHED // SUBSCRIBERS)
    rate = PUBLISHED / (time.monotonic() - began)
    return Result("publish to 1,000 subscribers, a selector each", "msg/s", rate)
