"""A stream's arguments and policies, and the messages that reach it as they reach any queue."""

import pytest

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.formats.amqp10.origins import OriginAnnotator
from parleymq.stacks.model.formats.amqp10.payload import parse_message, payload_of
from parleymq.stacks.model.formats.conversion import convert
from parleymq.stacks.model.message import AMQP091, AMQP10, NATIVE, address_of
from parleymq.stacks.model.ports.commands import Bind, DeclareQueue
from parleymq.stacks.model.ports.streams import FIRST, ReadStream, StreamListener
from parleymq.swiftlets.queues.rules.policies import OperatorPolicy, Policy
from parleymq.swiftlets.store.streams.entries import messages_of
from tests.support.stream_rig import StreamRig, Writer, entry


def stored_chunks(rig, values=()):
    options, chunks = ReadStream(FIRST), []
    options.filter_values = list(values)

    class Listener(StreamListener):
        def readable(self):
            chunks.extend(iter(reader.next_chunk, None))

    listener = Listener()
    reader = rig.do(rig.client.stream_reader, "s", options, listener)
    rig.do(listener.readable)
    rig.settle()
    rig.do(reader.close)
    return chunks


def stored(rig, values=()):
    return [message for chunk in stored_chunks(rig, values) for message in messages_of(chunk)]


def bodies(rig, values=()):
    return [message.body for message in stored(rig, values)]


@pytest.mark.parametrize(
    ("options", "arguments", "named"),
    [
        ({"durable": False}, {}, "non-durable"),
        ({"exclusive": True}, {}, "exclusive"),
        ({"auto_delete": True}, {}, "auto-delete"),
        ({}, {"x-max-age": "7d"}, "x-max-age"),
        ({}, {"x-max-age": "0s"}, "x-max-age"),
        ({}, {"x-max-age": 5}, "x-max-age"),
        ({}, {"x-stream-filter-size-bytes": 15}, "from 16 to 255"),
        ({}, {"x-stream-max-segment-size-bytes": 3_000_000_001}, "segment-size"),
        ({}, {"x-message-ttl": 1}, "x-message-ttl.* of queue type stream"),
        ({}, {"x-max-length": 1}, "x-max-length"),
        ({}, {"x-queue-type": "quorum", "x-max-age": "1D"}, "of queue type quorum"),
    ],
)
def test_a_wrong_declaration_is_refused(options, arguments, named):
    rig, arguments = StreamRig(), {"x-queue-type": "stream"} | arguments
    with pytest.raises(PreconditionFailed, match=named):
        rig.do(rig.client.declare_queue, DeclareQueue(name="s", arguments=arguments, **options))


def test_a_stream_is_declared_again_only_as_it_is_and_never_purged():
    rig = StreamRig()
    assert rig.stream(max_age="1D") is rig.stream(max_age="1D")
    with pytest.raises(PreconditionFailed, match="inequivalent arg 'x-max-age'"):
        rig.stream(max_age="2D")
    with pytest.raises(Unsupported, match="cannot be purged"):
        rig.do(rig.client.purge_queue, "s")


def test_a_folder_of_format_1_says_what_to_run():
    rig = StreamRig(format=1)
    with pytest.raises(PreconditionFailed, match="raise_format /store"):
        rig.stream()
    rig.rest()
    assert not [kind for kind in rig.store.kinds() if "stream" in kind]
    rig.store.log.format = 2
    rig.do(rig.store.touch)
    rig.settle()
    rig.stream()
    Writer(rig).send(b"one")
    rig.restart()
    assert rig.read() == {0: b"one"}


def test_a_policy_beats_an_argument_and_applies_by_type():
    rig = StreamRig()
    stream, queue = rig.stream(max_age="1h", max_length_bytes=10), rig.queue("q")

    def set_policy(name, priority, apply_to, definition):
        options = {"priority": priority, "apply_to": apply_to, "definition": definition}
        rig.do(rig.host.set_policy, Policy(name=name, pattern="", **options))

    set_policy("keep", 1, "streams", {"max-age": "2D", "max-length-bytes": 99})
    set_policy("expire", 2, "all", {"message-ttl": 5, "max-length-bytes": 1})
    assert (stream.rules.policy, queue.rules.policy) == ("keep", "expire")
    assert (stream.rules.max_age_ms, stream.rules.max_bytes) == (2 * 86_400_000, 99)


@pytest.mark.parametrize("bound", [5, 99])
def test_an_operator_policy_only_lowers_the_size(bound):
    rig = StreamRig()
    stream = rig.stream(max_length_bytes=10)
    policy = OperatorPolicy(name="bound", pattern="", definition={"max-length-bytes": bound})
    rig.do(rig.host.set_policy, policy)
    assert stream.rules.max_bytes == min(10, bound)


def fields(message):
    envelope = (message.priority, message.expires_at_ms, message.extra, message.address.packed)
    return (message.format, message.properties, message.body, envelope)


def test_messages_of_every_format_come_back_unchanged():
    rig = StreamRig()
    rig.stream()
    rig.do(rig.client.bind, Bind(source="amq.topic", destination="s", key="#"))
    address, sent = address_of("amq.topic", "a.b"), []
    for size in (0, 5, 300, 70_000):
        for format in (NATIVE, AMQP091, AMQP10):
            for options in ({}, {"colour": "red", "count": 3, "ttl_ms": 9000}):
                sent.append(convert(rig.message(b"\xff" * size, address, **options), format))
    a_list = parse_message(b"\0\x53\x77\xc0\x03\x02\x41\x42", address, 0)
    sent += [convert(a_list, format) for format in (NATIVE, AMQP091, AMQP10)]
    sent[0].extra, sent[1].priority = b"\x81\xa1a\x01", 7
    expected = [fields(message) for message in sent]
    rig.do(lambda: [rig.client.target("amq.topic").publish(message) for message in sent])
    rig.restart()
    assert [fields(message) for message in stored(rig)] == expected
    assert [message.id for message in stored(rig)] == list(range(len(sent)))
    payloads = [payload_of(OriginAnnotator().annotate(message)) for message in sent]
    as_amqp10 = [len(payload).to_bytes(4) + payload for payload in payloads]
    assert b"".join(chunk.data for chunk in stored_chunks(rig)) == b"".join(as_amqp10)


def test_entries_become_messages_whatever_they_hold():
    rig = StreamRig()
    rig.stream()
    inner = entry(b"two") + entry(b"three")
    batch = b"\x80\0\2" + 2 * len(inner).to_bytes(4) + inner
    data = entry(b"one") + batch + b"\0\0\0\4junk"
    rig.do(Writer(rig).port.append, data, 3, 4, 0, [])
    rig.settle()
    found = [(message.id, message.body) for message in stored(rig)]
    assert found == [(0, b"one"), (1, b"two"), (2, b"three"), (3, b"junk")]


def test_a_header_gives_the_filter_value():
    rig = StreamRig()
    rig.stream()
    for value in ("red", "blue"):
        rig.publish(value.encode(), "s", **{"x-stream-filter-value": value})
        rig.settle()
    assert bodies(rig, [b"blue"]) == [b"blue"]


def test_a_delayed_message_gets_its_offset_when_it_is_due():
    rig = StreamRig()
    rig.stream()
    rig.publish(b"late", "s", delay_ms=5000)
    rig.publish(b"transient", "s", durable=False)
    rig.restart()
    assert bodies(rig) == [b"transient"]
    rig.rest(6)
    assert bodies(rig) == [b"transient", b"late"]


def test_a_large_transaction_reaches_a_stream_whole_or_not_at_all():
    sent, outcomes = [b"%4000d" % number for number in range(1500)], set()
    for steps in (3, 10, 30, 45, 60, 80, 10_000):
        rig = StreamRig(2**20)
        rig.stream()
        rig.settle()

        def send(rig=rig):
            for each in sent:
                message = rig.message(each, address_of("", "s"))
                message.uncommitted = True
                rig.client.target("").publish(message)
                yield 100

        rig.do(rig.host.shared.enqueuer.apply_atomically, send(), lambda: None)
        for _ in range(steps):
            rig.clock.step()
        rig.start()
        rig.publish(b"after", "s")
        rig.rest(1)
        assert bodies(rig) in ([b"after"], [*sent, b"after"])
        outcomes.add(rig.host.queue("s").ready)
    assert outcomes == {1, 1501}


def test_a_burst_into_a_tiny_stream_makes_few_chunks():
    rig = StreamRig()
    queue = rig.stream(max_length_bytes=0)
    rig.publish(b"first", "s")
    rig.settle()

    def burst():
        for _ in range(5000):
            queue.log.appender.append(entry(b""), 1, 1, [])
        return rig.store.committer.commit.size()

    assert rig.do(burst) < 2 * 5000 * len(entry(b""))
    rig.settle()
    rig.publish(b"last", "s")
    rig.settle()
    assert bodies(rig) == [b"last"]
