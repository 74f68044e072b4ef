import pytest

import parleymq
from parleymq.stacks.smqp.engine import features
from tests.support.clients import PATIENCE, bodies, take

needs = pytest.mark.needs


def test_each_subscriber_gets_what_matches_from_then_on(session, topic):
    session.send(f"{topic}.eu", "too early")
    one_word, any_words = session.consumer(f"{topic}.*"), session.consumer(f"{topic}.#")
    session.send(f"{topic}.eu.gold", 1)
    session.send(f"{topic}.eu", 2)
    assert bodies(take(any_words, 2)) == [1, 2]
    message = one_word.receive(PATIENCE)
    assert (message.body, message.destination) == (2, f"{topic}.eu")


@needs(features.DURABLE_SUBSCRIPTIONS, features.SELECTORS)
def test_a_durable_subscription_outlasts_its_connection(connect, session, topic, queue):
    with connect() as first:
        first.session().consumer(topic, durable=queue, selector="n > 1")
    for n in (1, 2):
        session.send(topic, n, properties={"n": n})
    with pytest.raises(parleymq.PreconditionFailed, match="another topic or selector"):
        session.consumer(topic, durable=queue)
    with session.consumer(topic, durable=queue, selector="n > 1") as consumer:
        assert consumer.receive(PATIENCE).body == 2
        with pytest.raises(parleymq.ResourceLocked):
            session.consumer(topic, durable=queue, selector="n > 1")
        with pytest.raises(parleymq.ResourceLocked):
            session.unsubscribe(queue)
    session.unsubscribe(queue)
    with pytest.raises(parleymq.NotFound, match="no durable subscription"):
        session.unsubscribe(queue)


@needs(features.SHARED_SUBSCRIPTIONS)
@pytest.mark.parametrize("durable", [False, True])
def test_consumers_of_a_shared_subscription_compete(connect, session, topic, queue, durable):
    options = {"durable": queue, "shared": True} if durable else {"shared": queue}
    consumers = [connect().session().consumer(topic, prefetch=2, **options) for _ in range(2)]
    session.producer(topic).send_many(range(4))
    assert sorted(bodies(take(consumers[0], 2) + take(consumers[1], 2))) == [0, 1, 2, 3]
    for consumer in consumers:
        consumer.close()
    last = session.consumer(topic, **options)
    session.send(topic, "new")
    assert last.receive(PATIENCE).body == (0 if durable else "new")


@needs(features.SELECTORS)
def test_no_local_leaves_out_its_own_connection(connect, connection, session, topic):
    consumer, echo = session.consumer(topic, no_local=True), session.consumer(topic)
    connection.session().send(topic, "own")
    connect().session().send(topic, "other")
    assert consumer.receive(PATIENCE).body == "other"
    assert bodies(take(echo, 2)) == ["own", "other"]


@needs(features.TEMPORARY_DESTINATIONS)
@pytest.mark.parametrize("make", ["temporary_queue", "temporary_topic"])
def test_a_temporary_destination_belongs_to_its_connection(connect, session, make):
    owner = connect()
    own = owner.session()
    kept, deleted = getattr(own, make)(), getattr(own, make)()
    consumer, producer = own.consumer(kept), session.producer(kept)
    producer.send("hello")
    assert consumer.receive(PATIENCE).body == "hello"
    with pytest.raises((parleymq.ResourceLocked, parleymq.AccessRefused)):
        session.consumer(kept)
    with pytest.raises(parleymq.ResourceLocked):
        session.delete_temporary(kept)
    own.delete_temporary(deleted)
    with pytest.raises(parleymq.NotFound):
        session.send(deleted, "gone")
    owner.close()
    with pytest.raises(parleymq.NotFound):
        producer.send("gone")
