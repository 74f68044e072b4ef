"""Real partitions between network namespaces, under load, with both kinds of election."""

import contextlib
import os
import random
import time

import pytest

from testbed.ha_group import EtcdServer
from testbed.kubernetes import ApiServer
from testbed.namespaces import NamespaceGroup, Network
from tests.support.ha_load import Load

SEED = int(os.environ.get("SOAK_HA_SEED", 1))
PARTITIONS = int(os.environ.get("SOAK_HA_PARTITIONS", 3))


def unplug(network, host, others):
    return [network.unplugged(host)]


def part_from_peers(network, host, others):
    ways = [way for other in others for way in ((host, other), (other, host))]
    return [network.dropping(*way) for way in ways]


def part_from_election(network, host, others):
    return [network.dropping(host, network.election_host)]


def leave_only_clients(network, host, others):
    return part_from_peers(network, host, others) + part_from_election(network, host, others)


def mute_towards_one_peer(network, host, others):
    return [network.dropping(host, others[0])]


KINDS = [leave_only_clients, part_from_peers, unplug, part_from_election, mute_towards_one_peer]


@pytest.mark.timeout(240 + 60 * PARTITIONS)
@pytest.mark.long
@pytest.mark.parametrize("server_class", [EtcdServer, ApiServer])
def test_no_partition_loses_a_confirmed_message_or_leaves_two_actives(tmp_path, server_class):
    chance = random.Random(SEED)
    with (
        Network() as network,
        server_class(tmp_path / "election", host=network.election_host) as server,
        NamespaceGroup(tmp_path, server, network) as group,
        Load(group.grow_to(3)) as load,
    ):
        for number in range(PARTITIONS):
            kind, active = KINDS[number % len(KINDS)], group.active()
            member = chance.choice([active, *group.members]) if number else active
            others = [other.host for other in group.members if other is not member]
            with contextlib.ExitStack() as partition:
                for part in kind(network, member.host, chance.sample(others, 2)):
                    partition.enter_context(part)
                if kind is leave_only_clients and member is active:
                    load.wait_for_confirm_from_another(active)
                else:
                    # Within the timeouts, or past the standby's or the lease's.
                    time.sleep(chance.choice([0.5, 2.5, 5]))
            load.wait_for_progress()
            group.wait_for_copies(3)
        assert load.violations() == []
        assert not any("Traceback" in member.log() for member in group.members)
