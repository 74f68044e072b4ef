"""Programs that fork, exit from a listener, or give a listener that would never run."""

import sys

import pytest

import parleymq
from tests.support.dependencies import output_of
from tests.support.processes import environment

FORKING = """
import os, sys, parleymq
session = parleymq.connect(reconnect=False).session()
session.producer("orders").send_many(range(3))
consumer = session.consumer("orders", prefetch=3)
first = consumer.receive(30)
if os.fork() == 0:
    for call in (lambda: session.send("orders", "child"), consumer.receive):
        try:
            call()
        except parleymq.ConnectionLost as error:
            print("fork" in str(error))
    parleymq.connect().session().send("orders", "own")
    sys.exit()
os.wait()
first.ack()
print([consumer.receive(30).body for _ in range(3)])
"""


def test_a_forked_child_cannot_touch_its_parents_connection(router):
    printed = output_of(
        [sys.executable, "-c", FORKING], 30, env=environment(PARLEYMQ_URL=router.url)
    )
    assert printed == "True\nTrue\n[1, 2, 'own']\n"


async def coroutine(message):
    pass


def generator(message):
    yield


@pytest.mark.parametrize("listener", [coroutine, generator])
def test_a_listener_whose_body_would_not_run_is_refused(router, listener):
    with parleymq.connect(router.url) as connection, pytest.raises(TypeError, match="plain"):
        connection.session().consumer("jobs", listener=listener)


def test_exit_in_a_listener_reaches_join_and_keeps_the_message(router):
    with parleymq.connect(router.url) as connection:
        with connection.session() as listening:
            listening.send("exits", "one")
            listening.consumer("exits", listener=lambda message: sys.exit(3))
            with pytest.raises(SystemExit):
                listening.join(30)
        assert connection.session().consumer("exits").receive(30).body == "one"
