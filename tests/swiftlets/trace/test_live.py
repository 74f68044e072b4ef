import ssl
from pathlib import Path

import pytest
import trustme

import parleymq
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.trace import recording
from testbed import amqp091, amqp10
from testbed.captures import HELLOS, PASSWORD, Trace, add_users, hello_native, hello_pika, names
from testbed.managing import admin_command, admin_json, url_of
from testbed.waiting import eventually
from tests.support.networks import Network, take


def stopped(router):
    """The trace `t` as the tool shows it, and its file."""
    shown = admin_json(router, "stop /traces/t; show /traces/t")[-1]
    return shown, Path(shown["file"])


def taps(router):
    return router.call(lambda k: [tap for c in k.get(NetSwiftlet).connections for tap in c.taps])


def test_one_users_connections_are_recorded_whole_and_without_the_password(router):
    root = add_users(router)
    admin_json(root, "new /traces/t user=ann")
    for hello in HELLOS:
        hello(router.port, f"ann:{PASSWORD}")
        hello(router.port, f"root:{PASSWORD}", "someone else's")
    shown, file = stopped(root)
    recorded = file.read_bytes()
    assert (shown["connections"], shown["size"]) == (len(HELLOS), len(recorded))
    assert file.stat().st_mode & 0o777 == 0o600
    assert not any(text in recorded for text in (PASSWORD.encode(), b"else's", b",r=", b",p="))
    trace = Trace(recorded)
    assert {"sasl-init", "transfer", "basic.ack", "hello", "deliver"} <= set(names(trace.frames))
    assert not trace.marks + trace.findings + trace.notes


def test_connections_that_are_already_open_are_joined_inside_tls(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "key")
    with parleymq.Router(net_tls_certificate=tmp_path / "key") as router:
        peer = amqp10.Peer(router.port, tls=ssl.create_default_context(cafile=tmp_path / "ca.pem"))
        with parleymq.connect(f"smqps://127.0.0.1:{router.port}?ca_file={tmp_path}/ca.pem") as ours:
            admin_json(router, "new /traces/t user=guest")
            peer.fill("q", b"inside TLS")
            ours.session().consumer("q").receive(30).ack()
        peer.drop()
        trace = Trace(stopped(router)[1].read_bytes())
    assert trace.named("transfer")[0]["fields"]["data"] == "inside TLS"
    assert trace.named("deliver")[0]["fields"]["messages"][0]["body"] == "inside TLS"


def test_a_login_that_does_not_decode_is_not_recorded(router):
    admin_json(router, "new /traces/t stack=amqp10")
    peer = amqp10.Socket(router.port)
    peer.write(amqp10.SASL + amqp10.framed(b"\0\x53\x41\xff" + PASSWORD.encode(), kind=1))
    while peer.read():
        pass
    peer.drop()
    recorded = stopped(router)[1].read_bytes()
    assert PASSWORD.encode() not in recorded
    assert "sasl-mechanisms" in names(Trace(recorded).frames)


def test_one_connection_is_chosen_and_let_go_when_the_file_is_full(router):
    with amqp091.connect(router.port) as chosen, amqp091.connect(router.port):
        assert not taps(router)
        name = f"127.0.0.1:{chosen.socket.getsockname()[1]}"
        admin_json(router, f"new /traces/t connection={name} max_bytes=4000")
        assert len(taps(router)) == 1
        chosen.queue()
        chosen.fill(*[bytes(500)] * 20)
        eventually(lambda: not taps(router))
        shown, file = stopped(router)
        assert len(chosen.drain()) == 20
    assert shown["state"] == "full"
    assert 3000 < file.stat().st_size <= 4000
    assert Trace(file.read_bytes()).named("basic.publish")


def test_a_trace_outlives_the_router_until_it_is_deleted(tmp_path):
    with parleymq.Router(data=tmp_path) as router:
        admin_json(router, "new /traces/t stack=amqp091")
        hello_pika(router.port)
        hello_native(router.port)
    with parleymq.Router(data=tmp_path) as router:
        shown, file = stopped(router)
        assert shown["state"] == "stopped"
        assert {frame["stack"] for frame in Trace(file.read_bytes()).frames} == {"amqp091 91"}
        admin_json(router, "delete /traces/t")
    assert not file.exists()


def test_only_administrators_can_use_it(router):
    admin_json(add_users(router), "new /traces/t stack=amqp10")
    for command in ("new /traces/u", "lc /traces", "stop /traces/t", "delete /traces/t"):
        done = admin_command(url_of(router, "ann", PASSWORD), "-c", command)
        assert done.returncode == 1
        assert b"administrator" in done.stderr or b"no command 'stop'" in done.stderr


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("'/traces/a b'", b"letters"),
        ("/traces/t max_bytes=1", b"max_bytes"),
        ("/traces/t stack=x", b"no stack"),
    ],
)
def test_a_bad_choice_is_named(router, given, cause):
    assert cause in admin_command(router, "-c", f"new {given}").stderr


def test_a_link_that_the_router_dialled_is_recorded_without_the_logins_it_relays(tmp_path):
    with Network(tmp_path) as network:
        network.chain(far=0, near=0)
        near = network.routers["near"]
        admin_json(near, "new /traces/t stack=smqpr; sr far; new /queues/q")
        network.session("near").producer("q@far").send("over the link")
        assert take(network.session("far").consumer("q"), 1) == ["over the link"]
        recorded = stopped(near)[1].read_bytes()
    trace = Trace(recorded)
    (transfer,) = [each for each in trace.named("transfer") if "over the link" in str(each)]
    assert transfer["sender"] == "client"
    assert trace.named("datagram")
    assert b",r=" not in recorded
    assert not trace.marks


def test_clients_do_not_wait_for_decoding_but_stop_does(router, monkeypatch):
    monkeypatch.setattr(recording.Recording, "_write_slice", lambda self: None)
    admin_json(router, "new /traces/t stack=amqp091")
    with amqp091.connect(router.port) as client:
        client.queue()
        client.fill(*[b"body"] * 300)
    assert admin_json(router, "show /traces/t")[-1]["size"] == 0
    monkeypatch.undo()
    assert len(Trace(stopped(router)[1].read_bytes()).named("basic.publish")) == 300


def test_a_trace_that_falls_too_far_behind_ends_with_a_whole_file(router, monkeypatch):
    monkeypatch.setattr(recording, "MAX_BACKLOG_BYTES", 50_000)
    monkeypatch.setattr(recording, "_PAUSE_MS", 1000)
    admin_json(router, "new /traces/t stack=amqp091")
    with amqp091.connect(router.port) as client:
        client.queue()
        client.fill(*[bytes(10_000)] * 50)
        assert not taps(router)
    shown, file = stopped(router)
    assert shown["state"] == "full"
    trace = Trace(file.read_bytes())
    assert trace.named("content-body")
    assert not trace.marks
