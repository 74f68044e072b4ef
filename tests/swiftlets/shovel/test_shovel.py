import contextlib
import stat

import proton
import pytest
from pika.spec import Basic
from proton.utils import BlockingConnection

import parleymq
from parleymq.admin import Admin
from parleymq.plugins import discover
from parleymq.stacks.model.errors import AccessRefused, PreconditionFailed
from parleymq.stacks.model.ports.foreign import foreign_clients
from testbed import amqp091
from testbed.processes import RouterProcess
from testbed.processes import parleymq as run_command
from testbed.proxy import DOWN, Proxy
from testbed.waiting import eventually
from tests.support.shovels import (
    bodies,
    channel_of,
    depth,
    fill,
    numbered,
    take,
    until,
    until_drained,
)

REGISTRY = discover()
PROTOCOLS = list(foreign_clients(REGISTRY))
QUEUES = {"source_queue": "a", "destination_queue": "b"}


def remote(end, broker, protocol):
    return {f"{end}_url": broker.amqp_url, f"{end}_protocol": protocol} if protocol else {}


@pytest.mark.parametrize("to", ["", *PROTOCOLS])
@pytest.mark.parametrize("out_of", ["", *PROTOCOLS])
def test_every_pair_of_ends_moves_all_in_order(router, other, admin, out_of, to):
    source, destination = (other if protocol else router for protocol in (out_of, to))
    headers = {"eta": None, "timelimit": [None, 5], "n": 1}
    fill(source, "a", numbered(250), headers=headers, type="task", reply_to="back")
    ends = remote("source", other, out_of) | remote("destination", other, to)
    admin.create("/shovels/s", **QUEUES, **ends, prefetch=40)
    assert until(admin, "s", lambda shovel: shovel["moved"] == 250)["state"] == "running"
    admin.delete("/shovels/s")
    taken = take(destination, "b")
    assert bodies(taken) == numbered(250)
    method, properties, _ = taken[0]
    properties.headers.pop("x-parleymq-original", None)
    assert (method.routing_key, properties.headers) == ("b", headers)
    assert (properties.type, properties.reply_to, properties.delivery_mode) == ("task", "back", 2)
    assert depth(source, "a") == 0


def test_application_properties_arrive_from_amqp10_in_amqp091(other, admin):
    sent = {"text": "é", "long": 1 << 40, "int": proton.int32(7), "flag": True, "none": None}
    with contextlib.closing(BlockingConnection(other.amqp_url)) as connection:
        connection.create_sender("a").send(proton.Message('{"a": 1}', properties=sent))
    ends = remote("source", other, "amqp10") | remote("destination", other, "amqp091")
    admin.create("/shovels/s", **QUEUES, **ends)
    until(admin, "s", lambda shovel: shovel["moved"])
    ((_, properties, body),) = take(other, "b")
    assert ({name: properties.headers[name] for name in sent}, body) == (sent, b'{"a": 1}')


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_is_acknowledged_before_it_is_confirmed(router, other, admin, protocol):
    fill(router, "a", [])
    fill(other, "b", [])
    with Proxy(other.port) as proxy:
        admin.create("/shovels/s", **QUEUES, **remote("destination", proxy, protocol))
        until(admin, "s", lambda shovel: shovel["state"] == "running")
        proxy.stall(DOWN)
        fill(router, "a", numbered(5))
        eventually(lambda: depth(other, "b") == 5)
        assert [admin.get("/shovels/s")[name] for name in ("moved", "in_flight")] == [0, 5]
        proxy.refusing = True
        proxy.cut()
        until(admin, "s", lambda shovel: shovel["state"] == "retrying")
        admin.set("/shovels/s", paused=True)
        assert depth(router, "a") == 5
        proxy.refusing = False
        proxy.resume()
        admin.set("/shovels/s", paused=False)
        until_drained(admin, "s")
    assert bodies(take(other, "b")) == numbered(5) * 2


@pytest.mark.parametrize("protocol", ["", *PROTOCOLS])
def test_a_full_destination_holds_it_up_and_loses_nothing(router, other, admin, protocol):
    destination = other if protocol else router
    fill(destination, "b", [], {"x-max-length": 4, "x-overflow": "reject-publish"})
    fill(router, "a", numbered(8))
    admin.create("/shovels/s", **QUEUES, **remote("destination", other, protocol))
    until(admin, "s", lambda shovel: "refuses" in shovel["problem"])
    assert "shovel held up" in [cause.cause for cause in admin.why("a")]
    assert bodies(take(destination, "b", 8)) == numbered(8)
    assert until_drained(admin, "s")["problem"] == ""


@pytest.mark.parametrize("protocol", ["", *PROTOCOLS])
@pytest.mark.parametrize("key", ["", "fixed"])
def test_an_exchange_gets_each_key_or_the_given_one(router, other, admin, protocol, key):
    destination = other if protocol else router
    with channel_of(destination) as channel:
        channel.queue_declare("b")
        channel.queue_bind("b", "amq.fanout")
    with channel_of(router) as channel:
        channel.queue_declare("a")
        channel.queue_bind("a", "amq.topic", "#")
        for own in ("x.1", "y"):
            channel.basic_publish("amq.topic", own, b"")
    ends = {"destination_exchange": "amq.fanout", "destination_key": key}
    admin.create("/shovels/s", source_queue="a", **ends, **remote("destination", other, protocol))
    keys = [method.routing_key for method, _, _ in take(destination, "b", 2)]
    assert keys == [key or "x.1", key or "y"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("trust", [False, True])
def test_another_brokers_user_id_is_kept_only_on_trust(router, other, admin, protocol, trust):
    fill(other, "a", [b""], user_id="guest")
    admin.create("/shovels/s", **QUEUES, **remote("source", other, protocol), trust_user_id=trust)
    assert take(router, "b", 1)[0][1].user_id == ("guest" if trust else None)


def test_a_message_that_is_too_large_stays_at_the_source(other):
    fill(other, "a", [b"first", bytes(200_000), b"last"])
    with (
        parleymq.Router({"net": {"max_message_bytes": 100_000}}) as small,
        Admin(small.url) as admin,
    ):
        admin.create("/shovels/s", **QUEUES, source_url=other.amqp_url)
        shovel = until(admin, "s", lambda shovel: shovel["moved"] == 2)
        assert ("over the limit" in shovel["problem"], shovel["drained"]) == (True, False)
        assert bodies(take(small, "b")) == [b"first", b"last"]
    assert bodies(take(other, "a", 1)) == [bytes(200_000)]


def test_a_lossless_shovel_does_not_use_up_the_deliveries_of_one_that_is_too_large(other):
    fill(other, "a", [bytes(200_000)], {"x-queue-type": "quorum", "x-consumer-timeout": 1})
    with (
        parleymq.Router({"net": {"max_message_bytes": 100_000}}) as small,
        Admin(small.url) as admin,
    ):
        admin.create("/queues/b")
        values = QUEUES | {"source_url": other.amqp_url}
        admin.create("/shovels/s", **values, lossless=True)
        until(admin, "s", lambda shovel: shovel["state"] == "retrying")
        admin.set("/shovels/s", **values)
        # An ordinary shovel meanwhile takes its own message again and again.
        fill(other, "c", [bytes(200_000)], {"x-consumer-timeout": 1})
        admin.create("/shovels/ordinary", **values | {"source_queue": "c"})
        with Admin(other.url) as far:
            eventually(lambda: far.get("/queues/c")["delivered"] > 1)
            assert far.get("/queues/a")["delivered"] == 1
        assert "over the limit" in admin.get("/shovels/s")["problem"]


def test_it_stops_before_its_attempts_use_up_a_delivery_limit(router, other, admin):
    fill(other, "a", [b"worn"], {"x-queue-type": "quorum", "x-consumer-timeout": 500})
    fill(router, "b", [], {"x-max-length": 0, "x-overflow": "reject-publish"})
    with amqp091.connect(other.port) as peer:
        for _ in range(10):
            peer.send(Basic.Reject(peer.take("a", no_ack=False).tag, requeue=True))
    admin.create("/shovels/s", **QUEUES, source_url=other.amqp_url)
    until(admin, "s", lambda shovel: "has stopped" in shovel["problem"])
    admin.delete("/queues/b")
    for paused in (True, False):
        admin.set("/shovels/s", paused=paused)
    until(admin, "s", lambda shovel: shovel["moved"] == 1)


@pytest.mark.parametrize("protocol", ["", *PROTOCOLS])
def test_a_lossless_shovel_displaces_nothing_and_keeps_the_order(router, other, admin, protocol):
    fill(other if protocol else router, "a", numbered(20))
    fill(router, "b", [b"own"], {"x-max-length": 4})
    admin.create("/shovels/s", **QUEUES, **remote("source", other, protocol), lossless=True)
    until(admin, "s", lambda shovel: "max-length is 4" in shovel["problem"])
    with amqp091.connect(router.port) as peer:
        assert [peer.take("b").body for _ in range(21)] == [b"own", *numbered(20)]
    assert until_drained(admin, "s")["problem"] == ""


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_message_that_the_destination_cannot_take_holds_up_no_other(router, admin, protocol):
    fill(router, "a", [b"first", bytes(200_000), b"last"])
    with parleymq.Router({"net": {"max_message_bytes": 100_000}}) as small:
        admin.create("/shovels/s", **QUEUES, **remote("destination", small, protocol))
        shovel = until(admin, "s", lambda shovel: shovel["moved"] == 2)
        assert ("1 left at the source" in shovel["problem"], shovel["drained"]) == (True, False)
        assert bodies(take(small, "b")) in ([b"first", b"last"], [b"first", b"first", b"last"])
    admin.delete("/shovels/s")
    assert bodies(take(router, "a")) == [bytes(200_000)]


def test_a_quorum_queue_stores_what_was_not_marked_persistent(router_process, other):
    fill(router_process, "b", [], {"x-queue-type": "quorum"})
    with channel_of(other) as channel:
        channel.queue_declare("a")
        channel.basic_publish("", "a", b"unmarked")
    with Admin(router_process.url) as admin:
        admin.create("/shovels/s", **QUEUES, source_url=other.amqp_url)
        until(admin, "s", lambda shovel: shovel["moved"])
        admin.delete("/shovels/s")
    router_process.crash_and_restart()
    assert bodies(take(router_process, "b")) == [b"unmarked"]


@pytest.mark.parametrize("protocol", ["", *PROTOCOLS])
def test_large_messages_pass_in_bounded_memory(router, other, admin, protocol):
    fill(other if protocol else router, "a", [bytes(4 << 20)] * 14)
    fill(router, "b", [], {"x-max-length": 0, "x-overflow": "reject-publish"})
    admin.create("/shovels/s", **QUEUES, **remote("source", other, protocol))
    assert until(admin, "s", lambda shovel: shovel["in_flight"] >= 8)["in_flight"] <= 10
    admin.delete("/queues/b")
    until(admin, "s", lambda shovel: shovel["moved"] == 14)


def test_a_ring_of_shovels_leaves_the_router_responsive(router, admin):
    fill(router, "a", [b"round"])
    admin.create("/shovels/there", **QUEUES)
    admin.create("/shovels/back", source_queue="b", destination_queue="a")
    until(admin, "back", lambda shovel: shovel["moved"] > 20)
    admin.delete("/shovels/back")
    assert bodies(take(router, "b", 1)) == [b"round"]


def test_a_missing_source_is_reported_and_awaited(router, other, admin):
    admin.create("/shovels/s", **QUEUES, source_url=other.amqp_url)
    until(admin, "s", lambda shovel: "NOT_FOUND" in shovel["problem"])
    fill(other, "a", [b"late"])
    assert bodies(take(router, "b", 1)) == [b"late"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"source_queue": "a"}, "exactly one of destination_queue"),
        ({"source_queue": "a", "destination_queue": "a"}, "the same queue"),
        (QUEUES | {"destination_key": "k"}, "needs destination_exchange"),
        (QUEUES | {"prefetch": 0}, "prefetch"),
        (QUEUES | {"source_ttl_ms": 5}, "needs lossless"),
        ({"source_queue": "a", "destination_exchange": "x", "lossless": True}, "lossless needs"),
        (QUEUES | {"source_url": "http://user:secret@127.0.0.1:1"}, "must begin with amqp://"),
        (QUEUES | {"source_url": "amqp://127.0.0.1:1", "source_protocol": "x"}, "one of amqp091"),
        (QUEUES | {"source_protocol": "amqp10"}, "need source_url"),
        (QUEUES | {"source_url": "amqp://127.0.0.1:1?password_file=x"}, "configuration file"),
    ],
)
def test_a_bad_definition_is_refused(admin, values, cause):
    with pytest.raises(PreconditionFailed, match=cause) as refusal:
        admin.create("/shovels/s", **values)
    assert "secret" not in str(refusal.value)
    assert admin.list("/shovels") == []


def test_only_administrators_make_or_see_shovels(router, admin):
    admin.create("/users/boss", password="pw", tags=["administrator"])
    with Admin(f"smqp://boss:pw@127.0.0.1:{router.port}") as boss:
        boss.create("/users/ann", password="pw", tags=["monitoring", "policymaker"])
    with Admin(f"smqp://ann:pw@127.0.0.1:{router.port}") as ann, pytest.raises(AccessRefused):
        ann.create("/shovels/s", **QUEUES)


@pytest.mark.parametrize("paused", [False, True])
def test_a_release_without_lossless_shovels_finds_one_paused(tmp_path, paused):
    settings = {"store": {"data": str(tmp_path)}}
    with parleymq.Router(settings) as router, Admin(router.url) as admin:
        admin.create("/shovels/s", **QUEUES, lossless=True, paused=paused)
        store = next(each for each in router.kernel.swiftlets if each.name == "store").store
        assert [saved["paused"] for saved in store.all("shovel").values()] == [True]
    with parleymq.Router(settings) as router, Admin(router.url) as admin:
        assert admin.get("/shovels/s")["paused"] is paused


def test_it_ends_with_its_vhost(router, admin):
    admin.create("/vhosts/v")
    admin.router(admin.name, "v").create("/shovels/s", **QUEUES)
    admin.delete("/vhosts/v")
    store = next(each for each in router.kernel.swiftlets if each.name == "store").store
    eventually(lambda: not store.all("shovel"))


def test_it_is_saved_and_its_password_is_never_shown(tmp_path, other):
    with Admin(other.url) as far:
        far.create("/users/ann", password="s3cret", tags=["administrator"])
    url = f"amqp://ann:s3cret@127.0.0.1:{other.port}"
    with RouterProcess(tmp_path) as router:
        with Admin(router.url) as admin:
            admin.create("/shovels/s", **QUEUES, destination_url=url)
            admin.create(
                "/shovels/bad", source_queue="c", destination_queue="d", source_url=url + "/no"
            )
        router.crash_and_restart()
        fill(router, "a", [b"after"])
        with Admin(router.url) as admin:
            until(admin, "s", lambda shovel: shovel["moved"])
            until(admin, "bad", lambda shovel: shovel["problem"])
            shown = [admin.get("/shovels/s"), admin.list("/shovels"), admin.export_definitions()]
            shown += [admin.list("/connections"), admin.list("/consumers"), admin.list("/settings")]
        assert router.stop() == 0
    assert "s3cret" not in repr(shown) + router.log()
    holders = [file for file in router.data.iterdir() if b"s3cret" in file.read_bytes()]
    assert {stat.S_IMODE(file.stat().st_mode) for file in holders} == {0o600}


def test_the_configuration_file_declares_one(tmp_path, other):
    secret, config = tmp_path / "password", tmp_path / "router.toml"
    secret.write_text("guest\n")
    secret.chmod(0o644)
    config.write_text(
        '[[shovel.shovels]]\nname = "s"\nsource_queue = "a"\ndestination_queue = "b"\n'
        f'source_url = "amqp://guest@127.0.0.1:{other.port}?password_file={secret}"\n'
    )
    ports = ["--port", 0, "--http-port", 0]
    refused = run_command("serve", "--config", config, "--data", tmp_path / "data", *ports)
    assert (refused.returncode, b"chmod 600" in refused.stderr) == (1, True)
    secret.chmod(0o600)
    fill(other, "a", [b"one"])
    with parleymq.Router(config) as router, Admin(router.url) as admin:
        assert bodies(take(router, "b", 1)) == [b"one"]
        with pytest.raises(PreconditionFailed, match="configuration file"):
            admin.delete("/shovels/s")


def test_between_local_queues_a_crash_makes_no_copies(tmp_path):
    with RouterProcess(tmp_path) as router:
        fill(router, "a", numbered(3000))
        with Admin(router.url) as admin:
            admin.create("/shovels/s", **QUEUES, prefetch=2)
            until(admin, "s", lambda shovel: shovel["moved"] > 100)
        router.crash_and_restart()
        with Admin(router.url) as admin:
            until_drained(admin, "s")
        assert bodies(take(router, "b")) == numbered(3000)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_what_a_remote_source_delivers_again_is_flagged_here(router, other, admin, protocol):
    fill(other, "a", numbered(2))
    with amqp091.connect(other.port) as peer:
        peer.send(Basic.Reject(peer.get("a", no_ack=False).tag, requeue=True))
        peer.await_depth(2, "a")
    admin.create("/shovels/s", **QUEUES, **remote("source", other, protocol))
    until(admin, "s", lambda shovel: shovel["moved"] == 2)
    assert [method.redelivered for method, _, _ in take(router, "b")] == [True, False]
