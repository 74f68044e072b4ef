"""What a stream client finds in a message that was published with another protocol."""

import uuid

import pika
import proton

from parleymq.stacks.model.formats.amqp10 import sections
from testbed.stream import FIRST


def test_an_entry_has_its_route_type_and_application_where_rabbitmq_puts_them(router, peer, name):
    sent = [("", name, "a", "app"), ("amq.fanout", "key", "a", "app"), ("", name, "b", None)]
    with pika.BlockingConnection(pika.ConnectionParameters(port=router.port)) as connection:
        channel = connection.channel()
        channel.queue_bind(name, "amq.fanout")
        for exchange, key, kind, app_id in sent * 2:
            properties = pika.BasicProperties(type=kind, app_id=app_id)
            channel.basic_publish(exchange, key, b"body", properties)
    peer.ok("subscribe", stream=name, start=FIRST, credit=10)
    found = []
    for entry in map(sections.read_sections, peer.receive(6).values()):
        notes = entry[sections.MESSAGE_ANNOTATIONS]
        route = notes["x-exchange"], notes["x-routing-key"]
        found.append((*route, notes["x-basic-type"], entry[sections.PROPERTIES][sections.GROUP_ID]))
        assert entry[sections.DATA] == [b"body"]
    assert found == sent * 2


def test_amqp_091_gets_ids_and_binaries_as_from_rabbitmq(router, peer, name):
    id = uuid.UUID(int=7)
    sent = [
        proton.Message("a", id=id, correlation_id=b"raw", properties={"t": b"ok", "b": b"\xff"}),
        proton.Message("b", id="*" * 256, correlation_id="short"),
    ]
    peer.publish([each.encode() for each in sent])
    with pika.BlockingConnection(pika.ConnectionParameters(port=router.port)) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=2)
        deliveries = channel.consume(name, arguments={"x-stream-offset": 0}, inactivity_timeout=30)
        first, second = next(deliveries)[1], next(deliveries)[1]
    assert (first.message_id, first.correlation_id) == (f"urn:uuid:{id}", None)
    assert [first.headers[key] for key in ("x-correlation-id", "t", "b")] == [b"raw", "ok", b"\xff"]
    assert (second.message_id, second.correlation_id) == (None, "short")
    assert second.headers["x-message-id"] == "*" * 256
