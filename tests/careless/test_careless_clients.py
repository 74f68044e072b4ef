"""Careless clients of every protocol at once, under a memory cap and on a small disk.

    SOAK_SECONDS=1800 SOAK_ALLOWANCE_MIB=400 pytest -s tests/careless

Every habit runs once, and then they are drawn until the time is up. The allowance is how much one
habit may store. SOAK_HABITS names the only ones to run, with spaces between.
"""

import collections
import contextlib
import itertools
import os
import random
import re
import resource
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from parleymq.admin import Admin
from parleymq.swiftlets.store.layout import FORMAT
from testbed.disks import small_disk, small_ext4_disk
from testbed.ha_group import EtcdServer, Group
from testbed.processes import RouterProcess
from testbed.waiting import eventually

from . import (
    habits_091,
    habits_10,
    habits_mqtt_stomp,
    habits_native,
    habits_streams,
    habits_topology,
)
from .scene import Scene
from .watch import Watch

SECONDS = int(os.environ.get("SOAK_SECONDS", 0))
SEED = int(os.environ.get("SOAK_SEED", 1))
ALLOWANCE_BYTES = int(os.environ.get("SOAK_ALLOWANCE_MIB", 48)) * 2**20
CLIENTS = 3
DISK_BYTES = (CLIENTS + 1) * ALLOWANCE_BYTES + 200 * 2**20
DISK = small_ext4_disk if SECONDS else small_disk
"""A long run has commits so large that a tmpfs would spend the router's time on their ballast."""
MEMORY_CAP_BYTES = 2**30
"""The cap is on address space that can be written, so it includes threads' unused stacks."""
ALARMING = re.compile("Traceback|is active in epoch|steps down|in sync: ")
HABITS = [
    habit
    for module in (
        habits_091,
        habits_10,
        habits_mqtt_stomp,
        habits_native,
        habits_streams,
        habits_topology,
    )
    for habit in module.HABITS
    if habit.__name__ in os.environ.get("SOAK_HABITS", habit.__name__).split()
]


@pytest.fixture
def alone(tmp_path):
    with DISK(tmp_path / "data", DISK_BYTES), RouterProcess(tmp_path) as router:
        yield {"the router": router}


@pytest.fixture
def group(tmp_path):
    """The last instance has the least room."""
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(EtcdServer(tmp_path / "etcd"))
        group = Group(tmp_path / "group", etcd)
        for more_mib in (60, 30, 0):
            stack.enter_context(DISK(group.add().data, DISK_BYTES + more_mib * 2**20))
        for member in stack.enter_context(group).members:
            member.start()
        group.wait_for_copies(3)
        with Admin(group.active().url) as admin:
            # A new group takes the newest format, which streams need, once every member has it.
            eventually(lambda: admin.get("/store")["format"] == FORMAT)
        first, second = group.standbys()
        yield {"the active": group.active(), "a standby": first, "another standby": second}


class Crowd:
    """Runs habits on a few threads. A habit's draws depend on the seed and its number alone."""

    def __init__(self, port):
        self.problems, self.done, self.doing = [], collections.Counter(), {}
        self._port, self._began = port, time.monotonic()
        self._numbers = itertools.count()
        self._first_round = random.Random(SEED).sample(HABITS, len(HABITS))

    def run(self):
        while (number := next(self._numbers)) < len(HABITS) or self._has_time():
            chance = random.Random(f"{SEED}.{number}")
            habit = self._first_round[number] if number < len(HABITS) else chance.choice(HABITS)
            scene = Scene(self._port, chance, ALLOWANCE_BYTES, f"habit{number}")
            self.doing[number] = (habit.__name__, scene.choices)
            try:
                with scene:
                    habit(scene)
                self.done[habit.__name__] += 1
            except Exception:
                self.problems.append(f"{self.doing} failed in {number}: {traceback.format_exc()}")
            del self.doing[number]

    def _has_time(self):
        return time.monotonic() - self._began < SECONDS and not self.problems


def stored_bytes(router):
    disk = os.statvfs(router.data)
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize


@pytest.mark.long
@pytest.mark.timeout(SECONDS + 1200)
@pytest.mark.parametrize("setup", ["alone", "group"])
def test_the_bounds_hold_whatever_clients_do(setup, request):
    routers = request.getfixturevalue(setup)
    for router in routers.values():
        resource.prlimit(router.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP_BYTES,) * 2)
    serving = next(iter(routers.values()))
    logged = {name: len(router.log()) for name, router in routers.items()}
    crowd = Crowd(serving.port)
    with Watch(serving, routers) as watch, ThreadPoolExecutor(CLIENTS) as pool:
        running = [pool.submit(crowd.run) for _ in range(CLIENTS)]
        while running:
            before = dict(crowd.doing)
            running = wait(running, 0.5).not_done
            watch.read(list((before | crowd.doing).values()))
    print(f"\n{watch.summary()}\n{crowd.done.total()} habits: {dict(crowd.done)}")
    problems = crowd.problems + watch.problems
    for name, router in routers.items():
        news = router.log()[logged[name] :].splitlines()
        problems += [f"{name}: {line}" for line in news if ALARMING.search(line)]
    assert not problems, "\n".join(problems)
    for router in routers.values():
        eventually(lambda router=router: stored_bytes(router) < 100 * 10**6, 60)
