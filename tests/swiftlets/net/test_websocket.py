"""Addresses and sites other than loopback are only named in headers."""

import contextlib
import itertools
import random
import socket
import ssl

import pika
import proton
import proton.utils
import pytest
import trustme
from websocket import ABNF, WebSocketBadStatusException

import parleymq
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.net.websocket_frames import FrameReader
from testbed.haproxy import SOURCE
from testbed.processes import RouterProcess
from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from testbed.web import http_url
from testbed.websockets import bridge, http_port, open_websocket
from tests.support.garbage import PLUGIN, all_freed

AMQP = b"AMQP\0\0\x09\x01"


def frame(opcode, payload=b"", final=1):
    return ABNF(final, 0, 0, 0, opcode, 1, payload).format()


def connections(router):
    return router.call(lambda kernel: list(kernel.get(NetSwiftlet).connections))


def refusal(router, **options):
    with pytest.raises(WebSocketBadStatusException) as refused:
        open_websocket(http_port(router), **options)
    return refused.value.status_code, refused.value.resp_body.decode()


def guest_gets_in(carrier):
    carrier.send_binary(AMQP)
    carrier.recv()
    login = pika.spec.Connection.StartOk({}, "PLAIN", b"\0guest\0guest")
    carrier.send_binary(pika.frame.Method(0, login).marshal())
    return carrier.recv()[7:11] == b"\0\x0a\0\x1e"


@pytest.fixture(scope="module")
def router():
    options = {"websocket_origin": "HTTPS://App.example:443/", "trusted_proxy": SOURCE}
    with parleymq.Router(memory_bytes=16 * 2**20, **options) as running:
        yield running


@pytest.fixture
def carrier(router):
    with contextlib.closing(open_websocket(http_port(router))) as opened:
        yield opened


def test_every_stack_is_served(router):
    with bridge(http_port(router)) as port:
        for version in VERSIONS:
            with parleymq.connect(f"smqp://127.0.0.1:{port}", version=version) as native:
                native.session().send("all", b"%d" % version)
        with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port)) as amqp:
            channel = amqp.channel()
            bodies = [channel.basic_get("all", auto_ack=True)[2] for _ in VERSIONS]
            channel.basic_publish("", "all", b"back")
        assert bodies == [b"%d" % version for version in VERSIONS]
        with contextlib.closing(proton.utils.BlockingConnection(f"127.0.0.1:{port}")) as amqp10:
            assert bytes(amqp10.create_receiver("/queues/all").receive(30).body) == b"back"


def test_a_message_larger_than_the_memory_budget(router):
    body = random.Random(1).randbytes(20 * 2**20)
    with bridge(http_port(router)) as port, parleymq.connect(f"smqp://127.0.0.1:{port}") as native:
        session = native.session()
        session.send("large", body)
        assert session.consumer("large").receive(30).body == body


def test_a_client_that_does_not_read_leaves_messages_in_their_queue(router, session, carrier):
    session.producer("slow").send_many([bytes(100_000)] * 300)
    assert guest_gets_in(carrier)
    for channel, method in (
        (0, pika.spec.Connection.TuneOk(10, 131072, 0)),
        (0, pika.spec.Connection.Open()),
        (1, pika.spec.Channel.Open()),
        (1, pika.spec.Basic.Consume(queue="slow", no_ack=True)),
    ):
        carrier.send_binary(pika.frame.Method(channel, method).marshal())
    slow = eventually(lambda: [each for each in connections(router) if each.unread])[0]
    assert slow.sent_bytes < 15_000_000
    received = 0
    while received < 30_000_000:
        received += len(carrier.recv())


def test_the_first_subprotocol_that_is_served_is_chosen(router):
    for offered, chosen in ((["chat", "amqp", "smqp"], "amqp"), (["smqp"], "smqp"), (None, None)):
        with contextlib.closing(open_websocket(http_port(router), subprotocols=offered)) as opened:
            assert opened.getheaders().get("sec-websocket-protocol") == chosen
    status, text = refusal(router, subprotocols=["chat"])
    assert (status, " amqp, " in text) == (400, True)


@pytest.mark.parametrize(
    "origin", ["https://evil.example", "null", "http://app.example", "http://127.0.0.1:1"]
)
def test_a_page_of_another_origin_is_refused(router, origin):
    status, text = refusal(router, origin=origin)
    assert (status, "--websocket-origin" in text) == (403, True)


def test_pahos_default_path_is_served_under_the_same_rule(router):
    options = {"path": "/mqtt", "origin": "https://app.example"}
    with contextlib.closing(open_websocket(http_port(router), **options)) as carrier:
        assert guest_gets_in(carrier)
    assert refusal(router, path="/mqtt", origin="https://evil.example")[0] == 403


def test_a_listed_origin_or_none_is_accepted_but_not_a_rebound_name(router):
    open_websocket(http_port(router), origin="https://app.example").close()
    open_websocket(http_port(router), suppress_origin=True).close()
    assert refusal(router, host="evil.example", origin="http://evil.example")[0] == 403


@pytest.mark.parametrize("origin", ["*", "app.example", "https://app.example/chat", "null"])
def test_a_setting_that_is_no_origin_is_refused(origin):
    with pytest.raises(StartError, match="is no origin"):
        parleymq.Router(websocket_origin=origin).start()


@pytest.mark.parametrize(
    ("source", "proxy_line", "header", "is_local"),
    [
        ("127.0.0.1", b"", [], True),
        ("127.0.0.1", b"", ["X-Forwarded-For: 192.0.2.7"], False),
        (SOURCE, b"", [], False),
        (SOURCE, b"PROXY TCP4 192.0.2.7 127.0.0.1 4321 80\r\n", [], False),
    ],
)
def test_a_client_behind_a_proxy_is_not_guest(router, source, proxy_line, header, is_local):
    port = http_port(router)
    opened = socket.create_connection(("127.0.0.1", port), 30, (source, 0))
    opened.sendall(proxy_line)
    with contextlib.closing(open_websocket(port, opened, header=header)) as carrier:
        peer = "192.0.2.7:4321" if proxy_line else "{}:{}".format(*opened.getsockname())
        assert peer in [each.peer for each in connections(router)]
        assert guest_gets_in(carrier) == is_local


def test_it_counts_as_a_connection_of_the_router_and_not_of_http():
    with parleymq.Router(net_max_connections=3, http_max_connections=1) as router:
        carriers = [open_websocket(http_port(router)) for _ in range(3)]
        assert "limit of 3 connections" in refusal(router)[1]
        for carrier in carriers:
            assert guest_gets_in(carrier)
            carrier.close()


def test_one_that_says_nothing_is_closed():
    with parleymq.Router(net_handshake_ms=200) as router:
        open_websocket(http_port(router)).sock.recv(100)
        eventually(lambda: not connections(router))


def test_tls_with_a_client_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    authority.configure_trust(context)
    authority.issue_cert("ann.example", common_name="ann").configure_cert(context)
    options = {"net_tls_certificate": tmp_path / "pem", "net_tls_client_ca": tmp_path / "ca"}
    with parleymq.Router(**options) as router:
        opened = socket.create_connection(("127.0.0.1", http_port(router)), 30)
        opened = context.wrap_socket(opened, server_hostname="127.0.0.1")
        with contextlib.closing(open_websocket(http_port(router), opened)) as carrier:
            assert guest_gets_in(carrier)
            assert [(c.encrypted, c.certified_name) for c in connections(router)] == [(True, "ann")]
        eventually(lambda: not connections(router))


def test_a_ping_between_fragments_and_a_close_are_answered(carrier):
    carrier.sock.sendall(frame(2, AMQP[:3], 0) + frame(9, b"there?"))
    assert carrier.recv_data(True) == (ABNF.OPCODE_PONG, b"there?")
    carrier.sock.sendall(frame(0, b"", 0) + frame(0, AMQP[3:]))
    assert carrier.recv_data()[0] == ABNF.OPCODE_BINARY
    carrier.sock.sendall(frame(8, b"\x0f\xa0bye"))
    assert (carrier.recv_frame().data, carrier.sock.recv(1)) == (b"\x0f\xa0", b"")


@pytest.mark.parametrize(
    ("data", "code", "problem"),
    [
        (b"\x82\x01A", 1002, b"masked"),
        (b"\xc2\x80mask", 1002, b"reserved"),
        (b"\x83\x80mask", 1002, b"reserved"),
        (b"\x89\xfe", 1002, b"125 bytes"),
        (b"\x09\x80mask", 1002, b"must be whole"),
        (b"\x82\xff" + b"\xff" * 12, 1002, b"highest bit"),
        (frame(0, b"A"), 1002, b"continues no message"),
        (frame(2, b"A", 0) + frame(2, b"M"), 1002, b"interrupts"),
        (frame(8, b"\x03\xed"), 1002, b"may not be sent"),
        (frame(1, b"\xff"), 1007, b"UTF-8"),
        (frame(1, b"\xc3"), 1007, b"UTF-8"),
    ],
    ids=range(11),
)
def test_a_bad_frame_ends_its_connection_with_the_reason(carrier, data, code, problem):
    carrier.sock.sendall(data)
    answer = carrier.recv_frame()
    assert (answer.opcode, int.from_bytes(answer.data[:2])) == (ABNF.OPCODE_CLOSE, code)
    assert (problem in answer.data, carrier.sock.recv(1)) == (True, b"")


def test_the_same_payload_is_read_wherever_reads_cut_it():
    source = random.Random(2)
    text = "grüße €".encode()
    payloads = [source.randbytes(size) for size in (0, 1, 125, 126, 65535, 65536)]
    stream = frame(1, text[:3], 0) + frame(9, b"ping") + frame(0, text[3:])
    stream += b"".join(frame(2, each) for each in payloads)
    for _ in range(50):
        cuts = {*source.sample(range(350), 80), *source.sample(range(len(stream)), 5)}
        reader, ends = FrameReader(), sorted({0, *cuts, len(stream)})
        read = b"".join(reader.read(stream[a:b]) for a, b in itertools.pairwise(ends))
        assert (read, reader.ping, reader.problem) == (text + b"".join(payloads), b"ping", "")


def test_a_connection_is_freed_without_the_garbage_collector(tmp_path):
    with RouterProcess(tmp_path, *PLUGIN) as router:
        port = int(http_url(router).rpartition(":")[2])
        open_websocket(port).close()
        with all_freed(router), contextlib.closing(open_websocket(port)) as carrier:
            assert guest_gets_in(carrier)
