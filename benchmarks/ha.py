"""This benchmark compares an HA group of three instances with a quorum queue on three nodes.

It also times a switchover, a failover, and a new standby that copies a backlog.
"""

import itertools
import shutil
import time
from collections.abc import Iterator

import parleymq
from benchmarks._rabbitmq_cluster import rabbitmq_cluster
from benchmarks.generator.load import BrokerPorts, Workload
from benchmarks.generator.run import rate
from benchmarks.harness import Bench, Result, at_most, times
from parleymq.admin import Admin
from testbed.ha_group import EtcdServer, Group
from testbed.waiting import eventually

BACKLOG = 5_000_000


def run(bench: Bench) -> Iterator[Result]:
    if shutil.which("etcd") is None:
        return
    peer = None
    if bench.with_peer:
        with rabbitmq_cluster(bench.folder(), 3) as node:
            peer = _rate(node.port)
    with EtcdServer(bench.folder()) as etcd, Group(bench.folder(), etcd) as group:
        group.grow_to(3)
        ours = _rate(group.active().port)
        yield Result("HA, three instances, 100 B", "messages/s", ours, peer, times(5))
        yield from _failovers(group)
        yield _catching_up(group)


def _rate(port: int) -> float:
    return rate(BrokerPorts(port), Workload(persistent=True), 3)


def _failovers(group: Group) -> Iterator[Result]:
    with parleymq.connect(group.url) as connection:
        producer = connection.session().producer("failover")
        active = group.active()
        with Admin(active.url) as admin:
            admin.run("/ha", "switchover")
        longest = 0.0
        end = time.monotonic() + 2
        while (began := time.monotonic()) < end:
            producer.send(b"")
            longest = max(longest, time.monotonic() - began)
        assert group.active() is not active
        yield Result("HA, sends resume after a switchover", "s", longest, target=at_most(1))
        group.wait_for_copies(3)
        active = group.active()
        began = time.monotonic()
        active.kill()
        producer.send(b"")
        waited = time.monotonic() - began
        yield Result("HA, sends resume after kill -9", "s", waited, target=at_most(5))


def _catching_up(group: Group) -> Result:
    with parleymq.connect(group.url) as connection:
        connection.session().producer("backlog").send_many(itertools.repeat(bytes(100), BACKLOG))
    with Admin(group.active().url) as admin:
        began = time.monotonic()
        group.add().start()
        eventually(lambda: admin.get("/ha")["copies"] == 3, 300)
    return Result("HA, a new standby copies 5,000,000 messages", "s", time.monotonic() - began)
