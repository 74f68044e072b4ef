import pytest

from parleymq.swiftlets.ha.fence import LeaseFence
from parleymq.swiftlets.ha.in_sync import InSyncSet
from parleymq.swiftlets.kernel.turn import SEND
from parleymq.swiftlets.store import layout
from parleymq.swiftlets.store.scan import LogScan
from tests.support.ha_world import Node, World, history
from tests.support.seeds import seeds

SEEDS = seeds("SOAK_HA_HISTORIES", quick=10, long=150)


def settled_world(seed, **fixed):
    world = World(seed, min_copies=2, etcd_failure_rate=0, share_without_short_lease=0, **fixed)
    assert world.run(20_000, world.is_settled)
    world.run(1000)
    return world


@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_loses_a_confirmed_message(seed, caplog):
    assert history(seed) == []
    assert [record.exc_info for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize("seed", seeds("SOAK_HA_HISTORIES", quick=10, long=40))
def test_no_history_on_kubernetes_loses_a_confirmed_message(seed, caplog):
    assert history(seed, on_kubernetes=True) == []
    assert [record.exc_info for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize("seed", seeds("SOAK_HA_HISTORIES", quick=5, long=150))
def test_no_history_with_a_raise_and_retained_segments_loses_one(seed, caplog):
    assert history(seed, has_backlog=True) == []
    assert [record.exc_info for record in caplog.records if record.exc_info] == []


def test_a_standby_that_was_away_keeps_the_backlog_that_it_has():
    world = settled_world(0, has_backlog=True)
    world.run(15_000)
    active = world.active()
    standby = next(node for node in world.nodes.values() if node is not active)
    standby.kill()
    retained = standby.disk.files["0000000002.segment"]
    world.run(20_000)
    standby.start()
    assert world.run(10_000, world.is_settled)
    world.run(1000)
    assert standby.disk.files["0000000002.segment"] is retained
    assert len(layout.segment_numbers(standby.disk.names())) < 12
    assert (standby.set_aside_files(), LogScan(standby.disk).problems) == ([], [])


def test_the_checker_sees_a_member_that_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(InSyncSet, "_awaited", lambda self: frozenset())
    found = (problem for seed in range(100) for problem in history(seed))
    assert any("confirmed" in problem for problem in found)


@pytest.mark.parametrize("on_kubernetes", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_killed_active_is_replaced_long_before_its_lease_ends(seed, on_kubernetes):
    world = settled_world(seed, on_kubernetes=on_kubernetes)
    world.active().kill()
    before = len(world.confirmed)
    # The simulation gives a new active up to 300 ms to start.
    assert world.run(1200, lambda: len(world.confirmed) > before)
    assert world.violations == []


@pytest.mark.parametrize("on_kubernetes", [False, True])
@pytest.mark.parametrize("lag_ms", [200, 500])
def test_standbys_that_lag_hold_no_client_up_and_still_replace_a_killed_active(
    lag_ms, on_kubernetes
):
    world = settled_world(0, on_kubernetes=on_kubernetes)
    active, epoch = world.active(), world.etcd.record.epoch
    for node in world.nodes.values():
        node.input_lag_ms = lag_ms * (node is not active)
    assert not world.run(3000, lambda: active.fence.verdict() != SEND)
    active.kill()
    assert world.run(lag_ms + 600, lambda: world.etcd.record.epoch > epoch)


@pytest.mark.parametrize("standby_count", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_a_living_active_keeps_its_place_when_its_links_are_rejected(seed, standby_count):
    world = settled_world(seed)
    active, epoch = world.active(), world.etcd.record.epoch
    standbys = [node for node in world.nodes.values() if node is not active]
    for node in standbys[:standby_count]:
        node.reject(tells_active=seed > 0)
    world.run(1500)
    world.heal()
    assert world.run(5000, world.is_settled)
    assert (world.etcd.record.epoch, world.violations) == (epoch, [])


def test_a_hung_active_keeps_its_place_until_its_lease_ends():
    world = settled_world(0)
    world.active().pause()
    epoch = world.etcd.record.epoch
    assert not world.run(2500, lambda: world.etcd.record.epoch > epoch)


def test_a_hung_standby_holds_clients_up_for_no_more_than_a_moment():
    world = settled_world(0)
    active = world.active()
    next(node for node in world.nodes.values() if node is not active).pause()
    world.run(500)
    assert not world.run(3000, lambda: active.fence.verdict() != SEND)


@pytest.mark.parametrize("is_fenced", [True, False])
def test_an_active_that_is_wrongly_taken_for_dead_is_silent_by_then(monkeypatch, is_fenced):
    if not is_fenced:
        monkeypatch.setattr(Node, "may_serve_clients_until", lambda self, time_ms: None)
    world = settled_world(0)
    active = world.active()
    active.without_etcd = True
    for node in world.nodes.values():
        if node is not active:
            node.reject(tells_active=False)
    world.run(1500)
    assert world.etcd.record.epoch > active.instance.won.epoch and active.storage
    assert any("answered clients" in problem for problem in world.violations) != is_fenced


@pytest.mark.parametrize("fault", [Node.kill, Node.pause])
def test_clients_go_on_when_a_standby_is_lost_while_etcd_takes_no_writes(fault):
    world = settled_world(0)
    active = world.active()
    for node in world.nodes.values():
        node.without_writes = True
    fault(next(node for node in world.nodes.values() if node is not active))
    for _ in range(20):
        world.run(400)
        assert world.run(300, lambda: active.fence.verdict() == SEND)


@pytest.mark.parametrize("winner_waits", [True, False])
def test_an_active_that_can_only_read_is_silent_before_the_next_one_answers(
    monkeypatch, winner_waits
):
    if not winner_waits:
        monkeypatch.setattr(LeaseFence, "note_election", lambda self: None)
    assert any(map(_both_may_answer, range(6))) != winner_waits


def _both_may_answer(seed):
    world = settled_world(seed)
    active, epoch = world.active(), world.etcd.record.epoch
    active.without_writes = True
    world.run(500 + 40 * seed)
    for node in world.nodes.values():
        if node is not active:
            node.reject(tells_active=False)

    def count_answering():
        return sum(bool(n.instance.won) and n.fence.verdict() == SEND for n in world.nodes.values())

    overlaps = world.run(1500, lambda: count_answering() > 1)
    assert world.etcd.record.epoch > epoch
    return overlaps


@pytest.mark.parametrize(
    ("guard", "broken"),
    [
        ("standby.has_witnesses", lambda *arguments: True),
        ("truncation.set_aside", lambda *arguments: None),
    ],
)
@pytest.mark.long
def test_the_checker_sees_a_guard_that_is_taken_out(monkeypatch, guard, broken):
    monkeypatch.setattr(f"parleymq.swiftlets.ha.{guard}", broken)
    found = (problem for seed in range(300) for problem in history(seed))
    assert any("lacks the confirmed" in problem for problem in found)
