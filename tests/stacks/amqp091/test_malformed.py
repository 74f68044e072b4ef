"""Bad bytes end only the connection that sent them."""

import contextlib
import os
import random
import socket
import struct
import tracemalloc

import pytest
from pika.spec import Basic, Channel, Confirm, Connection, Exchange, Queue, Tx

from parleymq.stacks.amqp091.frames import Content
from testbed import amqp091
from testbed.amqp091 import (
    BODY,
    CONTENT,
    HEARTBEAT,
    METHOD,
    content_frame,
    frame,
    method_frame,
    refusal_of,
)

PUBLISH = method_frame(Basic.Publish(routing_key="q"))


def table(entries):
    return struct.pack(">I", len(entries)) + entries


def nested(depth):
    return table(b"\1aF" + nested(depth - 1) if depth else b"")


def declare(arguments, name=b"new"):
    return frame(METHOD, 1, b"\0\x32\0\x0a\0\0" + bytes([len(name)]) + name + b"\2" + arguments)


def headed(headers):
    return PUBLISH + content_frame(0, b"\x20\0" + headers)


AS_RABBITMQ = {
    501: {
        "no end octet": PUBLISH[:-1] + b"\0",
        "an unknown frame type": frame(9, 1, b""),
        "a heartbeat with a payload": frame(HEARTBEAT, 0, b"x"),
        "a frame of 4 GB": struct.pack(">BHI", METHOD, 1, 2**32 - 1),
        "an empty method": frame(METHOD, 1, b""),
        "a short method": frame(METHOD, 1, b"\0\x3c\0\x0a\0"),
        "a long method": frame(METHOD, 1, b"\0\x3c\0\x0a" + bytes(9)),
        "a short ack": frame(METHOD, 1, b"\0\x3c\0\x50\0"),
        "a short publish": frame(METHOD, 1, b"\0\x3c\0\x28\0"),
        "a short header": PUBLISH + frame(CONTENT, 1, b"\0\x3c"),
        "a table past its frame": declare(b"\0\0\0\x09\1aV"),
        "a name that is not UTF-8": declare(table(b""), b"\xff"),
    },
    503: {
        "a broker's method": method_frame(Basic.QosOk()),
        "a connection's method on a channel": method_frame(Connection.Open()),
        "close-ok unasked": method_frame(Channel.CloseOk()),
    },
    504: {"a second open": method_frame(Connection.Open(), 0)},
    505: {
        "a heartbeat on a channel": frame(HEARTBEAT, 1, b""),
        "a header alone": content_frame(0),
        "a body alone": frame(BODY, 1, b"x"),
        "content on channel 0": content_frame(0, channel=0),
        "content on a closed channel": frame(BODY, 5, b"x"),
        "a method within content": PUBLISH + PUBLISH,
        "a body before its header": PUBLISH + frame(BODY, 1, b"x"),
        "two headers": PUBLISH + content_frame(1) * 2,
        "a header with a weight": PUBLISH + frame(CONTENT, 1, b"\0\x3c\0\1" + bytes(10)),
        "a header of another class": PUBLISH + frame(CONTENT, 1, b"\0\x32" + bytes(12)),
    },
    540: {"immediate": method_frame(Basic.Publish(immediate=True)) + content_frame(0)},
}
# RabbitMQ fails on these without a proper answer, or takes them.
FRAME_ERRORS = {
    "an unknown class": frame(METHOD, 1, b"\0\x63\0\1"),
    "an unknown method": frame(METHOD, 1, b"\0\x3c\0\x63"),
    "a body longer than announced": PUBLISH + content_frame(1) + frame(BODY, 1, b"xy"),
    "a missing property": PUBLISH + content_frame(0, b"\x80\0"),
    "a property too many": PUBLISH + content_frame(0, b"\0\0x"),
    "an unknown field type": declare(table(b"\1a?")),
    "an unknown header type": headed(table(b"\1a?")),
    "a string past its table": declare(table(b"\1aS\0\0\0\x09")),
    "deep arguments": declare(nested(500)),
    "deep headers": headed(nested(500)),
    "a key that is not UTF-8": frame(METHOD, 1, b"\0\x3c\0\x28\0\0\0\1\xff\0"),
}


def check_contained(bystander, culprit, data, code):
    bystander.queue()
    bystander.publish(b"held")
    culprit.take(no_ack=False)
    culprit.socket.sendall(data)
    assert refusal_of(culprit.read) == ("connection", code)
    culprit.drop()
    assert bystander.take().body == b"held"


@pytest.mark.parametrize(
    ("data", "code"),
    [pytest.param(d, code, id=n) for code, cases in AS_RABBITMQ.items() for n, d in cases.items()],
)
def test_the_code_is_rabbitmqs(connect, data, code):
    check_contained(connect(), connect(), data, code)


@pytest.mark.parametrize("name", FRAME_ERRORS)
def test_a_frame_error(ours, router, name):
    check_contained(ours, amqp091.connect(router.port), FRAME_ERRORS[name], 501)


def test_a_payload_as_large_as_a_frame_is_borne(peer):
    peer.queue()
    peer.socket.sendall(PUBLISH + content_frame(131072) + frame(BODY, 1, bytes(131072)))
    assert peer.take().body == bytes(131072)


def test_too_large_a_message_closes_its_channel_before_the_body_comes(ours):
    ours.socket.sendall(PUBLISH + content_frame(2**63))
    assert refusal_of(ours.read) == ("channel", 406)
    assert ours.queue() == "q"


def test_frames_of_two_channels_may_alternate_and_arrive_byte_by_byte(peer):
    peer.queue()
    peer.call(Channel.Open(), 2)
    parts = [
        [method_frame(Basic.Publish(routing_key="q"), n), content_frame(2, channel=n)]
        + [frame(BODY, n, b"%d" % n)] * 2
        for n in (1, 2)
    ]
    for byte in b"".join(one + two for one, two in zip(*parts, strict=True)):
        peer.socket.sendall(bytes([byte]))
    assert {peer.take().body, peer.take().body} == {b"11", b"22"}


def test_mutated_conversations_never_crash_the_router(ours, router):
    """The `router` fixture fails the test on any traceback."""
    values = {"x-max-length": 3, "x-dead-letter-exchange": "x", "n": [1, {"a": None}], "s": "text"}
    sound = [
        *map(method_frame, [Confirm.Select(), Tx.Select(), Tx.Commit(), Tx.Rollback()]),
        *map(method_frame, [Basic.Get(queue="m"), Basic.Ack(1), Basic.Nack(0, True, False)]),
        *map(method_frame, [Basic.Qos(0, 2), Basic.Recover(True), Basic.Cancel("c")]),
        *map(method_frame, [Channel.Close(200, "", 0, 0), Channel.CloseOk(), Channel.Open()]),
        method_frame(Queue.Declare(queue="m", durable=True, arguments=values)),
        method_frame(Queue.Delete(queue="m")),
        method_frame(Exchange.Declare(exchange="x", type="headers", arguments=values)),
        method_frame(Queue.Bind(queue="m", exchange="x", arguments={"x-match": "any", "a": 1})),
        method_frame(Basic.Consume(queue="m", consumer_tag="c", arguments={"x-priority": 1})),
        method_frame(Basic.Publish(routing_key="m", mandatory=True))
        + content_frame(
            1, b"\x39\0" + table(b"\2CCA\0\0\0\6S\0\0\0\1m\1aD\2\0\0\0\1") + b"\2\1\0015"
        )
        + frame(BODY, 1, b"x"),
    ]
    for seed in range(int(os.environ.get("SOAK_AMQP091_MUTATIONS", "200"))):
        chance = random.Random(seed)
        data = bytearray(b"".join(chance.choices(sound, [1] * (len(sound) - 1) + [6], k=25)))
        for _ in range(chance.randint(0, 2)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 255, chance.randrange(256)])
        with amqp091.connect(router.port) as culprit, contextlib.suppress(EOFError, OSError):
            culprit.socket.sendall(data)
            culprit.socket.shutdown(socket.SHUT_WR)
            while True:
                culprit.read_frame()
    ours.publish(b"1", ours.queue())
    assert ours.take().body == b"1"


def test_a_body_in_tiny_frames_takes_little_more_than_its_size():
    content, count = Content(), 20_000
    header = content_frame(2 * count)[7:-1]
    content.read_header(header, 0, len(header))
    read = bytes(range(100))
    tracemalloc.start()
    try:
        bodies = {content.read_body(read, 1, 3) for _ in range(count)}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert bodies == {None, b"\1\2" * count}
    assert peak < 10 * 2 * count
