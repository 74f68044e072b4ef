"""Framing, escapes, versions, logins and bad input."""

import itertools
import random

import pytest

import parleymq
from parleymq.stacks.model.parts import InputMemory, Parts
from parleymq.stacks.stomp.engine.frames import HeaderCodec, Parser
from parleymq.stacks.stomp.v12 import DIALECT
from testbed import stomp
from testbed.managing import admin_command, admin_json
from testbed.stomp import Peer, encode
from testbed.web import EVERYTHING, Http, http_url

CONNECT = encode("CONNECT", accept_version="1.2")


def test_the_same_frames_are_read_wherever_reads_cut_them():
    stream = b"\n\r\nSEND\r\na:1\r\na:2\r\nb\\c:\\\\n\\r:\r\n\r\none\0\n\nBEGIN\n\n\0"
    stream += b"SEND\ncontent-length:4\n\n\0\n\n\0\0SEND\ncontent-length:0\n\n\0"
    expected = [
        ("SEND", {"a": "1", "b:": "\\n\r:"}, b"one"),
        ("BEGIN", {}, b""),
        ("SEND", {"content-length": "4"}, b"\0\n\n\0"),
        ("SEND", {"content-length": "0"}, b""),
    ]
    source = random.Random(1)
    for count in range(len(stream)):
        parser, frames = Parser(HeaderCodec(DIALECT), Parts(InputMemory())), []
        parser.max_body_bytes = 4
        ends = sorted({0, *source.sample(range(len(stream)), count), len(stream)})
        for start, end in itertools.pairwise(ends):
            data, position = stream[start:end], 0
            while position < len(data):
                if frame := parser.read(data, position):
                    frames.append((frame.command, frame.headers, frame.body))
                position = parser.position
        assert frames == expected


@pytest.mark.parametrize(
    ("version", "line"),
    [
        ("1.0", ("a b", "one ack:two\\  ")),
        ("1.1", (r"a\cb", r"one\nack\ctwo\\  ")),
        ("1.2", (r"a\cb", r"one\nack\ctwo\\\r ")),
    ],
)
def test_a_header_cannot_break_out_of_its_line(router, session, name, version, line):
    forged = {"destination": "/queue/other", "ack": "1", " ack": "2", "content-length\n": "9"}
    session.send(name, "x", properties={"a:b": "one\nack:two\\\r\0"} | forged)
    with stomp.connect(router.port, version) as peer:
        peer.send("SUBSCRIBE", destination=f"/queue/{name}")
        headers = peer.next().headers
    assert line in headers.items()
    assert headers["destination"] == f"/queue/{name}"
    assert [each for each in headers if "ack" in each or "length" in each] == ["content-length"]


def test_only_the_first_version_trims_headers(router, session, name):
    for version, value in (("1.0", r"a\n"), ("1.1", " a\n ")):
        with stomp.connect(router.port, version) as peer:
            peer.call("SEND", destination=f"/queue/{name}", note=r" a\n ")
        with session.consumer(name) as consumer:
            message = consumer.receive(30)
            message.ack()
        assert message.properties == {"note": value}


def test_the_newest_version_that_is_not_retired_is_agreed_on():
    with parleymq.Router() as router:
        with stomp.connect(router.port, "1.0,1.2, 1.1,2.0") as newest:
            assert newest.connected["version"] == "1.2"
            assert b"in use by" in admin_command(router, "-c", "retire stomp 12").stderr
            admin_json(router, "retire stomp 12 --force")
            assert newest.error() == "stomp 12 has been retired"
        with stomp.connect(router.port, "1.0,1.1,1.2") as older, Peer(router.port) as pinned:
            assert older.connected["version"] == "1.1"
            pinned.send("STOMP", accept_version="1.2")
            assert pinned.next("ERROR").headers["version"] == "1.0,1.1"
            assert b"user guest" in admin_command(router, "-c", "versions").stdout
            listed = Http(http_url(router)).ok("GET", "/api/connections")
            assert listed[0]["protocol"] == "STOMP 1.1"


def test_the_versions_may_follow_a_long_header_and_come_byte_by_byte(router):
    with Peer(router.port) as peer:
        opening = b"\nSTOMP\r\nnote:" + b"x" * 15_000 + b"\r\naccept-version:1.1\r\n\r\n\0"
        for piece in (opening[:3], opening[3:-30], *(bytes([each]) for each in opening[-30:])):
            peer.socket.sendall(piece)
        assert peer.next("CONNECTED").headers["version"] == "1.1"


def test_users_virtual_hosts_and_permissions():
    with parleymq.Router() as router:
        http = Http(http_url(router))
        for path in ("vhosts/shop", "vhosts/eu.shop", "vhosts/no.entry"):
            http("PUT", f"/api/{path}")
        http("PUT", "/api/users/guest", {"password": "guest", "tags": "administrator"})
        http("PUT", "/api/users/ann", {"password": r"a:\n", "tags": ""})
        for vhost in ("%2F", "shop", "eu.shop"):
            http("PUT", f"/api/permissions/{vhost}/ann", EVERYTHING | {"write": "^amq.topic$"})
        login = {"login": "ann", "passcode": r"a:\n"}
        hosts = {"shop": "shop", "eu.shop": "eu.shop", "mq.example": "/", "localhost": "/"}
        for host, vhost in hosts.items():
            with stomp.connect(router.port, host=host, **login) as peer:
                peer.call("SEND", destination="/topic/a")
                peer.send("SEND", destination="/queue/a")
                assert f"write access to queue 'a' in vhost {vhost!r} refused" in peer.error()
        for host in ("shopp", "no.entry"):
            with Peer(router.port) as peer:
                peer.send("CONNECT", host=host, **login)
                assert f"access to vhost {host!r} refused" in peer.error()


def test_heartbeats_are_sent_and_silence_ends_the_connection(router):
    with stomp.connect(router.port, heart_beat="1,1") as peer:
        assert peer.connected["heart-beat"] == "1000,1000"
        assert peer.file.read(1) == b"\n"
        assert "no heartbeat" in peer.error()


def send(**headers):
    return CONNECT + encode("SEND", {"destination": "/queue/bad"} | headers)


BAD = {
    "login refused": encode("CONNECT", login="guest", passcode="wrong"),
    "the versions are 1.0,1.1,1.2": encode("STOMP", accept_version="2.0"),
    "two numbers": encode("CONNECT", heart_beat="often"),
    "headers are limited": b"CONNECT\n" + b"a" * 16_384,
    "before the empty line": b"CONNECT\nlogin:a\0b\n",
    "limited to 0 bytes": encode("CONNECT", body=b"x"),
    "is no command": b"STOMP\r\n\r\n\0\nDANCE\n\n\0",
    "no colon": CONNECT + b"SEND\ndestination\n\n\0",
    "must be UTF-8": CONNECT + b"SEND\n\xff:a\n\n\0",
    "begins no escape": send(path=r"C:\temp"),
    "needs the header destination": CONNECT + encode("SEND"),
    "is none of /queue/NAME": send(destination="orders"),
    "has no name": send(destination="/topic/"),
    "over the limit of 255": send(destination="/queue/" + "q" * 256),
    "only for reply-to": send(destination="/temp-queue/a"),
    "no exchange": send(destination="/exchange/none/a"),
    "only /queue/NAME creates one": send(destination="/amq/queue/none", receipt=1),
    "does not end at its content-length": CONNECT + b"SEND\ncontent-length:1\n\nab\0",
    "a body is limited": CONNECT + b"SEND\ncontent-length:1048577\n\n",
    "limited to 1048576 bytes": CONNECT + b"SEND\n\n" + b"x" * 1_048_577,
    "priority must be a whole number": send(priority="-1"),
    "persistent must be true or false": send(persistent="yes"),
    "use amqp-message-id": send(**{"message-id": 1}),
    "authenticated user was": send(**{"user-id": "ann"}),
    "type is limited to 255": send(type="t" * 256),
    "name is limited to 255": send(**{"n" * 256: 1}),
    "no transaction": send(transaction="t"),
    "already begun": CONNECT + encode("BEGIN", transaction="t") * 2,
    "16 open transactions": CONNECT + b"".join(encode("BEGIN", transaction=n) for n in range(17)),
    "is in use": CONNECT + encode("SUBSCRIBE", id=1, destination="/topic/a") * 2,
    "1024 characters": CONNECT + encode("SUBSCRIBE", id="i" * 1025, destination="/topic/a"),
    "ack must be": CONNECT + encode("SUBSCRIBE", destination="/topic/a", ack="yes"),
    "a selector needs": CONNECT + encode("SUBSCRIBE", destination="/exchange/a", selector="a=1"),
    "no queue": CONNECT + encode("SUBSCRIBE", destination="/amq/queue/none"),
    "no subscription": CONNECT + encode("UNSUBSCRIBE", id=1),
    "not the id of a MESSAGE": CONNECT + encode("ACK", id="1"),
}


@pytest.mark.parametrize("problem", BAD)
def test_bad_input_gets_an_error_that_names_the_cause(router, problem):
    with Peer(router.port) as peer:
        peer.socket.sendall(BAD[problem])
        assert problem in peer.file.read().partition(b"ERROR\n")[2].decode()


def test_an_error_follows_earlier_receipts_and_ends_all_that_comes_after(peer, session, name):
    good = {"destination": f"/queue/{name}"}
    frames = [
        encode("SEND", good, b"1", receipt=1),
        encode("SEND", receipt=2),
        encode("SEND", good),
    ]
    peer.socket.sendall(b"".join(frames))
    assert [peer.next(each).headers["receipt-id"] for each in ("RECEIPT", "ERROR")] == ["1", "2"]
    assert [message.body for message in session.browse(name)] == [b"1"]
