import pytest

import parleymq
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.smqp.engine import features
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from tests.support.clients import PATIENCE, bodies, take, waiting

pytestmark = pytest.mark.needs(features.TRANSACTIONS, features.BROWSING)


@pytest.fixture
def transacted(connection):
    return connection.session(transacted=True)


def test_a_commit_covers_sends_and_receipts_on_many_destinations(transacted, session, queue, topic):
    subscriber = session.consumer(topic)
    session.producer(queue).send_many(range(3))
    with transacted.consumer(queue) as consumer, transacted.producer(f"{queue}-out") as producer:
        producer.send_many(bodies(take(consumer, 2)))
    transacted.send(topic, "done")
    assert (waiting(session, queue), waiting(session, f"{queue}-out")) == ([2], [])
    transacted.commit()
    transacted.close()
    assert (waiting(session, queue), waiting(session, f"{queue}-out")) == ([2], [0, 1])
    assert subscriber.receive(PATIENCE).body == "done"


def test_a_rollback_forgets_sends_and_delivers_again_in_order(transacted, session, queue):
    session.producer(queue).send_many(range(4))
    consumer = transacted.consumer(queue, prefetch=10)
    take(consumer, 2)[0].ack()
    transacted.send(f"{queue}-out", "never")
    transacted.rollback()
    again = [(m.body, m.redelivered) for m in take(consumer, 4)]
    assert again == [(0, True), (1, True), (2, False), (3, False)]
    transacted.commit()
    transacted.close()
    assert waiting(session, queue) == waiting(session, f"{queue}-out") == []


def test_a_rollback_returns_what_a_closed_consumer_received(transacted, session, queue):
    session.send(queue, "held")
    with transacted.consumer(queue) as consumer:
        take(consumer, 1)
    assert waiting(session, queue) == []
    transacted.rollback()
    assert waiting(session, queue) == ["held"]


def test_closing_rolls_back(transacted, session, queue):
    session.send(queue, "in")
    take(transacted.consumer(queue), 1)
    transacted.send(queue, "out")
    transacted.close()
    assert waiting(session, queue) == ["in"]


def test_one_refused_message_undoes_the_whole_commit(shared_router, transacted, session, queue):
    arguments = {"x-max-length": 1, "x-overflow": "reject-publish"}
    small = DeclareQueue(name=f"{queue}-small", arguments=arguments)
    shared_router.call(lambda kernel: kernel.get(QueuesSwiftlet).host("/").add_queue(small))
    session.send(queue, "in")
    consumer = transacted.consumer(queue)
    take(consumer, 1)
    transacted.send(f"{queue}-out", "out")
    transacted.producer(small.name).send_many([1, 2])
    with pytest.raises(parleymq.QueueFull):
        transacted.commit()
    assert waiting(session, small.name) == waiting(session, f"{queue}-out") == []
    assert consumer.receive(PATIENCE).redelivered


def test_a_malformed_message_spoils_its_transaction_alone(transacted, session, queue):
    transacted.send(queue, "good")
    transacted.send(queue, "bad", properties={1: "a name that is not text"})
    with pytest.raises(parleymq.PreconditionFailed, match="name must be text"):
        transacted.commit()
    transacted.send(queue, "later")
    transacted.commit()
    assert waiting(session, queue) == ["later"]


@pytest.mark.needs(features.REJECT, features.SELECTORS)
def test_a_reject_takes_effect_with_the_commit(transacted, session, queue):
    session.send(queue, "bad", properties={"origin": queue})
    consumer = transacted.consumer(queue)
    consumer.receive(PATIENCE).reject("first")
    transacted.rollback()
    consumer.receive(PATIENCE).reject("second")
    transacted.commit()
    letters = session.browse("dead-letters", selector=f"origin = '{queue}'")
    assert [letter.properties["x-reject-reason"] for letter in letters] == ["second"]
