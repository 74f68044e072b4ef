"""Packets that are passed on in one piece arrive as they would have one by one."""

import random

import pytest

import parleymq
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed import mqtt
from testbed.mqtt import PUBACK, PUBCOMP, PUBREC, PUBREL
from tests.support.mqtt import EVERY_VERSION, bodies

SUBSCRIBERS = [
    (500, {}, {}),
    (311, {}, {}),
    (500, {}, {"qos": 0}),
    (311, {}, {"qos": 1}),
    (500, {}, {"subscription_ids": [7]}),
    (500, {"alias_maximum": 1}, {}),
    (500, {"maximum_packet_size": 1000}, {}),
]


def drawn_messages(chance, count):
    """Each is mostly like the one before. The topics differ in their first or last byte."""
    choices = {
        "topic": ["a/long/topic/1", "a/long/topic/2", "b/long/topic/1", "c"],
        "qos": [0, 1, 2],
        "retain": [False, False, True],
        "properties": [{}, {}, {"content_type": "a"}, {"content_type": "b"}],
    }
    message = {name: values[0] for name, values in choices.items()}
    for number in range(count):
        if chance.random() < 0.15:
            name = chance.choice(list(choices))
            message[name] = chance.choice(choices[name])
        size = chance.choice([0, 1, 105, 110, 300] * 20 + [3000, 16_360, 16_370])
        yield mqtt.Packet(
            mqtt.PUBLISH,
            message["qos"] << 1 | message["retain"],
            number + 1,
            topic=message["topic"],
            payload=chance.randbytes(size),
            properties=message["properties"],
        )


@pytest.mark.parametrize("version", [311, 500])
@pytest.mark.parametrize("seed", range(3))
def test_every_kind_of_subscriber_gets_what_it_is_due(router, dial, version, seed):
    clients = [dial(router, version=each, **limits) for each, limits, _ in SUBSCRIBERS]
    for client, (_, _, options) in zip(clients, SUBSCRIBERS, strict=True):
        client.subscribe("#", **options)
    publisher, sent = dial(router, version=version), list(drawn_messages(random.Random(seed), 300))
    publisher.send(
        b"".join(
            publisher.publish_packet(m.topic, m.payload, m.qos, m.retain, m.id, **m.properties)
            for m in sent
        )
    )
    for message in filter(lambda each: each.qos, sent):
        assert publisher.expect(PUBACK if message.qos == 1 else PUBREC).id == message.id
    for client, (_, limits, options) in zip(clients, SUBSCRIBERS, strict=True):
        aliases, ids = {}, []
        for message in sent:
            if len(message.payload) > limits.get("maximum_packet_size", 2**20):
                continue
            got = client.receive()
            if alias := got.properties.pop("alias", 0):
                got.topic = aliases.setdefault(alias, got.topic)
            properties = message.properties if version == client.version == 500 else {}
            properties = properties | {k: v for k, v in options.items() if k != "qos"}
            due = (min(message.qos, options.get("qos", 2)) << 1, message.topic, properties)
            assert (got.flags, got.topic, got.properties, got.payload) == (*due, message.payload)
            ids += [got.id] * bool(got.qos)
        assert ids == list(range(1, len(ids) + 1))
        client.settle()


@pytest.fixture
def pair(router, dial):
    """The publisher has sent a message on the topic, so its next ones can form a run."""

    def make(version=500, **limits):
        publisher, subscriber = dial(router, version=version), dial(router, None, version, **limits)
        subscriber.subscribe("t")
        publisher.publish("t")
        subscriber.receive()
        return publisher, subscriber

    return make


def burst(client, ids, qos=1):
    client.send(b"".join(client.publish_packet("t", b"%d" % id, qos, id=id) for id in ids))


def test_a_run_makes_no_message_for_each_packet_and_is_counted(router, pair):
    publisher, subscriber = pair()
    before = router.call(next_message_id)
    burst(publisher, range(1, 101))
    assert bodies(subscriber.receive() for _ in range(100)) == [b"%d" % n for n in range(1, 101)]
    assert router.call(next_message_id) == before + 1
    (queue,) = router.call(
        lambda kernel: list(kernel.get(QueuesSwiftlet).host("/").queues.values())
    )
    assert (queue.counters.published, queue.counters.delivered) == (101, 101)


def next_message_id(kernel):
    return kernel.get(QueuesSwiftlet).resources.store.new_id()


def test_a_run_stops_at_the_subscribers_receive_maximum(pair):
    publisher, subscriber = pair(receive_maximum=5)
    burst(publisher, range(1, 9))
    publisher.expect(PUBACK)
    first = subscriber.pending()
    assert len(first) == 5
    for each in first:
        subscriber.answer(PUBACK, each.id)
    assert bodies(subscriber.receive() for _ in range(3)) == [b"6", b"7", b"8"]


@EVERY_VERSION
def test_a_repeat_within_a_run_of_qos_2_is_dropped(pair, version):
    publisher, subscriber = pair(version)
    burst(publisher, [1, 2, 1, 3], 2)
    assert [publisher.expect(PUBREC).id for _ in range(4)] == [1, 2, 1, 3]
    assert bodies(subscriber.pending()) == [b"1", b"2", b"3"]
    publisher.answer(PUBREL, 2)
    assert publisher.expect(PUBCOMP).reason == 0


def test_identifiers_wrap_round_within_a_run(pair):
    publisher, subscriber = pair()
    ids = []
    for _ in range(66):
        burst(publisher, range(1, 1001))
        ids += [subscriber.read().id for _ in range(1000)]
        subscriber.send(b"".join(mqtt.packet(PUBACK, id.to_bytes(2)) for id in ids[-1000:]))
    assert ids == [*range(1, 65536), *range(1, 466)]


def test_a_new_subscription_or_binding_between_two_runs_counts(router, pair, dial):
    publisher, subscriber = pair()
    for late in (dial(router), dial(router, persistent=True)):
        late.subscribe("+")
        burst(publisher, range(1, 4))
        for client in (subscriber, late):
            assert bodies(client.receive() for _ in range(3)) == [b"1", b"2", b"3"]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b"\x32\x07\0\1t\0\0\0x", 0x81),
        (b"\x32\x87\0\0\1t\0\3\0x", 0x81),
        (b"\x32\x05\0\1t\0\3\0\0", 0x81),
        (mqtt.publish_packet(500, "t", bytes(5000), 1, id=3), 0x95),
    ],
    ids=["the identifier 0", "a padded length", "cut short", "too large"],
)
def test_a_bad_packet_within_a_run_is_not_passed_on(dial, bad, reason):
    with parleymq.Router(net_max_message_bytes=4096) as router:
        publisher, subscriber = dial(router), dial(router)
        subscriber.subscribe("t")
        good = [publisher.publish_packet("t", b"%d" % id, 1, id=id) for id in (1, 2)]
        publisher.send(b"".join([*good, bad]))
        assert publisher.ending() == reason
        assert bodies(subscriber.pending()) == [b"1", b"2"]
