import asyncio
import errno
import os
import random
import re
import shutil
import zlib

import pytest
from click.testing import CliRunner

import parleymq
from parleymq.cli.commands.store import command
from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.queues.hosts.repair import repair_definitions
from parleymq.swiftlets.store import layout
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.salvage import salvage
from parleymq.swiftlets.store.scan import LogScan
from testbed import processes

BODIES = [b"%0500d" % number for number in range(200)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Several segments: a queue with ten messages acknowledged, and one message in two queues."""
    data = tmp_path_factory.mktemp("original")
    router = parleymq.Router(data=data, store_segment_bytes=16384)
    with router, parleymq.connect(router.url) as connection:
        session = connection.session()
        for name in ("one", "two"):
            session.consumer("topic:news", durable=name).close()
        session.producer("topic:news").send("headline")
        for start in range(0, len(BODIES), 5):
            session.producer("orders").send_many(BODIES[start : start + 5])
        consumer = session.consumer("orders")
        for _ in range(10):
            consumer.receive(30).ack()
    return data


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.segment")}


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def browse(folder, queue):
    with parleymq.Router(data=folder) as router, parleymq.connect(router.url) as connection:
        return [message.body for message in connection.session().browse(queue)]


def test_a_sound_store_passes_and_a_running_one_is_not_touched(data):
    assert b"sound, and holds 192 messages" in processes.parleymq("store", "check", data).stdout
    with parleymq.Router(data=data):
        refused = processes.parleymq("store", "check", data)
    assert (refused.returncode, b"locked" in refused.stderr) == (1, True)


def test_a_damaged_block_is_named_and_costs_only_its_messages(data, tmp_path):
    path = next(path for path in data.glob("*.segment") if BODIES[52] in path.read_bytes())
    flipped_at = path.read_bytes().index(BODIES[52])
    flip(path, flipped_at)
    before = files(data)
    checked = processes.parleymq("store", "check", data)
    offset = re.fullmatch(rf"{path} is damaged at offset (\d+): .*\n", checked.stdout.decode())[1]
    assert checked.returncode == 1
    assert 0 < flipped_at - int(offset) < 3000

    repaired = processes.parleymq("store", "repair", data, tmp_path / "new")
    assert b"queue 'orders' in vhost '/' has lost 5 messages" in repaired.stdout
    assert files(data) == before
    assert browse(tmp_path / "new", "orders") == BODIES[10:50] + BODIES[55:]
    with parleymq.Router(data=tmp_path / "new") as router, parleymq.connect(router.url) as client:
        for name in ("one", "two"):
            assert (
                client.session().consumer("topic:news", durable=name).receive(30).body == "headline"
            )
    assert processes.parleymq("store", "repair", data, tmp_path / "new").returncode == 1


def test_messages_outlive_the_loss_of_their_queue(data, tmp_path):
    min(data.glob("*.segment")).unlink()
    said = processes.parleymq("store", "repair", data, tmp_path / "new").stdout.decode()
    assert "0000000001.segment is missing" in said
    kept = browse(tmp_path / "new", re.search(r"recovered-\d+", said)[0])
    assert len(kept) > 150
    assert kept == BODIES[-len(kept) :]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_is_damaged_the_repair_starts_and_invents_nothing(data, tmp_path, seed):
    chance = random.Random(seed)
    path = chance.choice(sorted(data.glob("*.segment"))[:-1])
    flip(path, chance.randrange(chance.choice([100, 1500, path.stat().st_size])))
    scan = LogScan(Disk(data))
    assert len(scan.problems) == 1
    queue = re.search(r"recovered-\d+|$", " ".join(repair_definitions(scan.contents)))[0]
    (tmp_path / "new").mkdir()
    asyncio.run(salvage(scan, Disk(data), Disk(tmp_path / "new")))
    assert LogScan(Disk(tmp_path / "new")).problems == []
    kept = browse(tmp_path / "new", "orders") or browse(tmp_path / "new", queue)
    assert kept == [body for body in BODIES if body in kept]
    assert len(kept) >= 185


def store_command(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


def test_a_copy_without_a_lock_file_is_left_as_it_is(data, tmp_path):
    (data / "lock").unlink()
    names = sorted(data.iterdir())
    assert store_command("check", data).exit_code == 0
    assert store_command("repair", data, tmp_path / "new").exit_code == 0
    assert sorted(data.iterdir()) == names


def test_a_bad_sector_costs_only_what_it_held(data, tmp_path, monkeypatch):
    path, pread = sorted(data.glob("*.segment"))[2], os.pread

    def failing(file, size, offset):
        if os.path.samefile(file, path) and offset < 8192 and offset + size > 4096:
            if offset >= 4096:
                raise OSError(errno.EIO, "Input/output error")
            size = 4096 - offset
        return pread(file, size, offset)

    monkeypatch.setattr(os, "pread", failing)
    said = store_command("repair", data, tmp_path / "new").output
    assert f"{path} is damaged at offset 4096: the disk cannot read it" in said
    assert 175 <= len(browse(tmp_path / "new", "orders")) < 190
    with pytest.raises(OSError, match="Input/output"):
        Disk(data).read(path.name, 0, 10_000)


def test_a_segment_whose_first_page_is_lost_is_read_from_its_next_commit(data, tmp_path):
    path = sorted(data.glob("*.segment"))[2]
    path.write_bytes(bytes(4096) + path.read_bytes()[4096:])
    assert "whole commits are lost" in store_command("repair", data, tmp_path / "new").output
    with parleymq.Router(data=tmp_path / "new") as router, parleymq.connect(router.url) as client:
        kept = list(client.session().browse("orders"))
    assert len(kept) >= 180
    assert all(message.redelivered for message in kept)


def test_a_stray_file_with_a_segments_name_is_reported_at_once(data):
    (data / "4000000000.segment").write_text("something else")
    assert re.search(r"is missing, and 39+\d+ after it", store_command("check", data).output)


def test_a_repair_that_runs_out_of_room_leaves_no_store(data, tmp_path, monkeypatch):
    def full(disk, file, parts, offset):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Disk, "write_parts", full)
    assert "has no room left" in store_command("repair", data, tmp_path / "new").output
    assert not list((tmp_path / "new").rglob("*.segment"))


def entry(kind, *numbers):
    return bytes([kind]) + b"".join(number.to_bytes(8) for number in numbers)


def value(kind, packed):
    parts = (kind, b"key", packed)
    return bytes([layout.PUT]) + b"".join(len(part).to_bytes(4) + part for part in parts)


@pytest.mark.parametrize(
    "index",
    [
        entry(0, 1, 2, 3),
        entry(9, 0, 0, 0),
        entry(layout.ADD, 1, 2),
        entry(layout.ADD, 5, 1, 7),
        entry(layout.ADD, 1, 2**39, 7),
        entry(layout.ADD, 2**30, 2**30 + 5, 7),
        entry(layout.BLOCK, 1, 2, 1 << 32 | 100),
        value(b"\xff", b"\x01"),
        value(b"user", b"\xc1"),
    ],
    ids=range(9),
)
def test_nonsense_under_a_good_checksum_is_refused_and_repaired(data, tmp_path, index):
    append_commit(data, index)
    with pytest.raises(StartError, match=r"is damaged|lacks messages"):
        parleymq.Router(data=data).start()
    assert store_command("check", data).exit_code == 1
    assert store_command("repair", data, tmp_path / "new").exit_code == 0
    assert browse(tmp_path / "new", "orders") == BODIES[10:]


def queue_with_metadata(**metadata):
    return "queue", {"name": "q", "vhost": "/", "number": 2**30, "traits": metadata}


@pytest.mark.parametrize(
    ("kind", "saved"),
    [
        ("queue", {}),
        ("queue", {"name": "q", "vhost": "/", "number": 2**30, "traits": {}, "arguments": 5}),
        queue_with_metadata(subscription={"name": "s"}),
        queue_with_metadata(subscription=5),
        queue_with_metadata(backlog={"router": "r", "topics": "yes"}),
        queue_with_metadata(rules=[1]),
        queue_with_metadata(rules={"max-length": "long"}),
        ("exchange", [1]),
        ("policy", {"name": "p", "vhost": "/"}),
        ("binding", {"vhost": "/", "source": 1}),
    ],
)
def test_a_definition_that_makes_no_sense_is_named_and_dropped(data, tmp_path, kind, saved):
    append_commit(data, value(kind.encode(), pack_value(saved)))
    with pytest.raises(StartError, match=f"the {kind} 'key' makes no sense; see .* repair"):
        parleymq.Router(data=data).start()
    assert f"the {kind} 'key' makes no sense" in store_command("check", data).output
    assert f"the {kind} 'key' is dropped" in store_command("repair", data, tmp_path / "new").output
    assert browse(tmp_path / "new", "orders") == BODIES[10:]


def append_commit(data, index):
    path = max(data.glob("*.segment"))
    header, content = layout.CommitHeader(len(index), 0, zlib.crc32(index)), path.read_bytes()
    header.next_id, header.oldest = 2**40, 1
    path.write_bytes(content + header.pack(content[20:28]) + index)
