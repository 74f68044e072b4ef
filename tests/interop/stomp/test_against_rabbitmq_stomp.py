"""The same frames go to a real RabbitMQ and to the router, and the answers must agree."""

import re

import pika
import pytest

from testbed import stomp
from testbed.ports import free_ports
from testbed.rabbitmq import RabbitMQ

PROPERTIES = {
    "content-type": "text/plain",
    "content-encoding": "utf-8",
    "correlation-id": "c",
    "amqp-message-id": "m",
    "type": "t",
    "user-id": "guest",
    "app-id": "a",
    "priority": 3,
    "timestamp": 5,
    "expiration": 600000,
    "persistent": "true",
    "own": r"a\cb\\ü",
}
DURABLE = {"id": "s1", "destination": "/topic/news.*", "durable": "true", "auto-delete": "false"}
DURABLE_QUEUE = "stomp-subscription-94Q1je-DHGHzfERfUfRUxQ"


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    [port] = free_ports(1)
    listener = f"stomp.listeners.tcp.1 = 127.0.0.1:{port}"
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), ["stomp"], listener) as running:
        running.stomp_port = port
        yield running


def seen(frame):
    """Generated ids and names differ. RabbitMQ also passes a SEND's `receipt` on to subscribers."""
    headers = {name: value for name, value in frame.headers.items() if name != "receipt"}
    headers |= {name: "id" for name in ("message-id", "ack") if name in headers}
    return re.sub(
        r"amq\.(gen|temporary)[^']+", "generated", repr(sorted(headers.items()))
    ), frame.body


def publish(peer, destination, body=b"body", **headers):
    peer.call("SEND", {"destination": destination, "persistent": "false"} | headers, body)


def has_queue(channel, name):
    try:
        return bool(channel.connection.channel().queue_declare(name, passive=True))
    except pika.exceptions.ChannelClosedByBroker:
        return False


def destinations(peer, channel):
    channel.queue_declare("existing", durable=True)
    for number, (subscribed, sent) in enumerate(
        [
            ("/queue/a%2Fb%20ü", "/queue/a%2Fb%20ü"),
            ("/topic/prices.#", "/topic/prices.eu.gold"),
            ("/exchange/amq.topic/logs.*", "/topic/logs.error"),
            ("/exchange/amq.direct/key", "/exchange/amq.direct/key"),
            ("/exchange/amq.fanout", "/exchange/amq.fanout"),
            ("/amq/queue/existing", "/amq/queue/existing"),
        ]
    ):
        peer.call("SUBSCRIBE", id=number, destination=subscribed)
        publish(peer, sent)
        yield seen(peer.next())
    yield has_queue(channel, "a/b%20ü")


def properties(peer, channel):
    publish(peer, "/queue/properties", **PROPERTIES)
    _, received, body = channel.basic_get("properties", auto_ack=True)
    received.headers.pop("receipt", None)
    yield vars(received), body
    received.headers |= {"number": 2**40}
    channel.basic_publish("", "properties", b"a\0b", received)
    peer.call("SUBSCRIBE", id=1, destination="/queue/properties", ack="client")
    yield seen(peer.next())


def replies(peer, channel):
    peer.call("SUBSCRIBE", id=1, destination="/queue/requests")
    for reply_to in ("/queue/answers", "/topic/answers", "/temp-queue/mine"):
        publish(peer, "/queue/requests", **{"reply-to": reply_to})
        yield seen(request := peer.next())
    publish(peer, request.headers["reply-to"], b"answer")
    yield seen(peer.next())


def acknowledgements(peer, channel):
    for body in (b"a", b"b", b"c"):
        publish(peer, "/queue/work", body)
    peer.call("SUBSCRIBE", id=1, destination="/queue/work", ack="client", prefetch_count=1)
    for command, more in (("NACK", {}), ("ACK", {}), ("NACK", {"requeue": "false"}), ("ACK", {})):
        yield seen(frame := peer.next())
        peer.call(command, more, id=frame.headers["ack"])


def durable_subscriptions(peer, channel):
    durable = DURABLE | {"destination": "/topic/news.x"}
    peer.call("SUBSCRIBE", durable)
    peer.call("UNSUBSCRIBE", id="s1")
    publish(peer, "/topic/news.x")
    yield has_queue(channel, DURABLE_QUEUE)
    peer.call("SUBSCRIBE", durable)
    yield seen(peer.next())
    peer.call("UNSUBSCRIBE", id="s1", durable="true", auto_delete="false")
    yield has_queue(channel, DURABLE_QUEUE)


def queue_headers(peer, channel):
    """A declaration with other arguments would be refused.

    The SEND is persistent, since RabbitMQ would otherwise make its queue exclusive.
    """
    described = {"x-max-length": 5, "x-message-ttl": 60000, "x-dead-letter-exchange": "amq.direct"}
    peer.call("SUBSCRIBE", DURABLE | described, x_queue_name="named")
    yield channel.queue_declare("named", durable=True, arguments=described).method.consumer_count
    publish(peer, "/queue/described", persistent="true", **described)
    yield channel.queue_declare("described", durable=True, arguments=described).method.message_count


def transactions(peer, channel):
    peer.call("SUBSCRIBE", id=1, destination="/queue/transacted")
    for end in ("ABORT", "COMMIT"):
        peer.call("BEGIN", transaction="t")
        headers = {"destination": "/queue/transacted", "transaction": "t", "persistent": "true"}
        peer.send("SEND", headers, end.encode())
        peer.call(end, transaction="t")
    yield peer.next().body


@pytest.mark.parametrize(
    "scene",
    [
        *(destinations, properties, replies, acknowledgements),
        *(durable_subscriptions, queue_headers, transactions),
    ],
)
def test_both_brokers_do_the_same(rabbitmq, router, scene):
    results = []
    for port, url in ((rabbitmq.stomp_port, rabbitmq.amqp_url), (router.port, router.amqp_url)):
        with stomp.connect(port) as peer, pika.BlockingConnection(pika.URLParameters(url)) as amqp:
            results.append(list(scene(peer, amqp.channel())))
    assert results[1] == results[0]
