"""A stream that is loaded with a copy of another broker's."""

import random

import pytest

from parleymq.stacks.model.errors import (
    AccessRefused,
    LimitExceeded,
    PreconditionFailed,
    ProtocolError,
)
from parleymq.stacks.model.formats.entry_runs import entry_runs
from parleymq.swiftlets.queues.kinds.stream.loading import Loader, SourceChunk
from tests.support.stream_rig import Reader, StreamRig, Writer, bodies_in, entry


@pytest.fixture
def rig():
    rig = StreamRig()
    rig.stream()
    return rig


def chunk(first, count=1, time_ms=1, size=0):
    data = b"".join(entry(b"%d" % (first + n) + b" " * size) for n in range(count))
    [run] = entry_runs(data, 2**20)
    return SourceChunk(first, time_ms, run)


def load(rig, *chunks, offsets=None, source="a"):
    rig.do(Loader(rig.host.queue("s"), source).load, chunks, offsets or {}, {})
    rig.settle()


def read(rig, query="from=first"):
    inbox = rig.consume(f"stream:s?{query}")
    rig.settle()
    return [(each.properties["x-stream-offset"], int(each.body)) for each in inbox.seen]


@pytest.mark.parametrize("seed", range(6))
def test_messages_keep_their_offsets_through_gaps_and_restarts(rig, seed):
    chance = random.Random(seed)
    at, expected = chance.choice([0, 7, 2**40]), []
    for _ in range(20):
        chunks = []
        for _ in range(chance.randint(1, 8)):
            chunks.append(chunk(at, count := chance.randint(1, 5), size=chance.choice([0, 3000])))
            expected += range(at, at + count)
            at += count + chance.choice([0, 0, 1, 3])
        load(rig, *chunks)
        if chance.random() < 0.3:
            rig.rest(1)
            rig.start()
    assert read(rig) == [(offset, offset) for offset in expected]
    assert {at: int(body) for at, body in rig.read().items()} == {at: at for at in expected}
    middle = chance.randint(expected[0], expected[-1])
    assert [body for _, body in read(rig, f"from={middle}")] == [n for n in expected if n >= middle]
    stream = rig.host.queue("s")
    assert (stream.ready, stream.status().first) == (len(expected), expected[0])


def test_a_consumer_that_waits_here_gets_the_copy(rig):
    inbox, reader = rig.consume("stream:s?name=n"), Reader(rig)
    load(rig, chunk(50), chunk(52))
    load(rig, chunk(55))
    assert [each.body for each in inbox.seen] == reader.bodies() == [b"50", b"52", b"55"]


def test_messages_keep_their_times_and_pass_every_filter(rig):
    now_ms = rig.host.resources.turn.now_ms()
    load(rig, *(chunk(n, time_ms=now_ms - (3 - n) * 3_600_000) for n in range(3)))
    assert read(rig, "from=150m") == read(rig, "from=1&filter=any") == [(1, 1), (2, 2)]


def test_after_a_publisher_here_no_offset_is_moved_past_its_messages(rig):
    load(rig, chunk(10, 2))
    Writer(rig).send(b"99")
    load(rig, chunk(20), offsets={"early": 10, "late": 20})
    assert read(rig, "name=early") == [(11, 11), (12, 99), (13, 20)]
    assert read(rig, "name=late") == [(12, 99), (13, 20)]


def test_an_offset_only_moves_forward(rig):
    load(rig, chunk(0, 5), offsets={"n": 3})
    load(rig, offsets={"n": 1})
    assert read(rig, "name=n") == [(4, 4)]


@pytest.mark.parametrize(
    ("chunks", "options", "problem"),
    [
        ([chunk(1)], {}, "loaded already"),
        ([chunk(5, 2), chunk(6)], {}, "loaded already"),
        ([chunk(2**33)], {}, "cannot skip"),
        ([chunk(5)], {"source": "b"}, "copy of another stream"),
        ([chunk(5)], {"offsets": {"": 1}}, "from 1 to 256"),
    ],
)
def test_a_wrong_load_changes_nothing(rig, chunks, options, problem):
    load(rig, chunk(0, 2))
    with pytest.raises((PreconditionFailed, LimitExceeded), match=problem):
        load(rig, *chunks, **options)
    assert read(rig) == [(0, 0), (1, 1)]


def test_a_used_stream_takes_no_copy(rig):
    Writer(rig).send(b"0")
    with pytest.raises(PreconditionFailed, match="published to here"):
        load(rig, chunk(5))


@pytest.mark.parametrize("skip", [0, 1, 4999, 5000])
def test_a_large_chunk_is_cut_between_entries(skip):
    bodies = [b"%d" % n * (1 if n % 1000 else 30_000) for n in range(5000)]
    runs = list(entry_runs(b"".join(map(entry, bodies)), 2**20, skip))
    assert [body for run in runs for body in bodies_in(run.data)] == bodies[skip:]
    assert all(len(bodies_in(run.data)) == run.entries and len(run.data) <= 2**18 for run in runs)


@pytest.mark.parametrize("data", [entry(b"abc")[:-1], b"\0\0", b"\x80\0\1", entry(bytes(200))])
def test_a_malformed_or_oversized_entry_is_refused(data):
    with pytest.raises((ProtocolError, LimitExceeded)):
        list(entry_runs(data, 100))


def test_no_publisher_can_overwrite_the_progress_of_a_copy(rig):
    load(rig, chunk(0, 3))
    with pytest.raises(AccessRefused, match="reserved"):
        rig.client.stream_writer("s", "parleymq.copy.next", None)
