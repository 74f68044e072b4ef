"""Programs that fork, close on a signal, or have a listener that never runs or never returns."""

import asyncio
import sys

import pytest

import parleymq
from testbed.dependencies import output_of
from testbed.processes import environment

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


STOPPED_BY_A_SIGNAL = """
import signal, parleymq
connection = parleymq.connect()
session = connection.session()
session.producer("{0}").send_many(range({1}), persistent=False)
consumer = session.consumer("{0}")
signal.signal(signal.SIGALRM, lambda *_: {0}.close())
signal.setitimer(signal.ITIMER_REAL, 0.02)
for message in consumer:
    pass
print("ended")
"""


@pytest.mark.parametrize(
    ("closed", "backlog"),
    [("connection", 0), ("session", 0), ("consumer", 0), ("connection", 9000)],
)
def test_a_signal_handler_can_close(router, closed, backlog):
    command = [sys.executable, "-c", STOPPED_BY_A_SIGNAL.format(closed, backlog)]
    assert output_of(command, 30, env=environment(PARLEYMQ_URL=router.url)) == "ended\n"


def test_an_asyncio_listener_that_lets_a_cancellation_out_has_failed(router_process):
    async def listener(message):
        if not message.redelivered:
            raise asyncio.CancelledError
        await message.reply("again")

    async def main():
        async with parleymq.aio.connect(router_process.url) as connection:
            session = await connection.session()
            with pytest.raises(TypeError, match="generator"):
                session.consumer("cancelled", listener=generator)
            await session.consumer("cancelled", listener=listener)
            return (await session.request("cancelled", "one")).body

    assert asyncio.run(main()) == "again"
