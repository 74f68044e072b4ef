"""This benchmark compares routing among thousands of conditions with routing among 20.

Each message meets one condition. Speed is messages for each second of the router's CPU time, and
every message has properties of its own, so that no cache hides the work.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Final

from pika.spec import Queue

import parleymq
from benchmarks._bulk import connect_for_long_jobs, send_frames
from benchmarks.generator.amqp091 import message
from benchmarks.harness import Bench, Result, at_least
from testbed.amqp091 import method_frame
from testbed.bystander import cpu_seconds
from testbed.processes import RouterProcess

FEW: Final = 20
LEAST_SHARE: Final = 1 / 3
_PUBLISHED: Final = 200_000
_DISTINCT: Final = 20_000


def run(bench: Bench) -> Iterator[Result]:
    for name, many, prepare in (
        ("headers bindings", 5000, _bind),
        ("equality selectors on a topic", 1000, _subscribe),
    ):
        rates = [_rate(bench, count, prepare) for count in (FEW, many)]
        yield Result(f"{FEW} {name}", "msg/CPU s", rates[0])
        yield Result(f"{many:,} {name}", "msg/CPU s", rates[1])
        yield Result("  as a share", "x", rates[1] / rates[0], None, at_least(LEAST_SHARE))


def _rate(bench: Bench, count: int, prepare: Callable[[RouterProcess, int], str]) -> float:
    with bench.new_router() as router, connect_for_long_jobs(router) as peer:
        exchange = prepare(router, count)
        frames = [
            message(exchange, "sales", headers={"kind": "order", "shop": n % count, "n": n})
            for n in range(_DISTINCT)
        ]
        began = cpu_seconds(router.process.pid)
        send_frames(peer, itertools.islice(itertools.cycle(frames), _PUBLISHED))
        return _PUBLISHED / (cpu_seconds(router.process.pid) - began)


def _bind(router: RouterProcess, count: int) -> str:
    with connect_for_long_jobs(router) as peer:
        queues = [peer.queue(f"q{n}") for n in range(FEW)]
        bindings = (
            Queue.Bind(
                queue=queues[shop % FEW],
                exchange="amq.headers",
                nowait=True,
                arguments={"kind": "order", "shop": shop},
            )
            for shop in range(count)
        )
        send_frames(peer, map(method_frame, bindings))
    return "amq.headers"


def _subscribe(router: RouterProcess, count: int) -> str:
    with parleymq.connect(router.url) as connection:
        session = connection.session()
        for shop in range(count):
            selector = f"kind = 'order' AND shop = {shop}"
            session.consumer("topic:sales", durable=f"s{shop}", selector=selector).close()
    return "amq.topic"
