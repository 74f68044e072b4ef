"""Real clients of each protocol read one stream."""

import datetime
import gzip
from itertools import islice

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker
from proton import Described, Message, symbol, timestamp
from proton.reactor import Filter
from proton.utils import BlockingConnection, LinkDetached

import parleymq
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.sub_entries import SUB_ENTRY_HEADER
from testbed import stomp, stream
from testbed.proxy import Proxy

OFFSET = "x-stream-offset"
SPEC = "rabbitmq:stream-offset-spec"


@pytest.fixture(autouse=True)
def events(session):
    for n in range(4):
        properties = {"n": n, "x-stream-filter-value": "ab"[n % 2]}
        session.send("stream:events", f"m{n}", properties=properties)


@pytest.fixture
def channel(router):
    connection = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", router.port))
    yield connection.channel()
    if connection.is_open:
        connection.close()


@pytest.fixture
def receiver(router):
    connection = BlockingConnection(f"amqp://guest:guest@127.0.0.1:{router.port}", timeout=10)

    def attach(filters, address="/queues/events"):
        described = {symbol(name): Described(symbol(name), it) for name, it in filters.items()}
        return connection.create_receiver(address, credit=10, options=Filter(described))

    yield attach
    connection.close()


def offsets(consumer, count):
    return [consumer.receive(10).properties[OFFSET] for _ in range(count)]


@pytest.mark.parametrize("version", [400, 500, 510, 600, 610, 630, 750])
def test_every_smqp_version_replays_and_resumes(router, version):
    with parleymq.connect(router.url, version=version) as connection:
        session = connection.session()
        session.send("stream:events", "m4")
        with session.consumer("stream:events?from=1h&name=n") as consumer:
            consumer.receive(10).ack()
            consumer.receive(10).ack()
            assert consumer.receive(10).body == "m2"
        assert offsets(session.consumer("stream:events?from=1h&name=n"), 3) == [2, 3, 4]


def test_a_rollback_delivers_again_and_a_commit_moves_the_offset(router):
    with parleymq.connect(router.url) as connection:
        session = connection.session(transacted=True)
        with session.consumer("stream:events?from=first&name=n") as consumer:
            assert offsets(consumer, 2) == [0, 1]
            session.rollback()
            assert offsets(consumer, 3) == [0, 1, 2]
        session.commit()
        assert offsets(session.consumer("stream:events?name=n"), 1) == [3]


def test_a_consumer_keeps_its_place_through_a_reconnect(router, session):
    with Proxy(router.port) as proxy, parleymq.connect(f"smqp://127.0.0.1:{proxy.port}") as other:
        consumer = other.session().consumer("stream:events")
        proxy.cut()
        session.send("events", "while it was away")
        assert offsets(consumer, 1) == [4]


def test_a_browser_reads_to_the_end(session):
    assert [message.body for message in session.browse("events", selector="n > 1")] == ["m2", "m3"]


def test_a_stream_on_another_router_is_sent_to_as_a_queue(session):
    with pytest.raises(PreconditionFailed, match="send to events@far"):
        session.send("stream:events@far", "")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({OFFSET: "first"}, [0, 1, 2, 3]),
        ({OFFSET: 2}, [2, 3]),
        ({OFFSET: datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)}, [0, 1]),
        ({OFFSET: "1D", "x-stream-filter": ["b", "c"]}, [1, 3]),
    ],
)
def test_amqp_091_reads_and_a_nack_brings_nothing_back(channel, arguments, expected):
    channel.basic_qos(prefetch_count=1)
    deliveries = channel.consume("events", arguments=arguments, inactivity_timeout=10)
    for offset in expected:
        method, properties, body = next(deliveries)
        assert (properties.headers[OFFSET], body) == (offset, b"m%d" % offset)
        channel.basic_nack(method.delivery_tag)


@pytest.mark.parametrize(
    ("prefetch", "options", "code", "text"),
    [
        (0, {}, 406, "consumer prefetch count is not set for stream queue 'events' in vhost '/'"),
        (1, {"auto_ack": True}, 540, "automatic acknowledgement not supported"),
        (1, {"arguments": {OFFSET: "1x"}}, 406, "invalid arg 'x-stream-offset' for queue 'events'"),
        (1, {"arguments": {OFFSET: True}}, 406, "invalid arg 'x-stream-offset'"),
        (1, {"arguments": {"x-stream-filter": [1]}}, 406, "invalid arg 'x-stream-filter'"),
        (1, {"arguments": {"x-priority": 1}}, 406, "invalid arg 'x-priority'"),
    ],
)
def test_amqp_091_gets_rabbitmqs_errors(channel, prefetch, options, code, text):
    channel.basic_qos(prefetch_count=prefetch)
    with pytest.raises((ChannelClosedByBroker, ConnectionClosedByBroker), match=text) as caught:
        channel.basic_consume("events", print, **options)
    assert caught.value.reply_code == code


@pytest.mark.parametrize("method", ["basic_get", "queue_purge"])
def test_amqp_091_takes_nothing_out(channel, method):
    with pytest.raises(ConnectionClosedByBroker, match=r"540.*not supported by stream queues"):
        getattr(channel, method)("events")


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({SPEC: 2}, [2, 3]),
        ({SPEC: timestamp(3), "rabbitmq:stream-filter": "a"}, [0, 2]),
        ({SPEC: "first", "amqp:sql-filter": "n % 2 = 1"}, [1, 3]),
        ({SPEC: "first", "amqp:application-properties-filter": {"n": 2}}, [2]),
    ],
)
def test_amqp_10_reads_through_filters(receiver, filters, expected):
    link = receiver(filters)
    assert [link.receive().annotations[OFFSET] for _ in expected] == expected
    answered = link.link.remote_source.filter
    answered.rewind()
    answered.next()
    assert set(answered.get_object()) == set(filters)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({OFFSET: "offset=2"}, [2, 3]),
        ({OFFSET: "2"}, [2, 3]),
        ({OFFSET: "timestamp=3", "x-stream-filter": "b,c"}, [1, 3]),
        ({OFFSET: "1h"}, [0, 1]),
    ],
)
def test_stomp_reads_with_rabbitmqs_headers(router, headers, expected):
    with stomp.connect(router.port) as peer:
        peer.call("SUBSCRIBE", headers, id="1", destination="/amq/queue/events")
        assert [int(peer.next().headers[OFFSET]) for _ in expected] == expected
        peer.send("SUBSCRIBE", {OFFSET: "offset=x"}, id="2", destination="/queue/events")
        while (frame := peer.read()).command == "MESSAGE":
            pass
        assert "invalid arg 'x-stream-offset'" in frame.headers["message"]


def test_amqp_10_takes_a_native_address(receiver):
    link = receiver({}, "stream:events?from=3")
    assert link.receive().body == "m3"
    link.release(delivered=False)
    assert link.receive().body == "m3"


@pytest.mark.parametrize(
    ("filters", "address", "text"),
    [
        ({SPEC: "bad"}, "/queues/events", "x-stream-offset"),
        ({"amqp:sql-filter": "n ="}, "/queues/events", "position 4"),
        ({"amqp:properties-filter": [1]}, "/queues/events", "must hold a map"),
        ({SPEC: "first"}, "/queues/q", "is not a stream"),
        ({SPEC: "first"}, "topic:t", "is not a stream"),
    ],
)
def test_amqp_10_never_ignores_a_filter(session, receiver, filters, address, text):
    session.send("q", "")
    with pytest.raises(LinkDetached, match=text):
        receiver(filters, address)


@pytest.mark.parametrize("version", [400, 750])
def test_the_stream_protocols_entries_are_read_by_all(router, channel, receiver, version):
    def encoded(body, **fields):
        return bytes(Message(body=body, inferred=True, **fields).encode())

    origin = {symbol("x-exchange"): "x", symbol("x-routing-key"): "k"}
    plain = stream.entry(encoded(b"b", annotations=origin)) + stream.entry(encoded(b"c"))
    packed = gzip.compress(plain)
    batch = SUB_ENTRY_HEADER.pack(0x90, 2, len(plain), len(packed)) + packed
    with stream.connect(router.port) as peer:
        peer.ok("declare_publisher", stream="events")
        entries = [stream.entry(encoded(b"a", properties={"n": 9})), batch]
        peer.socket.sendall(stream.publish_frame(0, entries))
        peer.confirmed(2)
    with parleymq.connect(router.url, version=version) as connection:
        consumer = connection.session().consumer("stream:events?from=4")
        first, *rest = (consumer.receive(10) for _ in range(3))
        assert (first.properties["n"], [each.body for each in rest]) == (9, [b"b", b"c"])
    channel.basic_qos(prefetch_count=10)
    deliveries = channel.consume("events", arguments={OFFSET: 5}, inactivity_timeout=10)
    found = [(m.exchange, m.routing_key, p.headers, b) for m, p, b in islice(deliveries, 2)]
    assert found == [("x", "k", {OFFSET: 5}, b"b"), ("", "events", {OFFSET: 6}, b"c")]
    assert dict(receiver({SPEC: 5}).receive().annotations) == origin | {OFFSET: 5}


def test_the_stream_protocol_reads_what_others_wrote(router, channel):
    channel.confirm_delivery()
    channel.basic_publish("", "events", b"m4", pika.BasicProperties(headers={"n": 4}))
    with stream.connect(router.port) as peer:
        peer.ok("subscribe", stream="events", start=stream.FIRST, credit=10)
        for offset, payload in peer.receive(5).items():
            (message := Message()).decode(payload)
            body = message.body if offset < 4 else bytes(message.body).decode()
            assert (message.properties["n"], body) == (offset, f"m{offset}")


def test_an_entry_that_is_not_amqp_is_a_persistent_message(router, channel):
    with stream.connect(router.port) as peer:
        peer.ok("declare_publisher", stream="events")
        peer.publish([b"raw"])
    channel.basic_qos(prefetch_count=1)
    _, properties, body = next(channel.consume("events", arguments={OFFSET: 4}))
    assert (properties.delivery_mode, body) == (2, b"raw")
