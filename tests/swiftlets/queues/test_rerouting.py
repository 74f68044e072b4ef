"""Dead letters and delayed messages, which are routed a second time."""

import contextlib

import pytest
from pika.spec import Basic

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed import amqp091
from testbed.proxy import Proxy
from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from tests.support.clients import waiting

COPIES = {"CC": ["open"], "BCC": ["blind"]}


def bind_by_name(peer, exchange):
    for name in ("open", "blind"):
        peer.bind(peer.queue(name), exchange, name)


@pytest.mark.parametrize("returns", [0, 2])
def test_a_dead_letter_goes_by_cc_and_bcc_and_hides_bcc(peer, returns):
    bind_by_name(peer, peer.exchange("dead"))
    peer.bind(peer.queue("q", {"x-dead-letter-exchange": "dead"}), peer.exchange("x"), "q")
    peer.publish(b"1", exchange="x", headers=COPIES)
    for requeue in [True] * returns + [False]:
        peer.send(Basic.Reject(peer.take(no_ack=False).tag, requeue=requeue))
    for name in ("open", "blind"):
        letter = peer.take(name)
        assert letter.headers["x-death"][0]["routing-keys"] == ["q", "open"]
        assert b"blind" not in letter.raw_properties


def test_a_delayed_message_goes_by_cc_and_bcc(peer):
    bind_by_name(peer, peer.exchange("x", "x-delayed-message", {"x-delayed-type": "direct"}))
    peer.publish(b"1", exchange="x", headers=COPIES | {"x-delay": 1})
    assert peer.take("open").body == peer.take("blind").body == b"1"


def test_a_native_consumer_or_browser_is_not_sent_bcc(peer, session):
    peer.queue("q", {"x-dead-letter-exchange": "amq.direct"})
    peer.publish(b"1", headers=COPIES)
    peer.sync()
    for message in (*session.browse("q"), session.consumer("q").receive(30)):
        assert b"blind" not in message.raw.extra + message.raw.properties


def test_broken_connections_lose_nothing_from_a_quorum_queue(router, peer):
    peer.queue("q", {"x-queue-type": "quorum"})
    peer.fill(b"1", b"2")
    for _ in range(21):
        peer.await_depth(2)
        with amqp091.connect(router.port) as consumer:
            consumer.consume()
            consumer.bodies(2)
    eventually(lambda: peer.exists("dead-letters"))
    assert peer.drain("dead-letters") == [b"1", b"2"]


def test_broken_connections_lose_nothing_from_a_native_queue(router, session):
    with Admin(router.url) as admin:
        admin.create("/queues/q", retry_type="disabled")
    session.producer("q").send_many([1, 2])
    queues = router.kernel.get(QueuesSwiftlet).host("/").queues
    with Proxy(router.port) as proxy:
        for _ in range(21):
            eventually(lambda: queues["q"].ready == 2)
            with (
                contextlib.suppress(parleymq.ConnectionLost),
                parleymq.connect(proxy.url, version=VERSIONS[0]) as connection,
            ):
                assert connection.session().consumer("q").receive(30).body == 1
                proxy.cut()
    eventually(lambda: "dead-letters" in queues)
    assert (waiting(session, "dead-letters"), waiting(session, "q")) == ([1], [2])
