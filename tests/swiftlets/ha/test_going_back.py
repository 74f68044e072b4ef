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
    assert "finds its group set back" in caplog.text
    furthest.kill()
    furthest.force = furthest.instance.id
    furthest.start()
    assert_recovers_whole(world)


def pause(node):
    node.pause()


def cut_off(node):
    node.isolated = node.without_etcd = True


def fall_behind(world, node, fault):
    """It leaves the set, and more is confirmed. Then the others die."""
    fault(node)
    assert world.run(10_000, lambda: node.instance.id not in world.etcd.record.members)
    count = len(world.confirmed)
    assert world.run(10_000, lambda: len(world.confirmed) > count + 5)
    for other in world.nodes.values():
        if other is not node:
            other.kill()
    node.isolated = node.without_etcd = False


@pytest.mark.parametrize("role", [active, standby])
@pytest.mark.parametrize("fault", [pause, cut_off, lambda node: setattr(node, "isolated", True)])
def test_a_member_of_a_restored_set_is_not_elected_alone(world, role, fault):
    saved, behind = world.etcd.save(), role(world)
    fall_behind(world, behind, fault)
    world.etcd.restore(saved)
    behind.resume()
    world.run(15_000)
    assert active(world) is None
    assert world.violations == []


def test_a_restored_etcd_revives_no_witness(world):
    """It was saved during an election, while both standbys stood."""
    behind = active(world)
    behind.kill()
    assert world.run(10_000, lambda: sum(p.willing for p, _ in world.etcd.presences.values()) == 2)
    saved = world.etcd.save()
    world.run(2000)
    kill_all(world)
    # They have come no further than it, and leave the election to it.
    standing = {
        name: (attrs.evolve(p, willing=False, rank=(1, 0)), n) for name, (p, n) in saved[3].items()
    }
    world.etcd.restore((*saved[:3], standing, saved[4]))
    behind.start()
    world.run(15_000)
    assert active(world) is None


def test_an_option_that_forced_nothing_does_not_force_later(world):
    behind = standby(world)
    world.force(behind)
    world.run(5000)
    assert world.is_settled()
    fall_behind(world, behind, pause)
    behind.resume()
    world.run(15_000)
    assert active(world) is None


def test_the_founder_is_not_elected_alone_from_the_first_record(world):
    first, founder = next(state for state in world.etcd.past if state[0]), active(world)
    fall_behind(world, founder, pause)
    founder.kill()
    world.etcd.restore(first)
    founder.start()
    world.run(15_000)
    assert active(world) is None


def test_the_active_corrects_a_set_that_was_restored(world):
    world.run(120_000)
    saved, behind = world.etcd.save(), standby(world)
    behind.kill()
    world.run(500)
    world.etcd.restore(saved, 100)
    world.run(600)
    assert behind.instance.id not in world.etcd.record.members


def test_the_last_of_a_pair_takes_over_though_the_leader_of_etcd_died_too():
    world = World(0, min_copies=2, etcd_failure_rate=0)
    world.nodes["c"].kill()
    world.run(5000)
    former = active(world)
    former.kill()
    world.etcd.lose_leader(2500)
    assert world.run(10_000, lambda: active(world))


@pytest.mark.parametrize("after_ms", [0, 10_000], ids=["tail", "whole copy"])
def test_what_a_forced_instance_lacks_is_set_aside(world, after_ms, caplog):
    behind = standby(world)
    fall_behind(world, behind, pause)
    world.force(behind)
    assert world.run(15_000, lambda: active(world) is behind)
    lacking = world.confirmed - world.consumed - set(behind.tokens())
    world.run(after_ms)
    assert_recovers_whole(world)
    assert len(lacking) > 5
    for node in world.nodes.values():
        assert node is behind or lacking <= set(node.set_aside_tokens())
    assert "it has set aside" in caplog.text


def test_an_active_that_wins_the_same_epoch_twice_is_not_taken_for_the_same(world):
    first, kept = active(world), standby(world)
    kill_all(world)
    backup, saved = copy.deepcopy(first.disk.files), world.etcd.save()
    world.force(first)
    assert world.run(15_000, lambda: active(world) is first)
    assert_recovers_whole(world)
    world.run(15_000)
    epoch, waiting = world.etcd.record.epoch, world.confirmed - world.consumed
    kill_all(world)
    world.etcd.restore(saved)
    first.disk.files = backup
    world.force(first)
    assert world.run(15_000, lambda: active(world) is first)
    assert world.etcd.record.epoch == epoch
    assert_recovers_whole(world)
    assert len(waiting) > 5
    assert waiting <= set(kept.set_aside_tokens())


def test_a_witness_of_another_history_proves_nothing_unconfirmed(world):
    first = active(world)
    first.isolated = True
    world.run(100)
    kill_all(world)
    first.isolated = False
    backups = {node: copy.deepcopy(node.disk.files) for node in world.nodes.values()}
    saved, others = world.etcd.save(), [n for n in world.nodes.values() if n is not first]
    for node in others:
        node.start()
    assert world.run(15_000, lambda: active(world))
    world.run(1000)
    second, witness = active(world), next(node for node in others if not node.storage)
    waiting = (world.confirmed - world.consumed) - world.inherited[world.etcd.record.epoch]
    kill_all(world)
    world.etcd.restore(saved)
    witness.disk.files, world.may_set_aside = backups[witness], True
    first.start()
    witness.start()
    assert world.run(15_000, lambda: active(world) is first)
    world.run(500)
    first.step_down("to hand over")
    assert world.run(15_000, lambda: active(world) is witness)
    assert_recovers_whole(world)
    assert len(waiting) > 5
    assert waiting <= set(second.set_aside_tokens())


def test_counters_are_not_set_aside_as_definitions(world, caplog):
    behind = standby(world)
    behind.kill()
    for kind in ("shovel-moved", "routing.met", "policy"):
        active(world).storage.store.put(kind, "name", 1)
    world.run(500)
    kill_all(world)
    world.force(behind)
    assert world.run(15_000, lambda: active(world) is behind)
    assert_recovers_whole(world)
    assert " and 1 definitions in " in caplog.text


def test_a_full_disk_keeps_a_tail_until_there_is_room_to_set_it_aside(world):
    behind = standby(world)
    fall_behind(world, behind, pause)
    world.force(behind)
    assert world.run(15_000, lambda: active(world) is behind)
    full = next(node for node in world.nodes.values() if node is not behind)
    full.disk.capacity = full.disk.used() + 500
    full.start()
    end = full.instance.standby.copy.end()
    world.run(2000)
    assert (full.instance.standby.copy.end(), full.set_aside_files()) == (end, [])
    assert_recovers_whole(world)
    assert full.set_aside_files()


@pytest.mark.parametrize("after_ms", [0, 20_000], ids=["tail", "whole copy"])
def test_an_ordinary_failover_sets_nothing_aside(world, after_ms):
    former = active(world)
    former.isolated = True
    world.run(1000)
    former.kill()
    world.run(5000 + after_ms)
    assert_recovers_whole(world)
    assert not any(node.set_aside_files() for node in world.nodes.values())


@pytest.mark.parametrize("with_failover", [False, True])
def test_a_standby_that_is_far_behind_sets_nothing_aside(world, with_failover):
    behind = standby(world)
    behind.kill()
    world.run(20_000)
    if with_failover:
        active(world).step_down("to begin a new epoch")
        world.run(5000)
    assert (
        active(world).storage.store.log.segments[0].number > behind.instance.standby.rank()[1] >> 32
    )
    assert_recovers_whole(world)
    assert not behind.set_aside_files()


def test_every_flipped_bit_in_a_copy_is_counted(world):
    node = standby(world)
    for count in range(1, 21):
        node.kill()
        segment = node.instance.standby.copy.segments[-1 if count % 2 else 0]
        # Half of them are near the end of the log, where a crash could have torn it.
        at = max(0, segment.size - world.random.randint(1, 450 if count % 2 else segment.size))
        node.disk.files[segment.name].content[at] ^= 1
        world.run(500)
        assert_recovers_whole(world)
        assert node.instance.standby.identity.damage_found == count
        assert not node.set_aside_files()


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
