"""What has grown old is freed when it ends, without a full collection."""

import contextlib
import re
import signal
import subprocess
import sys

import pytest

import parleymq
from testbed import amqp091
from testbed.processes import RouterProcess
from testbed.waiting import eventually


def native(router, stack):
    session = stack.enter_context(parleymq.connect(router.url)).session()
    consumer = session.consumer("topic:news")
    session.producer("topic:news").send("x")
    assert consumer.receive(30)


def amqp(router, stack):
    peer = stack.enter_context(amqp091.connect(router.port))
    for flags in ({"exclusive": True}, {"auto_delete": True}):
        name = peer.queue("", {"x-message-ttl": 600_000}, **flags)
        peer.bind(name, "amq.topic", "k")
        peer.publish(b"x", name, delivery_mode=2)
        peer.consume(name)
        assert peer.next()


def ask(router, number, word):
    before = router.log().count(word)
    router.process.send_signal(number)
    eventually(lambda: router.log().count(word) > before)
    return re.findall(rf"{word}(.*)", router.log())[-1].split()


@pytest.mark.parametrize("visit", [native, amqp])
def test_old_connections_and_their_queues_are_freed(tmp_path, visit):
    def held():
        return int(ask(router, signal.SIGUSR2, "held")[0])

    plugin = ("--plugin", "tests.support.garbage_plugin")
    with RouterProcess(tmp_path, *plugin) as router, contextlib.ExitStack() as staying:
        # The search for what is an ended connection's own must not lose itself among these.
        for _ in range(100):
            amqp(router, staying)
        before = held()
        with contextlib.ExitStack() as stack:
            for _ in range(10):
                visit(router, stack)
            ask(router, signal.SIGUSR1, "aged")
            assert held() >= before + 40
        # The thread that checks passwords keeps its last job, and so one connection and client.
        eventually(lambda: held() <= before + 2, 60)


BUILDING_A_TUPLE = """
import gc, threading
from parleymq.cli.collector import Collector

collecting, built = threading.Event(), threading.Event()
worker = threading.Thread(target=gc.collect, args=[0])

class StallsTheCollector(type):
    def __hash__(cls):
        if threading.current_thread() is worker:
            collecting.set()
            built.wait(30)
        return 0

def numbers():
    young = StallsTheCollector("Young", (), {})()
    worker.start()
    assert collecting.wait(30)
    yield from range(100)

Collector()
try:
    tuple(numbers())
finally:
    built.set()
"""


def test_a_collection_on_a_worker_leaves_alone_a_tuple_that_is_being_built():
    run = subprocess.run([sys.executable, "-c", BUILDING_A_TUPLE], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
