"""Retries, groups and duplicate detection through real clients, and what operators see of them."""

import contextlib
import time
import uuid

import proton
import pytest
from pika.spec import Basic
from proton.utils import BlockingConnection

import parleymq
from parleymq.admin import Admin
from testbed import amqp091
from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from testbed.web import Http, http_url

HOUR_MS = 3_600_000


@pytest.fixture
def admin(router):
    with Admin(router.url) as opened:
        yield opened


@pytest.fixture
def peer(router):
    with amqp091.connect(router.port) as connected:
        yield connected


@pytest.fixture
def amqp10(router):
    with contextlib.closing(BlockingConnection(router.amqp_url, timeout=30)) as connection:
        yield connection


def why(admin):
    return {each.cause: each.detail for each in admin.why("q")}


@pytest.mark.parametrize("version", VERSIONS)
def test_every_version_has_all_three(router, admin, version):
    admin.create("/queues/q", message_groups=True, deduplication=True, retry_min_ms=50)
    with parleymq.connect(router.url, version=version) as connection:
        session = connection.session()
        for body in ("a1", "a2", "a1", "b1"):
            session.send("q", body, message_id=body, properties={"JMSXGroupID": body[0]})
        consumer = session.consumer("q")
        first, other = consumer.receive(30), consumer.receive(30)
        assert (first.body, other.body) == ("a1", "b1")
        released_at = time.monotonic()
        first.release()
        again = consumer.receive(30)
        assert again.body == "a1" and time.monotonic() - released_at > 0.045
        again.ack()
        assert consumer.receive(30).body == "a2"
    assert admin.get("/queues/q")["duplicates"] == 1


def test_a_key_and_a_group_are_the_same_in_every_protocol(admin, session, peer, amqp10):
    admin.create("/queues/q", message_groups=True, deduplication=True)
    sender, id = amqp10.create_sender("q"), uuid.uuid4()
    header, group = "x-deduplication-header", "x-group-id"
    sender.send(proton.Message("kept", id=id, group_id="7"))
    sender.send(proton.Message("copy", id="other", properties={header: str(id)}))
    sender.send(proton.Message("kept", id=proton.ulong(5), annotations={proton.symbol(group): 7}))
    peer.fill(b"copy", message_id=str(id), content_type="text/plain", headers={"n": 1})
    peer.fill(b"copy", headers={"list": [1], header: 5})
    peer.fill(b"kept", message_id="é", headers={"JMSXGroupID": "unused", group: 7})
    peer.fill(b"kept", headers={"JMSXGroupID": "7"})
    sender.send(proton.Message("copy", id="é"))
    for properties in ({"message_id": id}, {"message_id": 5}, {"properties": {header: "é"}}):
        session.send("q", "copy", **properties)
    session.send("q", "kept", properties={group: "7"})
    peer.consume()
    eventually(lambda: admin.get("/queues/q")["waiting_for_group"] == 4)
    queue = admin.get("/queues/q")
    assert (queue["ready"], queue["unacknowledged"], queue["duplicates"]) == (4, 1, 7)


@pytest.mark.parametrize(
    ("kind", "refusal", "waits"),
    [
        ("failed", Basic.Reject, True),
        ("failed", Basic.Nack, True),
        ("returned", Basic.Reject, False),
        ("returned", Basic.Nack, True),
    ],
)
def test_reject_and_nack(peer, kind, refusal, waits):
    peer.queue("q", {"x-delayed-retry-type": kind, "x-delayed-retry-min": HOUR_MS})
    peer.fill(b"m")
    peer.send(refusal(delivery_tag=peer.take(no_ack=False).tag, requeue=True))
    assert peer.drain() == ([] if waits else [b"m"])


def test_an_amqp10_receiver_names_the_time_of_the_retry(admin, amqp10):
    amqp10.create_sender("q").send(proton.Message("m"))
    receiver = amqp10.create_receiver("q")
    receiver.receive()
    at = time.time() + 0.3
    delivery = receiver.fetcher.unsettled[0]
    time_of_retry = proton.timestamp(int(at * 1000))
    delivery.local.annotations = {proton.symbol("x-opt-delivery-time"): time_of_retry}
    receiver.settle(proton.Delivery.MODIFIED)
    assert receiver.receive().body == "m"
    assert time.time() > at - 0.01


def test_why_and_the_metrics_explain_each(router, admin, peer):
    admin.create("/queues/q", message_groups=True, deduplication=True, retry_min_ms=HOUR_MS)
    for id in ("a1", "a2", "a3", "b1", "b2", "b2"):
        peer.fill(b"m", message_id=id, headers={"x-group-id": id[0]})
    peer.consume(consumer_tag="slow")
    peer.next()
    peer.send(Basic.Reject(delivery_tag=peer.next().tag, requeue=True))
    peer.sync()
    causes = why(admin)
    assert list(causes) == ["group busy", "group retrying", "retrying", "duplicates"]
    assert "2 messages of group 'a'" in causes["group busy"] and "'slow'" in causes["group busy"]
    assert "1 message of group 'b' waits for" in causes["group retrying"]
    assert admin.get(admin.run("/queues/q", "why")[0]["see"])["stack"].startswith("amqp091")
    text = Http(http_url(router)).send("GET", "/metrics").value
    expected = {"messages_retrying": 1, "messages_waiting_for_group": 3, "duplicates_total": 1}
    for name, value in expected.items():
        assert f'queue_{name}{{vhost="/",queue="q"}} {value}' in text


@pytest.mark.parametrize("read", ["^q$", "^other$"])
def test_why_names_a_group_only_to_those_who_may_read_the_queue(router, admin, peer, read):
    admin.create("/queues/q", message_groups=True)
    for _ in range(2):
        peer.fill(b"m", headers={"x-group-id": "patient-7"})
    peer.consume()
    peer.next()
    admin.create("/users/root", password="secret", tags=["administrator"])
    admin.create("/users/ann", password="secret", tags=["monitoring"])
    admin.create("/permissions/ann", read=read)
    with Admin(router.url.replace("://", "://ann:secret@")) as ann:
        assert ("patient-7" in why(ann)["group busy"]) == (read == "^q$")


def test_an_administrator_moves_a_stuck_group_away_and_back(admin, peer):
    admin.create("/queues/q", message_groups=True, deduplication=True)
    admin.create("/queues/aside")
    for body in (b"1", b"2", b"3"):
        peer.fill(body, message_id=body.decode(), headers={"x-group-id": "a"})
    peer.consume()
    stuck = peer.next()
    assert admin.run("/queues/q", "move", to="aside") == {"moved": 2}
    assert admin.get("/queues/q")["waiting_for_group"] == 0
    assert admin.run("/queues/aside", "move", to="q") == {"moved": 2}
    peer.send(Basic.Ack(delivery_tag=stuck.tag))
    assert peer.next().body == b"2"
