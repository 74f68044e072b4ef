"""RabbitMQ's options of a shovel, with its ends in this router and in another."""

import pytest
import trustme

import parleymq
from parleymq.stacks.model.formats.amqp10 import sections
from testbed.amqp10 import Peer
from testbed.ports import free_ports
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.shovels import bodies, channel_of, depth, fill, numbered, take, until

PATH = "/api/parameters/shovel/%2F/s"


@pytest.fixture
def api(router):
    return Http(http_url(router))


@pytest.fixture(params=["local", "remote"])
def define(request, api, router):
    """Define the shovel `s`. Both ends are in the router, or reach it as another broker's would."""
    uri = "amqp://" if request.param == "local" else router.amqp_url

    def put(**options):
        value = {"src-uri": [uri], "dest-uri": uri}
        value |= {key.replace("_", "-"): each for key, each in options.items()}
        api.ok("PUT", PATH, {"value": value})
        return value

    return put


def running(admin):
    return until(admin, "s", lambda shovel: shovel["state"] == "running" and shovel["drained"])


def arrives(router, admin, queue, count):
    eventually(lambda: {"name": queue, "ready": count} in admin.list("/queues", ["ready"]))
    return take(router, queue, count)


@pytest.mark.parametrize(("after", "moved"), [(3, 3), (0, 0), ("queue-length", 10)])
def test_it_deletes_itself_after_that_many_messages(router, api, define, after, moved):
    fill(router, "in", numbered(10))
    fill(router, "out", [])
    define(src_queue="in", dest_queue="out", src_delete_after=after)
    eventually(lambda: api("GET", PATH).status == 404)
    assert bodies(take(router, "out")) == numbered(moved)
    eventually(lambda: depth(router, "in") == 10 - moved)


def test_it_takes_from_an_exchange_and_keeps_what_it_is_not_given(router, admin, define):
    fill(router, "out", [])
    admin.create("/bindings", source="amq.direct", destination="out", key="eu.orders")
    define(src_exchange="amq.topic", src_exchange_key="eu.*", dest_exchange="amq.direct")
    eventually(lambda: admin.list("/consumers"))
    with channel_of(router) as channel:
        for key in ("us.orders", "eu.orders"):
            channel.basic_publish("amq.topic", key, key)
    assert bodies(arrives(router, admin, "out", 1)) == [b"eu.orders"]


@pytest.mark.parametrize(
    ("options", "exchange", "key"),
    [
        ({}, "amq.direct", "k"),
        ({"dest_exchange_key": ""}, "amq.direct", ""),
        ({"dest_exchange": "", "dest_exchange_key": "out"}, "", "out"),
    ],
)
def test_an_exchange_or_key_that_is_not_given_is_the_messages_own(
    router, admin, define, options, exchange, key
):
    for name in ("in", "out"):
        fill(router, name, [])
    admin.create("/bindings", source="amq.direct", destination="in", key="k")
    admin.run("/exchanges/amq.direct", "publish", key="k")
    admin.delete("/bindings/amq.direct>in:k")
    for each in ("k", ""):
        admin.create("/bindings", source="amq.direct", destination="out", key=each)
    define(src_queue="in", **options)
    ((method, _, _),) = arrives(router, admin, "out", 1)
    assert (method.exchange, method.routing_key) == (exchange, key)


def test_it_declares_and_consumes_with_arguments(admin, api, define):
    arguments = {"src_queue_args": {"x-max-length": 5}, "dest_queue_args": {"x-max-length": 6}}
    define(src_queue="in", dest_queue="out", src_consumer_args={"x-priority": 2}, **arguments)
    running(admin)
    assert [row["max_length"] for row in admin.list("/queues", ["max_length"])] == [5, 6]
    eventually(lambda: api.ok("GET", "/api/consumers"))
    assert api.ok("GET", "/api/consumers")[0]["arguments"] == {"x-priority": 2}


@pytest.mark.parametrize("end", ["src", "dest"])
def test_a_predeclared_queue_is_waited_for(router, admin, define, end):
    define(src_queue="src", dest_queue="dest", **{f"{end}_predeclared": True})
    until(admin, "s", lambda shovel: f"no queue '{end}'" in shovel["problem"])
    admin.create(f"/queues/{end}")
    running(admin)


def test_it_marks_messages_and_sets_their_properties(router, admin, define):
    earlier = {"shovel-name": "first"}
    fill(router, "in", [b"x"], headers={"own": 1, "x-shovelled": [earlier]}, type="kept")
    properties = {"app_id": "app", "delivery_mode": 1, "priority": 3}
    marks = {"add_forward_headers": True, "dest_add_timestamp_header": True}
    define(src_queue="in", dest_queue="out", dest_publish_properties=properties, **marks)
    ((_, got, _),) = arrives(router, admin, "out", 1)
    assert vars(got).items() >= (properties | {"type": "kept"}).items()
    hop, before = got.headers["x-shovelled"]
    assert (hop["shovel-name"], hop["src-queue"], before) == ("s", "in", earlier)
    assert "guest" not in hop["src-uri"]
    assert got.headers["own"] == 1 and got.headers["x-shovelled-timestamp"] > 1_700_000_000


def test_it_sets_the_sections_of_amqp10(router, admin, api):
    fill(router, "in", [b"x"], headers={"own": 1})
    fill(router, "out", [])
    value = {
        "src-queue": "in",
        "dest-uri": f"{router.amqp_url}?sasl=plain&hostname=vhost:/",
        "dest-protocol": "amqp10",
        "dest-address": "/queues/out",
        "dest-properties": {"subject": "s", "group_sequence": 4},
        "dest-application-properties": {"a": "b"},
        "dest-message-annotations": {"x-opt-a": "b"},
        "dest-add-forward-headers": True,
    }
    api.ok("PUT", PATH, {"value": value})
    eventually(lambda: depth(router, "out") == 1)
    with (peer := Peer(router.port)).socket:
        peer.flow(peer.attach(True, "out")["handle"], 1)
        got = sections.read_sections(peer.expect("transfer")["payload"])
    assert [got[sections.PROPERTIES][index] for index in (sections.SUBJECT, 11)] == ["s", 4]
    assert got[sections.APPLICATION_PROPERTIES] == {"own": 1, "a": "b"}
    assert (
        got[sections.MESSAGE_ANNOTATIONS].items()
        >= {"x-opt-a": "b", "x-opt-shovel-name": "s"}.items()
    )


def test_it_tries_each_uri_and_keeps_a_password_only_for_its_own_host(router, admin, api):
    closed = f"amqp://other:secret@127.0.0.1:{free_ports(1)[0]}"
    fill(router, "in", [b"x"])
    api.ok(
        "PUT",
        PATH,
        {"value": {"src-queue": "in", "dest-uri": [closed, router.amqp_url], "dest-queue": "out"}},
    )
    arrives(router, admin, "out", 1)
    shown = api.ok("GET", PATH)["value"]
    assert "secret" not in str(shown)
    api.ok("PUT", PATH, {"value": shown | {"dest-queue": "later"}})
    fill(router, "in", [b"x"])
    arrives(router, admin, "later", 1)
    moved = shown | {"dest-uri": shown["dest-uri"][0].replace("127.0.0.1", "localhost")}
    assert "is hidden" in api("PUT", PATH, {"value": moved}).value["reason"]


def test_no_uri_in_a_list_may_read_a_password_file(router, api):
    uris = [router.amqp_url, f"{router.amqp_url}?password_file=secret"]
    answer = api("PUT", PATH, {"value": {"src-queue": "a", "src-uri": uris, "dest-queue": "b"}})
    assert "password_file is only for" in answer.value["reason"]


def test_a_delay_of_zero_ends_it_at_its_first_failure(admin, api):
    value = {"src-queue": "a", "dest-queue": "b", "reconnect-delay": 0}
    api.ok("PUT", PATH, {"value": value | {"dest-uri": f"amqp://127.0.0.1:{free_ports(1)[0]}"}})
    eventually(lambda: api.ok("GET", "/api/shovels")[0]["state"] == "terminated")
    assert "cannot reach" in api.ok("GET", "/api/shovels")[0]["reason"]


def test_a_uri_without_a_host_may_name_another_vhost_and_a_user_whose_rights_hold(
    router, admin, api
):
    admin.create("/users/guest", password="guest", tags=["administrator"])
    admin.create("/users/app", password="pw")
    admin.create("/vhosts/shop")
    shop = admin.router(admin.name, "shop")
    shop.create("/permissions/app", write=".*")
    shop.create("/topic_permissions/app/amq.topic", write="^own")
    shop.create("/queues/out")
    shop.create("/bindings", source="amq.topic", destination="out", key="#")
    fill(router, "in", [b"x"])
    value = {"src-queue": "in", "dest-uri": "amqp://app@/shop", "dest-exchange": "amq.topic"}
    api.ok("PUT", PATH, {"value": value})
    until(admin, "s", lambda shovel: "access to topic 'in'" in shovel["problem"])
    admin.set("/shovels/s", destination_key="own")
    eventually(lambda: shop.get("/queues/out")["ready"] == 1)
    assert (
        api.ok("GET", PATH)["value"].items()
        >= {"dest-uri": "amqp://app@/shop", "dest-exchange-key": "own"}.items()
    )


def test_it_makes_no_queue_past_the_limit(admin, define):
    admin.set("/vhosts//", max_queues=0)
    define(src_queue="in", dest_queue="out")
    until(admin, "s", lambda shovel: "queue limit" in shovel["problem"])


@pytest.mark.parametrize("protocol", ["amqp091", "amqp10"])
def test_rabbitmqs_tls_options_log_in_by_certificate(router, admin, api, tmp_path, protocol):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    for name in ("broker.test", "app"):
        pem = authority.issue_cert(name, common_name=name).private_key_and_cert_chain_pem
        pem.write_to_path(tmp_path / name)
    net = {"tls_certificate": str(tmp_path / "broker.test"), "tls_client_ca": str(ca)}
    users = [{"name": "app", "tags": ["administrator"]}]
    with parleymq.Router({"net": net, "auth": {"users": users}}) as other:
        files = f"cacertfile={ca}&certfile={tmp_path / 'app'}&keyfile={tmp_path / 'app'}"
        options = "verify=verify_peer&server_name_indication=broker.test&auth_mechanism=external"
        uri = f"amqps://127.0.0.1:{other.port}?{files}&{options}"
        fill(router, "in", [b"x"])
        value = {"src-queue": "in", "dest-uri": uri, "dest-protocol": protocol, "dest-queue": "out"}
        api.ok("PUT", PATH, {"value": value})
        until(admin, "s", lambda shovel: shovel["moved"] == 1)
        assert api.ok("GET", PATH)["value"] == value


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"dest-publish-properties": {"priority": 256}}, "priority"),
        ({"dest-properties": {"group_sequence": "1"}}, "group_sequence"),
        ({"dest-properties": {"group_sequence": -1}}, "group_sequence"),
        ({"dest-properties": {"creation_time": 2**63}}, "creation_time"),
        ({"src-delete-after": -1}, "delete_after"),
        ({"src-delete-after-duration": -1}, "delete_after_seconds"),
        ({"src-uri": "amqp://", "src-protocol": "amqp-1.0"}, "src-protocol"),
        ({"src-consumer-args": {"x-stream-offset": "soon"}}, "x-stream-offset"),
        ({"dest-uri": "amqps://127.0.0.1:1?verify=yes"}, "verify"),
        ({"dest-uri": "amqp://?password=of-a-key"}, "password"),
        ({"src-exchange": "x"}, "exactly one"),
        ({"reconnect-delay": "soon"}, "reconnect-delay"),
        ({"dest-uri": []}, "URI"),
        ({"dest-uri": "amqp://127.0.0.1:1?auth_mechanism=kerberos"}, "mechanism"),
    ],
)
def test_a_wrong_value_is_refused_by_name(api, options, name):
    answer = api("PUT", PATH, {"value": {"src-queue": "a", "dest-queue": "b"} | options})
    assert answer.status == 400 and name in answer.value["reason"]


def test_its_consumer_has_the_name_that_it_is_given(router, admin, api, define):
    fill(router, "in", numbered(3))
    define(src_queue="in", dest_queue="out", src_consumer_name="to-the-warehouse")
    assert bodies(arrives(router, admin, "out", 3)) == numbered(3)
    assert [c["consumer_tag"] for c in api.ok("GET", "/api/consumers")] == ["to-the-warehouse"]


def test_that_name_is_its_links_in_amqp10(router, admin, api):
    fill(router, "in", [])
    value = {"src-uri": router.amqp_url, "src-protocol": "amqp10", "src-consumer-name": "mine"}
    api.ok("PUT", PATH, {"value": value | {"src-queue": "in", "dest-queue": "out"}})
    eventually(lambda: [c["consumer_tag"] for c in api.ok("GET", "/api/consumers")] == ["mine"])


def test_it_deletes_itself_after_that_long(router, api):
    fill(router, "in", numbered(3))
    value = {"src-queue": "in", "dest-queue": "out", "src-delete-after-duration": 1}
    api.ok("PUT", PATH, {"value": value})
    api.ok("PUT", f"{PATH}2", {"value": value | {"src-delete-after-duration": 900}})
    eventually(lambda: api("GET", PATH).status == 404)
    assert api("GET", f"{PATH}2").status == 200 and depth(router, "out") == 3


def test_a_vhost_that_is_made_again_at_once_has_none_of_the_old_ones_shovels(admin):
    admin.create("/vhosts/shop")
    shop = admin.router(admin.name, "shop")
    shop.create("/shovels/s", source_queue="in", destination_queue="out", destination_vhost="/")
    admin.delete("/vhosts/shop")
    admin.create("/vhosts/shop")
    assert shop.list("/shovels") == []
