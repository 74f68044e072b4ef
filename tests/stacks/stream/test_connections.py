import ssl
import time

import pytest
import trustme

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.stream.engine import handshake, single_active
from parleymq.stacks.stream.engine.codec import encode
from parleymq.stacks.stream.engine.codes import Code
from testbed import stream
from testbed.captures import names, trace_of
from testbed.proxy import DOWN, UP
from testbed.stream import FIRST, SINGLE, StreamPeer, entry, publish_frame
from tests.support.issuer import EVERY_RIGHT, running_issuer


def ends(peer):
    while peer.read():
        pass
    return True


def test_the_server_tells_a_version_at_which_clients_use_every_feature(peer):
    assert (peer.server["product"], peer.server["version"]) == ("ParleyMQ", "4.3.0")
    versions = peer.ok("exchange_command_versions")["commands"]
    assert versions == [(key, 1, 2 if key in (2, 8) else 1) for key in range(1, 32)]


@pytest.mark.parametrize(
    ("login", "code"),
    [
        ({"password": "wrong"}, Code.AUTHENTICATION_FAILURE),
        ({"mechanism": "GSSAPI"}, Code.SASL_MECHANISM_NOT_SUPPORTED),
    ],
)
def test_a_refused_login_ends_the_connection(router, login, code):
    with StreamPeer(router.port) as peer:
        assert peer.log_in(**login) is code
        assert ends(peer)


def test_a_malformed_plain_response_is_a_sasl_error(router):
    with StreamPeer(router.port) as peer:
        assert peer.code("sasl_authenticate", mechanism="PLAIN", response=b"?") is Code.SASL_ERROR


def test_a_refusal_is_delayed_and_nothing_is_read_meanwhile(monkeypatch, router):
    monkeypatch.setattr(handshake, "REFUSAL_DELAY_MS", 300)
    with StreamPeer(router.port) as peer:
        began = time.monotonic()
        for secret in (b"wrong", b"guest"):
            peer.send("sasl_authenticate", mechanism="PLAIN", response=b"\0guest\0" + secret)
        assert ends(peer) and time.monotonic() - began > 0.25
        codes = [each["code"] for each in peer.heard["sasl_authenticate_response"]]
        assert codes == [Code.AUTHENTICATION_FAILURE]


def test_a_missing_vhost_is_refused(router):
    with StreamPeer(router.port) as peer:
        peer.log_in()
        assert peer.open("missing") == Code.VIRTUAL_HOST_ACCESS_FAILURE


@pytest.mark.parametrize("command", ["create", "open", "tune", "publish"])
def test_nothing_works_before_the_login(router, command):
    with StreamPeer(router.port) as peer:
        peer.send(command, stream="early", vhost="/")
        assert ends(peer) and not any(peer.heard.values())


@pytest.mark.parametrize(
    ("login", "code"),
    [
        ({"password": "wrong"}, Code.AUTHENTICATION_FAILURE),
        ({"user": "other"}, Code.SASL_CANNOT_CHANGE_USERNAME),
        ({"mechanism": "ANONYMOUS"}, Code.SASL_CANNOT_CHANGE_MECHANISM),
    ],
)
def test_a_wrong_renewal_ends_the_connection(peer, login, code):
    assert peer.log_in() is Code.OK
    assert peer.log_in(**login) is code
    assert ends(peer)


def test_a_token_with_fewer_rights_ends_what_it_does_not_allow():
    with (
        running_issuer() as issuer,
        parleymq.Router(issuer.config()) as router,
        stream.connect(router.port, "", issuer.token(EVERY_RIGHT)) as peer,
    ):
        for number, name in enumerate(("written", "read", "kept")):
            peer.ok("create", stream=name)
            command = "subscribe" if name == "read" else "declare_publisher"
            peer.ok(command, stream=name, publisher=number)
        assert peer.log_in("", issuer.token("mq.write:*/kept/*")) is Code.OK
        assert {peer.expect("metadata_update")["stream"] for _ in range(2)} == {"written", "read"}
        peer.publish([b"a"], publisher=2)
        peer.socket.sendall(publish_frame(0, [entry(b"a")]))
        assert peer.refused() == [(1, Code.PUBLISHER_DOES_NOT_EXIST)]


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (b"\0\0\0\4\0\x63\0\1", Code.UNKNOWN_FRAME),
        (b"\0\0\0\0", Code.UNKNOWN_FRAME),
        (b"\0\0\0\6\0\x0d\0\1\0\0", Code.UNKNOWN_FRAME),
        (encode("deliver", {}), Code.UNKNOWN_FRAME),
        (encode("publish", {"count": 2**32 - 1, "messages": bytes(20)}), Code.UNKNOWN_FRAME),
        (encode("publish", {"count": 0, "messages": bytes(20)}), Code.UNKNOWN_FRAME),
        (encode("metadata", {"streams": [""] * 10_001}), Code.PRECONDITION_FAILED),
        (publish_frame(0, [entry(bytes(2**24))]), Code.FRAME_TOO_LARGE),
        (encode("metadata", {"streams": ["x" * 200] * 6000}), Code.FRAME_TOO_LARGE),
    ],
    ids=range(9),
)
def test_a_bad_frame_is_answered_with_a_close(peer, name, frame, code):
    peer.socket.sendall(frame)
    assert peer.expect("close")["code"] == code
    peer.send("close_response", correlation=1, code=1)
    assert ends(peer)


def test_what_was_stored_is_confirmed_before_a_close(peer, name):
    peer.socket.sendall(publish_frame(0, [entry(b"a")]) + encode("deliver", {}))
    peer.expect("close")
    assert len(peer.heard["publish_confirm"]) == 1


def test_confirms_keep_to_a_small_frame_size(connect, name):
    peer = connect(frame_max=100)
    peer.ok("declare_publisher", stream=name)
    peer.socket.sendall(publish_frame(0, [entry(b"")]) * 50)
    confirmed = 0
    while confirmed < 50:
        count = peer.expect("publish_confirm")["count"]
        assert 13 + 8 * count <= 100
        confirmed += count


def test_heartbeats_are_sent_and_silence_ends_the_connection(connect):
    peer = connect(heartbeat=1)
    assert ends(peer) and peer.heard["heartbeat"]


def test_a_consumer_that_does_not_answer_is_closed(monkeypatch, connect, name):
    mute, waiting = connect(), connect()
    monkeypatch.setattr(single_active, "ANSWER_MS", 50)
    mute.ok("subscribe", stream=name, properties=SINGLE)
    waiting.ok("subscribe", stream=name, properties=SINGLE)
    assert ends(mute)
    assert waiting.expect("consumer_update")["active"]


def test_the_advertised_address_can_be_set():
    settings = {"stream_advertised_host": "mq.example", "stream_advertised_port": 5552}
    with parleymq.Router(**settings) as router, stream.connect(router.port) as peer:
        advertised = {"advertised_host": "mq.example", "advertised_port": "5552"}
        assert peer.opened["properties"] == advertised


def test_over_tls_the_advertised_host_is_one_of_the_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    certificate = authority.issue_cert("*.example", "localhost")
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert.pem")
    with (
        parleymq.Router(net_tls_certificate=tmp_path / "cert.pem") as router,
        stream.connect(router.port, tls=context) as peer,
    ):
        assert peer.opened["properties"]["advertised_host"] == "localhost"


def test_operators_see_the_connection(router, peer):
    with Admin(router.url) as admin:
        [use] = [each for each in admin.versions() if each.family == "stream"]
        assert use.version == 1 and use.in_use >= 1


def test_a_connection_that_an_operator_closes_ends_without_an_answer(router, peer):
    with Admin(router.url) as admin:
        admin.run("/connections/{}:{}".format(*peer.socket.getsockname()), "close")
    peer.expect("close")
    # A router that was still reading would answer this.
    peer.send("close", correlation=7, code=Code.OK)
    assert ends(peer) and not peer.heard["close_response"]


def test_the_trace_viewer_decodes_a_conversation_and_hides_its_password():
    trace = trace_of(
        [
            (UP, encode("peer_properties", {"properties": {"product": "p"}})),
            (UP, encode("sasl_authenticate", {"mechanism": "PLAIN", "response": b"\0u\0hunter2"})),
            (UP, publish_frame(3, [entry(b"a"), entry(b"b")], 5, [b"red", b"blue"])),
            (DOWN, encode("publish_confirm", {"publisher": 3, "count": 1, "ids": (5).to_bytes(8)})),
            (UP, encode("subscribe", {"stream": "s", "start": FIRST})),
            (DOWN, encode("deliver", {"offset": 9, "data": entry(b"a")}, 2)),
            (DOWN, encode("close", {"code": Code.FRAME_TOO_LARGE, "reason": "why"})),
        ]
    )
    fields = dict(zip(names(trace.frames), (each["fields"] for each in trace.frames), strict=True))
    assert (fields["publish"]["ids"], fields["publish-confirm"]["ids"]) == ([5, 6], [5])
    assert (fields["subscribe"]["start"], fields["deliver"]["offset"]) == ("first", 9)
    assert "frame-too-large why" in str(trace.findings)
    assert not trace.reveals("hunter2")


def test_a_setting_names_the_product():
    with (
        parleymq.Router(stream_product="RabbitMQ") as router,
        stream.StreamPeer(router.port) as peer,
    ):
        assert peer.server["product"] == "RabbitMQ"
