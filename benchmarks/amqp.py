"""The headline loads of both AMQPs, beside RabbitMQ: medians of three 2-second runs, in turns."""

import functools
from collections.abc import Callable, Iterator
from typing import Final

from benchmarks.generator.load import Door, Load
from benchmarks.generator.run import p99_latency_us, rate
from benchmarks.harness import Bench, Result, floor_for, in_turns

SECONDS: Final = 2
LOADS: Final = [
    Load(),
    Load(persistent=True),
    Load(size=4096),
    Load(size=65536, window=100, prefetch=100),
    Load(size=1_000_000, window=10, prefetch=10),
    Load(size=1_000_000, window=10, prefetch=10, persistent=True),
    Load(pairs=100, window=100, prefetch=100),
    Load(window=1),
    Load(publisher="1.0", consumer="1.0"),
    Load(publisher="1.0", consumer="1.0", persistent=True),
    Load(publisher="1.0"),
    Load(consumer="1.0"),
]


def run(bench: Bench) -> Iterator[Result]:
    for load in LOADS:
        figures = on_both(bench, functools.partial(rate, load=load, seconds=SECONDS))
        yield Result(str(load), "msg/s", *figures, floor_for(load))
    figures = on_both(bench, lambda door: p99_latency_us(door, Load(), 10_000, SECONDS))
    yield Result("0-9-1, p99 latency at 10,000 a second", "us", *figures)


def on_both(bench: Bench, measure: Callable[[Door], float]) -> tuple[float, float | None]:
    ours, peer = bench.door, bench.peer_door
    return in_turns(lambda: measure(ours), peer and (lambda: measure(peer)))
