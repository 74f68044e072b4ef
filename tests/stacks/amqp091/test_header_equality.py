"""Which header values a headers binding takes for equal to its own."""

import datetime
import uuid

import pytest
from pika.spec import Exchange, Queue

import parleymq
from parleymq.stacks.model.formats.amqp10.sections import APPLICATION_PROPERTIES
from parleymq.stacks.model.formats.amqp10.values import Float, Symbol, Timestamp, UByte
from testbed import amqp10
from testbed.amqp091 import connect
from testbed.web import Http, http_url
from tests.support.field_values import SCALARS, Field

pytestmark = pytest.mark.usefixtures("tables_with_fields")

MOMENT = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
MOMENT_MS = int(MOMENT.timestamp()) * 1000
NESTED = [[1], [Field("d", 1.0)], [True], ["pdf"], [b"pdf"], {"a": 1}, {"a": True}, {"a": 2}]


def routed_pairs(peer, values):
    for place, value in enumerate(values):
        peer.bind(peer.queue(f"q{place}", durable=False), "amq.headers", "", {"h": value})
    for place, value in enumerate(values):
        peer.publish(b"%d" % place, exchange="amq.headers", headers={"h": value})
    peer.sync()
    return {(place, int(body)) for place in range(len(values)) for body in peer.drain(f"q{place}")}


def test_every_pair_of_values_is_routed_as_rabbitmq_routes_it(ours, rabbitmq):
    values = [*SCALARS, *NESTED, MOMENT, MOMENT_MS, MOMENT_MS // 1000]
    with connect(rabbitmq.port) as theirs:
        expected = routed_pairs(theirs, values)
        for name in theirs.queues:
            theirs.call(Queue.Delete(queue=name))
    # RabbitMQ finds a timestamp unequal to itself.
    moment = values.index(MOMENT)
    assert routed_pairs(ours, values) == expected | {(moment, moment)}


@pytest.mark.parametrize(
    ("bound", "header", "routed"),
    [
        ("pdf", b"pdf", True),
        (b"pdf", Symbol("pdf"), True),
        (1, UByte(1), True),
        (1, 1.0, False),
        (1, True, False),
        (Field("d", 0.5), Float(0.5), True),
        (MOMENT_MS, Timestamp(MOMENT_MS), True),
        (b"\xff" * 16, uuid.UUID(bytes=b"\xff" * 16), True),
    ],
)
def test_an_amqp_10_property_is_compared_alike(router, ours, bound, header, routed):
    ours.bind(ours.queue(), "amq.headers", "", {"h": bound})
    sender = amqp10.Peer(router.port)
    payload = amqp10.section(APPLICATION_PROPERTIES, {"h": header}) + amqp10.message(b"1")
    sender.publish(sender.sender("/exchanges/amq.headers"), payload)
    sender.drop()
    assert ours.drain() == [b"1"] * routed


@pytest.mark.parametrize(("bound", "header", "routed"), [("pdf", b"pdf", True), (1, 1.0, False)])
def test_a_native_property_is_compared_alike(router, ours, bound, header, routed):
    ours.bind(ours.queue(), "amq.headers", "", {"h": bound})
    ours.call(Exchange.Bind(destination="amq.headers", source="amq.topic", routing_key="#"))
    with parleymq.connect(router.url) as connection:
        connection.session().producer("topic:news").send(b"1", properties={"h": header})
    assert ours.drain() == [b"1"] * routed


@pytest.mark.parametrize("value", [b"pdf", MOMENT, Field("d", 1.0)])
def test_an_exported_binding_matches_the_same_header(value):
    settings = {"web": {"port": 0}}
    with parleymq.Router(settings) as router, connect(router.port) as peer:
        peer.bind(peer.queue(), "amq.headers", "", {"h": value})
        exported = Http(http_url(router)).ok("GET", "/api/definitions")
    with parleymq.Router(settings) as router, connect(router.port) as peer:
        Http(http_url(router)).ok("POST", "/api/definitions", exported)
        peer.publish(b"1", exchange="amq.headers", headers={"h": value})
        assert peer.drain() == [b"1"]


def test_bindings_that_differ_in_a_values_type_are_removed_apart(peer):
    peer.queue()
    for value in (1, Field("d", 1.0), "pdf", b"pdf"):
        peer.bind("q", "amq.headers", "", {"h": value})
    for value in (1, "pdf"):
        peer.call(Queue.Unbind(queue="q", exchange="amq.headers", arguments={"h": value}))
    for body, value in ((b"whole", 1), (b"float", Field("d", 1.0)), (b"text", "pdf")):
        peer.publish(body, exchange="amq.headers", headers={"h": value})
    peer.sync()
    assert peer.drain() == [b"float", b"text"]
