"""Upgrades the installed package under a data folder, goes back, and goes forward for good."""

import collections
import itertools
import os

import pika
import proton
import pytest
from proton.utils import BlockingConnection

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.store.layout import FORMAT
from testbed import processes
from testbed.stacks import VERSIONS
from tests.support.next_release import NEXT_FORMAT, STACK, Installation

COUNT = int(os.environ.get("SOAK_ROLLBACK_MESSAGES", 20))
"""How many messages each way of sending takes in each run of the router."""
SUBSCRIPTION = {"destination": "topic:news.*", "durable": "reader", "selector": "n >= 0"}


class Ledger:
    """Every message that was confirmed and not acknowledged, by queue and in order."""

    def __init__(self):
        self.waiting = collections.defaultdict(list)
        self._numbers = itertools.count()

    def bodies(self, queue):
        sizes = itertools.islice(itertools.cycle([20, 20, 500, 20, 20_000]), COUNT)
        fresh = [str(next(self._numbers)).encode().ljust(size) for size in sizes]
        self.waiting[queue] += fresh
        return fresh

    def load(self, router, run, versions):
        self._load_over_amqp(router, run)
        for version in versions:
            with parleymq.connect(router.url, version=version) as connection:
                connection.session().producer("native").send_many(self.bodies("native"))
        with parleymq.connect(router.url) as connection:
            assert connection.version == max(versions)
            session, transacted = connection.session(), connection.session(transacted=True)
            session.consumer(**SUBSCRIPTION).close()
            for body in self.bodies(None):
                session.send("topic:news.eu", body, properties={"n": 1})
            consumer = transacted.consumer("native")
            for _ in range(3 * COUNT):
                body = consumer.receive(30).body
                assert body == self.waiting["native"].pop(0)
                transacted.send("moved", body)
                transacted.commit()
                self.waiting["moved"].append(body)
            transacted.send("moved", consumer.receive(30).body)
            transacted.rollback()

    def _load_over_amqp(self, router, run):
        with Admin(router.url) as admin:
            admin.create(f"/policies/{run}", pattern=f"^{run}$", definition={"max-length": 10**6})
        with pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.exchange_declare(run, "fanout", durable=True)
            channel.queue_declare(run, durable=True)
            channel.queue_bind(run, run)
            for earlier in [name for name in {run, *self.waiting} if str(name).startswith("run")]:
                for body in self.bodies(earlier):
                    channel.basic_publish(earlier, "", body, pika.BasicProperties(delivery_mode=2))
        connection = BlockingConnection(router.amqp_url, allowed_mechs="PLAIN")
        sender = connection.create_sender(f"/queues/{run}")
        for body in self.bodies(run):
            sender.send(proton.Message(body, durable=True, inferred=True))
        connection.close()

    def check(self, router):
        with parleymq.connect(router.url) as connection, Admin(router.url) as admin:
            session = connection.session()
            for queue, bodies in self.waiting.items():
                if queue is None:
                    with session.consumer(**SUBSCRIPTION) as consumer:
                        for body in bodies:
                            message = consumer.receive(30)
                            assert message.body == body
                            message.ack()
                    bodies.clear()
                else:
                    assert [message.body for message in session.browse(queue)] == bodies
                if str(queue).startswith("run"):
                    assert admin.get(f"/queues/{queue}")["max_length"] == 10**6


def files(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.timeout(600)
def test_the_old_package_takes_over_until_the_format_is_raised(tmp_path, monkeypatch):
    installation, ledger = Installation(tmp_path), Ledger()
    monkeypatch.setattr(processes, "COMMAND", installation.command)
    router = processes.RouterProcess(tmp_path, "--store-segment-bytes", 2**18)
    router.command = installation.command

    def run(name, format):
        ledger.check(router)
        ledger.load(router, name, VERSIONS)
        with Admin(router.url) as admin:
            assert admin.get("/store")["format"] == format

    installation.install(installation.this)
    with router:
        run("run1", FORMAT)
        assert router.stop() == 0

    installation.install(installation.later)
    with router:
        run("run2", FORMAT)
        pin = f"-Dswiftmq.smqp.version={STACK}"
        sent = processes.parleymq("send", "--url", router.url, pin, "newest", stdin=b"one\ntwo\n")
        assert sent.returncode == 0, sent.stderr
        ledger.waiting["newest"] += ["one", "two"]
        with Admin(router.url) as admin:
            admin.set("/settings/novelty.level", value=7)
            assert admin.get("/store")["newest_format"] == NEXT_FORMAT
        # Leaving the block kills it, as a release that has to be rolled back may well end.

    installation.install(installation.this)
    assert str(STACK) not in processes.parleymq("stacks").stdout.decode()
    with router:
        run("run3", FORMAT)
        assert router.stop() == 0
    repaired = processes.parleymq("store", "repair", router.data, tmp_path / "repaired")
    assert repaired.returncode == 0

    installation.install(installation.later)
    with router:
        ledger.check(router)
        with Admin(router.url) as admin:
            assert admin.get("/settings/novelty.level")["value"] == 7
            admin.run("/store", "raise_format")
        run("run4", NEXT_FORMAT)
    processes.parleymq("store", "repair", tmp_path / "repaired", tmp_path / "repaired again")

    installation.install(installation.this)
    assert processes.parleymq("store", "check", tmp_path / "repaired again").returncode == 0
    before = files(router.data)
    for command in (["serve", "--port", 0, "--http-port", 0, "--data"], ["store", "check"]):
        refused = processes.parleymq(*command, router.data)
        assert refused.returncode == 1
        assert f"has store format {NEXT_FORMAT}" in refused.stderr.decode()
    assert files(router.data) == before

    installation.install(installation.later)
    with router:
        ledger.check(router)
