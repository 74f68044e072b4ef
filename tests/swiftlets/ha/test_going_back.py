"""Folders, and etcd, that are put back to an earlier state. On the simulated world."""

import copy

import attrs
import pytest

from tests.support.ha_world import World


@pytest.fixture
def world():
    world = World(0, min_copies=2, etcd_failure_rate=0)
    assert world.run(20_000, world.is_whole)
    world.run(500)
    return world


def active(world):
    return next((node for node in world.nodes.values() if node.storage), None)


def standby(world):
    return next(node for node in world.nodes.values() if not node.storage)


def kill_all(world):
    for node in world.nodes.values():
        node.kill()
    world.run(4000)


def assert_recovers_whole(world):
    world.heal()
    assert world.run(20_000, world.is_whole)
    assert world.violations == []


@pytest.fixture
def restored(world):
    """The only one that runs. Its folder is no older than the floor in etcd."""
    node = standby(world)
    backup, record = copy.deepcopy(node.disk.files), world.etcd.record
    world.run(1000)
    kill_all(world)
    node.disk.files, world.etcd.record = backup, record
    node.start()
    world.run(8000)
    return node


def test_a_restored_folder_does_not_pass_for_whole(world, restored, caplog):
    assert active(world) is None
    assert "to show that its folder is up to date" in caplog.get_records("setup")[-1].message
    assert_recovers_whole(world)


def test_a_member_that_is_alone_can_be_forced(world, restored):
    restored.kill()
    restored.force = restored.instance.id
    restored.start()
    assert world.run(8000, lambda: active(world) is restored)


def test_a_restored_etcd_elects_nobody_from_its_old_set(world, caplog):
    behind, snapshot = standby(world), (world.etcd.record, world.etcd.revision)
    behind.isolated = True
    world.run(4000)
    active(world).step_down("to begin a new epoch")
    world.run(6000)
    furthest = active(world)
    # It keeps its data, but under an id that the snapshot does not know.
    furthest.instance.standby.identity.renew()
    for node in world.nodes.values():
        if node is not behind:
            node.kill()
    world.etcd.record, world.etcd.revision = snapshot
    world.etcd.active = None
    furthest.start()
    behind.without_etcd = True
    world.run(1000)
    behind.without_etcd = False
    world.run(8000)
    assert active(world) is None
    assert "finds etcd set back" in caplog.text
    furthest.kill()
    furthest.force = furthest.instance.id
    furthest.start()
    assert_recovers_whole(world)


def test_an_empty_instance_founds_no_new_group_in_a_wiped_etcd(world):
    replaced = standby(world)
    kill_all(world)
    world.etcd.record, world.etcd.revision, replaced.disk.files = None, 0, {}
    kept = [node for node in world.nodes.values() if node is not replaced]
    for node in kept:
        node.start()
    world.run(1000)
    replaced.start()
    world.run(5000)
    assert world.etcd.record is None
    kept[0].kill()
    kept[0].force = kept[0].instance.id
    assert_recovers_whole(world)


def test_a_copy_of_the_actives_folder_joins_under_a_new_id(world):
    clone = standby(world)
    clone.kill()
    clone.disk.files = copy.deepcopy(active(world).disk.files)
    assert_recovers_whole(world)


def test_an_id_that_was_given_up_does_not_seem_to_run(world):
    node = standby(world)
    former = node.instance.id
    node.instance.standby.identity.renew()
    world.run(1000)
    assert former not in world.etcd.presences
    assert node.instance.id in world.etcd.presences


def test_an_announcement_that_arrives_late_is_corrected(world):
    name = active(world).instance.id
    presence, lease = world.etcd.presences[name]
    world.etcd.announce(name, attrs.evolve(presence, address="out of date"), lease)
    world.run(1000)
    assert world.etcd.presences[name][0] == presence
