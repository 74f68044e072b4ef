"""Logins, tuning, heartbeats, permissions and back-pressure."""

import ssl

import pika
import pytest
import trustme
from pika.spec import Channel, Connection, Queue

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed import amqp091
from testbed.amqp091 import Peer, refusal_of

EVERYTHING = dict.fromkeys(("configure", "write", "read"), ".*")
LOGIN, PASSWORD = b"\5LOGINS\0\0\0\5guest", b"\x08PASSWORDS\0\0\0\5guest"


@pytest.fixture
def greeted(broker):
    with Peer(broker.port).greet() as peer:
        yield peer


def test_amqplain(greeted):
    assert greeted.log_in("AMQPLAIN", LOGIN + PASSWORD).open().queue("", exclusive=True)


@pytest.mark.parametrize(
    ("mechanism", "response"),
    [
        ("AMQPLAIN", LOGIN),
        ("AMQPLAIN", PASSWORD),
        ("AMQPLAIN", b"\xff"),
        ("PLAIN", b"\0guest\0wrong"),
        ("PLAIN", b"\xff"),
        ("EXTERNAL", b""),
        ("OTHER", b""),
    ],
)
def test_a_bad_login_is_refused(router, mechanism, response):
    with Peer(router.port).greet() as peer:
        assert refusal_of(peer.log_in, mechanism, response) == ("connection", 403)


def test_an_old_client_is_refused_by_hanging_up(router):
    with Peer(router.port).greet() as peer, pytest.raises(EOFError):
        peer.log_in(response=b"\0guest\0wrong", capabilities=())


def test_nothing_works_before_the_login(router):
    with Peer(router.port).greet() as peer:
        assert refusal_of(peer.call, Connection.Open("/"), 0) == ("connection", 503)
    with Peer(router.port).greet() as peer:
        assert refusal_of(peer.call, Channel.Open()) == ("connection", 504)


@pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")
def test_external_takes_the_name_in_the_certificate(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "s")
    context = ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("client", common_name="ann").configure_cert(context)
    config = {
        "net": {"tls_certificate": f"{tmp_path}/s", "tls_client_ca": f"{tmp_path}/ca.pem"},
        "auth": {
            "users": [{"name": "ann", "password": "unused", "permissions": {"/": EVERYTHING}}]
        },
    }
    with parleymq.Router(config) as router:
        parameters = pika.ConnectionParameters(
            "127.0.0.1",
            router.port,
            credentials=pika.credentials.ExternalCredentials(),
            ssl_options=pika.SSLOptions(context, "localhost"),
        )
        with pika.BlockingConnection(parameters) as connection:
            channel = connection.channel()
            channel.queue_declare("q")
            channel.basic_publish("", "q", b"", pika.BasicProperties(user_id="ann"))
            assert channel.basic_get("q")[1].user_id == "ann"


def test_a_missing_virtual_host(greeted):
    assert refusal_of(greeted.log_in().open, "missing") == ("connection", 530)


@pytest.mark.parametrize("frame_max", [100, 2**20])
def test_a_frame_size_out_of_bounds(router, frame_max):
    assert refusal_of(amqp091.connect, router.port, frame_max=frame_max) == ("connection", 530)


def test_the_agreed_limit_counts_channels_whatever_their_numbers(broker):
    with amqp091.connect(broker.port, channel_max=2) as peer:
        peer.call(Channel.Open(), 65535)
        assert refusal_of(peer.call, Channel.Open(), 3) == ("connection", 530)


def test_the_product_is_honest_and_settable(ours):
    assert ours.start.server_properties["product"] == "ParleyMQ"
    config = {"amqp": {"product": "RabbitMQ", "product_version": "4.2.0"}}
    with parleymq.Router(config) as router, Peer(router.port).greet() as peer:
        assert (
            peer.start.server_properties.items()
            >= {"product": "RabbitMQ", "version": "4.2.0"}.items()
        )


def test_a_silent_client_gets_heartbeats_and_is_then_dropped(ours, router):
    with amqp091.connect(router.port, heartbeat=1) as silent:
        silent.queue(exclusive=True)
        with pytest.raises((EOFError, ConnectionError)):
            silent.read()
        assert silent.heartbeats >= 2
    assert not ours.exists()


def test_a_router_that_stops_says_so():
    with parleymq.Router() as router:
        peer = amqp091.connect(router.port)
    with peer:
        assert refusal_of(peer.read) == ("connection", 320)


def test_permissions_and_virtual_hosts():
    own = dict.fromkeys(EVERYTHING, "^ann")
    users = [{"name": "ann", "password": "secret", "permissions": {"team": own}}]
    with parleymq.Router({"queues": {"vhosts": ["team"]}, "auth": {"users": users}}) as router:
        with Peer(router.port).greet().log_in(response=b"\0ann\0secret") as peer:
            assert refusal_of(peer.open, "/") == ("connection", 530)
        with Peer(router.port).greet().log_in(response=b"\0ann\0secret").open("team") as peer:
            peer.bind(peer.queue("ann.q"), peer.exchange("ann.x"))
            peer.publish(b"1", "", "ann.x")
            assert peer.take("ann.q").body == b"1"
            for action in (
                lambda: peer.queue("bob.q"),
                lambda: peer.queue("ann.2", {"x-dead-letter-exchange": "amq.direct"}),
                lambda: peer.exchange("ann.2", arguments={"alternate-exchange": "amq.direct"}),
                lambda: peer.bind("ann.q", "amq.topic"),
                lambda: peer.get("bob.q"),
                lambda: peer.call(Queue.Delete(queue="bob.q")),
                lambda: (peer.publish(exchange="amq.topic"), peer.sync()),
                lambda: (peer.publish(key="bob.q"), peer.sync()),
                lambda: (peer.publish(key="ann.q", headers={"CC": ["bob.q"]}), peer.sync()),
            ):
                assert refusal_of(action) == ("channel", 403)


def press(router, reason):
    router.call(lambda kernel: [f(reason) for f in kernel.get(StoreSwiftlet).pressure_listeners])


def test_a_blocked_publisher_can_be_closed(ours, router):
    press(router, "the disk is nearly full")
    ours.publish(b"held back")
    ours.next(Connection.Blocked)
    with Admin(router.url) as admin:
        (row,) = [row for row in admin.list("/connections") if "amqp091" in row["stack"]]
        admin.run(f"/connections/{row['name']}", "close")
    assert refusal_of(ours.read) == ("connection", 320)
    ours.send(Connection.CloseOk(), 0)
    with pytest.raises(EOFError):
        ours.read()


def test_a_full_disk_blocks_publishers_and_lets_consumers_drain(ours, router):
    ours.publish(b"before", ours.queue())
    ours.sync()
    press(router, "the disk is nearly full")
    ours.publish(b"during")
    assert ours.next(Connection.Blocked).method.reason == "the disk is nearly full"
    with amqp091.connect(router.port) as consumer:
        assert consumer.drain() == [b"before"]
        press(router, "")
        ours.next(Connection.Unblocked)
        assert consumer.take().body == b"during"


@pytest.mark.parametrize("no_ack", [False, True])
def test_a_consumer_that_stops_reading_holds_up_nobody_and_little_memory(router_process, no_ack):
    count, body = 3000, bytes(65536)
    publisher, stalled, reader = (amqp091.connect(router_process.port) for _ in range(3))
    with publisher, stalled, reader:
        for peer, queue in ((stalled, "stalled"), (reader, "read")):
            peer.bind(peer.queue(queue), "amq.fanout")
            peer.consume(queue, no_ack=no_ack or peer is reader)
        before = router_process.memory_bytes()
        for _ in range(count // 10):
            publisher.fill(*[body] * 10, exchange="amq.fanout")
            assert reader.bodies(10) == [body] * 10
            # This waits for the disk. What queues up for a slow disk has a limit of its own.
            publisher.queue("stalled")
        assert router_process.memory_bytes("VmHWM") - before < count * len(body) // 2
        assert reader.status("stalled").message_count > count * 0.9
        assert all(stalled.next().body == body for _ in range(count))
