"""The Python clients and the command line, from one process to another, beside pika on RabbitMQ.

Messages are persistent. Ours are confirmed after their sync; pika's go to a quorum queue, and are
confirmed only when sent one by one. Medians of three runs of about a second, in turns.
"""

from collections.abc import Iterator

import attrs

from benchmarks.generator import clients
from benchmarks.generator.load import Load
from benchmarks.harness import Bench, Result, Target, floor_for, in_turns, times
from testbed.stacks import VERSIONS


def run(bench: Bench) -> Iterator[Result]:
    def row(
        client: str, version: int = VERSIONS[-1], target: Target | None = None, **details: int
    ) -> Result:
        load = Load(publisher=client, consumer=client, persistent=True, **details)
        url, door = clients.native_url(bench.door, load, version), bench.peer_door
        peers = attrs.evolve(load, publisher=clients.PEERS[client], consumer=clients.PEERS[client])
        figures = in_turns(
            lambda: clients.rate(url, load, 1), door and (lambda: clients.rate(door, peers, 1))
        )
        return Result(f"smqp {version}, {load}", "msg/s", *figures, target or floor_for(load))

    yield row("blocking", target=times(15))
    yield row("blocking", VERSIONS[0], times(4))
    yield row("asyncio")
    yield row("command line")
    yield row("blocking", window=1)
    yield row("blocking", size=1_000_000, prefetch=10)
