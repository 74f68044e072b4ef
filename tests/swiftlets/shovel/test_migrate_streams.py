"""`parleymq migrate` copies a real RabbitMQ's streams, and consumers go on where they were."""

import itertools
import time
import uuid

import pika
import pytest

from parleymq import Router, connect
from parleymq.admin import Admin
from parleymq.stacks.model.formats.sub_entries import SUB_ENTRY_HEADER
from testbed import amqp10, stream
from testbed.ports import free_ports
from testbed.processes import parleymq
from testbed.rabbitmq import RabbitMQ
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.shovels import channel_of, migrate


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    [port] = free_ports(1)
    config = f"stream.listeners.tcp.1 = 127.0.0.1:{port}"
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), ["stream_management"], config) as running:
        running.stream_port = port
        yield running


@pytest.fixture
def name():
    return f"a/b {uuid.uuid4().hex}"


@pytest.fixture
def old(rabbitmq, name):
    with stream.connect(rabbitmq.stream_port) as peer:
        peer.ok("create", stream=name, arguments={"max-age": "7D"})
        peer.ok("declare_publisher", stream=name, reference="writer")
        yield peer


@pytest.fixture
def run(rabbitmq, name):
    def run(router, *arguments, port=rabbitmq.stream_port, code=0):
        where = ("--management-url", rabbitmq.http_url, "--stream-port", str(port))
        done = parleymq(*migrate(rabbitmq, router, *where, "--match", name, *arguments))
        assert done.returncode == code, done
        return (done.stdout + done.stderr).decode()

    return run


def store_offset(peer, name, consumer, offset):
    peer.send("store_offset", reference=consumer, stream=name, offset=offset)
    eventually(
        lambda: peer.call("query_offset", reference=consumer, stream=name)["offset"] == offset
    )


def own(headers):
    return {key: value for key, value in headers.items() if key != "x-parleymq-original"}


def replay(broker, name, count, start="first"):
    with channel_of(broker) as channel:
        channel.basic_qos(prefetch_count=1000)
        deliveries = channel.consume(
            name, arguments={"x-stream-offset": start}, inactivity_timeout=20
        )
        return [
            (method.exchange, method.routing_key, properties.type, own(properties.headers), body)
            for method, properties, body in itertools.islice(deliveries, count)
        ]


def test_a_stream_keeps_its_offsets_origins_and_positions(rabbitmq, router_process, old, name, run):
    for n in range(1, 30, 3):
        old.publish([amqp10.message(b"%d" % (n + k)) for k in range(3)], n)
        # Each of these takes an offset in RabbitMQ.
        store_offset(old, name, "slow" if n < 10 else "fast", n)
    plain = b"".join(stream.entry(amqp10.message(body)) for body in (b"a", b"b"))
    batch = SUB_ENTRY_HEADER.pack(0x80, 2, len(plain), len(plain)) + plain
    old.socket.sendall(stream.publish_frame(0, [batch], 31))
    old.confirmed(1)
    with channel_of(rabbitmq) as channel:
        channel.confirm_delivery()
        channel.queue_bind(name, "amq.topic", "k.#")
        channel.basic_publish(
            "amq.topic", "k.1", b"c", pika.BasicProperties(type="t", headers={"n": 1})
        )
    store_offset(old, name, "fast", 30)
    assert "would copy the stream" in run(router_process, "--dry-run")
    assert "stored offsets: 2" in run(router_process)
    router = router_process.crash_and_restart()
    expected = replay(rabbitmq, name, 33)
    assert replay(router, name, 33) == expected
    assert expected[-1][3]["x-stream-offset"] > 32
    with stream.connect(router.port) as new:
        for command, field, reference, value in (
            ("query_offset", "offset", "slow", 7),
            ("query_offset", "offset", "fast", 30),
            ("query_publisher_sequence", "sequence", "writer", 31),
        ):
            assert new.ok(command, reference=reference, stream=name)[field] == value
    with Admin(router.url) as admin:
        assert admin.get(f"/streams/{name}")["max_age"] == "7D"
        assert admin.run(f"/streams/{name}", "publishers") == [{"name": "writer", "sequence": 31}]
    old.publish([amqp10.message(b"late")], 32)
    run(router)
    assert replay(router, name, 34) == replay(rabbitmq, name, 34)


def test_a_long_stream_is_copied_whole_with_its_times(router, old, name, run):
    bodies = [amqp10.message(b"%d" % n * 40) for n in range(40_000)]
    for first in range(0, len(bodies), 20):
        old.publish(bodies[first : first + 20], first + 1)
    written_ms = 1000 * time.time()
    run(router)
    with stream.connect(router.port) as new:
        new.ok("subscribe", stream=name, start=stream.FIRST, credit=10)
        assert new.receive(len(bodies)) == dict(enumerate(bodies))
        new.ok("subscribe", subscription=1, stream=name, start=stream.LAST, credit=1)
        assert new.expect("deliver")["timestamp"] <= written_ms


def test_a_stream_that_is_in_use_here_is_left_alone(router, session, old, name, run):
    old.publish([amqp10.message(b"old")])
    session.send(f"stream:{name}", "new")
    assert f"skipped {name}: it has been published to here" in run(router)
    assert [message.body for message in session.browse(name)] == ["new"]


def test_a_wrong_stream_port_is_named(rabbitmq, router, old, run):
    assert "--stream-port" in run(router, port=rabbitmq.port, code=1)


def test_rabbitmqs_definitions_with_streams_import_whole(rabbitmq, router, old, name):
    parts = {"partitions": [f"{name}-1", f"{name}-0"], "binding_keys": ["1", "0"]}
    sizes = {"max-length-bytes": "9000", "stream-max-segment-size-bytes": "900"}
    old.ok(
        "create_super_stream", name=name, arguments=sizes | {"initial-cluster-size": "1"}, **parts
    )
    theirs, ours = Http(rabbitmq.http_url), Http(http_url(router))
    policy = {"pattern": "-0$", "apply-to": "streams", "definition": {"max-age": "1h"}}
    theirs.ok("PUT", "/api/policies/%2F/short", policy)
    policy["definition"] = {"max-length-bytes": 5000}
    theirs.ok("PUT", "/api/operator-policies/%2F/small", policy)
    exported = theirs.ok("GET", "/api/definitions")
    ours.ok("POST", "/api/definitions", exported | {"users": [], "permissions": []})
    with stream.connect(router.port) as new, Admin(router.url) as admin:
        assert new.ok("partitions", super_stream=name)["streams"] == parts["partitions"]
        found = admin.get(f"/streams/{name}-0")
        assert (found["max_age"], found["max_bytes"]) == ("1h", 5000)
    arguments = {queue["name"]: queue["arguments"] for queue in exported["queues"]}
    assert {q["name"]: q["arguments"] for q in ours.ok("GET", "/api/queues")} == arguments


def test_a_router_is_a_source_too_but_never_two_for_one_stream(router, session, other):
    def copy(source):
        where = ("--management-url", http_url(source), "--stream-port", str(source.port))
        return parleymq(*migrate(source, router, *where)).stdout

    with connect(other.url) as connection:
        producer = connection.session().producer("stream:s")
        for first in (0, 50):
            for n in range(first, first + 50):
                producer.send(n)
            assert b"copied s up to offset %d" % (first + 50) in copy(other)
    assert [message.body for message in session.browse("s")] == list(range(100))
    with Router(name="third") as third, connect(third.url) as connection:
        connection.session().send("stream:s", "another")
        assert b"skipped s: it is the copy of another stream" in copy(third)
