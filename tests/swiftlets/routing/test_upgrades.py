"""Real processes under load, while they are killed, upgraded and downgraded."""

import concurrent.futures
import contextlib
import os
import random
import threading
import time

import pytest

import parleymq
from parleymq.stacks.model.errors import NotFound
from testbed.ports import free_ports
from testbed.processes import RouterProcess
from testbed.stacks import REGISTRY
from testbed.waiting import eventually
from tests.support.networks import take

VERSIONS = [stack.version for stack in REGISTRY.stacks("smqpr")]
KILLS = int(os.environ.get("SOAK_ROUTING_KILLS", "2"))


class Processes(contextlib.ExitStack):
    """Each dials the one before it."""

    def __init__(self, folder, names, release, ring=False):
        super().__init__()
        self.routers = {name: RouterProcess(folder / name) for name in names}
        ports = free_ports(len(names))
        for index, (name, router) in enumerate(self.routers.items()):
            router.port = ports[index]
            router.arguments = ["--release", release, "--name", name, "--routing-redial-ms", 100]
            if index or ring:
                router.arguments += ["--connect", f"smqp://127.0.0.1:{ports[index - 1]}"]
            self.callback(router.kill)

    def __enter__(self):
        try:
            for router in self.routers.values():
                router.start()
        except BaseException:
            self.close()
            raise
        return self

    def session(self, name):
        return self.enter_context(parleymq.connect(self.routers[name].url)).session()

    def producer(self, session, destination):
        def opened():
            with contextlib.suppress(NotFound):
                return session.producer(destination)

        return eventually(opened)

    def restart(self, name, release, kill):
        router = self.routers[name]
        if kill:
            router.kill()
        else:
            assert router.stop() == 0
        router.arguments[1] = release
        router.start()

    def received(self, name, queue, count):
        """Exactly that many bodies."""
        session = self.session(name)
        consumer = session.consumer(queue)
        bodies = take(consumer, count)
        assert consumer.receive(timeout=0.1) is None
        return bodies

    def check_logs(self):
        for router in self.routers.values():
            assert "Traceback" not in router.log()


class Load:
    """Numbered persistent messages from one router to a queue on another, until it is stopped."""

    def __init__(self, processes, origin, destination, burst=20):
        self.sent = 0
        self._stop = threading.Event()
        self._connection = parleymq.connect(processes.routers[origin].url, reconnect=False)
        self._producer = processes.producer(self._connection.session(), destination)
        self._burst = burst
        self._executor = concurrent.futures.ThreadPoolExecutor(1)
        self._running = self._executor.submit(self._run)

    def _run(self):
        while not self._stop.wait(0.02):
            self.sent += self._producer.send_many(range(self.sent, self.sent + self._burst))

    def advance(self):
        sent = self.sent
        eventually(lambda: self.sent > sent or self._running.done())

    def stop(self):
        """Raises any error that the sender saw."""
        self._stop.set()
        self._running.result()
        self._executor.shutdown()
        self._connection.close()
        return self.sent


@pytest.mark.timeout(300)
@pytest.mark.long
def test_a_ring_of_five_goes_up_and_back_under_load(tmp_path):
    names = list("abcde")
    opposite = {name: names[index - 2] for index, name in enumerate(names)}
    with Processes(tmp_path, names, VERSIONS[0], ring=True) as ring:
        loads, totals = {}, {}

        def begin(name):
            queue = f"load{len(totals) + len(loads)}"
            loads[name] = queue, Load(ring, name, f"{queue}@{opposite[name]}", burst=3)

        def end(name):
            queue, load = loads.pop(name)
            totals[opposite[name], queue] = load.stop()

        for name in names:
            begin(name)
        for step, release in enumerate([VERSIONS[-1]] * 5 + [VERSIONS[0]] * 5):
            name = names[step % 5]
            end(name)
            ring.restart(name, release, kill=step % 2)
            begin(name)
            loads[name][1].advance()
        for name in names:
            end(name)
        for (name, queue), sent in totals.items():
            # A message may overtake those that wait for a neighbour on the other way round.
            assert sorted(ring.received(name, queue, sent)) == list(range(sent))
        ring.check_logs()


@pytest.mark.parametrize("release", VERSIONS if KILLS > 2 else [VERSIONS[0], VERSIONS[-1]])
@pytest.mark.timeout(120 + 5 * KILLS)
@pytest.mark.long
def test_senders_see_no_error_and_order_holds_while_routers_further_on_are_killed(
    tmp_path, release
):
    chance = random.Random(release)
    with Processes(tmp_path, "abc", release) as chain:
        load = Load(chain, "a", "orders@c", burst=5 if release == VERSIONS[0] else 200)
        for kill in range(KILLS):
            load.advance()
            time.sleep(chance.uniform(0.1, 0.25))
            chain.restart("bcb"[kill % 3], release, kill=True)
        sent = load.stop()
        chain.restart("a", release, kill=True)
        assert chain.received("c", "orders", sent) == list(range(sent))
        chain.check_logs()


@pytest.mark.timeout(120 + 5 * KILLS)
def test_killing_the_sender_in_mid_flight_doubles_nothing(tmp_path):
    with Processes(tmp_path, "ba", VERSIONS[-1]) as pair:
        for kill in range(KILLS):
            with parleymq.connect(pair.routers["a"].url) as connection:
                producer = pair.producer(connection.session(), "orders@b")
                producer.send_many(range(5000 * kill, 5000 * kill + 5000))
            pair.routers["a"].crash_and_restart()
        assert pair.received("b", "orders", 5000 * KILLS) == list(range(5000 * KILLS))
        pair.check_logs()
