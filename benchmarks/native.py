"""This benchmark compares the Python clients and the command line with pika on RabbitMQ.

Persistent messages go from one process to another. ParleyMQ confirms each after its disk sync.
pika's go to a quorum queue, and are confirmed only when they are sent one by one. The brokers take
turns, and each figure is the median of three runs of about a second.
"""

from collections.abc import Iterator

import attrs

from benchmarks.generator import clients
from benchmarks.generator.load import Workload
from benchmarks.harness import Bench, PerformanceTarget, Result, floor_for, in_turns, times
from testbed.stacks import VERSIONS


def run(bench: Bench) -> Iterator[Result]:
    def row(
        client: str,
        version: int = VERSIONS[-1],
        target: PerformanceTarget | None = None,
        **details: int,
    ) -> Result:
        load = Workload(publisher=client, consumer=client, persistent=True, **details)
        url, ports = clients.native_url(bench.ports, load, version), bench.peer_ports
        peers = attrs.evolve(load, publisher=clients.PEERS[client], consumer=clients.PEERS[client])
        figures = in_turns(
            lambda: clients.rate(url, load, 1), ports and (lambda: clients.rate(ports, peers, 1))
        )
        return Result(f"smqp {version}, {load}", "msg/s", *figures, target or floor_for(load))

    yield row("blocking", target=times(15))
    yield row("blocking", VERSIONS[0], times(4))
    yield row("asyncio")
    yield row("command line")
    yield row("blocking", window=1)
    yield row("blocking", size=1_000_000, prefetch=10)
