"""Every protocol at once on three linked routers, with kills, slow consumers and churn.

    SOAK_SECONDS=1800 pytest -s tests/soak/test_soak.py

`anchor` lives throughout, between the HA group `hub` and the oldest release, `edge`. The group's
active is spared after the first part, so that a leak would show there too.
"""

import contextlib
import itertools
import logging
import os
import random
import time

import pytest

from testbed.ha_group import EtcdServer, Group
from testbed.processes import RouterProcess
from testbed.proxy import Proxy
from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from testbed.web import http_url

from . import churn, traffic
from .crew import Crew, Site
from .gauges import Gauges
from .ledger import Ledger

SECONDS = int(os.environ.get("SOAK_SECONDS", 10))
SEED = int(os.environ.get("SOAK_SEED", 1))
FAULT_PAUSE_SECONDS = min(SECONDS / 10, 12)
ACTIVE_IS_HIT_FOR = 0.4
ALLOWANCES = {"memory": 8, "disk": 32, "descriptors": 20}
if SECONDS < 600:
    # Such a run is all warming up, so it shows only a gross leak.
    ALLOWANCES = {"memory": 100, "disk": 100, "descriptors": 100}
SMALL_SEGMENTS = ("--store-segment-bytes", 4 << 20)


class Routers(contextlib.ExitStack):
    def start(self, folder):
        etcd = self.enter_context(EtcdServer(folder / "etcd"))
        self.hub = self.enter_context(Group(folder / "hub", etcd, "--name", "hub", *SMALL_SEGMENTS))
        self.hub.grow_to(3)
        self.anchor = self._single(folder, "anchor", self.hub.url)
        self.edge = self._single(folder, "edge", self.anchor.url, "--release", VERSIONS[0])
        self.proxy = Proxy(self.anchor.port, False)
        self.callback(self.proxy.close)
        members = {f"hub {number}": member for number, member in enumerate(self.hub.members)}
        self.processes = {"anchor": self.anchor, "edge": self.edge, **members}
        self.sites = [
            Site("anchor", [self.anchor.port], VERSIONS[-1], steady=True),
            Site("hub", [member.port for member in self.hub.members], VERSIONS[-1]),
            Site("edge", [self.edge.port], VERSIONS[0]),
        ]
        self.unsteady_way = Site("anchor", [self.proxy.port], VERSIONS[-1])

    def _single(self, folder, name, dialled, *options):
        options = ("--name", name, "--connect", dialled, *SMALL_SEGMENTS, *options)
        return self.enter_context(RouterProcess(folder / name, *options))


def strike(routers, ledger):
    """Faults, one after another, until the time is up."""
    chance, began = random.Random(SEED), time.monotonic()
    for number, target in enumerate(itertools.cycle(["active", "edge", "standby"])):
        time.sleep(chance.uniform(0.5, 1.5) * FAULT_PAUSE_SECONDS)
        elapsed = time.monotonic() - began
        if elapsed > SECONDS and number > 1:
            return
        if target == "active" and elapsed > ACTIVE_IS_HIT_FOR * SECONDS and number > 0:
            target = "standby"
        routers.proxy.cut()
        if target == "edge":
            router = routers.edge
        else:
            routers.hub.wait_for_copies(3)
            standby = chance.choice(routers.hub.standbys())
            router = standby if target == "standby" else routers.hub.active()
        if number < 2 or chance.random() < 0.6:
            router.kill()
            ledger.count(f"kills of the {target}")
        else:
            assert router.stop() == 0, router.log()
            ledger.count(f"stops of the {target}")
        time.sleep(chance.uniform(0, FAULT_PAUSE_SECONDS / 3))
        router.start()


def drain(ledger):
    """Wait for as long as messages still arrive."""
    with contextlib.suppress(AssertionError):
        while left := ledger.outstanding():
            eventually(lambda left=left: ledger.outstanding() < left, 120)


@pytest.mark.timeout(SECONDS + 600)
@pytest.mark.long
def test_every_confirmed_message_is_accounted_for_and_nothing_leaks(tmp_path, caplog):
    for client in ("pika", "proton", "parleymq.client"):
        caplog.set_level(logging.CRITICAL, client)
    ledger = Ledger()
    crew = Crew(ledger, SEED)
    with Routers() as routers:
        routers.start(tmp_path)
        routers.callback(crew.dismiss)
        sites, gauges = routers.sites, Gauges(routers.processes, ALLOWANCES)
        traffic.prepare(sites, ledger)
        traffic.start(crew, sites, routers.unsteady_way)
        churn.start(crew, sites, routers.unsteady_way, http_url(routers.anchor))
        crew.hire("gauges", sites[0], lambda chance: gauges.read(), min(SECONDS / 40, 2))
        try:
            strike(routers, ledger)
            crew.quiet.set()
            traffic.take_oldest(crew, sites)
            drain(ledger)
        finally:
            print(f"\n{gauges.table()}\n")
            print("\n".join(f"{count:>9}  {what}" for what, count in sorted(ledger.counts.items())))
    problems = ledger.problems() + gauges.problems()
    problems += [f"{job} got nothing done" for job in crew.unproven() if SECONDS >= 120]
    problems += [
        f"{n} has a traceback" for n, r in routers.processes.items() if "Traceback" in r.log()
    ]
    assert not problems, "\n".join(problems)
