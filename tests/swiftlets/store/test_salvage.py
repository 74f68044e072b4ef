"""What a repair and a set-aside file make of shared bodies and of large transactions."""

import asyncio
import random

import pytest

from parleymq.swiftlets.ha.set_aside import read_entries, set_aside
from parleymq.swiftlets.store.batch import Batch
from parleymq.swiftlets.store.blocks import BlockReader
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.salvage import Losses, salvage
from parleymq.swiftlets.store.scan import LogScan
from tests.support.store_rig import StoreRig

BODY = random.Random(0).randbytes(100_000)


def share(rig, original):
    with rig.one_turn():
        rig.move(original, 1, 2, 3, 4)
    rig.settle(2)


def set_aside_bodies(rig, position, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(rig.disk.files[set_aside(rig.disk, position, False).name].content)
    reader = BlockReader([(0, 2**60)], 1000)
    for entry in read_entries(path):
        if "messages" in entry:
            reader.read(entry["messages"], 0, len(entry["messages"]))
    return [message.body for message in reader.messages]


def test_a_repair_keeps_a_body_shared(tmp_path):
    rig = StoreRig()
    share(rig, rig.send(BODY, 1))
    assert asyncio.run(salvage(LogScan(rig.disk), rig.disk, Disk(tmp_path))) == Losses({}, {})
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2.5 * len(BODY)
    repaired = StoreRig(Disk(tmp_path))
    assert [repaired.bodies(number) for number in (1, 2, 3, 4)] == [[], [BODY], [BODY], [BODY]]
    repaired.store.log.close()
    repaired.disk.unlock()


def test_a_damaged_body_costs_every_message_that_shares_it(tmp_path):
    rig = StoreRig()
    share(rig, rig.send(BODY, 1))
    rig.disk.files["0000000001.segment"].content[50_000] ^= 1
    lost = asyncio.run(salvage(LogScan(rig.disk), rig.disk, Disk(tmp_path)))
    assert lost.of_queue_indexes == {2: 1, 3: 1, 4: 1}


def test_a_set_aside_file_has_the_body_that_was_written_before_its_position(tmp_path):
    rig = StoreRig()
    original = rig.send(BODY, 1)
    position = rig.store.log.end()
    share(rig, original)
    assert set_aside_bodies(rig, position, tmp_path) == [BODY] * 3


@pytest.mark.parametrize("format", [1, 2])
def test_a_set_aside_file_has_all_of_a_transaction_that_ends_after_its_position(format, tmp_path):
    rig = StoreRig(format=format)
    rig.send(b"before", 1)
    batch = Batch(rig.store)
    with rig.one_turn(), batch:
        rig.add(b"early", 1)
    rig.settle()
    position = rig.store.log.end()
    with rig.one_turn():
        with batch:
            rig.add(b"late", 1)
        batch.commit()
    rig.settle(1)
    assert set_aside_bodies(rig, position, tmp_path) == [b"early", b"late"]
