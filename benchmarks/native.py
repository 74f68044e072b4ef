"""The Python clients, end to end, beside pika on RabbitMQ.

A producer process sends persistent messages, and a consumer process acknowledges each. Ours are
confirmed after their sync. pika goes unconfirmed, except one by one.
"""

import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Final

from benchmarks import _native_parties as parties
from benchmarks.harness import Bench, Result, times, together
from tests.support.stacks import VERSIONS

SMALL: Final = bytes(100)
LARGE: Final = bytes(1_000_000)
RUNS: Final = 3
Party = Callable[..., float]


def run(bench: Bench) -> Iterator[Result]:
    def ours(
        body: bytes | str,
        count: int,
        version: int = VERSIONS[-1],
        produce: Party = parties.produce,
        consume: Party = parties.consume,
    ) -> float:
        return _rate(produce, consume, f"{bench.router.url}?version={version}", body, count)

    def peer(body: bytes, count: int, produce: Party = parties.produce_pika) -> float:
        if bench.rabbitmq is None:
            return 0
        return _rate(produce, parties.consume_pika, bench.rabbitmq.amqp_url, body, count)

    turns = [
        (ours(SMALL, 1_000_000), ours(SMALL, 200_000, VERSIONS[0]), peer(SMALL, 30_000))
        for _ in range(RUNS)
    ]
    newest, oldest, pika = map(statistics.median, zip(*turns, strict=True))
    yield Result(f"smqp {VERSIONS[-1]}, 100 B", "msg/s", newest, pika, times(15))
    yield Result(f"smqp {VERSIONS[0]}, 100 B", "msg/s", oldest, pika, times(4))

    rate = ours(SMALL, 600_000, produce=parties.produce_async, consume=parties.consume_async)
    yield Result("asyncio, 100 B", "msg/s", rate, pika)
    rate = ours("x" * len(SMALL), 600_000, produce=parties.produce_from_pipe)
    yield Result("parleymq send from a pipe, 100 B", "msg/s", rate, pika)

    rate = ours(SMALL, 3000, produce=functools.partial(parties.produce, one_by_one=True))
    confirmed = peer(SMALL, 2000, functools.partial(parties.produce_pika, one_by_one=True))
    yield Result("one by one, each confirmed", "msg/s", rate, confirmed)
    yield Result("1 MB bodies", "msg/s", ours(LARGE, 500), peer(LARGE, 500))


def _rate(produce: Party, consume: Party, url: str, body: bytes | str, count: int) -> float:
    began, ended = together((produce, url, body, count), (consume, url, body, count))
    return float(count / (ended - began))
