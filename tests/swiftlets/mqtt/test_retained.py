"""Retained messages, and the index of their topics."""

import os
import random

import pytest

import parleymq
from parleymq.swiftlets.kernel.budgets import MemoryBudget
from parleymq.swiftlets.mqtt.topic_index import TopicIndex
from testbed.bystander import Bystander
from testbed.mqtt import PUBCOMP, PUBLISH, PUBREC
from testbed.waiting import eventually
from tests.support.mqtt import EVERY_VERSION, ask, bodies

MANY = int(os.environ.get("SOAK_MQTT_RETAINED", 5000))


def retain_many(client, count):
    for first in range(0, count, 1000):
        numbers = range(first, min(count, first + 1000))
        client.send(
            b"".join(client.publish_packet(f"d/{n}/s", b"%d" % n, 0, True) for n in numbers)
        )
    client.publish("sync", b"", 1, retain=True)


@EVERY_VERSION
def test_the_last_message_is_kept_until_an_empty_one(router, dial, version):
    publisher, client = dial(router, version=version), dial(router, version=version)
    for topic, payload, qos in [("a", b"old", 2), ("a", b"new", 0), ("b", b"b", 2), ("c", b"c", 1)]:
        publisher.publish(topic, payload, qos, retain=True)
    publisher.publish("a", b"not retained", 1)
    publisher.publish("c", b"", 1, retain=True)
    client.subscribe("+", qos=1)
    got = [(each.payload, each.qos, each.retain) for each in client.pending()]
    assert got == [(b"new", 0, True), (b"b", 1, True)]


def test_retain_handling_and_shares(router, dial):
    client = dial(router)
    client.publish("t", b"x", 1, retain=True)
    counts = []
    for filter, handling in [("t", 1), ("t", 1), ("t", 0), ("#", 2), ("$share/g/t", 0)]:
        client.subscribe(filter, qos=0, options=handling << 4)
        counts.append(len(client.pending()))
    assert counts == [1, 0, 1, 0, 0]


def test_a_persistent_session_gets_them_all_through_cuts(router, dial):
    publisher = dial(router)
    for number in range(10):
        publisher.publish(f"t/{number}", b"%d" % number, 2, retain=True)
    client = dial(router, "a", persistent=True, receive_maximum=2)
    client.subscribe("t/#", subscription_ids=[9])
    client.expect(PUBLISH)
    client = dial(router, "a", persistent=True, receive_maximum=2)
    got = [client.receive() for _ in range(10)]
    client.settle()
    assert bodies(got) == [b"%d" % number for number in range(10)]
    assert all(each.retain and each.properties == {"subscription_ids": [9]} for each in got)


def test_a_persistent_session_gets_each_once_through_kills(router_process, dial):
    numbers, publisher = list(range(700)), dial(router_process)
    random.Random(1).shuffle(numbers)
    packets = [publisher.publish_packet(f"t/{n}", b"%d" % n, 2, True, n + 1) for n in numbers]
    publisher.send(b"".join(packets))
    for _ in numbers:
        publisher.expect(PUBREC)
    client = dial(router_process, "a", persistent=True, receive_maximum=50)
    client.subscribe("t/+")
    got, unreleased, kills_at = [], set(), [100, 300]
    while len(got) < len(numbers) or unreleased:
        if kills_at and len(got) == kills_at[0]:
            del kills_at[0]
            router_process.crash_and_restart()
            client = dial(router_process, "a", persistent=True, receive_maximum=50)
        packet = client.read()
        if packet.kind == PUBLISH:
            got += [] if packet.id in unreleased else [int(packet.payload)]
            unreleased.add(packet.id)
        else:
            unreleased.discard(packet.id)
        client.answer(PUBREC if packet.kind == PUBLISH else PUBCOMP, packet.id)
    assert sorted(got) == sorted(numbers)


def test_they_expire_and_are_listed_and_deleted(router, dial):
    client = dial(router)
    client.publish("brief", b"x", 1, retain=True, message_expiry=1)
    client.publish("a", b"kept", 2, retain=True)
    eventually(lambda: ask(router, "retained_message", "/", "brief") is None)
    report = ask(router, "retained_message", "/", "a")
    assert (report.qos, report.message.body) == (2, b"kept")
    ask(router, "delete_retained", "/", "a")
    with pytest.raises(parleymq.NotFound):
        ask(router, "delete_retained", "/", "a")
    client.subscribe("#")
    assert client.pending() == []


def test_new_topics_are_refused_once_the_index_has_its_share_of_memory(dial):
    with parleymq.Router(memory_bytes=8 * 2**20) as router:
        client = dial(router)
        leaving = dial(router, will={"topic": "w", "payload": b"gone", "retain": True})
        reasons = [client.publish(f"{n}" + "x" * 60_000, b"x", 1, retain=True) for n in range(75)]
        assert reasons[:50] == [0] * 50 and reasons[-1] == 0x97
        assert client.publish("0" + "x" * 60_000, b"new", 1, retain=True) == 0
        client.subscribe("w")
        leaving.cut()
        assert client.receive().payload == b"gone"


@pytest.mark.timeout(120 + MANY // 1000)
def test_a_wildcard_over_many_holds_nobody_up_and_changes_during_the_start_count(
    router_process, dial
):
    retain_many(dial(router_process), MANY)
    router_process.crash_and_restart()
    with Bystander(router_process) as bystander:
        publisher, client = dial(router_process), dial(router_process)
        publisher.publish(f"d/{MANY - 1}/s", b"", 1, retain=True)
        publisher.publish(f"d/{MANY - 2}/s", b"-1", 1, retain=True)
        client.subscribe("d/+/s")
        got = sorted(int(client.receive().payload) for _ in range(MANY - 1))
        print("worst wait:", worst := bystander.worst(), "RSS:", router_process.memory_bytes())
    assert got == list(range(-1, MANY - 2))
    assert client.pending() == []
    assert worst[1] < 0.5


def test_the_index_agrees_with_a_dictionary():
    account, chance = MemoryBudget(2**30).indexes, random.Random(1)
    index, model = TopicIndex(account), {}
    for id in range(1, 6000):
        name = b"".join(
            chance.choices([b"a" * 30, b"/", b"\1", "é".encode()], k=chance.randint(1, 5))
        )
        id = id if chance.random() < (0.8 if id < 3000 else 0.1) else 0
        assert index.put(name, id) == model.pop(name, 0)
        model |= {name: id} if id else {}
        assert index.get(name) == id and index.count == len(model)
    listed = index.following(b"")
    while more := index.following(listed[-1][0] + b"\1"):
        listed += more
    assert listed == sorted(model.items())
    index.clear()
    assert account.used_bytes == 0
