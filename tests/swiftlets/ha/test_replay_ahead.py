"""A standby replays its copy as it grows, so that a backlog does not slow a failover."""

import pytest

from parleymq.swiftlets.ha import copy
from parleymq.swiftlets.store.id_set import ALL_IDS
from parleymq.swiftlets.store.recovery import recover
from tests.support.ha_world import World, history
from tests.support.seeds import seeds


def described(contents):
    def segment(each):
        sizes = each.size, each.live_bytes, each.unmeasured_bytes, each.value_bytes
        return each.number, each.salt, each.has_checkpoint, sizes

    def extent(each):
        return each.segment.number, each.first, each.end, each.start, each.stop, each.references

    return (
        (contents.next_id, contents.oldest, contents.retained, contents.sharers, contents.values),
        {number: ids.runs(0, ALL_IDS) for number, ids in contents.queue_indexes.items()},
        list(map(segment, contents.segments)),
        list(map(extent, contents.catalog.extents.overlapping(0, ALL_IDS))),
    )


@pytest.mark.parametrize("seed", seeds("SOAK_HA_HISTORIES", quick=4, long=60))
def test_it_finds_what_a_replay_from_the_start_finds(seed, monkeypatch):
    promotions = []

    def compare(disk, begun):
        contents = recover(disk, begun)
        assert described(contents) == described(recover(disk))
        promotions.append(disk)
        return contents

    monkeypatch.setattr(copy, "recover", compare)
    monkeypatch.setattr(copy, "_REPLAY_BYTES", [1000, 100_000][seed // 2 % 2])
    assert history(seed, has_backlog=bool(seed % 2)) == []
    assert promotions


def test_a_promotion_reads_no_commit_of_a_sealed_segment(monkeypatch):
    world = World(0, min_copies=2, etcd_failure_rate=0, has_backlog=True)
    assert world.run(20_000, world.is_settled)
    world.run(5000)
    offsets = []

    def watch(disk, *begun):
        read, last = disk.read, max(name for name in disk.names() if name.endswith(".segment"))

        def noting(name, offset, size):
            if name.endswith(".segment") and name != last:
                offsets.append(offset)
            return read(name, offset, size)

        with monkeypatch.context() as patch:
            patch.setattr(disk, "read", noting)
            return recover(disk, *begun)

    monkeypatch.setattr(copy, "recover", watch)
    world.active().kill()
    assert world.run(10_000, world.active)
    assert set(offsets) == {0}
