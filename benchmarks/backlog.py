"""This benchmark measures what five million waiting messages cost in memory and at a restart.

It also times the start of an empty router.
"""

import itertools
import statistics
import time
from collections.abc import Iterator
from typing import Final

import parleymq
from benchmarks.harness import Bench, Result, at_most

DEPTH: Final = 5_000_000
STARTS: Final = 5


def run(bench: Bench) -> Iterator[Result]:
    seconds = statistics.median(_start_seconds(bench) for _ in range(STARTS))
    yield Result("an empty router is ready", "s", seconds, target=at_most(0.5))

    with bench.new_router() as router:
        with parleymq.connect(router.url) as connection:
            began = time.monotonic()
            connection.session().producer("backlog").send_many(map(_body, range(DEPTH)))
        yield Result("fill 5 million of 100 B", "msg/s", DEPTH / (time.monotonic() - began))
        peak = router.memory_bytes("VmHWM") / 1e6
        yield Result("peak memory, filling", "MB", peak, target=at_most(150))

        began = time.monotonic()
        with parleymq.connect(router.crash_and_restart().url) as connection:
            messages = iter(connection.session().consumer("backlog"))
            first = next(messages)
            yield Result(
                "kill -9 to first delivery", "s", time.monotonic() - began, None, at_most(5)
            )
            began = time.monotonic()
            for number, message in zip(
                range(DEPTH), itertools.chain([first], messages), strict=False
            ):
                assert message.body == _body(number)
        yield Result("drain it from disk", "msg/s", DEPTH / (time.monotonic() - began))
        peak = router.memory_bytes("VmHWM") / 1e6
        yield Result("peak memory, restarting and draining", "MB", peak, target=at_most(150))


def _body(number: int) -> bytes:
    return number.to_bytes(100)


def _start_seconds(bench: Bench) -> float:
    router = bench.new_router()
    began = time.monotonic()
    with router:
        return time.monotonic() - began
