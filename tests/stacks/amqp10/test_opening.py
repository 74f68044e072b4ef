"""Headers, SASL, open and idle timeouts."""

import ssl

import pytest
import trustme

import parleymq
from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.kit.scram import ScramCaller
from parleymq.stacks.model.formats.amqp10.values import Symbol
from testbed.amqp10 import ACCEPTED, AMQP, SASL, Socket, condition, frame, framed, message


def offered(bare):
    bare.write(SASL)
    assert bare.read() == SASL
    return bare.expect("sasl-mechanisms")["sasl_server_mechanisms"]


def test_the_whole_handshake_may_be_pipelined(bare):
    login = frame("sasl-init", mechanism="PLAIN", initial_response=b"\0guest\0guest")
    bare.write(SASL + login + AMQP + frame("open", container_id="c") + frame("close"))
    seen = [getattr(found, "name", found) for found in iter(bare.read, None)]
    assert seen == [SASL, "sasl-mechanisms", "sasl-outcome", AMQP, "open", "close"]


def test_nothing_that_is_pipelined_behind_a_failed_login_is_read(bare):
    login = frame("sasl-init", mechanism="PLAIN", initial_response=b"\0guest\0wrong")
    bare.write(SASL + login + AMQP + frame("open", container_id="c"))
    *_, outcome = iter(bare.read, None)
    assert (outcome.name, outcome["code"]) == ("sasl-outcome", 1)


def test_scram_proves_both_ends_even_without_an_initial_response(bare):
    caller = ScramCaller("guest", "guest")
    assert "SCRAM-SHA-256" in offered(bare)
    bare.send("sasl-init", mechanism="SCRAM-SHA-256")
    assert bare.expect("sasl-challenge")["challenge"] == b""
    bare.send("sasl-response", response=caller.opening)
    bare.send("sasl-response", response=caller.respond(bare.expect("sasl-challenge")["challenge"]))
    outcome = bare.expect("sasl-outcome")
    caller.verify(outcome["additional_data"])
    assert outcome["code"] == 0


def test_where_guest_is_not_let_in_nobody_is_without_credentials(connect):
    with parleymq.Router(admin_password="secret") as router:
        for mechanism in ("ANONYMOUS", "EXTERNAL"):
            bare = connect(router.port, Socket)
            assert mechanism not in offered(bare)
            bare.send("sasl-init", mechanism=mechanism)
            assert (bare.expect("sasl-outcome")["code"], bare.read()) == (1, None)
        bare = connect(router.port, Socket)
        bare.write(AMQP + frame("open", container_id="c"))
        assert (bare.read(), bare.read()) == (SASL, None)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"hostname": "vhost:missing"}, "amqp:not-found"),
        ({"max_frame_size": 511}, "amqp:invalid-field"),
        ({"idle_time_out": 5}, "amqp:invalid-field"),
    ],
)
def test_a_refused_open_is_answered_and_then_closed(bare, fields, expected):
    bare.write(AMQP + frame("open", container_id="c", **fields))
    _, opened, closed = iter(bare.read, None)
    assert opened["properties"]["amqp:connection-establishment-failed"]
    assert condition(closed) == expected


def test_a_client_certificate_logs_in_with_sasl_or_without(connect, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    served = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    served.write_to_path(tmp_path / "router.pem")
    authority.configure_trust(context)
    authority.issue_cert("admin", common_name="admin").configure_cert(context)
    net = {"tls_certificate": f"{tmp_path}/router.pem", "tls_client_ca": f"{tmp_path}/ca.pem"}
    with parleymq.Router({"net": net}, admin_password="secret") as router:
        bare = connect(router.port, Socket, tls=context)
        assert "EXTERNAL" in offered(bare)
        bare.send("sasl-init", mechanism="EXTERNAL")
        assert bare.expect("sasl-outcome")["code"] == 0
        connect(router.port, tls=context).fill("q", b"x")


def test_the_router_beats_for_a_client_that_asks(connect):
    peer = connect(idle_time_out=200)
    assert [peer.read(), peer.read()] == ["beat", "beat"]


def test_a_silent_client_loses_its_connection_and_its_messages(connect):
    with parleymq.Router({"net": {"heartbeat_ms": 500}}) as router:
        silent = connect(router.port)
        assert silent.opened["idle_time_out"] == 500
        silent.fill("q", b"held")
        silent.drain(silent.receiver("q"))
        *_, last = iter(silent.read, None)
        assert (last.name, condition(last)) == ("close", "amqp:resource-limit-exceeded")
        assert connect(router.port).bodies("q") == [b"held"]


def test_an_empty_sasl_frame_ends_the_connection(bare):
    offered(bare)
    bare.write(framed(b"", kind=1))
    assert bare.read() is None


def test_open_must_come_on_channel_0(bare):
    bare.write(AMQP + frame("open", channel=1, container_id="c"))
    *_, closed = iter(bare.read, None)
    assert condition(closed) == "amqp:connection:framing-error"


@pytest.mark.parametrize(("asked", "told"), [(b"AMQP\2\1\0\0", SASL), (b"AMQP\0\1\1\0", AMQP)])
def test_an_unserved_header_is_answered_with_the_nearest(bare, asked, told):
    bare.write(asked)
    assert (bare.read(), bare.read()) == (told, None)


@pytest.mark.parametrize(
    ("opening", "version"),
    [
        ({"properties": {"product": "RabbitMQ", "platform": "Java"}}, "4.2.0"),
        ({"properties": {"connection_name": "peer"}, "hostname": "vhost:/"}, "4.2.0"),
        ({"properties": {"product": "QpidJMS"}, "hostname": "vhost:/"}, VERSION),
        ({"hostname": "vhost:/"}, VERSION),
    ],
)
def test_only_rabbitmqs_own_clients_are_told_its_version(connect, opening, version):
    told = connect(**opening).opened["properties"]
    assert (told["product"], told["version"]) == ("ParleyMQ", version)


def test_a_stopping_router_says_so(connect):
    with parleymq.Router() as router:
        peer = connect(router.port)
    assert condition(peer.expect("close")) == "amqp:connection:forced"


@pytest.mark.parametrize("properties", [None, {"product": "other"}])
def test_as_rabbitmq_it_gives_no_close_to_a_client_that_would_dial_again(properties):
    """RabbitMQ's Python client sends no properties, and reconnects after every close."""
    with parleymq.Router(amqp_product="RabbitMQ") as router, (bare := Socket(router.port)).socket:
        bare.write(
            AMQP + frame("open", container_id="c", hostname="vhost:no", properties=properties)
        )
        assert len(list(iter(bare.read, None))) == (3 if properties else 1)


def test_a_volatile_queue_has_the_address_of_direct_reply_to(connect):
    asking, replying = connect(), connect()
    source = {"dynamic": True, "capabilities": [Symbol("rabbitmq:volatile-queue")]}
    link = asking.attach(True, None, source)
    address = link["source"]["address"]
    assert address.startswith("/queues/amq.rabbitmq.reply-to.")
    assert replying.publish(replying.attach(False, address)["handle"], message(b"pong")) == ACCEPTED
    assert len(asking.drain(link["handle"])) == 1
