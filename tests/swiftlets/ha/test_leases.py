"""A healthy active keeps its place, whatever happens to etcd's leader or to the wall clock."""

import os
import signal
import time

import pytest

import parleymq
from testbed.ha_group import EtcdCluster, Group
from testbed.waiting import eventually
from tests.support.ha_world import World

TRIALS = int(os.environ.get("SOAK_HA_ETCD_LEADERS", 1))
PAST_THE_LEASE_SECONDS = 4


def keep_sending(session, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        session.send("orders", "more")
        time.sleep(0.1)


@pytest.mark.timeout(120 + 30 * TRIALS)
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
@pytest.mark.long
def test_the_active_outlasts_the_leader_of_etcd(tmp_path, fault):
    with EtcdCluster(tmp_path / "etcd") as etcd, Group(tmp_path, etcd) as group:
        group.grow_to(3)
        with parleymq.connect(group.url) as connection:
            session = connection.session()
            for _ in range(TRIALS):
                leader = etcd.leader()
                leader.process.send_signal(fault)
                keep_sending(session, PAST_THE_LEASE_SECONDS)
                if fault == signal.SIGKILL:
                    leader.kill()
                    leader.launch()
                else:
                    leader.process.send_signal(signal.SIGCONT)
                etcd.wait_until_healthy()
                keep_sending(session, 1)
        assert sum(member.log().count("steps down") for member in group.members) == 0


def test_a_start_that_outlasts_the_lease_ends_in_no_failover(new_group):
    group = new_group("--plugin", "tests.support.slow_start", "--ha-min-copies", 1)
    first = group.add().start()
    eventually(lambda: first.is_active() or "steps down" in first.log(), 60)
    assert "steps down" not in first.log()
    with parleymq.connect(first.url, reconnect=False) as connection:
        keep_sending(connection.session(), 1)


@pytest.fixture
def world():
    world = World(0, min_copies=2, etcd_failure_rate=0)
    assert world.run(20_000, world.is_whole)
    world.run(1000)
    return world


def assert_undisturbed(world, fault):
    epoch, active = world.etcd.record.epoch, world.active().instance
    fault()
    world.run(10_000)
    assert (world.etcd.record.epoch, world.active().instance) == (epoch, active)
    assert world.is_whole()


@pytest.mark.parametrize("election_ms", [1000, 2000, 4000])
def test_the_active_waits_out_an_election_in_etcd(world, election_ms):
    assert_undisturbed(world, lambda: world.etcd.lose_leader(election_ms))


@pytest.mark.parametrize("election_ms", [0, 2000])
def test_the_active_replaces_a_lease_that_etcd_has_dropped(world, election_ms):
    world.etcd.lose_leader(election_ms)
    assert_undisturbed(world, world.etcd.leases.clear)


@pytest.mark.parametrize("step_ms", [5000, 3_600_000, -3_600_000])
def test_a_step_of_the_wall_clock_ends_no_lease(world, step_ms):
    assert_undisturbed(world, lambda: world.active().step_clock(step_ms))


def test_an_active_without_etcd_gives_way_though_its_clock_was_set_back(world):
    former = world.active()
    former.without_etcd = True
    world.run(100)
    former.step_clock(-3_600_000)
    world.run(6000)
    assert former.storage is None
    assert world.active() is not None


@pytest.mark.parametrize("on_kubernetes", [False, True])
@pytest.mark.parametrize("poll_ms", [1200, 3000])
def test_a_standby_is_elected_though_every_poll_is_slow(on_kubernetes, poll_ms):
    world = World(
        0, min_copies=2, etcd_failure_rate=0, lease_seconds=10, on_kubernetes=on_kubernetes
    )
    assert world.run(20_000, world.is_whole)
    world.slow_poll_ms = poll_ms
    assert_undisturbed(world, lambda: None)
    world.active().kill()
    assert world.run(60_000, world.active)
    assert world.violations == []
