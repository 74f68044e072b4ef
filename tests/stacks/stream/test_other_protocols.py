"""What a stream client finds in a message that was published with another protocol."""

import pika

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
