"""stomp.py, pika and the native client, through the STOMP example."""

import contextlib
import json
import queue
import socket
import uuid

import pika
import pytest
import stomp

import parleymq
from parleymq.swiftlets.store.disk import Disk
from testbed.processes import RouterProcess
from testbed.waiting import eventually
from tests.support.garbage import PLUGIN, all_freed
from tests.support.plugins import ROOT

CONNECTIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


class Heard(stomp.ConnectionListener):
    def __init__(self):
        self.frames = queue.Queue()

    def on_message(self, frame):
        self.frames.put(frame)

    on_connected = on_receipt = on_error = on_message

    def next(self, command="MESSAGE"):
        frame = self.frames.get(timeout=30)
        assert frame.cmd == command, frame
        return frame


@pytest.fixture(scope="module")
def router():
    with pytest.MonkeyPatch.context() as patches:
        patches.syspath_prepend(ROOT / "examples" / "stomp" / "src")
        with parleymq.Router(plugin=["parleymq_stomp"], net_max_message_bytes=2**20) as running:
            yield running


@pytest.fixture
def name():
    return uuid.uuid4().hex


@contextlib.contextmanager
def connected(router, version="1.2"):
    client, heard = CONNECTIONS[version]([("127.0.0.1", router.port)], auto_decode=False), Heard()
    client.set_listener("", heard)
    client.connect("guest", "guest")
    assert heard.next("CONNECTED").headers["version"] == version
    yield client, heard
    client.disconnect()


@pytest.mark.parametrize("version", CONNECTIONS)
def test_it_exchanges_messages_with_pika_and_the_native_client(router, session, name, version):
    with (
        connected(router, version) as (client, heard),
        pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as amqp,
    ):
        client.send(f"/queue/{name}", b"\0\xff", headers={"region": "eu"})
        client.send(f"/queue/{name}", "zürich".encode(), "text/plain", priority=3, receipt="r")
        assert heard.next("RECEIPT").headers["receipt-id"] == "r"
        channel = amqp.channel()
        _, properties, body = channel.basic_get(name, auto_ack=True)
        assert (body, properties.headers["region"]) == (b"\0\xff", "eu")
        message = session.consumer(name).receive(30)
        assert (message.body, message.priority, message.persistent) == ("zürich", 3, True)

        client.subscribe(f"/topic/{name}.*", id="1", receipt="s")
        heard.next("RECEIPT")
        session.send(f"topic:{name}.eu", {"n": 1}, properties={"urgent": True})
        frame = heard.next()
        assert (json.loads(frame.body), frame.headers["urgent"]) == ({"n": 1}, "true")
        assert frame.headers["destination"] == f"/topic/{name}.eu"
        channel.basic_publish("amq.topic", f"{name}.us", b"a\0b")
        assert heard.next().body == b"a\0b"


def test_what_is_not_acknowledged_comes_again(router, session, name):
    session.producer(name).send_many("abcd"[n] for n in range(4))
    with connected(router) as (client, heard):
        client.subscribe(f"/queue/{name}", id="1", ack="client")
        tags = [heard.next().headers["ack"] for _ in "abcd"]
        client.ack(tags[1])
        client.nack(tags[2])
        again = heard.next()
        assert (again.body, again.headers["redelivered"]) == (b"c", "true")
    eventually(lambda: [message.body for message in session.browse(name)] == ["c", "d"])


def test_a_transaction_counts_only_once_it_commits(router, session, name):
    with connected(router) as (client, heard):
        for end in (client.abort, client.commit):
            client.send(f"/queue/{name}", end.__name__, transaction=client.begin("t"))
            end("t", receipt="r")
            heard.next("RECEIPT")
    assert [message.body for message in session.browse(name)] == [b"commit"]


def test_a_header_cannot_break_out_of_its_line(router, session, name):
    session.send(name, "x", properties={"a:b": "one\nack:two\\", "destination": "/queue/other"})
    with connected(router) as (client, heard):
        client.subscribe(f"/queue/{name}", id="1")
        headers = heard.next().headers
    assert (headers["a:b"], headers["destination"]) == ("one\nack:two\\", f"/queue/{name}")


def test_a_send_waits_while_publishers_are_blocked(router, session, name, monkeypatch):
    with connected(router) as (client, heard):
        with monkeypatch.context() as patches:
            patches.setattr(Disk, "space", lambda disk: (0, 2**40))
            eventually(lambda: session._core.conversation.blocked_by)
            client.send(f"/queue/{name}", "late", receipt="r")
            with pytest.raises(queue.Empty):
                heard.frames.get(timeout=0.2)
        heard.next("RECEIPT")


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"CONNECT\nlogin:guest\npasscode:wrong\n\n\0", b"login refused"),
        (b"STOMP\naccept-version:2.0\n\n\0", b"the versions are"),
        (b"STOMP\r\n\r\n\0\nDANCE\n\n\0", b"is no command"),
        (b"CONNECT\n\n\0SEND\ndestination:orders\n\n\0", b"neither /queue/NAME"),
        (b"CONNECT\n\n\0SEND\ncontent-length:1\n\nab\0", b"longer than its content-length"),
        (b"CONNECT\n\n\0SEND\ncontent-length:99999999\n\n", b"a body is limited"),
        (b"CONNECT\n" + b"a" * 20_000, b"headers are limited"),
    ],
    ids=range(7),
)
def test_bad_input_gets_an_error_frame(router, data, problem):
    with socket.create_connection(("127.0.0.1", router.port), 30) as peer:
        peer.sendall(data)
        assert problem in peer.makefile("rb").read().partition(b"ERROR\n")[2]


def test_a_connection_is_freed_without_the_garbage_collector(tmp_path):
    path = {"PYTHONPATH": f"{ROOT}:{ROOT / 'examples' / 'stomp' / 'src'}"}
    with RouterProcess(tmp_path, *PLUGIN, "--plugin", "parleymq_stomp", env=path) as router:
        with parleymq.connect(router.url) as connection:
            connection.session().send("orders", "unsettled")
        with all_freed(router), connected(router) as (client, heard):
            client.subscribe("/queue/orders", "1", ack="client")
            assert heard.next().body == b"unsettled"


def test_a_transaction_and_a_body_that_are_larger_than_the_memory_budget(router, name):
    body = bytes(range(256)) * 40_000
    with (
        parleymq.Router(plugin=["parleymq_stomp"], memory_bytes=8 * 2**20) as small,
        connected(small) as (client, heard),
    ):
        client.begin("t")
        for each in (body, b"last"):
            client.send(f"/queue/{name}", each, transaction="t")
        client.commit("t", receipt="committed")
        heard.next("RECEIPT")
        with parleymq.connect(small.url) as connection:
            consumer = connection.session().consumer(name)
            assert [consumer.receive(30).body, consumer.receive(30).body] == [body, b"last"]
