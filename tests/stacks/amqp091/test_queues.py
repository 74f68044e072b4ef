import time

import pytest
from pika.spec import Basic, Queue

from testbed.amqp091 import refusal_of
from testbed.waiting import eventually

CONFIRMS = (Basic.Ack, Basic.Nack)


def test_a_server_named_queue_is_the_channels_current_one(peer):
    name = peer.queue("", exclusive=True)
    assert name.startswith("amq.gen-")
    peer.bind("", peer.exchange())
    peer.publish(b"1", name, "x")
    assert peer.take("").body == b"1"


def test_an_exclusive_queue_is_locked_and_ends_with_its_connection(connect):
    owner, other = connect(), connect()
    owner.queue(exclusive=True)
    for action in (other.status, other.queue, other.get, other.consume):
        assert refusal_of(action) == ("channel", 405)
    other.publish(b"1")
    assert owner.take().body == b"1"
    owner.drop()
    eventually(lambda: not other.exists())


def test_an_auto_delete_queue_goes_with_its_last_consumer(peer):
    peer.queue(auto_delete=True)
    peer.get()
    first, second = peer.consume(), peer.consume()
    peer.call(Basic.Cancel(first))
    assert peer.exists()
    peer.call(Basic.Cancel(second))
    eventually(lambda: not peer.exists())


def test_purge_and_delete_count_ready_messages(peer):
    peer.queue()
    peer.fill(b"1", b"2", b"3")
    held = peer.take(no_ack=False)
    assert held.method.message_count == 2
    assert peer.call(Queue.Purge(queue="q")).message_count == 2
    peer.send(Basic.Reject(held.tag))
    peer.await_depth(1)
    assert peer.call(Queue.Delete(queue="q")).message_count == 1


def test_an_unused_queue_expires_and_a_consumed_one_does_not(peer):
    peer.queue("used", {"x-expires": 1000})
    peer.consume("used")
    peer.bind(peer.queue("q", {"x-expires": 1000}), peer.exchange())

    def is_returned():
        # Asking after the queue would count as using it.
        peer.publish(key="q", mandatory=True)
        peer.sync()
        return peer.events

    eventually(is_returned)
    assert peer.exists("used")
    assert not peer.exists()


def test_messages_expire_by_the_lower_of_two_times(peer):
    peer.queue("q", {"x-message-ttl": 50})
    peer.queue("long", {"x-message-ttl": 600_000})
    peer.publish(b"1", expiration="600000")
    peer.publish(b"1", "long", expiration="50")
    peer.publish(b"2", "long")
    time.sleep(0.1)
    peer.await_depth(0)
    peer.await_depth(1, "long")
    assert peer.drain("long") == [b"2"]


@pytest.mark.parametrize(
    ("arguments", "properties"), [({"x-message-ttl": 0}, {}), ({}, {"expiration": "0"})]
)
def test_a_ttl_of_zero_reaches_only_a_waiting_consumer(peer, arguments, properties):
    peer.queue("q", arguments)
    peer.publish(b"lost", **properties)
    peer.sync()
    time.sleep(0.05)
    peer.consume(no_ack=True)
    peer.publish(b"seen", **properties)
    assert peer.next().body == b"seen"


@pytest.mark.parametrize("limit", [{"x-max-length": 2}, {"x-max-length-bytes": 5}])
@pytest.mark.parametrize(
    ("overflow", "kept", "dead", "last"),
    [
        ("drop-head", [b"22", b"33"], [b"11"], Basic.Ack),
        ("reject-publish", [b"11", b"22"], [], Basic.Nack),
        ("reject-publish-dlx", [b"11", b"22"], [b"33"], Basic.Nack),
    ],
)
def test_overflow(peer, limit, overflow, kept, dead, last):
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": peer.queue("dead")}
    peer.queue("q", limit | to_dead | {"x-overflow": overflow})
    peer.confirm()
    outcomes = []
    for body in (b"11", b"22", b"33"):
        peer.publish(body)
        outcomes.append(type(peer.next(CONFIRMS).method))
    assert outcomes == [Basic.Ack, Basic.Ack, last]
    peer.await_depth(len(dead), "dead")
    assert (peer.drain(), peer.drain("dead")) == (kept, dead)


def test_priorities_are_capped_and_keep_order_within_each(peer):
    peer.queue("q", {"x-max-priority": 5})
    for body, priority in ((b"none", None), (b"3a", 3), (b"5", 5), (b"200", 200), (b"3b", 3)):
        peer.publish(body, priority=priority)
    assert peer.drain() == [b"5", b"200", b"3a", b"3b", b"none"]


def test_a_full_priority_queue_drops_its_lowest(ours):
    ours.queue("q", {"x-max-priority": 5, "x-max-length": 2})
    for priority in (5, 1, 3):
        ours.publish(b"%d" % priority, priority=priority)
    assert ours.drain() == [b"5", b"3"]


def test_a_plain_queue_ignores_priorities(peer):
    peer.queue()
    peer.publish(b"low", priority=0)
    peer.publish(b"high", priority=9)
    assert peer.drain() == [b"low", b"high"]


def test_a_quorum_queue_puts_priorities_above_four_first(peer):
    peer.queue("q", {"x-queue-type": "quorum"})
    for body, priority in ((b"4", 4), (b"0", 0), (b"5", 5), (b"none", None), (b"9", 9)):
        peer.publish(body, priority=priority)
    peer.await_depth(5)
    assert peer.drain() == [b"5", b"9", b"4", b"0", b"none"]


def test_a_quorum_queue_gives_every_third_turn_to_its_oldest_message(peer):
    peer.queue("q", {"x-queue-type": "quorum"})
    for letter in "nnHHHHHHHHHnH":
        peer.publish(letter.encode(), priority=9 if letter == "H" else 0)
    peer.await_depth(13)
    assert b"".join(peer.drain()) == b"HHnHHnHHHHHnH"


def test_released_messages_go_back_to_their_places(peer):
    peer.queue()
    peer.fill(b"1", b"2", b"3", b"4")
    tags = [peer.take(no_ack=False).tag for _ in range(3)]
    peer.send(Basic.Reject(tags[2]))
    peer.send(Basic.Nack(tags[0]))
    peer.await_depth(3)
    again = [peer.take() for _ in range(3)]
    assert [(m.body, m.method.redelivered) for m in again] == [
        (b"1", True),
        (b"3", True),
        (b"4", False),
    ]


@pytest.mark.parametrize(
    "arguments",
    [{"x-federation-upstream": "u"}],
)
def test_an_unsupported_argument_is_refused(ours, arguments):
    assert refusal_of(ours.queue, "q", arguments) == ("channel", 406)
