"""Loads drawn by `--seed`, through every interface, each beside RabbitMQ doing the same.

Each runs for a second on each broker. One that comes within half again of its floor is run twice
more, and the medians count.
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
from benchmarks.generator.draw import Dice
from benchmarks.generator.load import Door, Load
from benchmarks.generator.pump import Flow
from benchmarks.generator.run import PROTOCOLS, Rig, rate, rate_of
from benchmarks.harness import Bench, Result, floor_for
from benchmarks.routing import chain
from testbed.ha_group import EtcdServer, Group
from testbed.rabbitmq import RabbitMQ
from testbed.stacks import VERSIONS
from testbed.waiting import eventually

SECONDS: Final = 1
Measure = Callable[[Load], float]


def run(bench: Bench) -> Iterator[Result]:
    for part in (amqp, native, routed, replicated):
        yield from part(bench, Dice(f"{bench.seed} {part.__name__}"))


def amqp(bench: Bench, dice: Dice) -> Iterator[Result]:
    for _ in range(48):
        load = dice.shaped(dice.pair(list(PROTOCOLS)))
        yield _contest("", load, _through(bench.door), _through(bench.peer_door))


def native(bench: Bench, dice: Dice) -> Iterator[Result]:
    """A Python client sends either one message at a time, or as many as it can."""

    def ours(version: int, load: Load) -> float:
        return clients.rate(clients.native_url(bench.door, load, version), load, SECONDS)

    def peer(load: Load) -> float:
        client = clients.PEERS[load.publisher]
        load = attrs.evolve(load, publisher=client, consumer=client)
        return clients.rate(bench.peer_door, load, SECONDS)

    for client in ["blocking"] * 8 + ["asyncio"] * 6 + ["command line"] * 2:
        version = dice.choice(VERSIONS) if dice.chance(0.4) else VERSIONS[-1]
        load = attrs.evolve(dice.pair([client]), window=dice.choice([1, 1000, 1000]))
        if client == "command line":
            load = attrs.evolve(load, headers=0, window=1000, prefetch=1000, persistent=True)
        measure = functools.partial(ours, version)
        yield _contest(f"smqp {version}, ", load, measure, peer if bench.with_peer else None)


def routed(bench: Bench, dice: Dice) -> Iterator[Result]:
    """From one router to its neighbour. The peer is two nodes and a shovel."""

    def ours(load: Load) -> float:
        with Rig(Door(near.port), load) as here, Rig(Door(far.port), load) as there:
            receiver = there.receiver(there.queue("far"))
            sender = here.sender("amq.remote", "far@r1")
            return rate_of([Flow(sender, [receiver], load.window)], SECONDS)

    def peer(load: Load) -> float:
        shovel = {"src-uri": "amqp://", "src-queue": "near", "dest-queue": "far"}
        shovel |= {"dest-uri": target.amqp_url, "src-predeclared": True, "dest-predeclared": True}
        with Rig(bench.peer_door, load) as here, Rig(Door(target.port), load) as there:
            receiver = there.receiver(there.queue("far"))
            sender = here.sender("", here.queue("near"))
            bench.rabbitmq.ctl("set_parameter", "shovel", "hop", json.dumps(shovel))
            here.callback(bench.rabbitmq.ctl, "clear_parameter", "shovel", "hop")
            eventually(lambda: here.has_consumer("near"))
            return rate_of([Flow(sender, [receiver], load.window)], SECONDS)

    with chain(bench, 2) as (near, far), contextlib.ExitStack() as stack:
        target = bench.with_peer and stack.enter_context(RabbitMQ(bench.folder()))
        for _ in range(8):
            load = attrs.evolve(dice.pair(list(PROTOCOLS)), publisher="0-9-1", tls=False)
            yield _contest("one hop, ", load, ours, peer if target else None)


def replicated(bench: Bench, dice: Dice) -> Iterator[Result]:
    """Three instances. The peer is a quorum queue on three nodes."""
    if shutil.which("etcd") is None:
        return
    with contextlib.ExitStack() as stack:
        node = bench.with_peer and stack.enter_context(rabbitmq_cluster(bench.folder(), 3))
        etcd = stack.enter_context(EtcdServer(bench.folder()))
        group = stack.enter_context(Group(bench.folder(), etcd)).grow_to(3)
        doors = Door(group.active().port), Door(node.port) if node else None
        for _ in range(8):
            load = attrs.evolve(dice.pair(list(PROTOCOLS)), persistent=True, tls=False)
            yield _contest("HA, ", load, *map(_through, doors))


def _through(door: Door | None) -> Measure | None:
    return door and functools.partial(rate, door, seconds=SECONDS)


def _contest(prefix: str, load: Load, ours: Measure, peer: Measure | None) -> Result:
    floor = floor_for(load)
    if peer is None:
        return Result(f"{prefix}{load}", "msg/s", ours(load), None, floor)
    turns = [(ours(load), peer(load))]
    if turns[0][0] < 1.5 * floor.bound * turns[0][1]:
        turns += [(ours(load), peer(load)) for _ in range(2)]
    medians = map(statistics.median, zip(*turns, strict=True))
    return Result(f"{prefix}{load}", "msg/s", *medians, floor)
