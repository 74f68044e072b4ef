"""How much the log takes and how much is written, in each format."""

import itertools
import random

import pytest

from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.kernel.write_budget import COMMIT_BYTES
from parleymq.swiftlets.store.checkpoint import checkpoint
from parleymq.swiftlets.store.scan import LogScan
from tests.support.memory_disk import MemoryDisk
from tests.support.store_rig import StoreRig

KIB, MIB = 2**10, 2**20
FORMATS = pytest.mark.parametrize("format", [1, 2])


def send_all(rig, *sends):
    """Each send is a size and a queue index. Returns the last id."""
    with rig.one_turn():
        ids = [rig.add(bytes(size), queue_index) for size, queue_index in sends]
    rig.settle()
    return ids[-1]


def pass_through(rig, rounds, *sends):
    for number in range(rounds):
        rig.remove(9, 0, send_all(rig, *sends) + 1)
        rig.settle(number % 8 == 0)


def rig_with_backlog(format=2):
    rig = StoreRig(format=format, segment_bytes=64 * KIB)
    for _ in range(64):
        send_all(rig, *[(1000, 1)] * 16)
    pass_through(rig, 200, (16_000, 9))
    rig.settle(10)
    return rig


def test_a_backlog_that_waits_is_not_copied():
    rig = rig_with_backlog()
    assert rig.store.written_bytes < 1.15 * (64 + 200) * 16_000
    assert rig.disk.used() < 1.3 * 64 * 16_000
    rig.start()
    assert len(rig.bodies(1)) == 64 * 16


@pytest.mark.parametrize("waiting", [1, 3, 5, 8, 12])
def test_a_backlog_that_is_mixed_with_traffic_is_copied_only_as_far_as_space_demands(waiting):
    rig = StoreRig(segment_bytes=64 * KIB)
    pass_through(rig, 200, *[(2000, 1)] * waiting, *[(2000, 9)] * (16 - waiting))
    rig.settle(10)
    assert rig.store.written_bytes < 1.3 * 200 * 16 * 2000
    assert rig.disk.used() < 2.1 * 200 * waiting * 2000 + 128 * KIB
    rig.start()
    assert len(rig.bodies(1)) == 200 * waiting


@FORMATS
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("fan_out", [1, 4])
def test_small_messages_do_not_hold_the_space_of_large_ones_between_them(format, restarts, fan_out):
    rig = StoreRig(format=format, segment_bytes=256 * KIB)
    for _ in range(200):
        with rig.one_turn():
            for _ in range(3):
                rig.add(bytes(100), *range(1, 1 + fan_out))
            last = rig.add(bytes(12_000), 9)
        rig.settle()
    rig.remove(9, 0, last + 1)
    if restarts:
        rig.settle()
        rig.start()
    rig.settle(30)
    assert rig.disk.used() < 200 * 12_000 // 4
    assert rig.bodies(fan_out) == [bytes(100)] * 600


def test_the_remains_of_many_extents_become_a_few():
    rig = StoreRig(segment_bytes=1024 * KIB)
    pass_through(rig, 1000, (16, 1), (17_000, 9))
    rig.settle(30)
    assert sum(map(rig.store.catalog.extent_count, rig.store.log.segments)) < 150
    rig.start()
    assert len(rig.bodies(1)) == 1000


@pytest.mark.parametrize("then", ["read", "consumed"])
def test_the_remains_of_thousands_of_extents_can_be(then):
    """The catalog has several pages by the time that they are joined."""
    rig = StoreRig(segment_bytes=1024 * KIB)
    for _ in range(150):
        last = send_all(rig, *[(16, 1), (17_000, 9)] * 10)
    rig.remove(9, 0, last + 1)
    rig.settle(30)
    ids = rig.store.queue_index(1).ids()
    runs = ids.runs(0, last)
    assert len(runs) == 1500
    if then == "read":
        assert all(rig.store.read(ids, first, 1)[0].id == first for first, _ in runs)
    else:
        for first, end in runs:
            rig.remove(1, first, end)
        rig.settle(30)
        assert not any(segment.live_bytes for segment in rig.store.log.segments)


def test_after_the_raise_a_backlog_stays_in_its_old_segments():
    rig = rig_with_backlog(1)
    rig.raise_format()
    before = rig.store.written_bytes
    pass_through(rig, 200, (16_000, 9))
    assert rig.store.written_bytes - before < 1.15 * 200 * 16_000
    rig.start()
    assert {segment.format for segment in rig.store.log.segments} == {1, 2}
    assert len(rig.bodies(1)) == 64 * 16


@pytest.mark.parametrize(("cut", "words"), [(None, "is missing"), (100, "was sealed at")])
def test_a_retained_segment_that_is_gone_or_cut_is_damage(cut, words):
    rig = rig_with_backlog()
    last = [s for s in rig.store.log.segments if s.number < rig.store.committer.oldest][-1]
    if cut is None:
        del rig.disk.files[last.name]
    else:
        del rig.disk.files[last.name].content[-cut:]
    assert any(last.name in problem for problem in LogScan(rig.disk).problems)
    with pytest.raises(StartError, match=f"{last.name}.*{words}"):
        rig.start()


def test_a_damaged_checkpoint_costs_no_waiting_message():
    rig = rig_with_backlog()
    segment = next(s for s in reversed(rig.store.log.segments) if s.has_checkpoint)
    rig.send(bytes(70 * KIB), 2)
    content = rig.disk.files[segment.name].content
    content[32:] = random.Random(0).randbytes(len(content) - 32)
    scan = LogScan(rig.disk)
    assert scan.lost_commits
    assert scan.contents.queue_indexes[1].count == 64 * 16


def test_a_shared_body_stays_until_its_last_sharer_has_gone():
    rig, body = StoreRig(segment_bytes=64 * KIB), random.Random(0).randbytes(100 * KIB)
    original = rig.send(body, 1)
    with rig.one_turn():
        first, second = rig.move(original, 1, 2, 3)
    rig.remove(2, first, first + 1)
    for _ in range(2):
        pass_through(rig, 20, (16_000, 9))
        rig.settle(10)
        assert rig.bodies(3) == [body]
        assert sum(file.content.count(body) for file in rig.disk.files.values()) == 1
        rig.start()
    rig.remove(3, second, second + 1)
    rig.settle(10)
    assert rig.disk.used() < 64 * KIB


def test_commits_that_wait_for_a_slow_disk_stay_within_their_budget():
    rig = StoreRig(segment_bytes=32 * MIB)
    rig.store.log.seal()
    bodies = [bytes([number]) * 5 * MIB for number in range(10)]
    for body in bodies:
        with rig.one_turn():
            rig.add(body, 1)
    assert rig.store.writes.memory.used_bytes > 50 * MIB
    assert rig.bodies(1) == bodies
    rig.settle(1)
    assert rig.store.committer.largest_commit_bytes < COMMIT_BYTES + 5 * MIB
    assert (rig.store.writes.memory.used_bytes, rig.blocked) == (0, "")
    rig.start()
    assert rig.bodies(1) == bodies


def test_the_ballast_shrinks_again_after_a_very_large_message():
    rig = StoreRig(MemoryDisk(), segment_bytes=32 * MIB)
    rig.send(bytes(40 * MIB), 1)
    assert rig.disk.ballast > 80 * MIB
    rig.settle(10)
    assert rig.disk.ballast < 40 * MIB


def test_a_checkpoint_ends_though_a_queue_grows_meanwhile():
    rig = StoreRig()
    rig.send(b"before", 1)
    with rig.one_turn():
        steps = checkpoint(rig.store)
        next(steps)
        rig.add(b"meanwhile", 1)
        assert len(list(itertools.islice(steps, 100))) < 100
