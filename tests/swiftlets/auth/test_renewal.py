"""A connection ends with its token, unless `update-secret` or AMQP 1.0's request renews it."""

import contextlib
from pathlib import Path

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.amqp091.server import _CHANNELS_WITH_OWN_TARGETS
from parleymq.stacks.model.formats.amqp10.sections import PROPERTIES, VALUE
from testbed.amqp10 import ACCEPTED, Peer, condition, message, section
from testbed.processes import RouterProcess
from tests.support.actors import Amqp091, Amqp10, Login, Native, Tool
from tests.support.garbage import PLUGIN, all_freed
from tests.support.issuer import EVERY_RIGHT, KEPT_GUEST, jwk

KEPT = "mq.write:*/kept mq.read:*/kept mq.read:*/amq.topic/kept.*"


@pytest.fixture
def router(issuer):
    with parleymq.Router(issuer.config() | KEPT_GUEST) as running, Admin(running.url) as admin:
        for name in ("kept", "lost"):
            admin.create(f"/queues/{name}")
        yield running


@pytest.fixture
def enter(router):
    with contextlib.ExitStack() as cleanup:
        yield lambda door, token: door(router, Login("x", token), "/", cleanup)


def renew(client, token):
    if isinstance(client, Amqp091):
        client.connection.update_secret(token, "renewal")
    else:
        client.manage("PUT", "/auth/tokens", token.encode())


def test_only_renewed_connections_outlast_their_token(issuer, enter):
    token = issuer.token(seconds=6)
    renewed = [enter(door, token) for door in (Amqp091, Amqp10)]
    for client in renewed:
        renew(client, issuer.token())
    old, newer, native = (enter(door, token) for door in (Amqp091, Amqp10, Native))
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=r"320.*have expired"):
        old.connection.sleep(30)
    assert "have expired" in newer.expect("close")["error"]["description"]
    with pytest.raises(parleymq.ConnectionLost, match="have expired"):
        native.send("kept")
    for client in renewed:
        client.send("kept")


@pytest.mark.parametrize("door", [Amqp091, Amqp10])
def test_a_renewal_waits_for_a_new_key(issuer, enter, door):
    client = enter(door, issuer.token("mq.read:*/kept"))
    issuer.keys = [*issuer.keys, jwk("second")]
    renew(client, issuer.token(key="second"))
    client.send("kept")


@pytest.mark.parametrize("door", [Amqp091, Amqp10])
@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"seconds": -1}, "has expired"),
        ({"sub": "bob"}, "another user's"),
        ({"scope": "mq.read:other/*"}, "no access to vhost"),
        (None, "wrong user name or password"),
    ],
)
def test_a_refused_renewal_ends_the_connection(issuer, enter, door, claims, reason):
    client = enter(door, issuer.token())
    with pytest.raises(
        (pika.exceptions.ConnectionClosedByBroker, parleymq.AccessRefused)
    ) as caught:
        renew(client, issuer.token(**claims) if claims else "anything")
    assert reason in str(caught.value)


def test_a_password_is_renewed_only_by_the_right_one(router):
    connection = pika.BlockingConnection(pika.URLParameters(router.amqp_url))
    connection.update_secret("guest", "the same")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="530"):
        connection.update_secret("other", "wrong")


def test_fewer_rights_take_effect_in_amqp_091(issuer, enter):
    client, cancelled = enter(Amqp091, issuer.token()), []
    consuming = client.connection.channel()
    consuming.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    for name in ("kept", "lost"):
        consuming.basic_consume(name, lambda *_: None, consumer_tag=name)
    client.send("kept")
    client.send("lost")
    renew(client, issuer.token(KEPT))
    client.send("kept")
    client.connection.process_data_events()
    assert cancelled == ["lost"]
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
        client.send("lost")


def test_channels_that_were_closed_leave_no_right_to_later_ones(issuer, enter):
    client = enter(Amqp091, issuer.token())
    connection = client.connection
    channels = [connection.channel() for _ in range(_CHANNELS_WITH_OWN_TARGETS)]
    channels[-1].basic_publish("amq.direct", "", b"")
    for channel in channels:
        channel.close()
    renew(client, issuer.token(KEPT))
    *_, last = [connection.channel() for _ in channels]
    last.confirm_delivery()
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
        last.basic_publish("amq.direct", "", b"")


def test_a_user_id_is_checked_again_after_a_renewal(issuer, enter):
    old, newer = (
        enter(door, issuer.token(f"{EVERY_RIGHT} mq.tag:impersonator"))
        for door in (Amqp091, Amqp10)
    )
    channel, as_bob = old.connection.channel(), pika.BasicProperties(user_id="bob")
    channel.confirm_delivery()
    channel.basic_publish("", "kept", b"", as_bob)
    renew(old, issuer.token())
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="user_id"):
        channel.basic_publish("", "kept", b"", as_bob)
    link, from_bob = newer.sender("kept"), section(PROPERTIES, [None, b"bob"]) + message(b"x")
    assert Peer.publish(newer, link, from_bob) == ACCEPTED
    renew(newer, issuer.token())
    assert "user_id" in str(Peer.publish(newer, link, from_bob))


def test_fewer_rights_detach_just_the_links_that_need_them(issuer, enter):
    client = enter(Amqp10, issuer.token())
    kept = client.sender("kept")
    for address in ("kept", "topic:kept.a", "/exchange/amq.topic/kept.a"):
        client.link(True, address, name=address)
    sources = ("lost", "topic:lost.a", "/exchange/amq.topic/lost.a", "/exchange/amq.direct/a")
    lost = {client.link(True, address, name=address) for address in sources}
    lost.add(client.sender("lost"))
    client.flow(client.link(True, "/management"), 1)
    request = section(PROPERTIES, [1, None, "/auth/tokens", "PUT", "$me"])
    request += section(VALUE, issuer.token(KEPT).encode())
    client.transfer(client.link(False, "/management"), request, settled=True)
    detached = {}
    while (frame := client.read()).name != "transfer":
        if frame.name == "detach":
            detached[frame["handle"]] = condition(frame)
    assert detached == dict.fromkeys(lost, "amqp:unauthorized-access")
    assert Peer.publish(client, kept, message(b"x")) == ACCEPTED


def test_no_trace_holds_a_token(issuer, router, enter):
    token = issuer.token(f"{KEPT} mq.tag:management")
    with Admin(router.url) as admin:
        admin.create("/traces/t", user="ann")
        for door in (Amqp091, Amqp10):
            renew(client := enter(door, token), token)
        request = section(PROPERTIES, [1, None, "/auth/tokens", "PUT", "$me"])
        request += section(VALUE, token.encode())
        handle = client.link(False, "/management", name="in pieces")
        for at in range(0, len(request), 200):
            piece = {"payload": request[at : at + 200], "more": at + 200 < len(request)}
            client.send("transfer", handle=handle, delivery_id=1, delivery_tag=b"t", **piece)
        client.expect("disposition")
        enter(Native, token).send("kept")
        Admin(router.url, token=token).close()
        admin.run("/traces/t", "stop")
        recorded = Path(admin.get("/traces/t")["file"]).read_bytes()
    assert recorded.count(b"/auth/tokens") == 2
    assert b"renewal" in recorded
    assert not any(token[at : at + 16].encode() in recorded for at in range(len(token) - 16))


def test_connections_with_tokens_leave_nothing_behind(issuer, tmp_path):
    def use(router):
        token = issuer.token(f"{EVERY_RIGHT} mq.tag:management")
        with contextlib.ExitStack() as cleanup:
            Native(router, Login("x", token), "/", cleanup).send("q")
            Tool(router, Login("x", token), "/", cleanup).send("q")
            for door in (Amqp091, Amqp10):
                client = door(router, Login("x", token), "/", cleanup)
                client.send("q")
                renew(client, token)
                client = door(router, Login("x", token), "/", cleanup)
                with pytest.raises((pika.exceptions.AMQPError, parleymq.AccessRefused)):
                    renew(client, issuer.token(seconds=-1))

    options = ("--oauth-issuer", issuer.url, "--oauth-audience", "mq", *PLUGIN)
    with RouterProcess(tmp_path, *options) as router:
        use(router)
        with all_freed(router):
            use(router)
