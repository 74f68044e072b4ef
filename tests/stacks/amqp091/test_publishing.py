import random
import struct

import pytest
from pika.spec import Basic, Channel, Exchange, Tx

from testbed.amqp091 import connect as connect_to
from testbed.amqp091 import refusal_of

REPLY_TO = "amq.rabbitmq.reply-to"
YEAR_MS = 31_536_000_000
EVERY_TYPE = {
    b"t": b"\1",
    b"b": b"\xff",
    b"B": b"\xff",
    b"s": b"\xff\xfe",
    b"u": b"\xff\xfe",
    b"I": b"\xff\0\0\1",
    b"i": b"\xff\0\0\1",
    b"l": b"\xff" * 8,
    b"f": struct.pack(">f", 1.5),
    b"d": struct.pack(">d", 1.5),
    b"D": b"\2\0\0\1\0",
    b"S": b"\0\0\0\2\xff\xfe",
    b"x": b"\0\0\0\1\0",
    b"A": b"\0\0\0\3t\1V",
    b"T": struct.pack(">Q", 1_700_000_000),
    b"F": b"\0\0\0\3\1aV",
    b"V": b"",
}


def headers_only(entries):
    return struct.pack(">HI", 0x2000, len(entries)) + entries


def test_confirms_cover_every_message_once(peer):
    peer.queue()
    peer.confirm()
    for number in range(100):
        peer.publish(key="nowhere" if number % 7 == 0 else "q", delivery_mode=1 + number % 2)
    waiting = set(range(1, 101))
    while waiting:
        ack = peer.next(Basic.Ack)
        waiting.remove(ack.tag)
        waiting = {tag for tag in waiting if tag > ack.tag or not ack.method.multiple}


def test_a_return_comes_before_its_confirm(peer):
    peer.confirm()
    peer.publish(b"1", "nowhere", "amq.direct", mandatory=True, message_id="m")
    returned, confirmed = peer.read(), peer.read()
    assert (returned.method.reply_code, returned.method.reply_text) == (312, "NO_ROUTE")
    assert (returned.method.exchange, returned.method.routing_key) == ("amq.direct", "nowhere")
    assert (returned.body, returned.properties.message_id) == (b"1", "m")
    assert isinstance(confirmed.method, Basic.Ack)


@pytest.mark.parametrize(
    "raw",
    [
        b"\0\0",
        headers_only(b""),
        headers_only(b"".join(b"\1" + 2 * t + v for t, v in EVERY_TYPE.items())),
    ],
    ids=["no table", "empty table", "every type"],
)
def test_properties_arrive_as_they_were_sent(ours, raw):
    ours.queue()
    ours.publish(raw=raw)
    assert ours.take().raw_properties == raw


def test_every_property_arrives(peer):
    texts = ("content_type", "content_encoding", "correlation_id", "reply_to", "message_id", "type")
    sent = {name: f"é {name}" for name in (*texts, "app_id", "cluster_id")}
    sent |= {"headers": {"a": [1]}, "delivery_mode": 2, "priority": 3, "expiration": "600000"}
    sent |= {"timestamp": 1_700_000_000, "user_id": "guest"}
    peer.queue()
    peer.publish(**sent)
    assert vars(peer.take().properties) == sent


@pytest.mark.parametrize("size", [0, 4088, 4089, 1_000_000])
def test_bodies_are_cut_to_the_clients_frames(ours, router, size):
    body = random.Random(size).randbytes(size)
    with connect_to(router.port, frame_max=4096) as small:
        small.queue()
        small.publish(body)
        ours.publish(body)
        assert small.take().body == body
        small.consume()
        assert small.next().body == body
        assert small.largest_frame <= 4096


@pytest.mark.parametrize(
    "value",
    [
        b"l" + YEAR_MS.to_bytes(8),
        b"L" + YEAR_MS.to_bytes(8),
        b"i\xff\xff\xff\xff",
        b"l\x7f" + b"\xff" * 7,
    ],
)
def test_a_long_delay_never_overflows_into_now(ours, value):
    ours.bind(ours.queue(), ours.exchange("x", "x-delayed-message", {"x-delayed-type": "fanout"}))
    ours.publish(b"held", exchange="x", raw=headers_only(b"\7x-delay" + value))
    ours.publish(b"soon", exchange="x", headers={"x-delay": 50})
    assert ours.take().body == b"soon"
    assert ours.get() is None


def test_a_long_ttl_never_overflows_into_now(peer):
    peer.queue("q", {"x-message-ttl": YEAR_MS, "x-expires": YEAR_MS})
    peer.publish(b"1", expiration=str(YEAR_MS))
    peer.publish(b"2")
    assert peer.drain() == [b"1", b"2"]


def test_a_transaction_publishes_and_settles_at_its_commit(connect):
    peer, other = connect(), connect()
    peer.queue("in"), peer.queue("a"), peer.queue("b")
    peer.publish(b"work", "in")
    peer.call(Tx.Select())
    tag = peer.take("in", no_ack=False).tag
    for end in (Tx.Rollback(), Tx.Commit()):
        peer.send(Basic.Ack(tag))
        peer.publish(b"1", "a")
        peer.publish(b"2", "b")
        peer.sync()
        assert (other.get("a"), other.get("b"), other.get("in")) == (None, None, None)
        peer.call(end)
    peer.reopen()
    assert [other.drain(name) for name in ("in", "a", "b")] == [[], [b"1"], [b"2"]]


def test_a_transaction_holds_back_rejections_and_returns(peer):
    peer.queue()
    peer.fill(b"again", b"dropped")
    peer.call(Tx.Select())
    tags = [peer.take(no_ack=False).tag for _ in range(2)]
    for end in (Tx.Rollback(), Tx.Commit()):
        peer.send(Basic.Reject(tags[0], requeue=True))
        peer.send(Basic.Nack(tags[1], requeue=False))
        peer.publish(b"back", "nowhere", mandatory=True)
        assert (peer.get(), list(peer.events)) == (None, [])
        peer.call(end)
    assert peer.next(Basic.Return).body == b"back"
    peer.reopen()
    assert peer.drain() == [b"again"]


def test_closing_a_channel_rolls_its_transaction_back(peer):
    peer.queue()
    peer.publish(b"1")
    peer.call(Tx.Select())
    peer.send(Basic.Ack(peer.take(no_ack=False).tag))
    peer.publish(b"2")
    peer.reopen()
    peer.await_depth(1)
    assert peer.drain() == [b"1"]


def test_a_transaction_that_a_full_queue_refuses_does_nothing(ours):
    ours.queue("a"), ours.queue("full", {"x-max-length": 1, "x-overflow": "reject-publish"})
    ours.call(Tx.Select())
    for key in ("a", "full", "full"):
        ours.publish(key=key)
    assert refusal_of(ours.call, Tx.Commit()) == ("channel", 406)
    assert (ours.drain("a"), ours.drain("full")) == ([], [])


def test_direct_reply_to(connect):
    client, server = connect(), connect()
    server.queue()
    client.consume(REPLY_TO, no_ack=True)
    client.publish(b"ask", reply_to=REPLY_TO)
    address = server.take().properties.reply_to
    assert address.startswith(f"{REPLY_TO}.")
    assert server.status(address).consumer_count == 1
    server.publish(b"answer", address)
    assert client.next().body == b"answer"
    client.call(Channel.Close(200, "", 0, 0))
    assert not server.exists(address)


def test_a_transaction_is_refused_at_its_publish_to_an_exchange_that_is_gone(peer):
    peer.call(Tx.Select())
    peer.publish(exchange=peer.exchange())
    peer.call(Tx.Commit())
    peer.call(Exchange.Delete(exchange="x"))
    peer.publish(exchange="x")
    assert refusal_of(peer.sync) == ("channel", 404)
