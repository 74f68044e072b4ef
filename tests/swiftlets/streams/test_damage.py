"""A damaged stream, and what `store check` and `store repair` make of it."""

from unittest import mock

import pytest

from parleymq.stacks.model.ports.streams import OFFSET
from parleymq.swiftlets.store.streams.salvage import OFFSETS_SKIPPED
from testbed import processes
from tests.support.memory_disk import File
from tests.support.stream_rig import Reader, StreamRig, Writer

COUNT = 300


def body(number):
    return b"<%998d>" % number


@pytest.fixture
def rig():
    rig = StreamRig(32 * 1024)
    rig.stream()
    writer = Writer(rig, name="w")
    for number in range(COUNT):
        writer.send(body(number), sequence=number)
    rig.do(rig.client.store_offset, "s", "c", 7)
    rig.rest()
    rig.restart()
    return rig


def spoil(rig, needle, before=0):
    """Change a byte at or before the first place where the log has this."""
    name = min(name for name, file in rig.disk.files.items() if needle in file.content)
    content = rig.disk.files[name].content
    content[content.index(needle) - before] ^= 1
    return name


def run(*arguments):
    result = processes.parleymq("store", *arguments)
    return result.returncode, (result.stdout + result.stderr).decode()


def saved(rig, folder):
    folder.mkdir()
    for name, file in rig.disk.files.items():
        (folder / name).write_bytes(file.content)
    return folder


def repair(rig, tmp_path):
    """Have the rig go on with the repaired store, and return what the command printed."""
    code, output = run("repair", saved(rig, tmp_path / "old"), tmp_path / "new")
    assert code == 0, output
    rig.disk.files = {path.name: File(path.read_bytes()) for path in (tmp_path / "new").iterdir()}
    rig.start()
    rig.rest()
    rig.restart()
    return output


def test_a_sound_store_passes_the_check(rig, tmp_path):
    code, output = run("check", saved(rig, tmp_path / "data"))
    assert (code, "0 messages besides those of 1 stream" in output) == (0, True), output


def test_a_damaged_chunk_stops_its_reader_and_costs_only_itself(rig, tmp_path):
    name = spoil(rig, body(100))
    reader = Reader(rig)
    rig.settle()
    assert f"{name} is damaged at offset" in str(reader.error)
    assert reader.messages == {number: body(number) for number in range(100)}
    assert list(rig.read("s", OFFSET, 101)) == list(range(101, COUNT))

    output = repair(rig, tmp_path)
    assert f"{name} is damaged at offset" in output
    assert "queue 's' in vhost '/' has lost 1 messages" in output
    assert rig.client.stored_offset("s", "c") == 7
    assert rig.client.publisher_sequence("s", "w") == COUNT - 1
    Writer(rig).send(body(COUNT))
    assert rig.read() == {n: body(n) for n in range(COUNT + 1) if n != 100}
    assert rig.host.queue("s").ready == COUNT


def test_no_offset_of_a_lost_commit_is_given_out_again(rig, tmp_path):
    spoil(rig, body(COUNT - 1), before=80)
    assert "whole commits are lost" in repair(rig, tmp_path)
    Writer(rig).send(b"next")
    kept = rig.read()
    assert kept.pop(max(kept)) == b"next"
    assert kept == {number: body(number) for number in range(COUNT - 1)}
    assert rig.client.stream_status("s").last >= OFFSETS_SKIPPED


def test_a_browser_comes_to_the_end_of_the_offsets_that_a_repair_skipped(rig, tmp_path):
    spoil(rig, body(COUNT - 1), before=80)
    repair(rig, tmp_path)
    inbox = rig.consume(f"stream:s?from={COUNT - 1}", browse=True)
    inbox.exhausted = mock.Mock(return_value=None)
    rig.do(inbox.subscription.drain)
    rig.settle()
    assert (inbox.exhausted.call_count, inbox.subscription.waiting()) == (1, 0)


def test_a_stream_whose_definition_is_lost_comes_back_under_another_name(tmp_path):
    rig = StreamRig()
    rig.settle()
    number = rig.stream().number
    rig.settle()
    Writer(rig).send(b"one")
    rig.restart()
    spoil(rig, b"x-queue-type")
    assert f"'recovered-{number}'" in repair(rig, tmp_path)
    assert rig.read(f"recovered-{number}") == {0: b"one"}
