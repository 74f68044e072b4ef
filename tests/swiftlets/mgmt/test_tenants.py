"""Tenant controls as an administrator sets them. The permission table tries them at every door."""

import socket

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.kernel.kernel import StartError
from testbed import amqp091
from testbed.managing import names, url_of
from testbed.proxy import Proxy
from testbed.waiting import eventually
from testbed.web import Http, http_url

QUORUM = {"x-queue-type": "quorum"}


def test_every_control_outlasts_a_crash_and_an_export(router_process, router):
    with Admin(router_process.url) as admin:
        admin.create("/users/root", password="pw", tags=["administrator"], max_channels=7)
        about = {"description": "Shop", "tags": ["eu"], "protected_from_deletion": True}
        admin.create("/vhosts/shop", **about)
        shop = admin.router(admin.name, "shop")
        for name in "ab":
            shop.create(f"/queues/{name}")
        admin.set("/vhosts/shop", max_queues=1, max_connections=5)
        shop.create("/topic_permissions/root/amq.topic", write="^a", read="^b")
        shop.create("/operator_policies/cap", pattern="", definition={"max-length": 3})
        admin.create("/global_parameters/cluster_name", value="europe")
        exported = admin.export_definitions()
    restarted = Admin(url_of(router_process.crash_and_restart(), "root", "pw"))
    with restarted, Admin(router.url) as other:
        other.import_definitions(exported)
        assert other.import_definitions(exported).changes == {}
        for admin in (restarted, other):
            assert admin.export_definitions() == exported
            shop = admin.router(admin.name, "shop")
            assert admin.get("/vhosts/shop").items() >= (about | {"max_queues": 1}).items()
            assert admin.get("/users/root")["max_channels"] == 7
            assert shop.get("/topic_permissions/root/amq.topic")["read"] == "^b"
            assert shop.get("/queues/b")["max_length"] == 3
            with pytest.raises(parleymq.PreconditionFailed, match="protected"):
                admin.delete("/vhosts/shop")


def test_a_deleted_vhost_leaves_none_of_its_controls_to_the_next(admin):
    admin.create("/users/root", password="pw", tags=["administrator"])
    admin.create("/vhosts/shop")
    before, shop = admin.export_definitions(), admin.router(admin.name, "shop")
    admin.set("/vhosts/shop", max_queues=1, description="Old")
    shop.create("/topic_permissions/root/amq.topic")
    shop.create("/operator_policies/cap", pattern="", definition={"max-length": 3})
    admin.delete("/vhosts/shop")
    admin.create("/vhosts/shop")
    assert admin.export_definitions() == before


@pytest.mark.parametrize(
    ("arguments", "policy", "own", "expected"),
    [
        ({}, None, None, 10),
        ({"x-max-length": 99}, 99, None, 10),
        ({"x-max-length": 4}, 99, None, 4),
        ({}, 5, None, 5),
        ({}, 5, 99, 10),
        (QUORUM, 99, None, 10),
    ],
)
def test_nothing_raises_an_operator_policys_bound(admin, arguments, policy, own, expected):
    admin.create("/operator_policies/cap", pattern="^q", definition={"max-length": 10})
    admin.create("/queues/q", arguments=arguments, **{"max_length": own} if own else {})
    if policy:
        admin.create("/policies/p", pattern="", definition={"max-length": policy}, priority=9)
    for _ in range(12):
        admin.run("/exchanges/amq.default", "publish", key="q")
    assert admin.get("/queues/q")["ready"] == expected


def test_an_unlimited_delivery_limit_is_bounded_too(admin):
    admin.create("/queues/q", arguments=QUORUM | {"x-delivery-limit": -1})
    admin.create("/policies/p", pattern="", definition={"delivery-limit": -1})
    admin.create("/operator_policies/cap", pattern="", definition={"delivery-limit": 3})
    assert admin.get("/queues/q")["delivery_limit"] == 3
    admin.delete("/operator_policies/cap")
    assert admin.get("/queues/q")["delivery_limit"] is None
    with pytest.raises(parleymq.PreconditionFailed, match="not for an operator policy"):
        admin.create("/operator_policies/x", pattern="", definition={"dead-letter-exchange": "x"})


def test_an_import_keeps_to_the_queue_limit(admin):
    admin.set("/vhosts//", max_queues=2)
    with pytest.raises(parleymq.PreconditionFailed, match="queue limit"):
        admin.import_definitions({"queues": [{"name": name} for name in "abc"]})
    admin.import_definitions({"queues": [{"name": name} for name in "ab"]})
    assert names(admin.list("/queues")) == ["a", "b"]


def test_the_queue_limit_loses_no_routed_message(router, admin):
    admin.set("/vhosts//", max_queues=0)
    with parleymq.Router(name="entry", connect=[router.url]) as entry, Admin(entry.url) as remote:
        remote.wait_for(admin.name)
        with parleymq.connect(entry.url) as connection:
            connection.session().send(f"new@{admin.name}", "kept")
        eventually(lambda: names(admin.list("/queues")) == ["dead-letters"])
        with pytest.raises(parleymq.LimitExceeded, match="queue limit"):
            remote.router(admin.name).create("/queues/new")
    assert admin.get("/queues/dead-letters")["ready"] == 1


def test_a_client_at_its_limit_can_replace_a_connection_that_only_it_knows_is_lost(router, admin):
    admin.set("/vhosts//", max_connections=1)
    with (
        Proxy(router.port) as proxy,
        parleymq.connect(f"{proxy.url},127.0.0.1:{router.port}") as connection,
    ):
        session = connection.session()
        session.send("q", "first")
        # The client's side ends, and the router is not told.
        proxy.stall()
        proxy.refusing = True
        proxy.conversations[0].sockets[0].shutdown(socket.SHUT_WR)
        session.send("q", "second")
        with pytest.raises(parleymq.LimitExceeded):
            parleymq.connect(router.url)
    assert admin.get("/queues/q")["ready"] == 2


def test_a_topic_permission_holds_for_an_exchange_that_becomes_a_topic_exchange(router, admin):
    admin.create("/users/app", password="pw", tags=["administrator"])
    admin.create("/topic_permissions/app/x", write="^own")
    with pika.BlockingConnection(pika.URLParameters(url_of(router, "app", "pw", "amqp"))) as client:
        channel = client.channel()
        channel.confirm_delivery()
        channel.exchange_declare("x", "direct")
        channel.basic_publish("x", "foreign", b"")
        admin.delete("/exchanges/x")
        admin.create("/exchanges/x", type="topic")
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="topic 'foreign'"):
            channel.basic_publish("x", "foreign", b"")


def test_a_route_that_one_user_has_taken_allows_no_other_its_key(router, admin):
    for name in ("ann", "bob"):
        admin.create(f"/users/{name}", password="pw", tags=["administrator"])
        admin.create(f"/topic_permissions/{name}/amq.topic", write="^{username}$")
    admin.run("/exchanges/amq.topic", "publish", key="ann")
    ann, bob = (Admin(url_of(router, name, "pw")) for name in ("ann", "bob"))
    with ann, bob:
        ann.run("/exchanges/amq.topic", "publish", key="ann")
        with pytest.raises(parleymq.AccessRefused):
            bob.run("/exchanges/amq.topic", "publish", key="ann")


def test_configured_users_have_limits_and_topic_permissions():
    user = {"name": "app", "password": "pw", "tags": ["administrator"]}
    user |= {"limits": {"max-connections": 1}}
    user |= {"topic_permissions": {"/": [{"exchange": "amq.topic", "write": "^own"}]}}
    with (
        parleymq.Router({"auth": {"users": [user]}}) as router,
        parleymq.connect(url := url_of(router, "app", "pw")) as connection,
    ):
        connection.session().send("topic:own", "x")
        with pytest.raises(parleymq.AccessRefused):
            connection.session().send("topic:foreign", "x")
        with pytest.raises(parleymq.LimitExceeded):
            parleymq.connect(url)


def logs_in_anonymously(router):
    with amqp091.Peer(router.port) as peer:
        try:
            return bool(peer.greet().log_in(mechanism="ANONYMOUS", response=b""))
        except amqp091.Refusal:
            return False


def test_a_guest_that_is_created_stays_and_works_only_from_loopback(router_process):
    with Admin(router_process.url) as admin:
        admin.create("/users/guest", password="guest", tags=["administrator"])
        admin.create("/users/root", password="pw", tags=["administrator"])
    router = router_process.crash_and_restart()
    guest = Http(http_url(router))
    assert names(guest.ok("GET", "/api/users")) == ["guest", "root"]
    assert guest("GET", "/api/whoami", None, {"X-Forwarded-For": "192.0.2.1"}).status == 401
    assert logs_in_anonymously(router)
    guest.ok("POST", "/api/definitions", {"users": [{"name": "guest", "password": "imported"}]})
    guest.ok("PUT", "/api/users/guest", {"password": "private", "tags": "administrator"})
    assert guest("GET", "/api/whoami").status == 401
    assert not logs_in_anonymously(router)
    root = Http(guest.url, "root", "pw")
    root.ok("DELETE", "/api/users/guest")
    root.ok("POST", "/api/definitions", {"users": [{"name": "guest", "password": "guest"}]})
    assert guest("GET", "/api/whoami").status == 401


@pytest.mark.parametrize("password", ["pw😀", "\u05d0a1", "bell\a"])
def test_a_password_that_saslprep_refuses_works_at_every_door(router, password):
    Http(http_url(router)).ok(
        "PUT", "/api/users/u", {"password": password, "tags": "administrator"}
    )
    assert Http(http_url(router), "u", password).ok("GET", "/api/whoami")["name"] == "u"
    assert Http(http_url(router), "u", password[:-1])("GET", "/api/whoami").status == 401
    parleymq.connect(url_of(router, "u", password)).close()
    with amqp091.Peer(router.port) as peer:
        peer.greet().log_in(response=f"\0u\0{password}".encode()).open("/")


def test_reserved_and_repeated_names_in_rabbitmqs_exports_are_skipped(admin):
    queues = [{"name": "amq.q"}, {"name": "q", "durable": False}, {"name": "q"}]
    document = {"queues": queues, "exchanges": [{"name": "amq.x", "type": "direct"}]}
    report = admin.import_definitions(document | {"rabbit_version": "3.8.0"})
    assert (report.changes, len(report.notes)) == ({"queues": 1}, 3)


def test_a_topic_permission_that_narrows_nothing_says_so(admin, caplog):
    admin.create("/users/root", password="pw", tags=["administrator"])
    for exchange in ("amq.topic", "amq.direct", "events"):
        admin.create(f"/topic_permissions/root/{exchange}", write="^a")
    assert {row["name"]: row["problem"] for row in admin.list("/topic_permissions")} == {
        "root/amq.topic": "",
        "root/amq.direct": "'amq.direct' is not a topic exchange",
        "root/events": "there is no exchange 'events'",
    }
    assert caplog.text.count("narrows nothing") == 2
    admin.create("/exchanges/events", type="topic")
    assert admin.get("/topic_permissions/root/events")["problem"] == ""


@pytest.mark.parametrize(
    ("section", "fields"),
    [("vhosts", {"max_queues": 1}), ("users", {"max-channels": 1, "password": "pw", "tags": []})],
)
def test_a_limit_outside_of_limits_is_not_dropped(router, section, fields):
    http = Http(http_url(router))
    for answer in (
        http("PUT", f"/api/{section}/x", fields),
        http("POST", "/api/definitions", {section: [{"name": "x", **fields}]}),
    ):
        assert answer.status == 400
        assert "belongs in 'limits'" in answer.value["reason"]


def test_configured_topic_permissions_for_a_misspelt_vhost_stop_the_start():
    user = {"name": "ann", "password": "pw", "permissions": {"/": {"write": ".*"}}}
    user["topic_permissions"] = {"%2F": [{"exchange": "amq.topic", "write": "^ann"}]}
    with pytest.raises(StartError, match="in vhost '%2F', but no permissions there"):
        parleymq.Router({"auth": {"users": [user]}}).start()


def test_a_policys_key_joins_no_exchange_on_which_its_author_may_not_use_it(router, admin):
    http = Http(http_url(router))
    http.ok("PUT", "/api/users/guest", {"password": "guest", "tags": "administrator"})
    ann = http.add_user("ann", "policymaker", "%2F")
    admin.create("/topic_permissions/ann/amq.topic", write="^ann", read="^ann")
    admin.create("/queues/shared", arguments={"x-dead-letter-exchange": "amq.topic"})
    admin.create("/queues/own")

    def keys_under(author, key):
        rules = {"dead-letter-exchange": "amq.direct", "dead-letter-routing-key": key}
        author.ok("PUT", "/api/policies/%2F/p", {"pattern": ".", "definition": rules})
        exported = admin.export_definitions()
        admin.delete("/policies/p")
        admin.import_definitions(exported)
        return [admin.get(f"/queues/{name}")["dead_letter_key"] for name in ("own", "shared")]

    assert keys_under(ann, "bob.orders") == ["bob.orders", None]
    assert keys_under(ann, "ann.orders") == ["ann.orders", "ann.orders"]
    assert keys_under(http, "bob.orders") == ["bob.orders", "bob.orders"]
