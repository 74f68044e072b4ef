"""Each bad connection gets a quick, clear error, and the others carry on."""

import random

import pytest

import parleymq
from parleymq.negotiation import MAGIC, Hello
from parleymq.stacks.kit.table import PayloadEncoding
from testbed.stacks import CLIENT_STACKS, VERSIONS
from testbed.waiting import eventually
from tests.support.raw_client import RawClient, persistent

each_stack = pytest.mark.parametrize("stack", CLIENT_STACKS, ids=VERSIONS)


@pytest.fixture(scope="module")
def shared():
    with parleymq.Router(net_max_message_bytes=10_000) as router:
        yield router


@pytest.fixture
def port(shared, caplog):
    with parleymq.connect(shared.url) as bystander:
        session = bystander.session()
        consumer = session.consumer("bystander")
        yield shared.port
        session.producer("bystander").send("unharmed")
        message = consumer.receive(30)
        message.ack()
    assert (message.body, message.redelivered) == ("unharmed", False)
    assert not [record.exc_text for record in caplog.get_records("call") if record.exc_info]


def framed(stack, head):
    for _ in range(2 if stack.table.payload_encoding is PayloadEncoding.OPAQUE else 1):
        head = len(head).to_bytes(4) + head
    return head


def last_words(client):
    reason = client.expect("closed").fields["reason"]
    assert client.read_to_end() == b""
    return reason


@pytest.mark.parametrize(
    ("opening", "reason"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "unknown protocol header b'GET / HT'"),
        (b"\n\n", "unknown protocol header"),
        (b"\x16\x03\x01\x02\x00", "the peer speaks TLS, but no net.tls_certificate is set"),
        (MAGIC + b"\x7f\xff\xff\xff", "over the limit of 16384"),
        (MAGIC + b"\0\0\0\1\xc1", "not valid msgpack"),
    ],
)
def test_garbage_is_answered_with_a_refusal(port, opening, reason):
    with RawClient(port) as client:
        client.write(opening)
        answer = client.read_answer()
        assert answer.version == 0
        assert reason in answer.reason
        assert client.read_to_end() == b""


@pytest.mark.parametrize(("family", "served"), [("smqp", VERSIONS), ("chess", [])])
def test_a_refusal_lists_what_is_served(port, family, served):
    with RawClient(port) as client:
        client.write(Hello(family, (1,)).encode())
        answer = client.read_answer()
    assert (answer.version, list(answer.served)) == (0, served)


def test_a_hello_may_come_a_byte_at_a_time(port):
    with RawClient(port) as client:
        for byte in Hello("smqp", tuple(VERSIONS)).encode():
            client.write(bytes([byte]))
        assert client.read_answer().version == VERSIONS[-1]


@each_stack
def test_an_oversized_frame_is_refused_by_its_length_alone(port, stack):
    with RawClient(port, stack) as client:
        client.greet().write((20_000).to_bytes(4))
        assert "a frame of 20000 bytes is over the limit of 16384" in last_words(client)
    with RawClient(port, stack) as client:
        client.log_in()
        client.write((2**31).to_bytes(4))
        assert "a frame of 2147483648 bytes is over the limit" in last_words(client)


@each_stack
def test_an_oversized_message_is_refused_and_the_connection_goes_on(port, stack):
    with RawClient(port, stack) as client:
        client.log_in()
        client.ask("open_session", session=1)
        client.ask("open_producer", session=1, producer=1, destination="large")
        client.send("send", [persistent(bytes(10_001))], producer=1, sequence=1)
        assert "limit of 10000" in client.expect("refuse").fields["reason"]
        client.expect("confirm")
        client.ask("close_session", session=1)


@each_stack
@pytest.mark.parametrize(
    ("head", "reason"),
    [(b"\x91" * 100_000, "nests too deeply"), (b"\xc1", "not msgpack"), (b"\x07", "not one of")],
    ids=["deep", "garbled", "unknown"],
)
def test_a_malformed_frame_is_named(port, stack, head, reason):
    with RawClient(port, stack) as client:
        client.log_in()
        client.write(framed(stack, head))
        assert reason in last_words(client)


@each_stack
def test_nothing_is_done_before_the_login(port, stack):
    with RawClient(port, stack) as client:
        client.greet().send("open_session", id=1, session=1)
        assert "came before the login" in last_words(client)


@each_stack
def test_garbled_conversations_never_crash_a_stack(port, stack):
    def converse(client):
        client.send("open_session", id=1, session=1)
        client.send("open_producer", id=2, session=1, producer=1, destination="topic:garbled")
        client.send("open_consumer", id=3, session=1, consumer=2, destination="topic:garbled")
        client.send("credit", consumer=2, count=5, bytes=1000)
        client.send("send", [persistent(b"body")], producer=1, sequence=1)
        client.send("ack", consumer=2, first=1, last=1)

    chance = random.Random(stack.version)
    for _ in range(40):
        with RawClient(port, stack) as client:
            client.log_in()
            pieces = []
            client.write = pieces.append
            converse(client)
            data = bytearray(b"".join(pieces))
            data[chance.randrange(len(data))] = chance.randrange(256)
            client.socket.sendall(data)
            client.finish_writing()
            client.read_to_end()


@pytest.mark.parametrize(
    "opening",
    [b"", MAGIC[:5], MAGIC + b"\0\0\0\x20\x84", Hello("smqp", tuple(VERSIONS)).encode()],
    ids=["silence", "half a magic", "half a hello", "no login"],
)
def test_a_handshake_that_stalls_is_ended(opening, caplog):
    with parleymq.Router(net_handshake_ms=100) as router, RawClient(router.port) as client:
        client.write(opening)
        client.read_to_end()
        peer = f"127.0.0.1:{client.socket.getsockname()[1]}"
    assert any(peer in line and "the handshake took too long" in line for line in caplog.messages)


def test_connections_past_the_limit_are_turned_away(caplog):
    with parleymq.Router(net_max_connections=1) as router, RawClient(router.port) as first:
        first.log_in()
        with RawClient(router.port) as second:
            assert second.read_to_end() == b""
        first.ask("open_session", session=1)
    assert "the limit of 1 connections is reached" in caplog.text


def test_the_log_names_peer_user_and_reason(port, caplog):
    with RawClient(port) as client:
        client.log_in()
        peer = f"127.0.0.1:{client.socket.getsockname()[1]}"
    expected = (
        f"{peer} ({client.stack.name}, user 'guest'): closed: 'the peer left without closing'"
    )
    eventually(lambda: expected in caplog.messages)


def test_a_flood_of_bad_connections_does_not_flood_the_log(port, caplog):
    for _ in range(100):
        with RawClient(port) as client:
            client.write(b"\x1b[2Jflood")
            client.read_to_end()
    assert 0 < caplog.text.count("unknown protocol header") <= 40
    assert "\x1b[2J" not in "".join(caplog.messages)
