"""CONNECT, logins, keep alive and DISCONNECT."""

import ssl

import pytest
import trustme

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.kit.scram import ScramCaller
from testbed.mqtt import AUTH, CONNACK, PINGRESP, PUBACK, MqttClient, pack_properties, packet
from tests.support.issuer import running_issuer
from tests.support.mqtt import EVERY_VERSION

SCRAM = "SCRAM-SHA-256"
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


def with_users(*names, **sections):
    rights = {"/": EVERYTHING, "shop": EVERYTHING}
    users = [{"name": name, "password": "secret", "permissions": rights} for name in names]
    return {"auth": {"users": users}, "queues": {"vhosts": ["shop"]}} | sections


@pytest.fixture(scope="module")
def guarded():
    with parleymq.Router(with_users("ann", "bob")) as router:
        yield router


def send_auth(client, reason, data):
    client.send(packet(AUTH, bytes([reason]) + pack_properties(method=SCRAM, data=data)))


@EVERY_VERSION
def test_each_version_is_a_stack_and_a_client_without_a_name_is_guest(router, dial, version):
    assert dial(router, "sensor", version).connack.reason == 0
    with Admin(router.url) as admin:
        [row] = [row for row in admin.list("/connections") if row["stack"].startswith("mqtt")]
    assert (row["stack"], row["user"]) == (f"mqtt {version}", "guest")


@EVERY_VERSION
def test_packets_may_come_in_single_bytes_and_before_connack(router, version):
    with MqttClient(router.port, version) as client:
        data = client.connect_packet("a", clean=False, user="guest", password="guest")
        for byte in data + client.publish_packet("t", bytes(200), 1) + b"\xc0\0":
            client.send(bytes([byte]))
        assert [client.read().kind for _ in range(3)] == [CONNACK, PUBACK, PINGRESP]


@pytest.mark.parametrize("level", [2, 6, 0x84])
def test_an_unknown_level_is_told_so(router, level):
    with MqttClient(router.port, 311) as client:
        client.send(client.connect_packet("a").replace(b"MQTT\4", b"MQTT" + bytes([level])))
        assert client.ending() == 1


def test_a_retired_version_is_refused_and_the_others_go_on(router, dial):
    with Admin(router.url) as admin:
        admin.retire("mqtt", 310)
    assert [dial(router, version=each).connack.reason for each in (310, 311, 500)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("version", "clean", "reason"),
    [(310, True, 2), (311, True, 0), (311, False, 2), (500, False, 0)],
)
def test_an_empty_client_identifier(router, dial, version, clean, reason):
    assert dial(router, "", version, clean=clean).connack.reason == reason


def test_an_assigned_identifier_finds_its_session_again(router, dial):
    assigned = dial(router, "", persistent=True).connack.properties["assigned_client_id"]
    assert dial(router, assigned, persistent=True).connack.present


@pytest.mark.parametrize(("version", "wrong", "nameless"), [(311, 4, 5), (500, 0x86, 0x87)])
def test_logins_are_checked(guarded, dial, version, wrong, nameless):
    def reason(**login):
        return dial(guarded, version=version, **login).connack.reason

    assert reason(user="ann", password="secret") == 0
    assert reason(user="ann", password="wrong") == reason(user="ann") == wrong
    assert reason() == reason(user="nowhere:ann", password="secret") == nameless


def test_a_user_name_may_name_the_virtual_host(guarded, dial):
    here, there = (dial(guarded, user=name, password="secret") for name in ("ann", "shop:ann"))
    there.subscribe("t")
    here.publish("t", b"here", 1)
    there.publish("t", b"there", 1)
    assert there.receive().payload == b"there"


def test_scram_logs_in_and_again_but_only_as_the_same_user(guarded):
    def finish(client, caller, kind):
        challenge = client.expect(AUTH)
        assert (challenge.reason, challenge.properties["method"]) == (0x18, SCRAM)
        send_auth(client, 0x18, caller.respond(challenge.properties["data"]))
        if kind is not None:
            outcome = client.expect(kind)
            assert outcome.reason == 0
            caller.verify(outcome.properties["data"])

    with MqttClient(guarded.port) as client:
        first, again, other = (ScramCaller(name, "secret") for name in ("ann", "ann", "bob"))
        client.send(client.connect_packet("a", method=SCRAM, data=first.opening))
        finish(client, first, CONNACK)
        send_auth(client, 0x19, again.opening)
        finish(client, again, AUTH)
        assert client.subscribe("t") == [2]
        send_auth(client, 0x19, other.opening)
        finish(client, other, None)
        assert client.ending() == 0x87


def test_an_unknown_method_and_an_auth_without_one_are_refused(router, dial):
    assert dial(router, method="MAGIC").connack.reason == 0x8C
    client = dial(router)
    send_auth(client, 0x19, b"")
    assert client.ending() == 0x82


def test_a_token_is_a_password_and_its_end_ends_the_connection(dial):
    with running_issuer() as issuer, parleymq.Router(issuer.config()) as router:
        watcher = dial(router, version=311, user="any", password=issuer.token())
        watcher.subscribe("gone")
        will = {"topic": "gone", "payload": b"expired"}
        client = dial(router, password=issuer.token(seconds=3), will=will)
        assert client.connack.reason == 0
        assert client.ending() == 0x98
        assert watcher.receive().payload == b"expired"


def test_a_certificate_logs_in_the_user_that_it_names(tmp_path, dial):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    own = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    own.write_to_path(tmp_path / "router.pem")
    authority.configure_trust(context)
    authority.issue_cert("ann.example", common_name="ann").configure_cert(context)
    net = {"tls_certificate": f"{tmp_path}/router.pem", "tls_client_ca": f"{tmp_path}/ca.pem"}
    with parleymq.Router(with_users("ann", "bob", net=net)) as router:
        assert dial(router, tls=context).connack.reason == 0
        assert dial(router, tls=context, user="bob").connack.reason == 0x86


def test_silence_ends_a_connection(router, dial):
    assert dial(router, keep_alive=1).ending() == 0x8D


def test_the_routers_limits_are_told(dial):
    settings = {"max_session_expiry_seconds": 90, "receive_maximum": 7}
    with parleymq.Router({"mqtt": settings}) as router:
        assert dial(router, persistent=True, keep_alive=61).connack.properties == {
            "receive_maximum": 7,
            "alias_maximum": 64,
            "maximum_packet_size": 64 * 2**20,
            "session_expiry": 90,
            "server_keep_alive": 60,
        }
