"""Publishing and subscribing between MQTT's own clients."""

import itertools

import pytest

import parleymq
from testbed.mqtt import PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, VERSIONS
from tests.support.mqtt import EVERY_VERSION, bodies

NO_LOCAL, RETAIN_AS_PUBLISHED = 4, 8
EITHER_SESSION = pytest.mark.parametrize("persistent", [False, True])
LONG = "long/" + "é" * 300
TOPICS = ["a", "a/", "/a", "/", "a/b", "a/b/c", "a//c", "a.b", "a.b/c", "a/*", "*", "$x/b", " "]
TOPICS += [LONG, f"{LONG}/c", f"{LONG}x/c"]
MATCHES = {
    "#": [topic for topic in TOPICS if topic != "$x/b"],
    "+": ["a", "a.b", "*", " "],
    "a/#": ["a", "a/", "a/b", "a/b/c", "a//c", "a/*"],
    "a/+": ["a/", "a/b", "a/*"],
    "+/+": ["a/", "/a", "/", "a/b", "a.b/c", "a/*", LONG],
    "+/+/c": ["a/b/c", "a//c", f"{LONG}/c", f"{LONG}x/c"],
    "/+": ["/a", "/"],
    "a.b": ["a.b"],
    "a/*": ["a/*"],
    "$x/#": ["$x/b"],
    LONG: [LONG],
    f"{LONG}/+": [f"{LONG}/c"],
}


def test_every_pair_of_versions_exchanges_every_qos(router, dial):
    subscribers = {
        key: dial(router, version=key[0]) for key in itertools.product(VERSIONS, range(3))
    }
    for (_, qos), subscriber in subscribers.items():
        assert subscriber.subscribe("t", qos=qos) == [qos]
    for version, qos in itertools.product(VERSIONS, range(3)):
        dial(router, version=version).publish("t", b"%d" % version, qos)
        for (_, granted), subscriber in subscribers.items():
            got = subscriber.receive()
            assert (got.topic, got.payload, got.qos) == ("t", b"%d" % version, min(qos, granted))


@pytest.mark.parametrize("kind", ["clean", "persistent", "shared", "retained"])
def test_filters_match_exactly_and_topics_arrive_unchanged(router, dial, kind):
    def publish_all():
        for topic in TOPICS:
            publisher.publish(topic, b"x", 1, retain=kind == "retained")

    publisher, subscribers = dial(router), {}
    if kind == "retained":
        publish_all()
    for filter in MATCHES:
        subscribers[filter] = dial(router, persistent=kind == "persistent")
        subscribers[filter].subscribe(f"$share/g/{filter}" if kind == "shared" else filter)
    if kind != "retained":
        publish_all()
    for filter, subscriber in subscribers.items():
        assert [each.topic for each in subscriber.pending()] == MATCHES[filter]


@EITHER_SESSION
def test_properties_arrive_unchanged_and_older_versions_get_the_payload(router, dial, persistent):
    properties = {
        "payload_format": 1,
        "content_type": "x" * 300,
        "response_topic": "answers/a.b",
        "correlation_data": b"\xff" * 300,
        "user": [("b", "1"), ("a", "2"), ("b", "3"), ("CC", "4")],
    }
    new, old = (dial(router, version=each, persistent=persistent) for each in (500, 311))
    new.subscribe("t"), old.subscribe("t")
    dial(router).publish("t", b"text", 1, message_expiry=1000, **properties)
    got = new.receive().properties
    assert 900 < got.pop("message_expiry") <= 1000
    assert got == properties
    assert old.receive().payload == b"text"


@EITHER_SESSION
def test_overlapping_subscriptions_give_one_copy(router, dial, persistent):
    client = dial(router, persistent=persistent)
    client.subscribe("a/+", qos=0, subscription_ids=[200_000])
    client.subscribe("a/b", qos=1, subscription_ids=[5])
    client.publish("a/b", qos=2)
    [got] = client.pending()
    assert (got.qos, sorted(got.properties["subscription_ids"])) == (1, [5, 200_000])


@EITHER_SESSION
def test_options_and_their_replacement(router, dial, persistent):
    client, other = dial(router, persistent=persistent), dial(router)
    client.subscribe("t", qos=1, options=NO_LOCAL | RETAIN_AS_PUBLISHED)
    client.publish("t", b"own", 1)
    other.publish("t", b"other", 1, retain=True)
    assert [(each.payload, each.retain) for each in client.pending()] == [(b"other", True)]
    client.subscribe("t", qos=0, options=0x20)
    client.publish("t", b"own", 1, retain=True)
    assert [(m.payload, m.retain, m.qos) for m in client.pending()] == [(b"own", False, 0)]
    assert client.unsubscribe("t", "never") == [0, 0x11]
    assert other.publish("t", b"late", 1) == 0x10
    assert client.pending() == []


def test_aliases_work_both_ways(router, dial):
    client = dial(router, alias_maximum=1)
    client.subscribe("#", qos=0)
    for topic in ("a", "", "b", ""):
        client.publish(topic, alias=64)
    got = [(each.topic, each.properties.get("alias")) for each in client.pending()]
    assert got == [("a", 1), ("", 1), ("b", None), ("b", None)]


@EITHER_SESSION
def test_a_message_too_large_for_the_client_is_passed_over(router, dial, persistent):
    client = dial(router, persistent=persistent, maximum_packet_size=64, receive_maximum=1)
    client.subscribe("t")
    for size in (57, 56):
        client.publish("t", bytes(size), 1)
    assert bodies(client.pending()) == [bytes(56)]


@EITHER_SESSION
@pytest.mark.parametrize("qos", [1, 2])
def test_the_clients_receive_maximum_holds_and_order_is_kept(router, dial, persistent, qos):
    client, publisher = dial(router, persistent=persistent, receive_maximum=2), dial(router)
    client.subscribe("t")
    for number in range(20):
        publisher.publish("t", b"%d" % number, qos)
    first = client.pending()
    assert bodies(first) == [b"0", b"1"]
    for each in first:
        client.answer(PUBACK if qos == 1 else PUBREC, each.id)
    assert [client.receive().payload for _ in range(18)] == [b"%d" % n for n in range(2, 20)]


def test_the_routers_receive_maximum_holds(dial):
    with parleymq.Router({"mqtt": {"receive_maximum": 3}}) as router:
        client = dial(router)
        client.send(b"".join(client.publish_packet("t", qos=2, id=id) for id in range(1, 5)))
        assert [client.read().kind for _ in range(3)] == [PUBREC] * 3
        assert client.ending() == 0x93


@EVERY_VERSION
def test_a_repeat_at_qos_2_is_dropped_until_its_release(router, dial, version):
    client = dial(router, version=version)
    client.subscribe("t", qos=0)
    for payload in (b"first", b"repeat"):
        client.send(client.publish_packet("t", payload, 2, id=7, dup=payload == b"repeat"))
        client.expect(PUBREC)
    for reason in (0, 0x92):
        client.answer(PUBREL, 7)
        assert client.expect(PUBCOMP).reason == (reason if version == 500 else 0)
    client.send(client.publish_packet("t", b"new", 2, id=7))
    client.expect(PUBREC)
    assert bodies(client.pending()) == [b"first", b"new"]


def test_a_refusing_pubrec_ends_the_exchange_and_an_unknown_one_is_answered(router, dial):
    client = dial(router, receive_maximum=1)
    client.subscribe("t")
    client.publish("t", b"1", 2), client.publish("t", b"2", 2)
    client.answer(PUBREC, client.read().id, 0x80)
    assert [(each.kind, each.payload) for each in client.pending()] == [(PUBLISH, b"2")]
    client.answer(PUBREC, 999)
    assert client.expect(PUBREL).reason == 0x92


def test_a_large_message_arrives_whole(router, dial):
    client, payload = dial(router), bytes(range(256)) * 50_000
    client.subscribe("t")
    dial(router).publish("t", payload, 1)
    assert client.receive().payload == payload
