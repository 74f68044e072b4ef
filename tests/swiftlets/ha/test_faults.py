"""Real processes and a real etcd, under load from native and AMQP clients."""

import os
import random
import resource
import time

import pytest

from parleymq.admin import Admin
from testbed.stacks import REGISTRY
from testbed.waiting import eventually
from tests.support.ha_load import Load

FAULTS = int(os.environ.get("SOAK_HA_FAULTS", 7))
SEED = int(os.environ.get("SOAK_HA_SEED", 1))


def kill(group, member):
    member.kill()
    return member.start


def pause(group, member):
    member.pause()
    return member.resume


def part_from_peers(group, member):
    # Standbys dial the active, so it is the active's own address that cuts a link.
    proxy = group.active().from_peers
    proxy.stall()
    return proxy.resume


def reject_links(group, member):
    """The standbys see the signs of a dead active. Half of the time it cannot refute them."""
    active = group.active()
    if member is active:
        active.to_etcd.stall()
    active.from_peers.refusing = True
    active.from_peers.cut()

    def mend():
        active.from_peers.refusing = False
        active.to_etcd.resume()

    return mend


def part_from_etcd(group, member):
    member.to_etcd.stall()
    return member.to_etcd.resume


def restart_etcd(group, member):
    group.etcd.kill()
    return group.etcd.start


def fill_disk(group, member):
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(member.process.pid, resource.RLIMIT_FSIZE, (1, unlimited))

    def make_room():
        if member.running:
            resource.prlimit(member.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))

    return make_room


KINDS = [kill, pause, part_from_peers, reject_links, part_from_etcd, restart_etcd, fill_disk]


@pytest.mark.timeout(120 + 30 * FAULTS)
@pytest.mark.long
@pytest.mark.parametrize("new_group", ["etcd", "kubernetes"], indirect=True)
def test_no_fault_loses_or_doubles_a_confirmed_message(new_group):
    chance = random.Random(SEED)
    group = new_group(proxied=True).grow_to(3)
    with Load(group) as load:
        for number in range(FAULTS):
            if number % len(KINDS) == 0:
                kinds = chance.sample(KINDS, len(KINDS))
            mend = kinds.pop()(group, chance.choice([group.active(), *group.members]))
            # How long the fault lasts: within the timeouts, or past the standby's or the lease's.
            time.sleep(chance.choice([0.2, 1, 2.5, 4]))
            mend()
            for member in group.members:
                if not member.running:
                    member.start()
            load.wait_for_progress()
        assert load.violations() == []


@pytest.mark.long
def test_the_checker_catches_an_active_that_does_not_wait(new_group):
    options = ("--plugin", "tests.support.careless_active", "--ha-timeout-ms", "60000")
    group = new_group(*options, proxied=True).grow_to(3)
    with Load(group) as load:
        active = group.active()
        active.from_peers.stall()
        load.wait_for_progress()
        load.wait_for_progress()
        active.kill()
        group.active()
        assert any("lost" in problem for problem in load.violations())


@pytest.mark.timeout(300)
@pytest.mark.long
def test_a_group_goes_to_the_newest_release_and_back_under_load(new_group):
    oldest, *_, newest = (stack.version for stack in REGISTRY.stacks("smqpha"))
    group = new_group("--release", oldest).grow_to(3)
    with Load(group) as load:
        for release in (newest, oldest):
            for member in group.members:
                assert member.stop() == 0
                member.arguments += ["--release", release]
                member.start()
                group.wait_for_copies(3)
                load.wait_for_progress()
            stacks = {name for row in group.instances() for name in row["stacks"]}
            assert stacks == {f"smqpha{tunnel} {release}" for tunnel in ("", ".log", ".state")}
        former = group.active()
        with Admin(former.url) as admin:
            admin.run("/ha", "switchover")
        eventually(lambda: group.active() is not former)
        load.wait_for_progress()
        assert load.violations() == []
