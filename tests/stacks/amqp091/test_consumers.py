import pytest
from pika.spec import Basic, Channel, Queue, Tx

from testbed.amqp091 import refusal_of
from testbed.waiting import eventually

NUMBERS = [b"%d" % number for number in range(10)]


def receivers(peer, count):
    return [peer.next().method.consumer_tag for _ in range(count)]


def test_consumers_take_turns(peer):
    peer.queue()
    tags = [peer.consume(no_ack=True) for _ in range(2)]
    assert tags[0].startswith("amq.ctag-")
    peer.fill(*NUMBERS)
    assert receivers(peer, 10) == tags * 5


def test_prefetch_is_per_consumer(peer):
    peer.queue()
    peer.fill(*NUMBERS)
    peer.call(Basic.Qos(prefetch_count=2))
    first, second = peer.consume(), peer.consume()
    assert receivers(peer, 4) == [first, first, second, second]
    peer.await_depth(6)
    peer.send(Basic.Ack(2, multiple=True))
    assert receivers(peer, 2) == [first, first]
    peer.await_depth(4)


def test_global_prefetch_is_shared(peer):
    peer.queue()
    peer.fill(*NUMBERS)
    peer.call(Basic.Qos(prefetch_count=3, global_qos=True))
    peer.consume(), peer.consume()
    assert peer.bodies(3) == NUMBERS[:3]
    peer.await_depth(7)
    peer.send(Basic.Ack(1))
    peer.await_depth(6)


@pytest.mark.parametrize("settle", [Basic.Ack(1), Basic.Ack(1, True), Basic.Reject(1, False)])
def test_global_prefetch_leaves_out_what_was_got(peer, settle):
    peer.queue()
    peer.fill(*NUMBERS)
    peer.call(Basic.Qos(prefetch_count=1, global_qos=True))
    peer.take(no_ack=False)
    peer.consume()
    peer.await_depth(8)
    peer.send(settle)
    peer.sync()
    assert peer.status().message_count == 8


def test_global_prefetch_counts_acknowledgements_at_their_commit(peer):
    peer.queue()
    peer.fill(*NUMBERS)
    peer.call(Basic.Qos(prefetch_count=1, global_qos=True))
    peer.call(Tx.Select())
    peer.consume()
    peer.send(Basic.Ack(peer.next().tag))
    peer.call(Basic.Qos(prefetch_count=1, global_qos=True))
    assert peer.status().message_count == 9
    peer.call(Tx.Commit())
    peer.await_depth(8)


def test_a_prefetch_for_each_consumer_lifts_the_global_one(peer):
    peer.queue()
    peer.fill(*NUMBERS)
    peer.call(Basic.Qos(prefetch_count=1, global_qos=True))
    peer.call(Basic.Qos(prefetch_count=3))
    peer.consume()
    peer.await_depth(7)


def test_prefetch_does_not_hold_back_a_consumer_that_never_acknowledges(peer):
    peer.queue()
    peer.fill(*NUMBERS)
    peer.call(Basic.Qos(prefetch_count=1))
    peer.call(Basic.Qos(prefetch_count=1, global_qos=True))
    peer.consume(no_ack=True)
    assert peer.bodies(10) == NUMBERS


@pytest.mark.parametrize("shared", [False, True])
def test_a_running_consumer_follows_a_new_prefetch(ours, shared):
    ours.queue()
    ours.fill(*NUMBERS)
    ours.call(Basic.Qos(prefetch_count=1, global_qos=shared))
    ours.consume()
    ours.await_depth(9)
    ours.call(Basic.Qos(prefetch_count=4, global_qos=shared))
    ours.await_depth(6)
    ours.call(Basic.Qos(prefetch_count=2, global_qos=shared))
    ours.send(Basic.Ack(2, multiple=True))
    ours.sync()
    assert ours.status().message_count == 6
    ours.send(Basic.Ack(3))
    ours.await_depth(5)


def test_a_lower_priority_gets_only_what_the_higher_cannot_take(peer):
    peer.queue()
    peer.call(Basic.Qos(prefetch_count=2))
    low, high = peer.consume(), peer.consume(arguments={"x-priority": 5})
    peer.fill(*NUMBERS)
    assert receivers(peer, 4) == [high, high, low, low]


def test_a_single_active_consumer_is_succeeded_by_the_next(peer):
    peer.queue("q", {"x-single-active-consumer": True})
    first, second = peer.consume(no_ack=True), peer.consume(no_ack=True)
    peer.fill(*NUMBERS)
    assert receivers(peer, 10) == [first] * 10
    peer.call(Basic.Cancel(first))
    peer.publish()
    assert receivers(peer, 1) == [second]


def test_an_exclusive_consumer_is_alone(connect):
    one, other = connect(), connect()
    one.queue()
    tag = one.consume(exclusive=True)
    assert refusal_of(other.consume) == ("channel", 403)
    one.call(Basic.Cancel(tag))
    other.consume()
    assert refusal_of(one.consume, exclusive=True) == ("channel", 403)


def test_a_consumer_hears_that_its_queue_is_deleted(connect):
    one, other = connect(), connect()
    one.queue()
    one.publish()
    tag = one.consume()
    held = one.next()
    other.call(Queue.Delete(queue="q"))
    assert one.next(Basic.Cancel).method.consumer_tag == tag
    one.send(Basic.Ack(held.tag))
    one.queue()
    assert one.consume(consumer_tag=tag) == tag


@pytest.mark.parametrize("durable", [False, True])
def test_deleting_ones_own_queue_is_answered_before_the_cancel(peer, durable):
    peer.consume(peer.queue(durable=durable))
    peer.send(Queue.Delete(queue="q"))
    assert [type(peer.read().method) for _ in range(2)] == [Queue.DeleteOk, Basic.Cancel]


def test_a_cancelled_consumers_messages_can_still_be_settled(peer):
    peer.queue()
    peer.fill(b"1", b"2")
    tag = peer.consume()
    peer.bodies(2)
    peer.call(Basic.Cancel(tag))
    peer.send(Basic.Ack(1))
    peer.reopen()
    peer.await_depth(1)
    assert peer.drain() == [b"2"]


@pytest.mark.parametrize(
    "give_back",
    [
        lambda peer: peer.reopen(),
        lambda peer: peer.drop(),
        lambda peer: peer.close(),
        lambda peer: peer.call(Basic.Recover(requeue=True)),
        lambda peer: peer.send(Basic.RecoverAsync(requeue=True)),
        lambda peer: peer.send(Basic.Nack(0, multiple=True)),
        lambda peer: refusal_of(peer.get, "missing"),
    ],
)
def test_unsettled_messages_come_again(connect, give_back):
    one, other = connect(), connect()
    one.queue()
    one.fill(b"1", b"2")
    one.take(no_ack=False), one.take(no_ack=False)
    give_back(one)
    other.await_depth(2)
    assert [(m.body, m.method.redelivered) for m in (other.get(), other.get())] == [
        (b"1", True),
        (b"2", True),
    ]


def test_channels_count_their_own_tags(peer):
    peer.queue()
    peer.fill(b"1", b"2")
    first = peer.take(no_ack=False)
    peer.channel = 7
    peer.call(Channel.Open())
    assert (first.tag, peer.take(no_ack=False).tag) == (1, 1)


@pytest.mark.parametrize("where", ["queue", "consumer"])
def test_a_delivery_that_is_never_acknowledged_closes_its_channel(ours, where):
    timeout = {"x-consumer-timeout": 100}
    ours.queue("q", timeout if where == "queue" else {})
    ours.publish(b"1")
    ours.consume(arguments=timeout if where == "consumer" else {})
    ours.next()
    assert refusal_of(ours.next) == ("channel", 406)
    assert eventually(ours.drain) == [b"1"]


def test_a_negative_consumer_timeout_is_refused(ours):
    arguments = {"x-consumer-timeout": -1}
    assert refusal_of(ours.consume, ours.queue(), arguments=arguments) == ("channel", 406)
