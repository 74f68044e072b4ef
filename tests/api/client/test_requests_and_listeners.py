import queue as queues
import threading

import pytest

import parleymq
from parleymq.stacks.smqp.engine import features
from tests.support.clients import PATIENCE, waiting

needs = pytest.mark.needs


@needs(features.TEMPORARY_DESTINATIONS)
def test_requests_at_the_same_time_each_get_their_own_reply(connect, session, queue, background):
    connect().session().consumer(queue, listener=lambda m: m.reply(m.body * 2))
    replies = [background(session.request, queue, n) for n in range(8)]
    assert [reply.result(PATIENCE).body for reply in replies] == [2 * n for n in range(8)]


@needs(features.TEMPORARY_DESTINATIONS)
def test_a_late_reply_is_not_taken_for_the_next(connect, session, queue, background):
    service = connect().session().consumer(queue)
    service.receive(0)
    with pytest.raises(TimeoutError, match=f"no reply from '{queue}' within 0.01 s"):
        session.request(queue, "first", timeout=0.01, ttl=None)
    asking = background(session.request, queue, "second")
    while (request := service.receive(PATIENCE)).body != "second":
        assert request.reply("late")
    request.reply("in time")
    assert asking.result(PATIENCE).body == "in time"
    session.close()
    assert request.reply("nobody is left") is False


@needs(features.TEMPORARY_DESTINATIONS)
def test_a_refused_request_fails_at_once(session, queue):
    with pytest.raises(parleymq.NotFound):
        session.request("amq.nothing", "hello", timeout=None)
    with pytest.raises(parleymq.PreconditionFailed):
        session.request(queue, "hello", timeout=None, properties={1: 2})


def test_reply_to_is_any_destination(session, queue, topic):
    service = session.consumer(queue)
    for destination in (topic, f"{queue}@@home", f"{queue}-near@router1", f"queue:{topic}"):
        answers = session.consumer(destination)
        session.send(queue, "ask", reply_to=destination, message_id="m")
        request = service.receive(PATIENCE)
        assert request.reply_to == destination
        request.reply("answer")
        assert answers.receive(PATIENCE).correlation_id == "m"


@needs(features.BROWSING)
def test_a_listener_that_fails_gets_its_message_again(connection, session, queue, caplog):
    calls = queues.SimpleQueue()

    def listener(message):
        calls.put(message.redelivered)
        if not message.redelivered:
            raise RuntimeError("the first try")

    listening = connection.session()
    consumer = listening.consumer(queue, listener=listener)
    session.send(queue, "work")
    assert [calls.get(timeout=PATIENCE) for _ in range(2)] == [False, True]
    assert listening.join(0) is False
    consumer.close()
    assert listening.join(PATIENCE)
    assert waiting(session, queue) == []
    assert "the first try" in caplog.text


@needs(features.TRANSACTIONS, features.BROWSING)
def test_a_listener_that_fails_rolls_its_transaction_back(connection, session, queue):
    transacted = connection.session(transacted=True)

    def listener(message):
        transacted.send(f"{queue}-out", message.redelivered)
        if not message.redelivered:
            raise RuntimeError("the first try")
        transacted.commit()

    transacted.consumer(queue, listener=listener)
    session.send(queue, "work")
    assert session.consumer(f"{queue}-out").receive(PATIENCE).body is True
    transacted.close()
    assert waiting(session, queue) == []


@needs(features.BROWSING)
def test_closing_waits_for_the_listener_that_is_running(connect, session, queue, background):
    entered, proceed = threading.Event(), threading.Event()

    def listener(message):
        entered.set()
        proceed.wait(PATIENCE)

    session.send(queue, "running")
    listening = connect()
    listening.session().consumer(queue, listener=listener)
    assert entered.wait(PATIENCE)
    closing = background(listening.close)
    with pytest.raises(TimeoutError):
        closing.result(0.02)
    proceed.set()
    closing.result(PATIENCE)
    assert waiting(session, queue) == []


@needs(features.TEMPORARY_DESTINATIONS)
def test_join_raises_what_ended_a_listener(session):
    temporary = session.temporary_queue()
    session.consumer(temporary, listener=print)
    session.delete_temporary(temporary)
    with pytest.raises(parleymq.NotFound, match="was deleted"):
        session.join(PATIENCE)
