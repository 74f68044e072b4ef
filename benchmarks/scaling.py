"""This benchmark checks that an item costs about the same when there are ten times as many.

Each figure is the cost per item at the large size, divided by that at the usual size. Time is the
router's CPU time, so that the load generator's own cost does not hide the growth.
"""

import contextlib
import random
import time
from collections.abc import Iterator
from itertools import repeat as copies
from typing import Final

from pika.spec import Basic, Queue

from benchmarks._bulk import (
    NUMBER,
    bind,
    connect_for_long_jobs,
    consume,
    declare,
    numbered,
    open_connections,
    repeat,
    send_frames,
    synchronise,
    until_quiet,
)
from benchmarks.generator.amqp091 import message
from benchmarks.generator.scripts import read_until
from benchmarks.harness import Bench, Result, at_most
from testbed.amqp091 import method_frame
from testbed.bystander import cpu_seconds
from testbed.processes import RouterProcess

GROWTH: Final = 10
MOST_RATIO: Final = 1.5
"""The limit is above 1, since ten times the data no longer fits in the processor's caches."""


class Costs:
    """This class collects the total CPU time or memory that each step of one run takes."""

    def __init__(self, router: RouterProcess) -> None:
        self.router = router
        self.figures: dict[str, float] = {}
        self._empty_bytes = router.memory_bytes()

    @contextlib.contextmanager
    def time(self, name: str) -> Iterator[None]:
        began = cpu_seconds(self.router.process.pid)
        yield
        until_quiet(self.router)
        self.figures[f"time to {name}"] = cpu_seconds(self.router.process.pid) - began

    def memory(self, name: str) -> None:
        self.figures[f"memory for {name}"] = self.router.memory_bytes() - self._empty_bytes

    def restart(self, name: str) -> None:
        self.router.crash_and_restart()
        self.figures[f"time to restart with {name}"] = cpu_seconds(self.router.process.pid)


def run(bench: Bench) -> Iterator[Result]:
    for load, usual in ((_queues, 10_000), (_connections, 1000), (_backlog, 500_000)):
        figures = []
        for count in (usual, GROWTH * usual):
            with bench.new_router() as router:
                load(costs := Costs(router), count)
            figures.append(costs.figures)
        for name, small in figures[0].items():
            ratio = figures[1][name] / small / GROWTH
            label = f"{name}: each of {GROWTH * usual:,} against each of {usual:,}"
            yield Result(label, "x", ratio, None, at_most(MOST_RATIO))


def _queues(costs: Costs, count: int) -> None:
    with connect_for_long_jobs(costs.router) as peer:
        peer.exchange("x", "topic")
        with costs.time("declare queues"):
            repeat(peer, count, declare())
        with costs.time("bind them"):
            repeat(peer, count, bind("x"))
        with costs.time("publish to each"):
            send_frames(peer, numbered(message("x", f"k.{NUMBER}", delivery_mode=2), count))
        peer.queue("synced")
        costs.memory("queues, each with a binding and a message")
    costs.restart("those queues")
    until_quiet(costs.router)
    with connect_for_long_jobs(costs.router) as peer, costs.time("delete them"):
        repeat(peer, count, Queue.Delete(queue=f"q{NUMBER}", nowait=True))


def _connections(costs: Costs, count: int) -> None:
    """All connections consume from one queue with a prefetch of 1, which is nearly always used."""
    joining = method_frame(Basic.Qos(prefetch_count=1)) + method_frame(consume("work"))
    with connect_for_long_jobs(costs.router) as peer:
        peer.queue("work")
        with costs.time("connect and consume"):
            sockets = open_connections(costs.router, count, lambda _: joining)
        costs.memory("connections with a consumer")
        random.Random(0).shuffle(sockets)
        with costs.time("deliver to them and be acknowledged"):
            send_frames(peer, copies(message("", "work"), 2 * count))
            for each in sockets:
                synchronise([each], method_frame(Basic.Ack(1)))
        with costs.time("close them"):
            for each in sockets:
                each.close()
            while peer.status("work").consumer_count:
                time.sleep(0.02)


def _backlog(costs: Costs, count: int) -> None:
    with connect_for_long_jobs(costs.router) as peer:
        peer.queue("deep")
        with costs.time("fill a queue"):
            send_frames(peer, copies(message("", "deep", delivery_mode=2), count))
        peer.publish(b"the last one", "deep", delivery_mode=2)
        peer.queue("synced")
        costs.memory("waiting messages")
    costs.restart("those messages")
    (consumer,) = open_connections(costs.router, 1)
    with consumer, costs.time("drain them"):
        consumer.sendall(method_frame(consume("deep", no_ack=True)))
        read_until(consumer, b"the last one")
