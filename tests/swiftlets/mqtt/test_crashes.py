"""What is acknowledged is on disk, and QoS 2 is exactly once through cuts, kills and failovers."""

import contextlib
import os
import random
import select
import threading
import time

import pytest

from testbed import mqtt
from testbed.ha_group import EtcdServer, Group
from testbed.mqtt import PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL
from testbed.processes import parleymq
from testbed.waiting import eventually
from tests.support.hanging_disk import HangingRouter

MESSAGES = int(os.environ.get("SOAK_MQTT_MESSAGES", 2000))
KILLS = max(2, MESSAGES // 10_000)
WINDOW = 100


def is_silent(client):
    return not select.select([client.socket], [], [], 0.05)[0]


def test_acknowledgements_wait_for_the_sync_when_anything_lasts(tmp_path, dial):
    with HangingRouter(tmp_path) as router:
        plain, lasting = dial(router), dial(router, persistent=True)
        reached, retaining, subscriber = dial(router), dial(router), dial(router, persistent=True)
        subscriber.subscribe("kept")
        with router.hanging():
            lasting.send(lasting.publish_packet("nowhere", qos=2))
            retaining.send(retaining.publish_packet("nowhere", b"x", 1, retain=True))
            reached.send(reached.publish_packet("kept", qos=2))
            router.await_sync()
            assert plain.publish("nowhere", qos=2) == 0x10
            assert list(map(is_silent, (lasting, retaining, reached, subscriber))) == [True] * 4
        lasting.expect(PUBREC), retaining.expect(PUBACK), reached.expect(PUBREC)
        id = subscriber.expect(PUBLISH).id
        with router.hanging():
            subscriber.answer(PUBREC, id)
            lasting.answer(PUBREL, 1)
            router.await_sync()
            assert is_silent(subscriber) and is_silent(lasting)
        subscriber.expect(PUBREL), lasting.expect(PUBCOMP)


def test_sessions_retained_messages_and_wills_survive_a_kill(router_process, dial):
    router = router_process
    client = dial(router, "a", persistent=True)
    client.subscribe("t/+", "wills", "$share/g/s", subscription_ids=[3])
    dial(router, will={"topic": "wills", "payload": b"crashed", "qos": 1, "user": [("a", "b")]})
    dial(router, "b", will={"topic": "wills", "payload": b"left", "qos": 1}).disconnect()
    client.publish("r", b"retained", 2, retain=True, content_type="x")
    client.send(client.publish_packet("t/1", b"once", 2, id=9))
    client.expect(PUBREC)
    id = client.read().id
    router.kill()
    damaged = router.data.rename(router.data.with_name("damaged"))
    assert parleymq("store", "repair", damaged, router.data).returncode == 0
    router.start()
    client = dial(router, "a", persistent=True)
    assert client.connack.present
    client.send(client.publish_packet("t/1", b"once", 2, id=9, dup=True))
    client.expect(PUBREC)
    again = client.receive()
    assert (again.id, again.dup, again.properties) == (id, True, {"subscription_ids": [3]})
    assert client.receive().properties["user"] == [("a", "b")]
    client.publish("s", b"shared", 1)
    assert client.receive().payload == b"shared"
    client.subscribe("r")
    assert client.receive().properties == {"content_type": "x"}
    client.settle()


class _Party(threading.Thread):
    """A client that keeps its half of a session, and cuts its own connection now and then."""

    def __init__(self, name, version, ports):
        super().__init__(name=name, daemon=True)
        self.version, self.ports, self.chance = version, ports, random.Random(name)
        self.error, self.cuts, self.is_stopped = None, 0, False
        with self.connect(ports[0]) as client:
            self.prepare(client)

    def connect(self, port):
        return mqtt.connect(port, self.name, self.version, persistent=True)

    def prepare(self, client):
        pass

    def run(self):
        try:
            while not self.is_stopped and not self.is_done():
                if (client := self.reconnect()) is not None:
                    assert client.connack.present
                    with client, contextlib.suppress(OSError):
                        self.converse(client, self.chance.randrange(1, 3000))
                    self.cuts += 1
        except BaseException as error:
            self.error = error

    def reconnect(self):
        with contextlib.suppress(OSError, AssertionError):
            if (client := self.connect(self.chance.choice(self.ports))).connack.reason == 0:
                return client
            client.cut()
        time.sleep(0.02)
        return None


class Publisher(_Party):
    """It uses few identifiers, so that one which the router wrongly remembers loses a message."""

    def prepare(self, client):
        self.sent, self.open = 0, {}
        """The number of each identifier's message, or None once it is being released."""

    def is_done(self):
        return self.sent == MESSAGES and not self.open

    def converse(self, client, packets):
        def send(id, dup):
            client.send(client.publish_packet("t", b"%d" % self.open[id], 2, id=id, dup=dup))

        for id, number in self.open.items():
            client.answer(PUBREL, id) if number is None else send(id, True)
        for _ in range(packets):
            while self.sent < MESSAGES and (id := self.sent % WINDOW + 1) not in self.open:
                self.open[id], self.sent = self.sent, self.sent + 1
                send(id, False)
            if self.is_done() or (got := client.read()) is None:
                return
            if got.kind == PUBREC:
                assert got.reason == 0
                self.open[got.id] = None
                client.answer(PUBREL, got.id)
            elif got.kind == PUBCOMP:
                del self.open[got.id]


class Subscriber(_Party):
    def prepare(self, client):
        self.numbers, self.unreleased = [], set()
        client.subscribe(self.name)

    def is_done(self):
        return len(self.numbers) >= MESSAGES and not self.unreleased

    def converse(self, client, packets):
        for _ in range(packets):
            if self.is_done() or (got := client.read()) is None:
                return
            if got.kind == PUBLISH:
                if got.id not in self.unreleased:
                    self.numbers.append(int(got.payload))
                self.unreleased.add(got.id)
                client.answer(PUBREC, got.id)
            elif got.kind == PUBREL:
                self.unreleased.discard(got.id)
                client.answer(PUBCOMP, got.id)


def run_exactly_once(ports, kill, active_port):
    subscribers = [Subscriber("t", 311, ports), Subscriber("$share/g/t", 500, ports)]
    parties = [Publisher("publisher", 500, ports), *subscribers]

    def wait_for(condition):
        eventually(lambda: condition() or any(party.error for party in parties), 300)
        for party in parties:
            if party.error:
                raise party.error

    try:
        for party in parties:
            party.start()
        for count in range(1, KILLS + 1):
            wait_for(lambda count=count: parties[0].sent >= count * MESSAGES // (KILLS + 1))
            kill()
        wait_for(lambda: not any(party.is_alive() for party in parties))
    finally:
        for party in parties:
            party.is_stopped = True
    print("connections:", [party.cuts for party in parties], "kills:", KILLS)
    for subscriber in subscribers:
        assert subscriber.numbers == list(range(MESSAGES))
        with subscriber.connect(active_port()) as client:
            client.settle()


@pytest.mark.timeout(120 + MESSAGES // 100)
def test_qos_2_is_exactly_once_through_cuts_and_kills(router_process):
    port = router_process.port
    run_exactly_once([port], router_process.crash_and_restart, lambda: port)


@pytest.mark.timeout(180 + MESSAGES // 100)
def test_qos_2_is_exactly_once_through_cuts_and_failovers(tmp_path, dial):
    def fail_over():
        group.wait_for_copies(2)
        active = group.active()
        active.kill()
        group.active()
        active.start()

    with EtcdServer(tmp_path / "etcd") as etcd, Group(tmp_path, etcd) as group:
        group.grow_to(2)
        dial(group.active()).publish("r", b"retained", 1, retain=True)
        ports = [member.port for member in (group.active(), *group.standbys())]
        run_exactly_once(ports, fail_over, lambda: group.active().port)
        client = dial(group.active())
        client.subscribe("r")
        assert client.receive().payload == b"retained"
    assert not any("Traceback" in member.log() for member in group.members)
