"""A listener with a concurrency is called for several messages at once."""

import collections
import random
import threading
import time

import pytest

from parleymq.admin import Admin
from testbed.waiting import eventually
from tests.support.clients import PATIENCE, waiting


@pytest.fixture
def connect(shared_router, dial):
    return lambda: dial(shared_router.url)


def test_it_runs_that_many_at_once_and_no_more(session, queue):
    together, running, counts = threading.Barrier(4), set(), []

    def listener(message):
        running.add(message.body)
        together.wait(PATIENCE)
        counts.append(len(running))
        together.wait(PATIENCE)
        running.remove(message.body)

    session.producer(queue).send_many(range(12))
    with session.consumer(queue, listener=listener, concurrency=4):
        eventually(lambda: len(counts) == 12)
    assert counts == [4] * 12 and waiting(session, queue) == []


@pytest.mark.parametrize("has_groups", [False, True])
def test_each_group_keeps_its_order(shared_router, session, queue, has_groups):
    with Admin(shared_router.url) as admin:
        admin.create(f"/queues/{queue}", arguments={"x-message-groups": has_groups})
    chance, sent, events = random.Random(1), collections.defaultdict(list), []
    for number in range(60):
        group = chance.choice("abc")
        sent[group] += [number, number]
        session.send(queue, number, properties={"x-group-id": group}, persistent=False)

    def listener(message):
        events.append((message.properties["x-group-id"], message.body))
        time.sleep(message.body % 3 / 1000)
        events.append((message.properties["x-group-id"], message.body))

    with session.consumer(queue, listener=listener, concurrency=4):
        eventually(lambda: len(events) == 120)
    assert {group: [n for each, n in events if each == group] for group in sent} == sent


def test_a_busy_listener_holds_up_no_other_of_its_session(session, queue):
    done, seen = threading.Event(), []
    session.producer(queue).send_many(range(2))
    session.consumer(queue, listener=lambda m: seen.append(done.wait(PATIENCE)), concurrency=2)
    session.consumer(f"{queue}.other", listener=lambda message: done.set())
    session.send(f"{queue}.other", "go")
    eventually(lambda: seen == [True, True])


def test_a_failure_gives_back_only_its_own_message(session, queue):
    seen = []

    def listener(message):
        seen.append(message.body)
        if message.body == 3 and not message.redelivered:
            raise ValueError("once")

    session.producer(queue).send_many(range(6))
    with session.consumer(queue, listener=listener, concurrency=3):
        eventually(lambda: len(seen) == 7)
    assert sorted(seen) == [0, 1, 2, 3, 3, 4, 5] and waiting(session, queue) == []


@pytest.mark.parametrize("dial", ["blocking"], indirect=True)
def test_listeners_that_all_close_their_session_do_not_wait_for_each_other(session, queue):
    together = threading.Barrier(3)

    def listener(message):
        together.wait(PATIENCE)
        session.close()

    session.producer(queue).send_many(range(3))
    session.consumer(queue, listener=listener, concurrency=3)
    assert session.join(PATIENCE)


@pytest.mark.parametrize("dial", ["blocking"], indirect=True)
def test_a_close_waits_for_a_listener_that_has_closed_another_consumer(connection, queue):
    session, has_closed_one, is_closed = connection.session(), threading.Event(), threading.Event()

    def listener(message):
        if message.body == "work":
            session.consumer(f"{queue}.other").close()
            has_closed_one.set()
            is_closed.wait(0.3)
        elif has_closed_one.wait(PATIENCE):
            session.close()
            is_closed.set()

    session.producer(queue).send_many(["work", "stop"])
    session.consumer(queue, listener=listener, concurrency=2)
    assert is_closed.wait(PATIENCE)
    assert waiting(connection.session(), queue) == ["stop"]


@pytest.mark.parametrize(
    ("transacted", "options", "problem"),
    [
        (False, {"listener": print, "concurrency": 0}, "from 1 to 1024, not 0"),
        (False, {"listener": print, "concurrency": "4"}, "not '4'"),
        (False, {"concurrency": 2}, "give listener= too"),
        (True, {"listener": print, "concurrency": 2}, "one transaction"),
    ],
)
def test_a_concurrency_that_cannot_work_is_refused(connection, queue, transacted, options, problem):
    with pytest.raises(ValueError, match=problem):
        connection.session(transacted=transacted).consumer(queue, **options)
