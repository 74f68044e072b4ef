"""This benchmark opens and closes connections, channels and queues, one after another.

It also times requests to the management API. RabbitMQ is given the same work.
"""

import functools
from collections.abc import Iterator

from benchmarks.amqp import on_both
from benchmarks.generator import calls
from benchmarks.generator.load import BrokerPorts, Workload
from benchmarks.generator.scripts import play
from benchmarks.harness import Bench, Result, in_turns, times
from testbed.amqp091 import connect
from testbed.rabbitmq import RabbitMQ
from testbed.web import http_url


def run(bench: Bench) -> Iterator[Result]:
    for protocol in calls.CONNECTION_SCRIPTS:
        for tls in (False, True):
            connection_rate = functools.partial(
                calls.connection_rate, load=Workload(publisher=protocol, tls=tls)
            )
            name = f"{protocol}{', TLS' * tls}: connect, log in, close"
            yield Result(name, "per s", *on_both(bench, connection_rate), times(2))
    scripts = {
        "open and close a channel": calls.CHANNEL,
        "an exclusive queue: declare, bind, consume, delete": calls.queue_lifecycle(False),
        "a durable queue: the same": calls.queue_lifecycle(True),
    }
    for name, script in scripts.items():
        yield Result(name, "per s", *on_both(bench, functools.partial(_played, script)), times(2))
    yield from _http(bench)


def _played(script: calls.Script, ports: BrokerPorts) -> float:
    with connect(ports.port) as peer:
        return calls.per_second(lambda: play(peer.socket, script))


def _http(bench: Bench) -> Iterator[Result]:
    """Time the HTTP API. RabbitMQ is started anew, as its management plugin slows other loads."""
    with bench.new_router() as router, Bench(bench.with_peer) as own:
        peer = own.with_peer and own.enter_context(RabbitMQ(own.folder(), ["management"]))
        loads = {
            "read a queue": (calls.http_reads, 2),
            "publish and get 100 B": (functools.partial(calls.http_round_trips, size=100), 2),
            "publish and get 1 MB": (functools.partial(calls.http_round_trips, size=10**6), 1.5),
        }
        for name, (load, floor) in loads.items():
            theirs = functools.partial(load, peer.http_url) if peer else None
            figures = in_turns(functools.partial(load, http_url(router)), theirs)
            yield Result(f"HTTP: {name}", "per s", *figures, times(floor))
