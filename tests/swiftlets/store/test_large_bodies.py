import os
import random

import pytest

from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.errors import Damage
from tests.support.store_rig import StoreRig

MIB = 2**20


def roomy_rig():
    return StoreRig(segment_bytes=32 * MIB)


def begin_a_sync(rig):
    with rig.one_turn():
        first = rig.add(b"first", 1)
        rig.store.after_sync(lambda: None)
    assert rig.store.log.busy
    return first


def test_what_is_consumed_while_the_disk_is_busy_is_never_written():
    rig, confirmed = roomy_rig(), []
    first = begin_a_sync(rig)
    rig.remove(1, first, first + 1)
    with rig.one_turn():
        consumed = rig.add(b"c" * MIB, 1, 2)
        half_consumed = rig.add(b"h" * MIB, 1, 2)
        rig.add(b"kept", 1)
        rig.store.after_sync(lambda: confirmed.append(True))
    rig.remove(1, consumed, half_consumed + 1)
    rig.remove(2, consumed, consumed + 1)
    rig.settle()
    assert confirmed
    assert MIB < rig.disk.written < 2 * MIB
    rig.start()
    assert (rig.bodies(1), rig.bodies(2)) == ([b"kept"], [b"h" * MIB])


def test_a_backlog_is_written_while_the_disk_is_busy():
    rig = roomy_rig()
    begin_a_sync(rig)
    with rig.one_turn():
        rig.add(bytes(MIB), 1)
    assert rig.store.log.writing


def test_a_large_commit_is_read_from_memory_while_a_worker_writes_it():
    rig = roomy_rig()
    with rig.one_turn():
        rig.add(bytes(MIB), 1)
    with rig.one_turn():
        rig.add(b"next", 1)
    assert rig.disk.written < MIB
    assert rig.bodies(1) == [bytes(MIB), b"next"]


def test_messages_that_nobody_waits_for_block_publishers_as_soon_as_they_pile_up():
    rig, body = roomy_rig(), bytes(MIB)
    rig.store.log.seal()
    for _ in range(33):
        with rig.one_turn():
            rig.add(body, 1, durable=False)
    assert rig.blocked == "the disk is behind"


@pytest.mark.parametrize("flipped", [2, 6, 10, 18, 22, 40, 9000, 200_000])
def test_a_large_body_comes_back_whole_or_not_at_all(flipped):
    rig, bodies = roomy_rig(), [b"small", b"", random.Random(0).randbytes(300_000)]
    with rig.one_turn():
        ids = [rig.add(body, 1) for body in bodies]
    rig.settle()
    assert rig.bodies(1) == bodies
    extent = rig.store.catalog.find(ids[-1])
    rig.disk.files[extent.segment.name].content[extent.start + flipped] ^= 1
    with pytest.raises(Damage, match=f"at offset {extent.start}"):
        rig.bodies(1)


def test_more_parts_than_one_call_takes_are_written_despite_short_writes(tmp_path, monkeypatch):
    pwritev, disk = os.pwritev, Disk(tmp_path)
    monkeypatch.setattr(os, "pwritev", lambda file, parts, at: pwritev(file, parts[:-1], at))
    parts = [str(number).encode() for number in range(3000)]
    disk.create("file", b"head")
    file = disk.open("file")
    disk.write_parts(file, parts, 4)
    disk.close(file)
    assert (tmp_path / "file").read_bytes() == b"head" + b"".join(parts)
