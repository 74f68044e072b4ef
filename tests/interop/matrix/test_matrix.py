"""Each client to each, with every kind of body that it can send."""

import contextlib
import functools
import subprocess
import uuid
from pathlib import Path

import pytest

import parleymq
from testbed.processes import RouterProcess
from tests.support.java import JavaProgram
from tests.support.matrix_clients import BODIES, Elsewhere, Native, Pika, Proton
from tests.support.node import NodeProgram

HERE = Path(__file__).parent
JAVA_LIBRARIES = (
    "org.apache.qpid:qpid-jms-client:2.7.0",
    "com.rabbitmq:amqp-client:5.25.0",
    "com.swiftmq:swiftmq-client:13.2.1",
    "com.google.code.gson:gson:2.11.0",
)
SINGLE = ["text", "bytes", "binary", "map", "list", "sequence"]
SEVERAL = ["several data", "several sequences"]
KINDS = {
    "qpid-jms": ["text", "bytes", "map", "sequence", "object", "empty"],
    "rabbitmq-java": ["text", "bytes"],
    "swiftmq": [*SINGLE, *SEVERAL],
    "proton": [*SINGLE, "empty"],
    "rhea": [*SINGLE, *SEVERAL, "empty"],
    "pika": ["text", "bytes"],
    "native": ["text", "bytes", "map", "list", "empty"],
}
IN_PYTHON = {"proton": Proton, "pika": Pika, "native": Native}
READ_ONE_SECTION = ("qpid-jms", "proton")
"""These libraries keep one body section of a message, whichever broker it comes through."""
JMS_CLASSES = {
    "text": "JmsTextMessage",
    "bytes": "JmsBytesMessage",
    "map": "JmsMapMessage",
    "list": "JmsStreamMessage",
}


@pytest.fixture(scope="module")
def shared_router(tmp_path_factory):
    with RouterProcess(tmp_path_factory.mktemp("router")) as running:
        yield running
    assert "Traceback" not in running.log()


@contextlib.contextmanager
def serving(program, router, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*program.command, str(router.port)], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def java(shared_router):
    with serving(JavaProgram(HERE / "Clients.java", *JAVA_LIBRARIES), shared_router) as process:
        yield process


@pytest.fixture(scope="module")
def node(shared_router):
    program = NodeProgram(HERE / "rhea_client.js", "rhea@3.0.5")
    with serving(program, shared_router, env=program.env) as process:
        yield process


@pytest.fixture
def client(request, shared_router):
    @functools.cache
    def named(name):
        if name not in IN_PYTHON:
            return Elsewhere(name, request.getfixturevalue("node" if name == "rhea" else "java"))
        made = IN_PYTHON[name](shared_router)
        request.addfinalizer(made.close)
        return made

    return named


@pytest.fixture
def new_queue(shared_router):
    def make():
        name = f"q{uuid.uuid4().hex}"
        with parleymq.connect(shared_router.url) as connection:
            connection.session().consumer(name).close()
        return name

    return make


@contextlib.contextmanager
def subscribed(destination, *clients):
    with contextlib.ExitStack() as cleanup:
        for each in clients:
            each.subscribe(destination)
            cleanup.callback(each.unsubscribe)
        yield


@pytest.mark.parametrize("receiver", KINDS)
@pytest.mark.parametrize("sender", KINDS)
def test_every_body_arrives_readable(client, new_queue, sender, receiver):
    queue = new_queue()
    for kind in KINDS[sender]:
        client(sender).send(queue, kind, kind)
    with subscribed(queue, client(receiver)):
        for kind in KINDS[sender]:
            seen = client(receiver).receive()
            assert (seen.label, seen.number) == (kind, 7)
            if kind in SEVERAL and receiver in READ_ONE_SECTION:
                assert seen.body in (BODIES[kind][:1], BODIES[kind][1:])
            elif (kind, receiver) == ("object", "qpid-jms"):
                assert seen.body == "hi"
            else:
                assert seen.body == BODIES[kind], kind
            if receiver == "qpid-jms" and sender in ("rabbitmq-java", "pika", "native"):
                assert seen.details["class"] == JMS_CLASSES.get(kind, seen.details["class"])


@pytest.mark.parametrize("relay", ["rabbitmq-java", "pika"])
def test_jms_messages_come_back_as_they_were_through_amqp091(client, new_queue, relay):
    jms, kinds = client("qpid-jms"), KINDS["qpid-jms"]
    direct, there, back = new_queue(), new_queue(), new_queue()
    for kind in kinds:
        jms.send(direct, kind, kind)
        jms.send(there, kind, kind)
    with subscribed(there, client(relay)):
        for _ in kinds:
            client(relay).relay(back)
    with subscribed(direct, jms):
        expected = [jms.receive() for _ in kinds]
    with subscribed(back, jms):
        assert [jms.receive() for _ in kinds] == expected
    assert expected[2].details["types"] == ["Integer", "Integer"]


def test_competing_consumers_get_each_message_once(client, new_queue):
    queue, clients = new_queue(), [client(name) for name in KINDS]
    labels = [f"{name} {number}" for number in range(6) for name in KINDS]
    with subscribed(queue, *clients):
        for label in labels:
            client(label.split()[0]).send(queue, "text", label)
        seen = [each.receive() for _ in range(3) for each in clients]
    with subscribed(queue, client("native")):
        client("native").send(queue, "text", "end")
        seen += iter(lambda: (it := client("native").receive()).label != "end" and it, False)
    assert sorted(each.label for each in seen) == sorted(labels)
    assert {each.body for each in seen} == {BODIES["text"]}


def test_every_subscriber_gets_what_every_publisher_sends(client):
    clients = [client(name) for name in KINDS]
    with subscribed("topic:news.eu", *clients):
        for name in KINDS:
            client(name).send("topic:news.us", "text", "elsewhere")
            client(name).send("topic:news.eu", "text", name)
        for each in clients:
            seen = [each.receive() for _ in KINDS]
            assert sorted((it.label, it.body) for it in seen) == [
                (name, BODIES["text"]) for name in sorted(KINDS)
            ]
