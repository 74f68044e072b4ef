"""Where readers start, what they are given, and when."""

from unittest import mock

import pytest

from parleymq.stacks.model.errors import AccessRefused, LimitExceeded, NotFound, PreconditionFailed
from parleymq.stacks.model.ports.streams import (
    FIRST,
    LAST,
    NEXT,
    OFFSET,
    TIME,
    UNFILTERED,
    ReadStream,
    StreamListener,
)
from parleymq.swiftlets.auth.users import Permission
from parleymq.swiftlets.store.streams.bloom import WantedValues, bloom_filter
from parleymq.swiftlets.store.streams.named_numbers import MAX_NAMES
from tests.support.stream_rig import Reader, StreamRig, Writer


@pytest.fixture
def rig():
    rig = StreamRig()
    rig.stream()
    return rig


def body(number):
    return b"%500d" % number


@pytest.mark.parametrize("restarts", [False, True])
def test_a_reader_starts_where_it_asks(rig, restarts):
    writer, times = Writer(rig), []
    for number in range(0, 600, 2):
        rig.settle(10)
        times.append(rig.turn.now_ms())
        writer.send(body(number), body(number + 1))
    if restarts:
        rig.restart()
    assert len(rig.store.log.segments) > 4
    for start, at, first in [
        (FIRST, 0, 0),
        (LAST, 0, 598),
        (NEXT, 0, 600),
        (OFFSET, 331, 330),
        (OFFSET, 2**63, 600),
        (TIME, -5, 0),
        (TIME, times[-1] + 1, 600),
        *((TIME, times[at] - early, 2 * at) for at in range(0, 300, 23) for early in (0, 9)),
    ]:
        assert rig.read("s", start, at) == {n: body(n) for n in range(first, 600)}, (start, at)
    status = rig.client.stream_status("s")
    assert (status.first, status.last_chunk, status.last, status.end) == (0, 598, 599, 600)


def test_nothing_is_read_or_confirmed_before_the_sync(rig):
    rig.settle()
    reader, writer = Reader(rig, start=NEXT), Writer(rig)
    writer.append(b"one")
    rig.run_loop_only(1000)
    assert (reader.bodies(), writer.confirmed, rig.client.stream_status("s").last) == ([], [], -1)
    rig.settle()
    assert reader.bodies() == writer.confirmed == [b"one"]


def test_a_reader_at_the_end_reads_nothing_from_disk(rig):
    reader, writer = Reader(rig), Writer(rig)
    rig.disk.failing.add("read")
    for number in range(20):
        writer.send(body(number))
    assert reader.bodies() == writer.confirmed != []


def test_a_replay_reads_the_disk_only_on_a_worker(rig):
    writer = Writer(rig)
    for number in range(300):
        writer.send(body(number))
    rig.restart()
    reader = Reader(rig, credit=0)
    for _ in range(50):
        rig.disk.failing.add("read")
        reader.grant(1)
        rig.run_loop_only()
        rig.disk.failing.clear()
        assert reader.error is None
        rig.clock.step(only="streams")
    assert len(reader.messages) == 300


def test_messages_written_one_by_one_replay_in_large_chunks():
    rig = StreamRig(2**25)
    rig.stream()
    writer = Writer(rig)
    for number in range(3000):
        writer.send(b"%100d" % number)
    reader = Reader(rig)
    rig.settle()
    assert reader.bodies() == writer.confirmed
    assert reader.chunks == [127, 255, 511, 1023, 2047, 2999]


def test_a_reader_without_credit_holds_no_memory_and_misses_nothing(rig):
    reader, writer = Reader(rig, credit=1), Writer(rig)
    for _ in range(100):
        writer.send(bytes(100_000))
        assert rig.budgets.memory.streams.used_bytes < 5 * 2**20
    rig.rest()
    assert rig.budgets.memory.streams.used_bytes == 0
    assert [cursor.lag() for cursor in rig.host.queue("s").cursors.values()] == [99]
    reader.grant(1000)
    rig.settle()
    assert list(reader.messages) == list(range(100))


@pytest.mark.parametrize("is_live", [False, True])
def test_chunks_without_a_wanted_filter_value_are_skipped(rig, is_live):
    def open_readers():
        return [Reader(rig, values=values) for values in ([b"red"], [b"red", UNFILTERED], [])]

    readers, writer = open_readers() if is_live else [], Writer(rig)
    writer.send(b"red", values=[b"red"])
    writer.send(b"blue", values=[b"blue"])
    writer.send(b"none")
    writer.send(b"blue", b"none", values=[b"blue", UNFILTERED])
    readers = readers or open_readers()
    rig.settle()
    assert [list(each.messages) for each in readers] == [[0], [0, 2, 3, 4], [0, 1, 2, 3, 4]]


def test_deleting_a_stream_ends_its_users_and_leaves_nothing(rig):
    reader, writer = Reader(rig), Writer(rig, name="w")
    rig.do(rig.client.store_offset, "s", "c", 7)
    for _ in range(40):
        writer.send(bytes(50_000), sequence=3)
    writer.append(b"unwritten", sequence=4)
    rig.do(rig.client.delete_queue, "s")
    assert isinstance(reader.error, NotFound)
    assert isinstance(writer.error, NotFound)
    rig.rest()
    assert rig.disk.used() < 200_000
    assert not [name for name in rig.store.kinds() + rig.disk.names() if "stream" in name]
    assert not [name for name in rig.disk.names() if name.endswith(".index")]
    rig.restart()
    rig.stream()
    assert rig.read() == {}
    assert (rig.client.stored_offset("s", "c"), Writer(rig, name="w").port.sequence()) == (None, -1)


def test_offsets_and_sequences_outlast_a_restart_and_take_no_offsets(rig):
    Writer(rig, name="w").send(b"one", sequence=2**64 - 1)
    rig.do(rig.client.store_offset, "s", "c", 0)
    rig.restart()
    assert rig.client.stored_offset("s", "c") == 0
    assert rig.client.publisher_sequence("s", "w") == 2**64 - 1
    assert rig.client.stream_status("s").end == 1


def test_names_are_limited(rig):
    with pytest.raises(PreconditionFailed, match="256 characters"):
        Writer(rig, name="x" * 257)
    rig.do(lambda: [rig.client.store_offset("s", str(n), n) for n in range(MAX_NAMES)])
    with pytest.raises(LimitExceeded):
        rig.do(rig.client.store_offset, "s", "more", 1)
    rig.do(rig.client.store_offset, "s", "0", 1)


def test_rights_and_the_kind_of_queue_are_checked(rig):
    reading, writing = rig.log_in(Permission(read="s")), rig.log_in(Permission(write="s"))
    Writer(rig, client=writing).send(b"one")
    assert rig.read(client=reading) == {0: b"one"}
    rig.queue("q")
    for error, action in [
        (AccessRefused, lambda: Writer(rig, client=reading)),
        (AccessRefused, lambda: Reader(rig, client=writing)),
        (AccessRefused, lambda: writing.store_offset("s", "c", 1)),
        (AccessRefused, lambda: writing.stored_offset("s", "c")),
        (AccessRefused, lambda: writing.stream_status("s")),
        (NotFound, lambda: Writer(rig, "q")),
        (NotFound, lambda: Reader(rig, "none")),
    ]:
        with pytest.raises(error):
            action()


def test_an_exclusive_consumer_keeps_readers_of_chunks_out(rig):
    inbox = rig.consume("stream:s", exclusive=True)
    with pytest.raises(AccessRefused, match="exclusive use"):
        Reader(rig)
    rig.do(inbox.subscription.cancel)
    assert rig.read() == {}


@pytest.mark.parametrize("count", [1, 5, 10_000])
def test_many_wanted_values_are_tested_as_each_alone_would_be(count):
    values = [b"%d" % n for n in range(count)]
    wanted, masks = WantedValues(values), [int.from_bytes(bloom_filter([v], 16)) for v in values]
    for first in range(0, 120, 3):
        bloom = bloom_filter([b"%d" % n for n in range(first, first + 3)], 16)
        bits = int.from_bytes(bloom)
        assert wanted.may_be_in(bloom) == any(bits & mask == mask for mask in masks)


def test_a_chunk_with_countless_values_is_found_without_hashing_them(rig):
    with mock.patch("parleymq.swiftlets.store.streams.bloom.crc32") as hashed:
        Writer(rig).send(b"one", values=[b"%d" % n for n in range(5000)])
    assert (hashed.call_count, rig.read(values=[b"77"])) == (0, {0: b"one"})


def test_closing_a_client_closes_its_readers_and_writers(rig):
    Reader(rig), Writer(rig)
    queue = rig.host.queue("s")
    assert rig.client.inspect_queue("s").consumers == 1
    rig.do(rig.client.close)
    assert not (queue.cursors or queue.writers or queue.consumers.subscriptions)


def test_many_readers_of_large_chunks_keep_to_the_memory_budget():
    rig = StreamRig(2**22)
    rig.stream()
    writer, memory = Writer(rig), rig.host.resources.streams.context.memory
    for number in range(2):
        writer.send(b"%1000000d" % number)
    memory.cap(2**21)
    stalled = [Reader(rig, credit=1) for _ in range(20)]
    readers = [Reader(rig) for _ in range(20)]
    for reader in stalled:
        reader.grant(-1)
    while rig.clock.step():
        assert memory.used_bytes < 6 * 2**20
    for reader in stalled:
        reader.grant(2)
    rig.settle()
    assert all(reader.bodies() == writer.confirmed for reader in stalled + readers)
    assert memory.used_bytes == 0


def test_a_chunk_of_empty_messages_keeps_to_its_size():
    rig = StreamRig(2**25)
    rig.stream("q")
    rig.settle()
    for _ in range(20_000):
        rig.publish(b"")
    rig.settle()
    reader = rig.do(rig.client.stream_reader, "q", ReadStream(FIRST), StreamListener())
    rig.do(reader.next_chunk)
    rig.settle()
    chunks = list(iter(lambda: rig.settle() or rig.do(reader.next_chunk), None))
    assert sum(chunk.records for chunk in chunks) == 20_000
    assert max(len(chunk.data) + len(chunk.envelopes) for chunk in chunks) < 257 * 1024


@pytest.mark.parametrize(("entries", "records"), [(0, 0), (1, 0), (1, 2**32), (2**16, 2**16)])
def test_counts_that_no_block_can_have_are_refused(rig, entries, records):
    before = rig.read()
    with pytest.raises(PreconditionFailed, match="cannot take"):
        Writer(rig).port.append(b"", entries, records, 0, [])
    rig.restart()
    assert rig.read() == before
