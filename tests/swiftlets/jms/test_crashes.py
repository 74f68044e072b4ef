"""Real routers are killed under real clients. SOAK_RECONNECT=100000 runs the full size."""

import contextlib
import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import parleymq
from parleymq.stacks.smqp.engine import features
from testbed.processes import RouterProcess
from testbed.proxy import DOWN, UP, Proxy
from testbed.stacks import versions_with
from testbed.waiting import eventually
from tests.support import crashing_plugin
from tests.support.clients import KINDS, PATIENCE, bodies, connector, take, waiting
from tests.support.crashing_plugin import MARK, STEP_VARIABLE, STEPS, STEPS_THAT_KEEP_IT, TRIPWIRE

SOAK = int(os.environ.get("SOAK_RECONNECT", 0))
MESSAGES = SOAK or 3000
KILLS = 10 if SOAK else 2
RECONNECTING = versions_with(features.RECONNECT)
TRANSACTING = versions_with(features.TRANSACTIONS)
ROOT = Path(__file__).parents[3]


class Cutter(threading.Thread):
    """Breaks each of a proxy's connections after a seeded number of bytes, one way or the other."""

    def __init__(self, proxy, seed, most_bytes):
        super().__init__(daemon=True)
        self._proxy, self._random, self._most_bytes = proxy, random.Random(seed), most_bytes
        self._stopped = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self._stopped.set()
        self.join()

    def run(self):
        seen = 0
        while not self._stopped.wait(0.001):
            if len(self._proxy.conversations) > seen:
                seen = len(self._proxy.conversations)
                way = self._random.choice([UP, DOWN])
                self._proxy.cut_after(self._random.randint(1, self._most_bytes[way]), way)


@pytest.mark.timeout(900 if SOAK else 120)
def test_sends_are_stored_once_and_in_order_through_cuts_and_kills(router_process):
    progress = dict.fromkeys(RECONNECTING, 0)
    allowed = 0

    def produce(producer, version):
        sizes = random.Random(version)
        while (done := progress[version]) < MESSAGES:
            eventually(lambda done=done: done < allowed, 600)
            count = min(sizes.choice([1, 1, 10, MESSAGES // 30]), MESSAGES - done)
            producer.send_many(b"%0100d" % n for n in range(done, done + count))
            progress[version] += count

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(RECONNECTING)) as pool:
        proxies, calls = [], []
        for version, kind in zip(RECONNECTING, itertools.cycle(KINDS)):
            proxies.append(stack.enter_context(Proxy(router_process.port, record=False)))
            connection = stack.enter_context(connector(kind))(proxies[-1].url, version=version)
            producer = connection.session().producer(f"q{version}")
            stack.enter_context(Cutter(proxies[-1], version, {UP: 60_000, DOWN: 800}))
            calls.append(pool.submit(produce, producer, version))
        for kill in range(1, KILLS + 1):
            # Every producer has messages left to send at every kill.
            point = MESSAGES * kill // (KILLS + 1)
            allowed = point + MESSAGES // (2 * KILLS + 2)
            eventually(
                lambda point=point: min(progress.values()) >= point or any(c.done() for c in calls),
                600,
            )
            allowed += MESSAGES // (4 * KILLS + 4)
            time.sleep(0.012)
            router_process.crash_and_restart()
        allowed = MESSAGES
        for call in calls:
            call.result()
        connections = [len(proxy.conversations) for proxy in proxies]
    print(f"{MESSAGES} messages each, {KILLS} kills, connections: {connections}")
    assert min(connections) > KILLS + 2
    with parleymq.connect(router_process.url) as connection:
        for version in RECONNECTING:
            stored = waiting(connection.session(), f"q{version}")
            assert list(map(int, stored)) == list(range(MESSAGES))


def test_a_transacted_relay_moves_each_message_once_and_repeats_are_flagged(router_process):
    count, seen = MESSAGES // 3, set()

    def relay(session, consumer, producer):
        moved = 0
        while moved < count:
            messages = take(consumer, min(10, count - moved))
            producer.send_many(bodies(messages))
            with contextlib.suppress(parleymq.RolledBack):
                session.commit()
                moved += len(messages)

    def watch(consumer):
        for message in consumer:
            assert message.redelivered or message.body not in seen
            seen.add(message.body)
            if len(seen) == count:
                return

    with (
        Proxy(router_process.port, record=False) as proxy,
        ThreadPoolExecutor(2) as pool,
        parleymq.connect(proxy.url) as relaying,
        parleymq.connect(router_process.url) as direct,
    ):
        session = direct.session()
        session.producer("in").send_many(range(count))
        session.consumer("topic:out", durable="all").close()
        transacted = relaying.session(transacted=True)
        ends = (transacted.consumer("in", prefetch=20), transacted.producer("topic:out"))
        watcher = session.consumer("topic:out", durable="live")
        with Cutter(proxy, 1, {UP: 3000, DOWN: 3000}):
            calls = [pool.submit(relay, transacted, *ends), pool.submit(watch, watcher)]
            eventually(lambda: len(seen) > count // 3 or calls[0].done(), 600)
            router_process.crash_and_restart()
            for call in calls:
                call.result()
        session.send("topic:out", "end")
        moved = bodies(take(session.consumer("topic:out", durable="all"), count + 1))
        assert moved == [*range(count), "end"]
        assert len(proxy.conversations) > 3


def crashing_router(folder, step):
    variables = {STEP_VARIABLE: step, "PYTHONPATH": str(ROOT)}
    return RouterProcess(folder, "--plugin", crashing_plugin.__name__, env=variables)


def restart_when_dead(router):
    assert router.process.wait(PATIENCE) == -9
    del router.env[STEP_VARIABLE]
    router.start()


@pytest.mark.parametrize(
    ("step", "version"),
    list(
        itertools.product(STEPS, TRANSACTING) if SOAK else zip(STEPS, itertools.cycle(TRANSACTING))
    ),
)
def test_a_kill_at_any_step_of_a_commit_leaves_all_of_it_or_none(tmp_path, step, version):
    sent = [MARK, bytes(300_000), b"last"]
    with crashing_router(tmp_path, step) as router, ThreadPoolExecutor(1) as pool:
        with parleymq.connect(router.url, version=version) as connection:
            session = connection.session()
            session.consumer("topic:news", durable="reader").close()
            transacted = connection.session(transacted=True)
            for queue in ("in-a", "in-b"):
                session.send(queue, "taken")
                take(transacted.consumer(queue), 1)
            for destination in ("out-a", TRIPWIRE, "out-b", "topic:news"):
                transacted.producer(destination).send_many(sent)
            commit = pool.submit(transacted.commit)
            restart_when_dead(router)
            outcome = type(commit.exception(PATIENCE))
        with parleymq.connect(router.url) as connection:
            session = connection.session()
            found = [waiting(session, queue) for queue in ("in-a", "in-b", "out-a", "out-b")]
            session.send("topic:news", "end")
            news = bodies(take(session.consumer("topic:news", durable="reader"), 1))
    if step in STEPS_THAT_KEEP_IT:
        assert (found, news) == ([[], [], sent, sent], [MARK])
    else:
        assert (found, news) == ([["taken"], ["taken"], [], []], ["end"])
    known = type(None) if step in STEPS_THAT_KEEP_IT else parleymq.RolledBack
    assert outcome is (known if version in RECONNECTING else parleymq.OutcomeUnknown)


@pytest.mark.parametrize("step", ["half-way through the write", "before the answer"])
def test_a_send_in_flight_at_a_kill_is_stored_once_and_all_carries_on(tmp_path, step):
    with (
        crashing_router(tmp_path, step) as router,
        ThreadPoolExecutor(1) as pool,
        parleymq.connect(router.url) as connection,
    ):
        session = connection.session()
        session.send("fleeting", "confirmed without a record", persistent=False)
        names = [session.temporary_queue(), session.temporary_topic(), "topic:news"]
        consumers = [session.consumer(name) for name in names]
        sending = pool.submit(session.send, "orders", MARK)
        restart_when_dead(router)
        sending.result(PATIENCE)
        assert waiting(session, "orders") == [MARK]
        for name, consumer in zip(names, consumers, strict=True):
            session.send(name, "after")
            assert consumer.receive(PATIENCE).body == "after"
