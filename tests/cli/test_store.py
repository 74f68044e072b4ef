import asyncio
import random
import re
import shutil

import pytest

import parleymq
from parleymq.swiftlets.queues.mending import mend
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.salvage import salvage
from parleymq.swiftlets.store.survey import Survey
from tests.support import processes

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
    survey = Survey(Disk(data))
    assert len(survey.problems) == 1
    queue = re.search(r"recovered-\d+|$", " ".join(mend(survey.contents)))[0]
    (tmp_path / "new").mkdir()
    asyncio.run(salvage(survey, Disk(data), Disk(tmp_path / "new")))
    assert Survey(Disk(tmp_path / "new")).problems == []
    kept = browse(tmp_path / "new", "orders") or browse(tmp_path / "new", queue)
    assert kept == [body for body in BODIES if body in kept]
    assert len(kept) >= 185
