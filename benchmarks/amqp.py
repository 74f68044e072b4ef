"""This benchmark runs the main loads of AMQP 0-9-1 and 1.0 on ParleyMQ and on RabbitMQ.

The brokers take turns, and each figure is the median of three 2-second runs.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Final

from benchmarks.generator.load import BrokerPorts, Workload
from benchmarks.generator.run import p99_latency_us, rate
from benchmarks.harness import Bench, Result, floor_for, in_turns

SECONDS: Final = 2
LOADS: Final = [
    Workload(),
    Workload(persistent=True),
    Workload(size=4096),
    Workload(size=65536, window=100, prefetch=100),
    Workload(size=1_000_000, window=10, prefetch=10),
    Workload(size=1_000_000, window=10, prefetch=10, persistent=True),
    Workload(pairs=100, window=100, prefetch=100),
    Workload(window=1),
    Workload(publisher="1.0", consumer="1.0"),
    Workload(publisher="1.0", consumer="1.0", persistent=True),
    Workload(publisher="1.0"),
    Workload(consumer="1.0"),
]


def run(bench: Bench) -> Iterator[Result]:
    for load in LOADS:
        figures = on_both(bench, functools.partial(rate, load=load, seconds=SECONDS))
        yield Result(str(load), "msg/s", *figures, floor_for(load))
    figures = on_both(bench, lambda ports: p99_latency_us(ports, Workload(), 10_000, SECONDS))
    yield Result("0-9-1, p99 latency at 10,000 a second", "us", *figures)


def on_both(bench: Bench, measure: Callable[[BrokerPorts], float]) -> tuple[float, float | None]:
    ours, peer = bench.ports, bench.peer_ports
    return in_turns(lambda: measure(ours), peer and (lambda: measure(peer)))
