"""This benchmark runs random loads, drawn by `--seed`, on ParleyMQ and on RabbitMQ.

Each load runs for a second on each broker. If the ratio is below 1.5 times its target, the load is
run twice more, and the medians count.
"""

import contextlib
import functools
import json
import shutil
import statistics
from collections.abc import Callable, Iterator
from typing import Final

import attrs

from benchmarks._rabbitmq_cluster import rabbitmq_cluster
from benchmarks.generator import clients
from benchmarks.generator.draw import LoadPicker
from benchmarks.generator.load import BrokerPorts, Workload
from benchmarks.generator.pump import Pipeline
from benchmarks.generator.run import PROTOCOLS, LoadSetup, rate, rate_of
from benchmarks.harness import Bench, Result, floor_for
from benchmarks.routing import chain
from testbed.ha_group import EtcdServer, Group
from testbed.rabbitmq import RabbitMQ
from testbed.stacks import VERSIONS
from testbed.waiting import eventually

SECONDS: Final = 1
Measure = Callable[[Workload], float]


def run(bench: Bench) -> Iterator[Result]:
    for part in (amqp, native, routed, replicated):
        yield from part(bench, LoadPicker(f"{bench.seed} {part.__name__}"))


def amqp(bench: Bench, picker: LoadPicker) -> Iterator[Result]:
    for _ in range(48):
        load = picker.shaped(picker.pair(list(PROTOCOLS)))
        yield _compare("", load, _through(bench.ports), _through(bench.peer_ports))


def native(bench: Bench, picker: LoadPicker) -> Iterator[Result]:
    """A Python client sends either one message at a time, or as many as it can."""

    def ours(version: int, load: Workload) -> float:
        return clients.rate(clients.native_url(bench.ports, load, version), load, SECONDS)

    def peer(load: Workload) -> float:
        client = clients.PEERS[load.publisher]
        load = attrs.evolve(load, publisher=client, consumer=client)
        return clients.rate(bench.peer_ports, load, SECONDS)

    for client in ["blocking"] * 8 + ["asyncio"] * 6 + ["command line"] * 2:
        version = picker.choice(VERSIONS) if picker.chance(0.4) else VERSIONS[-1]
        load = attrs.evolve(picker.pair([client]), window=picker.choice([1, 1000, 1000]))
        if client == "command line":
            load = attrs.evolve(load, headers=0, window=1000, prefetch=1000, persistent=True)
        measure = functools.partial(ours, version)
        yield _compare(f"smqp {version}, ", load, measure, peer if bench.with_peer else None)


def routed(bench: Bench, picker: LoadPicker) -> Iterator[Result]:
    """Messages go from one router to its neighbour. The peer is two nodes and a shovel."""

    def ours(load: Workload) -> float:
        with (
            LoadSetup(BrokerPorts(near.port), load) as here,
            LoadSetup(BrokerPorts(far.port), load) as there,
        ):
            receiver = there.receiver(there.queue("far"))
            sender = here.sender("amq.remote", "far@r1")
            return rate_of([Pipeline(sender, [receiver], load.window)], SECONDS)

    def peer(load: Workload) -> float:
        shovel = {"src-uri": "amqp://", "src-queue": "near", "dest-queue": "far"}
        shovel |= {"dest-uri": target.amqp_url, "src-predeclared": True, "dest-predeclared": True}
        with (
            LoadSetup(bench.peer_ports, load) as here,
            LoadSetup(BrokerPorts(target.port), load) as there,
        ):
            receiver = there.receiver(there.queue("far"))
            sender = here.sender("", here.queue("near"))
            bench.rabbitmq.ctl("set_parameter", "shovel", "hop", json.dumps(shovel))
            here.callback(bench.rabbitmq.ctl, "clear_parameter", "shovel", "hop")
            eventually(lambda: here.has_consumer("near"))
            return rate_of([Pipeline(sender, [receiver], load.window)], SECONDS)

    with chain(bench, 2) as (near, far), contextlib.ExitStack() as stack:
        target = bench.with_peer and stack.enter_context(RabbitMQ(bench.folder()))
        for _ in range(8):
            load = attrs.evolve(picker.pair(list(PROTOCOLS)), publisher="0-9-1", tls=False)
            yield _compare("one hop, ", load, ours, peer if target else None)


def replicated(bench: Bench, picker: LoadPicker) -> Iterator[Result]:
    """Messages go through an HA group of three. The peer is a quorum queue on three nodes."""
    if shutil.which("etcd") is None:
        return
    with contextlib.ExitStack() as stack:
        node = bench.with_peer and stack.enter_context(rabbitmq_cluster(bench.folder(), 3))
        etcd = stack.enter_context(EtcdServer(bench.folder()))
        group = stack.enter_context(Group(bench.folder(), etcd)).grow_to(3)
        both_ports = BrokerPorts(group.active().port), BrokerPorts(node.port) if node else None
        for _ in range(8):
            load = attrs.evolve(picker.pair(list(PROTOCOLS)), persistent=True, tls=False)
            yield _compare("HA, ", load, *map(_through, both_ports))


def _through(ports: BrokerPorts | None) -> Measure | None:
    return ports and functools.partial(rate, ports, seconds=SECONDS)


def _compare(prefix: str, load: Workload, ours: Measure, peer: Measure | None) -> Result:
    floor = floor_for(load)
    if peer is None:
        return Result(f"{prefix}{load}", "msg/s", ours(load), None, floor)
    turns = [(ours(load), peer(load))]
    if turns[0][0] < 1.5 * floor.bound * turns[0][1]:
        turns += [(ours(load), peer(load)) for _ in range(2)]
    medians = map(statistics.median, zip(*turns, strict=True))
    return Result(f"{prefix}{load}", "msg/s", *medians, floor)
