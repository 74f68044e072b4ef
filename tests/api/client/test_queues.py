import time

import pytest

import parleymq
from parleymq.stacks.smqp.engine import features
from testbed.waiting import eventually
from tests.support.clients import PATIENCE, bodies, take, waiting

needs = pytest.mark.needs


def test_competing_consumers_get_each_message_once(connect, session, queue):
    consumers = [connect().session().consumer(queue, prefetch=5) for _ in range(2)]
    session.producer(queue).send_many(range(10))
    shares = [bodies(take(consumer, 5)) for consumer in consumers]
    assert sorted(shares[0] + shares[1]) == list(range(10))
    assert all(share == sorted(share) for share in shares)


@needs(features.BROWSING)
def test_a_consumer_gets_no_more_than_its_credit(session, queue):
    session.consumer(queue, prefetch=3)
    session.producer(queue).send_many(range(10))
    assert waiting(session, queue) == list(range(3, 10))


def test_only_what_was_seen_and_not_acknowledged_is_flagged(session, queue):
    session.producer(queue).send_many(range(4))
    with session.consumer(queue, prefetch=10) as consumer:
        first, second = take(consumer, 2)
        second.ack()
    again = take(session.consumer(queue), 3)
    assert [(m.body, m.redelivered) for m in again] == [(0, True), (2, False), (3, False)]
    with pytest.raises(parleymq.PreconditionFailed, match="consumer is closed"):
        first.ack()


def test_a_for_loop_acknowledges_a_message_when_the_next_is_asked_for(connect, session, queue):
    session.producer(queue).send_many(range(5))
    with connect() as other:
        for message in other.session().consumer(queue):
            if message.body == 2:
                break
    assert bodies(take(session.consumer(queue), 3)) == [2, 3, 4]


def test_a_for_loop_ends_when_its_consumer_is_closed(session, queue, background):
    consumer = session.consumer(queue)
    loop = background(list, consumer)
    consumer.close()
    assert loop.result(PATIENCE) == []


def test_receive_gives_none_on_timeout(session, queue):
    consumer = session.consumer(queue)
    assert consumer.receive(0) is None
    assert consumer.receive(0.01) is None


def test_higher_priority_comes_first(session, queue):
    priorities = [1, None, 9, 4, 0, 9]
    messages = [parleymq.Outgoing(n, priority=p) for n, p in enumerate(priorities)]
    session.producer(queue).send_many(messages)
    assert bodies(take(session.consumer(queue), 6)) == [2, 5, 1, 3, 0, 4]


def test_an_expired_message_is_not_delivered(session, queue):
    session.send(queue, "short", ttl=0.001)
    session.send(queue, "long", ttl=1000)
    time.sleep(0.005)
    message = session.consumer(queue).receive(PATIENCE)
    assert message.body == "long"
    assert message.expires_at == pytest.approx(time.time() + 1000, abs=PATIENCE)


@needs(features.DELAY)
def test_a_delayed_message_is_held_back(session, queue):
    consumer = session.consumer(queue)
    session.send(queue, "next year", delay=365 * 86400)
    began = time.time()
    session.send(queue, "soon", delay=0.05)
    assert consumer.receive(PATIENCE).body == "soon"
    assert time.time() - began >= 0.045


def test_auto_mode_acknowledges_on_receipt(connection, session, queue):
    session.producer(queue).send_many(range(2))
    with connection.session(acknowledge="auto") as automatic:
        take(automatic.consumer(queue), 1)
    assert session.consumer(queue).receive(PATIENCE).body == 1


@needs(features.NO_ACKNOWLEDGEMENT)
def test_without_acknowledgement_nothing_comes_again(session, queue):
    session.send(queue, "once")
    with session.consumer(queue, acknowledge="none") as consumer:
        message = consumer.receive(PATIENCE)
        with pytest.raises(parleymq.PreconditionFailed, match="already settled"):
            message.release()
    session.send(queue, "next")
    assert session.consumer(queue).receive(PATIENCE).body == "next"


def test_recover_starts_again_at_the_oldest_unacknowledged(session, queue):
    session.producer(queue).send_many(range(6))
    consumer = session.consumer(queue, prefetch=10)
    seen = take(consumer, 3)
    seen[1].ack()
    session.recover()
    seen[0].ack()
    again = [(m.body, m.redelivered) for m in take(consumer, 5)]
    assert again == [(0, True), (2, True), (3, False), (4, False), (5, False)]


@needs(features.DELIVERY_COUNT)
def test_deliveries_are_counted(session, queue):
    session.send(queue, "again")
    consumer = session.consumer(queue)
    for count in (1, 2):
        message = consumer.receive(PATIENCE)
        assert message.delivery_count == count
        message.release()


@needs(features.BROWSING, features.SELECTORS)
def test_a_browser_takes_nothing(session, queue):
    session.producer(queue).send_many(parleymq.Outgoing(n, properties={"n": n}) for n in range(50))
    assert waiting(session, queue) == list(range(50))
    browser = session.browse(queue, selector="n >= 48")
    assert bodies(browser) == [48, 49]
    assert browser.receive() is None
    assert not session.consumer(queue).receive(PATIENCE).redelivered


@needs(features.SELECTORS)
def test_a_selector_leaves_the_rest_to_others(session, queue):
    for region in ("us", "eu"):
        session.send(queue, region, properties={"region": region})
    assert session.consumer(queue, selector="region = 'eu'").receive(PATIENCE).body == "eu"
    assert session.consumer(queue).receive(PATIENCE).body == "us"
    with pytest.raises(parleymq.PreconditionFailed, match="selector"):
        session.consumer(queue, selector="region = ")


@needs(features.SELECTORS)
def test_a_message_that_keeps_failing_is_a_dead_letter_and_can_be_sent_back(session, queue):
    session.send(queue, {"n": 1}, properties={"origin": queue}, priority=7, correlation_id="c")
    consumer = session.consumer(queue)
    for _ in range(3):
        consumer.receive(PATIENCE).release()
    with session.consumer("dead-letters", selector=f"origin = '{queue}'") as letters:
        letter = letters.receive(PATIENCE)
        assert letter.properties["x-last-death-reason"] == "delivery_limit"
        letter.send_back()
    back = consumer.receive(PATIENCE)
    assert (back.body, back.priority, back.correlation_id) == ({"n": 1}, 7, "c")
    assert back.persistent
    assert not back.redelivered
    assert not list(session.browse("dead-letters", selector=f"origin = '{queue}'"))


@needs(features.REJECT, features.SELECTORS)
def test_a_rejected_message_carries_its_reason(session, queue):
    session.send(queue, "bad", properties={"origin": queue})
    consumer = session.consumer(queue)
    message = consumer.receive(PATIENCE)
    with pytest.raises(parleymq.PreconditionFailed, match="not a dead letter"):
        message.send_back()
    message.reject("no such customer")
    letter = session.consumer("dead-letters", selector=f"origin = '{queue}'").receive(PATIENCE)
    assert letter.properties["x-reject-reason"] == "no such customer"
    letter.send_back()
    assert "x-reject-reason" not in consumer.receive(PATIENCE).properties


def test_threads_share_a_connection(session, queue, background):
    producer, consumer = session.producer(queue), session.consumer(queue)
    received = []

    def consume():
        for message in consumer:
            received.append(message.body)

    consuming = [background(consume) for _ in range(2)]
    sending = [background(producer.send_many, [[t, n] for n in range(100)]) for t in range(3)]
    assert [future.result(PATIENCE) for future in sending] == [100] * 3
    eventually(lambda: len(received) == 300)
    consumer.close()
    assert [future.result(PATIENCE) for future in consuming] == [None] * 2
    assert sorted(received) == [[t, n] for t in range(3) for n in range(100)]
