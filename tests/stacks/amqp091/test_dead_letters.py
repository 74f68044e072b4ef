import datetime

import pytest
from pika.spec import Basic

from testbed.waiting import eventually

QUORUM = {"x-queue-type": "quorum"}


def dying_to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def history(message):
    return [(d["queue"], d["reason"], d["count"]) for d in message.headers["x-death"]]


def reject(peer, queue="q", requeue=False):
    message = peer.take(queue, no_ack=False)
    peer.send(Basic.Reject(message.tag, requeue))
    return message


@pytest.mark.parametrize("kind", [{}, QUORUM])
def test_a_rejected_message_tells_its_story(peer, kind):
    peer.bind(peer.queue("dead"), peer.exchange("graves", "fanout"))
    peer.bind(peer.queue("q", kind | {"x-dead-letter-exchange": "graves"}), peer.exchange(), "k")
    peer.publish(b"1", "k", "x", headers={"mine": 1}, expiration="600000", message_id="m")
    reject(peer)
    message = peer.take("dead")
    assert (message.method.exchange, message.method.routing_key) == ("graves", "k")
    assert (message.properties.expiration, message.properties.message_id) == (None, "m")
    assert not message.method.redelivered
    assert isinstance(message.headers["x-death"][0].pop("time"), datetime.datetime)
    assert message.headers == {
        "mine": 1,
        "x-death": [
            {
                "count": 1,
                "reason": "rejected",
                "queue": "q",
                "exchange": "x",
                "routing-keys": ["k"],
                "original-expiration": "600000",
            }
        ],
        **{
            f"x-{which}-death-{name}": value
            for which in ("first", "last")
            for name, value in (("reason", "rejected"), ("queue", "q"), ("exchange", "x"))
        },
    }


def test_a_retry_loop_counts_its_rounds(peer):
    peer.queue("q", dying_to("wait"))
    peer.queue("wait", dying_to("q") | {"x-message-ttl": 10})
    peer.publish(b"1")
    for _ in range(3):
        reject(peer)
    message = peer.take()
    assert history(message) == [("wait", "expired", 3), ("q", "rejected", 3)]
    assert message.headers["x-first-death-queue"] == "q"
    assert message.headers["x-last-death-queue"] == "wait"


def test_a_cycle_without_a_rejection_is_cut(peer):
    peer.exchange(kind="fanout")
    peer.bind(peer.queue("q", {"x-dead-letter-exchange": "x", "x-message-ttl": 10}))
    peer.bind(peer.queue("witness"))
    peer.publish(b"1")
    assert history(peer.take("witness")) == [("q", "expired", 1)]
    assert (peer.status().message_count, peer.get("witness")) == (0, None)


def test_a_republished_message_starts_a_new_history(peer):
    """Celery and Spring retry by publishing a dead letter again, with its headers."""
    peer.queue()
    peer.queue("wait", dying_to("q") | {"x-message-ttl": 10})
    peer.queue("first", dying_to("wait") | {"x-message-ttl": 10})
    peer.publish(b"1", "first")
    peer.publish(b"2", "first", headers=peer.take().headers)
    assert history(peer.take()) == [("wait", "expired", 1), ("first", "expired", 1)]


def test_a_dead_letter_keeps_its_cc_keys(peer):
    peer.bind(peer.queue("dead"), peer.exchange("graves"), "copy")
    peer.queue("q", {"x-dead-letter-exchange": "graves"})
    peer.publish(b"1", headers={"CC": ["copy"]})
    reject(peer)
    assert peer.take("dead").headers["x-death"][0]["routing-keys"] == ["q", "copy"]


def test_a_dead_letter_key_replaces_the_cc_keys(peer):
    peer.queue("q", dying_to(peer.queue("dead")))
    peer.publish(b"1", headers={"CC": ["q"]})
    reject(peer)
    assert peer.take("dead").body == b"1"
    assert peer.get() is None


@pytest.mark.parametrize(("arguments", "limit"), [({}, 20), ({"x-delivery-limit": 2}, 2)])
def test_a_quorum_queue_limits_deliveries(peer, arguments, limit):
    peer.queue("q", QUORUM | arguments | dying_to(peer.queue("dead")))
    peer.publish(b"1")
    counts = [reject(peer, requeue=True).headers.get("x-delivery-count") for _ in range(limit + 1)]
    assert counts == [None, *range(1, limit + 1)]
    assert history(peer.take("dead")) == [("q", "delivery_limit", 1)]


def test_a_classic_queue_does_not(peer):
    peer.queue()
    peer.publish(b"1")
    for _ in range(30):
        assert reject(peer, requeue=True).headers == {}


def test_at_least_once_waits_for_somewhere_to_go(ours):
    safely = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    ours.queue("q", QUORUM | safely | dying_to("dead"))
    ours.queue("careless", dying_to("dead"))
    for name in ("careless", "q"):
        ours.publish(name.encode(), name)
        reject(ours, name)
    ours.sync()
    ours.queue("dead")
    assert eventually(lambda: ours.drain("dead")) == [b"q"]
