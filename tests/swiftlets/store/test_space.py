import errno

import pytest

from tests.support.memory_disk import MemoryDisk
from tests.support.store_rig import StoreRig

KIB = 1024


def churn(rig, count):
    for _ in range(count):
        id = rig.send(bytes(1000), 9)
        rig.remove(9, id, id + 1)


def assert_comes_to_rest(rig):
    rig.settle(100)
    written = rig.disk.written
    rig.settle(20)
    assert rig.disk.written == written


def test_space_comes_back_while_one_old_message_stays():
    rig = StoreRig()
    with rig.one_turn():
        rig.store.put("a kind of a later release", "key", {"kept": True})
    rig.send(b"old", 1)
    for _ in range(50):
        churn(rig, 10)
        rig.settle(1)
        assert rig.disk.used() < 64 * KIB
    rig.start()
    assert rig.bodies(1) == [b"old"]
    assert rig.store.all("a kind of a later release") == {"key": {"kept": True}}


def test_copies_keep_fan_out_and_do_not_make_spilled_messages_durable():
    rig = StoreRig()
    with rig.one_turn():
        shared = rig.add(b"shared", 1, 2, 3)
        rig.add(b"spilled", 1, durable=False)
        rig.add(b"own", 2)
    rig.remove(3, shared, shared + 1)
    for expected in ([b"shared", b"spilled"], [b"shared"], [b"shared"]):
        before = set(rig.disk.names())
        churn(rig, 30)
        rig.settle(20)
        assert not before & set(rig.disk.names())
        assert [rig.bodies(queue_index) for queue_index in (1, 2, 3)] == [
            expected,
            [b"shared", b"own"],
            [],
        ]
        assert sum(file.content.count(b"shared") for file in rig.disk.files.values()) == 1
        rig.start()


def wide_fan_out(rig):
    for number in range(40):
        rig.add(b"", *range(1 + number % 2, 100, 2))


def large_values(rig):
    for number in range(20):
        rig.store.put("kind", str(number), bytes(2000))


def interleaved_queues(rig):
    for number in range(2000):
        rig.add(b"", 1 + number % 10)


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize("fill", [wide_fan_out, large_values, interleaved_queues])
def test_what_is_alive_is_not_copied_for_ever(fill, short):
    rig = StoreRig(reserve_bytes=1024 * KIB)
    with rig.one_turn():
        fill(rig)
    if short:
        rig.disk.capacity = 1400 * KIB
    assert_comes_to_rest(rig)
    assert bool(rig.blocked) == short
    rig.start()
    assert_comes_to_rest(rig)


def test_a_nearly_full_disk_blocks_and_draining_frees_it():
    rig = StoreRig(MemoryDisk(1024 * KIB))
    ids = []
    while not rig.blocked:
        ids.append(rig.send(bytes(1000), 1))
    assert rig.blocked == "low on disk space"
    assert 600 < len(ids) < 900
    assert not rig.store.out_of_space
    for id in ids[1:300]:
        rig.remove(1, id, id + 1)
        rig.settle()
    rig.settle(20)
    assert not rig.blocked
    rig.start()
    assert [message.id for message in rig.messages(1)] == ids[:1] + ids[300:]


def test_when_another_program_fills_the_disk_queues_can_still_drain():
    rig = StoreRig(segment_bytes=128 * KIB, reserve_bytes=512 * KIB)
    with rig.one_turn():
        kept = [rig.add(bytes(1000), 1) for _ in range(600)]
    rig.settle()
    churn(rig, 200)
    rig.disk.capacity = rig.disk.used() + rig.disk.ballast
    rig.remove(1, kept[0], kept[1])
    rig.settle(20)
    assert rig.blocked
    assert not rig.store.out_of_space
    rig.remove(1, kept[1], kept[-1] + 1)
    rig.settle(20)
    assert not rig.blocked


def test_a_large_message_that_meets_a_full_disk_does_not_hold_up_acknowledgements():
    rig, body = StoreRig(segment_bytes=8192 * KIB), bytes(10_000 * KIB)
    first = rig.send(body, 1)
    rig.disk.capacity = rig.disk.used() + rig.disk.ballast
    rig.send(body, 2)
    rig.remove(1, first, first + 1)
    rig.settle(5)
    assert not rig.store.out_of_space
    assert "0000000001.segment" not in rig.disk.names()


def test_a_purge_of_interleaved_messages_is_one_entry_and_its_space_comes_back():
    rig = StoreRig()
    for _ in range(50):
        with rig.one_turn():
            ids = [rig.add(b"", 1 + number % 2) for number in range(400)]
        rig.settle()
    written = rig.disk.written
    rig.remove(1, 0, ids[-2])
    assert rig.disk.written - written < 100
    rig.remove(2, 0, ids[-1])
    rig.settle(30)
    assert rig.disk.used() < 16 * KIB
    rig.start()
    assert [message.id for queue_index in (1, 2) for message in rig.messages(queue_index)] == ids[
        -2:
    ]


def test_many_values_are_carried_over_in_slices():
    rig = StoreRig(segment_bytes=4096 * KIB)
    for start in range(0, 5000, 100):
        with rig.one_turn():
            for number in range(start, start + 100):
                rig.store.put("kind", str(number), number)
    for _ in range(140):
        with rig.one_turn():
            id = rig.add(bytes(30 * KIB), 9)
        rig.remove(9, id, id + 1)
        rig.settle()
    rig.settle(5)
    assert "0000000001.segment" not in rig.disk.names()
    assert rig.store.committer.largest_commit_bytes < 40 * KIB
    rig.start()
    assert rig.store.all("kind") == {str(number): number for number in range(5000)}


def test_a_write_that_does_not_fit_is_confirmed_only_once_it_has():
    rig, confirmed = StoreRig(reserve_bytes=32 * KIB), []
    rig.disk.capacity = 64 * KIB
    with rig.one_turn():
        rig.add(bytes(100 * KIB), 1)
        rig.store.after_sync(lambda: confirmed.append(True))
    rig.settle(5)
    assert (rig.blocked, confirmed, rig.failures) == ("low on disk space", [], [])
    rig.disk.capacity = 1024 * KIB
    rig.settle(2)
    assert (rig.blocked, confirmed) == ("", [True])
    rig.start()
    assert rig.bodies(1) == [bytes(100 * KIB)]


def test_a_file_system_that_cannot_set_room_aside_blocks_nobody(monkeypatch):
    def refuse(disk, size):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(MemoryDisk, "hold_ballast", refuse)
    assert not StoreRig().blocked
