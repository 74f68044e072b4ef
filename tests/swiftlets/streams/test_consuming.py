"""Consumers that take a stream's messages one by one, as those of AMQP and SMQP do."""

import gzip
import random
from unittest import mock

import pytest

from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import PreconditionFailed, ResourceLocked
from parleymq.stacks.model.formats.sub_entries import SUB_ENTRY_HEADER
from parleymq.stacks.model.message import AMQP091, AMQP10, NATIVE
from parleymq.stacks.model.ports.consuming import FAILED, UNSEEN
from parleymq.swiftlets.queues.kinds.stream.offset_header import _PLACEHOLDER
from tests.support.stream_rig import Reader, StreamRig, Writer, entry


def fill(rig, count, per_chunk=1, size=0):
    writer = Writer(rig)
    for first in range(0, count, per_chunk):
        writer.append(*[b"%d" % n + b" " * size for n in range(first, first + per_chunk)])
    rig.settle()


def consume(rig, query, **options):
    inbox = rig.consume(f"stream:s?{query}", **options)
    rig.settle()
    return inbox


def offsets(deliveries):
    return [delivery.properties["x-stream-offset"] for delivery in deliveries]


def ack(rig, *deliveries):
    rig.do(lambda: [delivery.subscription.ack(delivery.message) for delivery in deliveries])
    rig.settle()


@pytest.fixture
def rig():
    rig = StreamRig()
    rig.stream()
    return rig


@pytest.mark.parametrize(
    ("start", "first"),
    [("first", 0), ("last", 4), ("next", 6), ("3", 3), ("99", 6), ("90s", 2), ("1Y", 0)],
)
def test_a_consumer_starts_where_it_asks_and_follows_the_end(rig, start, first):
    for _ in range(3):
        rig.settle(60_000)
        Writer(rig).send(b"a", b"b")
    inbox = consume(rig, f"from={start}")
    rig.publish(b"live", "s")
    rig.settle()
    assert offsets(inbox.seen) == list(range(first, 7))


def test_a_time_may_have_a_zone_and_is_in_utc_without_one(rig):
    for _ in range(3):
        rig.publish(b"", "s")
        rig.settle(3_600_000)
    assert offsets(consume(rig, "from=2027-01-15T08:30").seen) == [1, 2]
    assert offsets(consume(rig, "from=2027-01-15T11:30+02:00").seen) == [2]


@pytest.mark.parametrize(
    ("address", "problem"),
    [
        ("stream:s?from=yesterday", "from=yesterday is wrong"),
        ("stream:s?from=-1", "from=-1 is wrong"),
        ("stream:s?form=first", "unknown option 'form'"),
        ("stream:s?from=1&from=2", "exactly one value"),
        ("stream:s?name=", "exactly one value"),
        ("stream:s?unfiltered=1", "true or false"),
        (f"stream:s?name={'n' * 257}", "256 characters"),
        ("stream:q", "is not a stream"),
        ("stream:?from=first", "has no name"),
        ("stream:new?from=never", "from=never"),
    ],
)
def test_a_wrong_address_is_refused_and_leaves_nothing_behind(rig, address, problem):
    rig.queue("q")
    with pytest.raises(PreconditionFailed, match=problem):
        rig.consume(address)
    assert not rig.client.subscriptions.open
    assert "new" not in rig.host.queues


@pytest.mark.parametrize(
    "text", ["stream:a?b?", "stream:a@@b?from=1", "queue:stream:a", "stream:a"]
)
def test_an_address_is_written_as_it_was_read(text):
    assert str(Destination.parse(text)) == text


@pytest.mark.parametrize("format", [NATIVE, AMQP091, AMQP10])
def test_each_format_gets_the_true_offset_whatever_the_publisher_wrote(rig, format):
    headers = [{}, {}, {"x-stream-offset": 7}, {"n": _PLACEHOLDER}, {"n": _PLACEHOLDER}]
    for properties in headers:
        rig.publish(b"", "s", ttl_ms=1, **properties)
    rig.settle(1000)
    seen = consume(rig, "from=first", format=format).seen
    assert offsets(seen) == [0, 1, 2, 3, 4]
    assert seen[4].properties["n"] == _PLACEHOLDER
    assert {(each.message.format, each.message.expires_at_ms) for each in seen} == {(format, 0)}


def test_filter_values_are_exact_for_messages_that_carry_theirs(rig):
    def publish():
        for value in ("a", "b", None, "c"):
            properties = {"x-stream-filter-value": value} if value else {}
            message = rig.message(b"", Destination("s").address(), **properties)
            rig.client.target("").publish(message)

    rig.do(publish)
    Writer(rig).send(b"", values=[b"a"])
    Writer(rig).send(b"", values=[b"b"])
    assert offsets(consume(rig, "from=0&filter=a&filter=c").seen) == [0, 3, 4]
    assert offsets(consume(rig, "from=0&filter=b&unfiltered=true").seen) == [1, 2, 5]


def test_a_batch_is_unpacked_and_can_be_entered_in_its_middle(rig):
    plain = b"".join(map(entry, (b"a", b"b", b"c")))
    packed = gzip.compress(plain)
    good = SUB_ENTRY_HEADER.pack(0x90, 3, len(plain), len(packed)) + packed
    bad = SUB_ENTRY_HEADER.pack(0x90, 2, 20, 3) + b"bad"
    rig.do(Writer(rig).port.append, good + bad + entry(b"d"), 3, 6, 0, [])
    seen = consume(rig, "from=1").seen
    assert [(offsets([each])[0], each.body) for each in seen] == [
        *((1, b"b"), (2, b"c"), (3, bad), (5, b"d"))
    ]


def test_a_thread_unpacks_a_large_batch(rig):
    plain = entry(b"a") + entry(b"b") + entry(bytes(2**20))
    packed = gzip.compress(plain)
    good = SUB_ENTRY_HEADER.pack(0x90, 3, len(plain), len(packed)) + packed
    bad = SUB_ENTRY_HEADER.pack(0x90, 2, 2**20, 3) + b"bad"
    rig.do(Writer(rig).port.append, good + bad + entry(b"d"), 3, 6, 0, [])
    with mock.patch.object(rig.clock, "offload", wraps=rig.clock.offload) as offload:
        seen = consume(rig, "from=1").seen
    assert [call.args[0] for call in offload.call_args_list].count("batches") == 2
    assert offsets(seen) == [1, 2, 3, 5]
    assert [each.body for each in seen] == [b"b", bytes(2**20), bad, b"d"]


def test_a_named_consumer_resumes_at_its_first_unacknowledged_message(rig):
    fill(rig, 6, 2)
    seen = consume(rig, "from=first&name=n").seen
    ack(rig, seen[0], seen[1], seen[3])
    rig.rest(1)
    rig.start()
    assert rig.do(rig.client.stored_offset, "s", "n") == 1
    assert offsets(consume(rig, "from=first&name=n").seen) == [2, 3, 4, 5]


def test_a_named_consumer_keeps_its_place_before_its_first_message(rig):
    rig.do(consume(rig, "name=n").subscription.cancel)
    assert rig.do(rig.client.stored_offset, "s", "n") is None
    fill(rig, 2)
    assert offsets(consume(rig, "name=n").seen) == [0, 1]


def test_messages_that_a_selector_passes_over_count_as_finished(rig):
    for n in range(5):
        rig.publish(b"", "s", n=n)
    ack(rig, *consume(rig, "from=first&name=n", selector="n = 1").seen)
    assert rig.do(rig.client.stored_offset, "s", "n") == 4


def test_a_newer_consumer_takes_the_name_and_the_offset_never_goes_back(rig):
    fill(rig, 3)
    old, errors = consume(rig, "from=first&name=n"), []
    old.cancelled = errors.append
    ack(rig, *consume(rig, "name=n").seen)
    ack(rig, old.seen[0])
    assert [type(error) for error in errors] == [ResourceLocked]
    assert rig.do(rig.client.stored_offset, "s", "n") == 2


def test_a_consumer_that_is_overtaken_goes_on_at_the_first_message():
    rig = StreamRig()
    queue = rig.stream(max_length_bytes=100_000)
    inbox = consume(rig, "from=first&name=n", prefetch=1)
    fill(rig, 400, 4, 1000)
    rig.rest()
    [held] = inbox.take_all()
    rig.do(held.subscription.release, held.message, FAILED)
    rig.settle()
    assert offsets(inbox.seen) == [queue.status().first] != [0]


def test_a_stalled_consumer_holds_no_bodies_and_goes_on_later(rig):
    fill(rig, 200, 100, 1000)
    inbox = consume(rig, "from=first", prefetch=10)
    rig.rest(7)
    assert rig.budgets.memory.streams.used_bytes == 0
    assert {delivery.message.body for delivery in inbox.seen} == {b""}
    ack(rig, *inbox.take_all())
    assert offsets(inbox.seen) == list(range(10, 20))


@pytest.mark.parametrize("is_batched", [False, True])
def test_many_slow_consumers_keep_to_the_budget_and_all_go_on(rig, is_batched):
    account = rig.budgets.memory.streams
    account.cap(500_000)
    if is_batched:
        plain = b"".join(entry(b"%d" % n + b" " * 1000) for n in range(200))
        packed = gzip.compress(plain)
        batch = SUB_ENTRY_HEADER.pack(0x90, 200, len(plain), len(packed)) + packed
        rig.do(Writer(rig).port.append, batch, 1, 200, 0, [])
    else:
        fill(rig, 200, 200, 1000)
    inboxes = [consume(rig, "from=first", prefetch=1) for _ in range(30)]
    for offset in range(3):
        assert 200_000 < account.used_bytes < 3 * account.limit_bytes
        held = [each for inbox in inboxes for each in inbox.take_all()]
        assert offsets(held) == [offset] * 30
        ack(rig, *held)


def test_a_replay_takes_many_turns(rig):
    fill(rig, 20_000, 5000)
    inbox, most = rig.consume("stream:s?from=first"), 0
    while rig.clock.step():
        most = max(most, len(inbox.take_all()))
    assert 0 < most < 5000
    assert rig.host.queue("s").counters.delivered == 20_000


@pytest.mark.parametrize("seed", range(8))
def test_what_is_given_back_comes_again_and_nothing_else_does(rig, seed):
    chance = random.Random(seed)
    fill(rig, 300, chance.choice([1, 10, 100]), 500)
    inbox = consume(rig, "from=first&name=n", prefetch=chance.choice([1, 7, 300]))
    held, finished, counts = [], set(), {}
    while held := held + inbox.take_all():
        delivery = held.pop(chance.randrange(len(held)))
        offset = int(delivery.body)
        assert offset not in finished
        assert (offsets([delivery]), delivery.deliveries) == ([offset], counts.get(offset, 0))
        if chance.random() < 0.3:
            why = chance.choice([FAILED, UNSEEN])
            counts[offset] = delivery.deliveries + (why == FAILED)
            rig.do(inbox.subscription.release, delivery.message, why)
            rig.settle(chance.choice([0, 0, 0, 3000]))
        else:
            finished.add(offset)
            ack(rig, delivery)
        stored = rig.host.queue("s").log.offsets.get("n")
        assert stored + 1 == min(set(range(301)) - finished)
    assert len(finished) == 300
    rig.do(inbox.subscription.cancel)
    assert rig.budgets.memory.streams.used_bytes == rig.budgets.memory.deliveries.used_bytes == 0


def test_readers_of_a_large_chunk_share_one_copy_and_wait_for_the_output():
    rig = StreamRig(budget_bytes=16 * 2**20)
    rig.stream()
    memory, writer = rig.budgets.memory, Writer(rig)
    for letter in b"ab":
        writer.send(bytes([letter]) * 3 * 2**20)
    memory.output.movable_bytes += 2**30
    leaver, *readers = [Reader(rig, credit=1 + number % 2) for number in range(21)]
    rig.settle()
    assert not any(reader.messages for reader in readers)
    rig.do(leaver.port.close)
    memory.output.movable_bytes -= 2**30
    with mock.patch.object(rig.disk, "read", wraps=rig.disk.read) as read:
        rig.do(memory.output.wake_waiters)
        rig.settle()
    assert [[body[:1] for body in each.bodies()] for each in readers] == [[b"a", b"b"], [b"a"]] * 10
    assert len([call for call in read.call_args_list if call.args[2] > 2**20]) == 2
    assert memory.streams.used_bytes < 4 * 2**20


@pytest.mark.parametrize("is_live", [False, True])
def test_a_consumer_gets_past_last_chunks_that_its_filter_rules_out(rig, is_live):
    if not is_live:
        Writer(rig).send(b"", b"", values=[b"b"])
    inbox = rig.consume("stream:s?from=first&filter=a&name=n")
    inbox.exhausted = mock.Mock(return_value=None)
    rig.do(inbox.subscription.drain)
    if is_live:
        Writer(rig).send(b"", b"", values=[b"b"])
    rig.settle()
    assert (inbox.seen, inbox.subscription.waiting(), inbox.exhausted.call_count) == ([], 0, 1)
    assert rig.do(rig.client.stored_offset, "s", "n") == 1


def test_a_consumer_that_leaves_in_a_long_search_keeps_its_progress(rig):
    for _ in range(20):
        Writer(rig).send(bytes(30_000), values=[b"b"])
    Writer(rig).send(b"", values=[b"a"])
    jobs = []
    with mock.patch.object(rig.clock, "offload", lambda worker, *job: jobs.append(job)):
        inbox = rig.consume("stream:s?from=first&filter=a&name=n")
        while inbox.subscription.waiting() > 15:
            job, done = jobs.pop(0)
            done(job(), None)
        rig.do(inbox.subscription.cancel)
    for job, done in jobs:
        done(job(), None)
    assert inbox.seen == [] and 5 <= rig.do(rig.client.stored_offset, "s", "n") < 20
    assert offsets(consume(rig, "filter=a&name=n").seen) == [20]


def test_a_stored_offset_beyond_the_end_makes_a_consumer_miss_nothing_later(rig):
    fill(rig, 2)
    rig.do(rig.client.store_offset, "s", "n", 1000)
    rig.do(consume(rig, "name=n").subscription.cancel)
    fill(rig, 2)
    assert offsets(consume(rig, "name=n").seen) == [2, 3]
