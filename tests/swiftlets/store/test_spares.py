"""Used-up segments are written again, and small commits go into room that was written ahead."""

import os

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.store.layout import SEGMENT_HEADER_BYTES
from parleymq.swiftlets.store.scan import LogScan
from testbed.waiting import eventually
from tests.support.store_rig import StoreRig


def on_a_spare():
    """Each segment takes one commit, so old and new ones have the same shape."""
    rig = StoreRig()
    rig.settle(1)
    for _ in range(6):
        with rig.one_turn():
            first = rig.add(b"o" * 20_000, 1)
        rig.settle()
        rig.remove(1, first, first + 1)
        rig.settle()
    assert rig.store.log.unused_bytes() > 19_000
    return rig


def test_old_content_is_neither_read_nor_reported_after_a_crash(caplog):
    rig = on_a_spare()
    rig.send(b"new", 1)
    assert LogScan(rig.disk).problems == []
    rig.start()
    assert (rig.bodies(1), caplog.text) == ([b"new"], "")


def test_an_old_block_does_not_pass_for_one_that_a_power_cut_lost():
    rig = on_a_spare()
    active = rig.store.log.active
    file, size = rig.disk.files[active.name], active.size
    with rig.one_turn():
        new = rig.add(b"n" * 20_000, 1)
    while rig.store.log.writing:
        rig.clock.step()
    blocks_at = rig.store.catalog.find(new).start
    assert size > SEGMENT_HEADER_BYTES
    assert file.durable[blocks_at : blocks_at + 4] == file.content[blocks_at : blocks_at + 4]
    file.content[blocks_at:] = file.durable[blocks_at:]
    assert LogScan(rig.disk).contents.queue_indexes == {}
    rig.start()
    assert rig.store.queue_index(1).ids().count == 0


def test_a_quiet_store_gives_its_spares_back():
    rig = on_a_spare()
    rig.settle(20)
    assert rig.disk.used() < 1000


def test_small_commits_seldom_make_the_file_grow():
    rig, sizes = StoreRig(segment_bytes=32 * 2**20), set()
    for _ in range(100):
        rig.send(b"small", 1)
        sizes.add(rig.disk.used())
    assert len(sizes) == 1
    rig.start()
    assert rig.bodies(1) == [b"small"] * 100


@pytest.mark.parametrize("copy", ["backup", "hard link"])
def test_a_segment_that_somebody_copies_is_not_written_again(tmp_path, copy):
    first, link = tmp_path / "0000000001.segment", tmp_path / "link"
    router = parleymq.Router(data=tmp_path, store_segment_bytes=4096)
    with router, parleymq.connect(router.url) as connection, Admin(router.url) as admin:
        session = connection.session()
        session.send("orders", b"<kept>" * 1000)
        if copy == "backup":
            admin.run("/store", "snapshot")
        else:
            os.link(first, link)
        consumer = session.consumer("orders")

        def churn():
            consumer.receive(30).ack()
            session.send("orders", bytes(5000))
            return min(tmp_path.glob("*.segment")).name > "0000000020"

        eventually(churn)
        if copy == "backup":
            link.write_bytes(admin.run("/store", "read_snapshot", file=first.name, offset=0))
    assert b"<kept>" * 1000 in link.read_bytes()
    assert not list(tmp_path.glob("*.spare"))
