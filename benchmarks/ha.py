"""This benchmark compares an HA group of three instances with a quorum queue on three nodes.

It also times a switchover, failovers with both kinds of election, and a new standby that copies a
backlog.
"""

import itertools
import random
import shutil
import statistics
import threading
import time
from collections.abc import Iterator

import parleymq
from benchmarks._rabbitmq_cluster import rabbitmq_cluster
from benchmarks.generator.load import BrokerPorts, Workload
from benchmarks.generator.run import rate
from benchmarks.harness import Bench, Result, at_most, times
from parleymq.admin import Admin
from testbed.ha_group import EtcdServer, Group
from testbed.kubernetes import ApiServer
from testbed.waiting import eventually

BACKLOG = 5_000_000
KILLS = 10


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
        group.wait_for_copies(3)
        group.standbys()[0].kill()
        yield _catching_up(group)
    if shutil.which("kube-apiserver") and shutil.which("helm"):
        with ApiServer(bench.folder()) as server, Group(bench.folder(), server) as group:
            yield from _kills(group.grow_to(3), " on Kubernetes")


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
    yield from _kills(group, "")


def _kills(group: Group, variant: str) -> Iterator[Result]:
    """Kill the active under a steady sender, and time the longest wait between two confirms."""
    waits = []
    with parleymq.connect(group.url) as connection:
        producer = connection.session().producer("failover")
        for _ in range(KILLS):
            group.wait_for_copies(3)
            active = group.active()
            # The kill falls at any point of the leases' and the polls' cycles.
            killer = threading.Timer(random.uniform(1, 2), active.kill)
            killer.start()
            confirmed_at = [time.monotonic()]
            while killer.is_alive():
                producer.send(b"")
                confirmed_at.append(time.monotonic())
            producer.send(b"")
            confirmed_at.append(time.monotonic())
            waits.append(max(b - a for a, b in itertools.pairwise(confirmed_at)))
            active.start()
    name = f"HA{variant}, sends resume after kill -9"
    yield Result(f"{name}, median of {KILLS}", "s", statistics.median(waits), target=at_most(1))
    yield Result(f"{name}, longest", "s", max(waits), target=at_most(1))


def _catching_up(group: Group) -> Result:
    with parleymq.connect(group.url) as connection:
        connection.session().producer("backlog").send_many(itertools.repeat(bytes(100), BACKLOG))
    with Admin(group.active().url) as admin:
        began = time.monotonic()
        group.add().start()
        eventually(lambda: admin.get("/ha")["copies"] == 3, 300)
    return Result("HA, a new standby copies 5,000,000 messages", "s", time.monotonic() - began)
