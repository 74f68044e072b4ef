"""CC and BCC keys of a message that reaches a backlog by another way than its publication."""

import pytest

from testbed import amqp091
from tests.support.networks import take


@pytest.fixture
def peer(network):
    network.chain(a=0, b=0)
    with amqp091.connect(network.routers["a"].port) as peer:
        yield peer


@pytest.mark.parametrize("header", ["CC", "BCC"])
@pytest.mark.parametrize("way", ["dead letter", "delay"])
def test_they_reach_a_subscriber_on_another_router(network, peer, way, header):
    subscribers = [network.session(name).consumer("topic:copy") for name in "ab"]
    network.heard("a", "b", 1)
    if way == "delay":
        peer.exchange("x", "x-delayed-message", {"x-delayed-type": "fanout"})
        peer.call(amqp091.Exchange.Bind(destination="amq.topic", source="x"))
    else:
        arguments = {"x-message-ttl": 0, "x-dead-letter-exchange": "amq.topic"}
        peer.bind(peer.queue("q", arguments), peer.exchange("x", "fanout"))
    peer.publish(b"copied", "main", "x", headers={header: ["copy"], "x-delay": 1})
    for subscriber in subscribers:
        message = subscriber.receive(10)
        assert (message.body, "BCC" in message.properties) == (b"copied", False)
        assert "copy" not in str(message.fields) or header == "CC"


def test_a_key_for_one_queue_puts_nothing_into_another(network, peer):
    orders = network.session("b").consumer("orders")
    peer.call(amqp091.Exchange.Bind(destination="amq.remote", source="amq.fanout"))
    peer.publish(b"not for orders on b", "orders", "amq.fanout", headers={"CC": ["audit@b"]})
    peer.publish(b"for it", "orders", "amq.fanout", headers={"CC": ["orders@b"]})
    assert take(orders, 1) == [b"for it"]


def test_a_key_for_a_queue_of_this_router_is_followed(network, peer):
    audit = network.session("a").consumer("audit")
    peer.call(amqp091.Exchange.Bind(destination="amq.remote", source="amq.fanout"))
    peer.publish(b"copied", "orders@b", "amq.fanout", headers={"CC": ["audit@a"]})
    assert take(audit, 1) == [b"copied"]
