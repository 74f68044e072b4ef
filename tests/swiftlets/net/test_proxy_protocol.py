"""Addresses such as 192.0.2.7 are only named in headers. Every socket is on loopback."""

import asyncio
import contextlib
import http.client
import random
import socket
import ssl
import struct

import pika
import pytest
import trustme

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.net import listener
from parleymq.swiftlets.net.proxy_protocol import BadHeader, TrustedProxies, read_client
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.web.swiftlet import WebSwiftlet
from testbed.haproxy import SOURCE, HaProxy
from testbed.waiting import eventually

SIGNATURE = b"\r\n\r\n\x00\r\nQUIT\n"
VERSIONS = {"v1": "send-proxy", "v2": "send-proxy-v2 proxy-v2-options crc32c,unique-id"}
GUEST = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}


def line(host, port=4321):
    family, there = (6, "::1") if ":" in host else (4, "127.0.0.1")
    return f"PROXY TCP{family} {host} {there} {port} 5672\r\n".encode()


def block(host, port=4321, more=b"", command=0x21):
    family, code = (socket.AF_INET6, 0x21) if ":" in host else (socket.AF_INET, 0x11)
    body = 2 * socket.inet_pton(family, host) + struct.pack("!HH", port, 5672) + more
    return SIGNATURE + struct.pack("!BBH", command, code, len(body)) + body


def connect(port, header=b"", source="127.0.0.1", tls=None):
    opened = socket.create_connection(("127.0.0.1", port), 30, (source, 0))
    opened.sendall(header)
    return opened if tls is None else tls.wrap_socket(opened, server_hostname="127.0.0.1")


def guest_over_http(opened):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1")) as client:
        client.sock = opened
        client.request("GET", "/api/whoami", headers=GUEST)
        return client.getresponse().status


def guest_over_amqp(opened):
    """Return whether the router answers a login as guest with `connection.tune`."""
    login = pika.spec.Connection.StartOk({}, "PLAIN", b"\0guest\0guest")
    with opened, opened.makefile("rb") as answers:

        def method():
            header = answers.read(7)
            return header and answers.read(int.from_bytes(header[3:]) + 1)[:4]

        opened.sendall(b"AMQP\0\0\x09\x01")
        assert method() == b"\0\x0a\0\x0a"
        opened.sendall(pika.frame.Method(0, login).marshal())
        return method() == b"\0\x0a\0\x1e"


def ports_of(router):
    main, extra = (port for _, port in router.kernel.get(NetSwiftlet).bound)
    return {"main": main, "extra": extra, "http": router.kernel.get(WebSwiftlet).address[1]}


@pytest.fixture(scope="module")
def proxied():
    with parleymq.Router(trusted_proxy=SOURCE, extra_port=[0], net_handshake_ms=5000) as router:
        yield router


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("secure", [False, True])
def test_behind_haproxy_every_port_sees_the_real_client(tmp_path, caplog, version, secure):
    options, tls = {}, None
    if secure:
        authority, tls = trustme.CA(), ssl.create_default_context()
        authority.configure_trust(tls)
        pem = options["net_tls_certificate"] = tmp_path / "router.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with parleymq.Router(trusted_proxy=f"{SOURCE}/32", extra_port=[0], **options) as router:
        servers = {name: (port, VERSIONS[version]) for name, port in ports_of(router).items()}
        with HaProxy(tmp_path, servers, accept_proxy=True) as haproxy:
            for host, shown, is_local in (
                ("192.0.2.7", "192.0.2.7", False),
                ("2001:db8::7", "[2001:db8::7]", False),
                ("127.0.0.9", "127.0.0.9", True),
            ):
                for name in ("main", "extra"):
                    caplog.clear()
                    opened = connect(haproxy.ports[name], line(host), tls=tls)
                    assert guest_over_amqp(opened) == is_local
                    assert (f"{shown}:4321: login refused" in caplog.text) != is_local
                status = guest_over_http(connect(haproxy.ports["http"], line(host), tls=tls))
                assert status == (200 if is_local else 401)
                assert (f"{host}: HTTP login refused" in caplog.text) != is_local
            if secure:
                connect(haproxy.ports["main"], line("192.0.2.7") + b"AMQP\0\0\x09\x01").close()
                eventually(lambda: "192.0.2.7:4321: refused: 'it does not use TLS" in caplog.text)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_real_client_works_through_haproxy_and_its_checks_are_quiet(
    proxied, tmp_path, caplog, version
):
    server = (proxied.port, f"{VERSIONS[version]} check inter 20ms")
    with (
        HaProxy(tmp_path, {"main": server}) as haproxy,
        parleymq.connect(f"smqp://127.0.0.1:{haproxy.ports['main']}") as connection,
        Admin(proxied.url) as admin,
    ):
        session = connection.session()
        session.send(version, b"x" * 300_000)
        assert session.consumer(version).receive(30).body == b"x" * 300_000
        # A check is listed under the proxy's address until its header has come.
        logged_in = [row["name"] for row in admin.list("/connections") if row["user"]]
        assert logged_in and SOURCE not in str(logged_in)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("header", [line("127.0.0.1"), block("127.0.0.1")])
def test_a_header_from_an_unlisted_address_is_refused(proxied, caplog, header):
    with connect(proxied.port, header):
        eventually(lambda: "is not in net.trusted_proxies" in caplog.text)
    assert guest_over_http(connect(ports_of(proxied)["http"], header)) == 400


@pytest.mark.parametrize("header", [b"", b"PROXY UNKNOWN\r\n", block("127.0.0.1", command=0x20)])
def test_a_proxy_that_names_nobody_is_served_but_is_not_local(proxied, header):
    assert not guest_over_amqp(connect(proxied.port, header, SOURCE))
    assert guest_over_http(connect(ports_of(proxied)["http"], header, SOURCE)) == 401


def test_the_loopback_of_another_machines_proxy_is_not_local(proxied, monkeypatch):
    monkeypatch.setattr(listener, "is_loopback", lambda host: host != SOURCE)
    assert not guest_over_amqp(connect(proxied.port, line("127.0.0.1"), SOURCE))
    assert guest_over_http(connect(ports_of(proxied)["http"], line("127.0.0.1"), SOURCE)) == 401


def test_only_one_header_counts(proxied, caplog):
    with connect(proxied.port, line("192.0.2.7") + line("127.0.0.1"), SOURCE):
        eventually(lambda: "192.0.2.7:4321" in caplog.text and "trusted_proxies" in caplog.text)


@pytest.mark.parametrize("port", ["main", "http"])
def test_a_header_that_never_ends_is_given_up(port):
    with parleymq.Router(trusted_proxy=SOURCE, extra_port=[0], net_handshake_ms=100) as router:
        for start in (b"PRO", b"PROXY TCP4 ", SIGNATURE + b"\x21\x11\xff\xff"):
            opened = connect(ports_of(router)[port], start, SOURCE)
            with opened, contextlib.suppress(ConnectionResetError):
                assert opened.recv(1) == b""


def read(pieces):
    """Return the client that the pieces name, and what is left in the socket."""

    async def run(here, there):
        reading = asyncio.create_task(read_client(here))
        for piece in pieces:
            there.sendall(piece)
            for _ in range(3):
                await asyncio.sleep(0)
        there.close()
        return await reading, here.recv(1000)

    here, there = socket.socketpair()
    with here, there:
        here.setblocking(False)
        return asyncio.run(run(here, there))


@pytest.mark.parametrize(
    ("header", "client"),
    [
        (line("192.0.2.7", 65535), ("192.0.2.7", 65535)),
        (line("2001:DB8:0::7"), ("2001:db8::7", 4321)),
        (line("::ffff:192.0.2.7"), ("192.0.2.7", 4321)),
        (b"PROXY UNKNOWN " + b"f" * 91 + b"\r\n", None),
        (block("192.0.2.7", more=b"\xea\x03\xe8" + b"\n" * 1000), ("192.0.2.7", 4321)),
        (block("2001:db8::7"), ("2001:db8::7", 4321)),
        (SIGNATURE + b"\x20\0\0\0", None),
        (SIGNATURE + b"\x21\x31\0\xd8" + bytes(216), None),
        (b"", None),
    ],
)
def test_exactly_the_header_is_taken_however_it_is_split(header, client):
    chance, data = random.Random(19), header + b"POST / HTTP/1.1\r\n"
    for _ in range(10):
        cuts = sorted(chance.sample(range(1, len(data)), 4))
        pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert read(pieces) == (client, b"POST / HTTP/1.1\r\n")


@pytest.mark.parametrize(
    "header",
    [
        line("192.0.2.7")[:-2] + b"\n",
        line("192.0.2.7")[:-1],
        line("192.0.2.7", 65536),
        line("192.0.2.256"),
        line("fe80::1%\x1b[2J"),
        line("192.0.2.7").replace(b"TCP4", b"TCP6"),
        line("192.0.2.7").replace(b"192", b"\xff"),
        b"PROXY UNKNOWN " + b"f" * 92 + b"\r\n",
        block("192.0.2.7")[:-1],
        block("192.0.2.7", command=0x31),
        SIGNATURE + b"\x21\x11\0\x04abcd",
        SIGNATURE + b"\x21\x41\0\0",
    ],
)
def test_a_bad_header_is_refused(header):
    with pytest.raises(BadHeader):
        read([header])


def test_a_listed_network_covers_ipv4_clients_of_a_dual_stack_port():
    proxies = TrustedProxies(["10.0.0.0/8", "fd00::/8"])
    assert all(map(proxies.include, ("10.1.2.3", "::ffff:10.1.2.3", "fd00::1")))
    assert not any(map(proxies.include, ("11.0.0.1", "::1")))


@pytest.mark.parametrize("given", ["balancer.example", "10.0.0.1/8", ""])
def test_what_is_no_network_is_refused(given):
    with pytest.raises(StartError, match=r"net\.trusted_proxies cannot be used"):
        parleymq.Router(trusted_proxy=[given]).start()
