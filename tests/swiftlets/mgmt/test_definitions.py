import base64
import concurrent.futures
import copy
import hashlib
import json
import random

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from testbed import amqp091
from testbed.managing import admin_json, names, url_of
from testbed.rabbitmq import RabbitMQ
from testbed.waiting import eventually


def hashed(password, algorithm="sha256"):
    salt = b"\xca\xfe\x00\x01"
    digest = hashlib.new(algorithm, salt + password.encode()).digest()
    return {
        "password_hash": base64.b64encode(salt + digest).decode(),
        "hashing_algorithm": f"rabbit_password_hashing_{algorithm}",
    }


DOCUMENT = {
    "rabbit_version": "4.2.0",
    "users": [
        {"name": "guest", **hashed("guest"), "tags": ["administrator"]},
        {"name": "boss", **hashed("pw"), "tags": "administrator,management"},
    ],
    "vhosts": [{"name": "shop"}],
    "permissions": [
        {"user": user, "vhost": "shop", "configure": ".*", "write": ".*", "read": ".*"}
        for user in ("guest", "boss")
    ],
    "policies": [{"vhost": "shop", "name": "p", "pattern": "", "definition": {"max-length": 9}}],
    "queues": [{"vhost": "shop", "name": "q", "durable": True, "arguments": {}}],
    "exchanges": [{"vhost": "shop", "name": "e", "type": "x-consistent-hash"}],
    "bindings": [{"vhost": "shop", "source": "e", "destination": "q", "routing_key": "1"}],
}


def plus(**more):
    return DOCUMENT | {key: DOCUMENT.get(key, []) + items for key, items in more.items()}


def amqp(router, user, password, vhost="shop"):
    return pika.BlockingConnection(
        pika.URLParameters(url_of(router, user, password, "amqp", vhost))
    )


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (plus(queues=[{"vhost": "none", "name": "x"}]), r"queues\[1\] 'x': no vhost 'none'"),
        (plus(queues=[{"name": "x", "durable": "yes"}]), "'durable' must be of type boolean"),
        (plus(queues=[{"name": "here", "auto_delete": True}]), "inequivalent arg"),
        (plus(queues=[{"name": "x", "arguments": {"x-max-length": -1}}]), "x-max-length"),
        (plus(users=[{"name": "x", "password_hash": "AAAA"}]), "not a salted sha256"),
        (plus(policies=[{"name": "x", "pattern": "(", "definition": {}}]), "not valid"),
        (plus(policies=[DOCUMENT["policies"][0] | {"apply_to": "queues"}]), "spelt 'apply-to'"),
        (plus(queues=[{"name": "x", "autoDelete": True}]), "spelt 'auto_delete'"),
        (plus(queues=[{"name": "here", "rules": {"max-length": 1}}]), "inequivalent arg"),
        (plus(users=[{"name": "x", "password": "a", **hashed("b")}]), "not both"),
        (plus(bindings=[DOCUMENT["bindings"][0] | {"routing_key": "heavy"}]), "weight"),
        (DOCUMENT | {"users": [*DOCUMENT["users"][:1], {"name": "boss"}]}, "no administrator"),
        (plus(jndi=[{"name": a, "kind": "alias", "target": b} for a, b in ("xy", "yx")]), "itself"),
        (DOCUMENT | {"queues": {}}, "must be a list"),
        ({"name": "a package.json"}, "no definitions"),
    ],
)
def test_an_import_with_an_error_changes_nothing(admin, document, words):
    admin.create("/queues/here")
    before = admin.export_definitions()
    with pytest.raises(parleymq.PreconditionFailed, match=words):
        admin.import_definitions(document, skip_unsupported=True)
    assert admin.export_definitions() == before


def test_whatever_field_is_spoilt_an_import_is_whole_or_nothing(admin):
    chance, before, refused = random.Random(6), admin.export_definitions(), 0
    for _ in range(300):
        document = copy.deepcopy(DOCUMENT)
        item = chance.choice(document[chance.choice(list(document)[1:])])
        item[chance.choice([*item])] = chance.choice([None, 1, "", "x" * 300, [], [{}], {"a": []}])
        try:
            admin.import_definitions(document, dry_run=True)
        except parleymq.ParleyError as error:
            assert error.code != "internal-error", document
            with pytest.raises(type(error)):
                admin.import_definitions(document)
            refused += 1
    assert refused > 100
    assert admin.export_definitions() == before


def test_a_dry_run_lists_what_is_unsupported_and_an_option_skips_it(admin):
    document = plus(
        queues=[{"vhost": "shop", "name": "log", "type": "jms"}],
        exchanges=[{"vhost": "shop", "name": "odd", "type": "x-random"}],
        bindings=[{"vhost": "shop", "source": "amq.topic", "destination": "log"}],
        parameters=[{"component": "federation-upstream", "name": "up", "value": {}}],
        global_parameters=[{"name": "cluster_name", "value": "rabbit@host"}],
    )
    before = admin.export_definitions()
    dry = admin.import_definitions(document, dry_run=True)
    assert sorted(item.partition("[")[0] for item in dry.unsupported) == [
        *("bindings", "exchanges", "parameters", "queues")
    ]
    with pytest.raises(parleymq.Unsupported, match="nothing was imported"):
        admin.import_definitions(document)
    assert admin.export_definitions() == before
    done = admin.import_definitions(document, skip_unsupported=True)
    assert (done.applied, done.changes, done.unsupported) == (True, dry.changes, dry.unsupported)
    assert names(admin.router(admin.name, "shop").list("/queues")) == ["q"]
    assert names(admin.list("/users")) == ["boss"]


def shovel(name, **value):
    value = {"src-uri": "amqp://", "dest-uri": "amqp://"} | {
        key.replace("_", "-"): each for key, each in value.items()
    }
    return {"component": "shovel", "name": name, "value": value}


def skipped(report):
    return sorted(line.split("'")[1] for line in report.unsupported)


@pytest.mark.parametrize("filler", [0, 300])
def test_what_depends_on_a_skipped_item_is_skipped_and_listed(admin, filler):
    def to(exchange, **more):
        return {"x-dead-letter-exchange": exchange} | more

    document = {
        "policies": [{"name": "p", "pattern": "", "definition": {"alternate-exchange": "near"}}],
        "queues": [
            {"name": "log", "type": "jms"},
            {"name": "second", "arguments": to("", **{"x-dead-letter-routing-key": "first"})},
            {"name": "first", "arguments": to("far")},
            {"name": "kept", "arguments": to("amq.fanout")},
        ],
        "exchanges": [
            {"name": "far", "type": "direct", "arguments": {"alternate-exchange": "near"}},
            {"name": "near", "type": "direct", "arguments": {"alternate-exchange": "odd"}},
            {"name": "odd", "type": "x-random"},
        ],
        "bindings": [
            {"source": "amq.topic", "destination": "second"},
            *(
                {"source": "amq.topic", "destination": "kept", "routing_key": str(number)}
                for number in range(filler)
            ),
        ],
        "parameters": [
            shovel("reads", src_queue="log", dest_queue="kept"),
            shovel("writes", src_queue="kept", dest_queue="second"),
            shovel("publishes", src_queue="kept", dest_exchange="far"),
            shovel("stays", src_queue="kept", dest_exchange="amq.direct"),
        ],
    }
    report = admin.import_definitions(document, skip_unsupported=True)
    assert names(admin.list("/shovels")) == ["stays"]
    assert (names(admin.list("/queues")), admin.list("/policies")) == (["kept"], [])
    assert (len(admin.list("/bindings")), report.notes) == (filler, [])
    assert skipped(report) == [
        *("far", "first", "log", "near", "odd", "p", "publishes", "reads"),
        *("second", "second", "writes"),
    ]


def test_a_binding_without_its_queue_is_unsupported_in_a_file_that_is_no_export(admin):
    document = {"bindings": [{"source": "amq.topic", "destination": "mistyped"}]}
    with pytest.raises(parleymq.Unsupported, match="no queue 'mistyped'"):
        admin.import_definitions(document)
    assert skipped(admin.import_definitions(document, skip_unsupported=True)) == ["mistyped"]


@pytest.mark.parametrize("filler", [0, 300])
@pytest.mark.parametrize("tags", [[], ["administrator"]])
def test_imported_topic_permissions_hold(router, admin, tags, filler):
    rights = {"vhost": "shop", "write": ".*", "read": ".*"}
    document = plus(
        users=[{"name": "app", "password": "pw", "tags": tags}],
        permissions=[rights | {"user": "app", "configure": ".*"}],
        topic_permissions=[
            rights | {"user": "app", "exchange": "amq.topic", "write": "^own"},
            rights | {"user": "boss", "exchange": "amq.topic"},
        ],
        queues=[{"name": str(number)} for number in range(filler)],
    )
    admin.import_definitions(document)

    def publish(user, key="foreign"):
        with amqp091.Peer(router.port) as peer:
            peer.greet().log_in(response=f"\0{user}\0pw".encode()).open("shop")
            peer.publish(b"", key, "amq.topic")
            peer.sync()

    publish("boss")
    publish("app", "own.key")
    with pytest.raises(amqp091.Refusal, match="ACCESS_REFUSED"):
        publish("app")


@pytest.mark.parametrize(
    ("document", "name"),
    [
        ({"vhosts": [{"name": "v", "tracing": True}]}, "tracing"),
        ({"queues": [], "operator_policies": {"short": {"max-length": 1}}}, "operator_policies"),
        ({"queues": [{"name": "q", "exclusive": True}]}, "exclusive"),
        ({"queues": [{"name": "q", "type": "rabbit_mqtt_qos0_queue"}]}, "mqtt_qos0"),
        ({"queues": [{"name": "q", "rules": {"max_length": 1}}]}, "max_length"),
        ({"exchanges": [{"name": "amq.topic", "arguments": {"alternate-exchange": "x"}}]}, "arg"),
        ({"parameters": [{"component": "federation-upstream", "name": "p"}]}, "use a shovel"),
        ({"parameters": [shovel("s", src_queue="a", dest_queue="b", internal=True)]}, "internal"),
        ({"parameters": [shovel("s", src_uri="amqps://", src_queue="a")]}, "no host"),
    ],
)
def test_what_rabbitmq_would_act_on_is_refused_by_name(admin, document, name):
    with pytest.raises(parleymq.Unsupported, match=name):
        admin.import_definitions(document)


def test_what_only_describes_or_tunes_rabbitmq_is_accepted(admin):
    about = {"description": "Shop", "tags": ["eu"], "protected_from_deletion": False}
    tuned = {"reconnect_delay": 5, "src_predeclared": False, "dest_queue_args": [], "paused": True}
    document = {
        "explanation": "Definitions of virtual host 'shop'",
        "metadata": about | {"default_queue_type": "quorum"},
        "limits": [],
        "global_parameters": [{"name": "imported_definition_hash_value", "value": "x"}],
        "queues": [{"name": "q", "type": "rabbit_quorum_queue", "comment": "orders"}],
        "parameters": [
            shovel("s", src_queue="q", dest_uri="amqps://127.0.0.1", dest_queue="q", **tuned)
        ],
    }
    assert admin.import_definitions(document).unsupported == []
    assert admin.get("/vhosts//")["default_queue_type"] == "quorum"
    assert admin.get("/shovels/s")["destination"].endswith(":5671")


@pytest.mark.parametrize("algorithm", ["sha256", "sha512", "md5"])
def test_the_first_plain_login_replaces_an_imported_hash(tmp_path, algorithm):
    document = DOCUMENT | {"users": [DOCUMENT["users"][1] | hashed("pw", algorithm)]}
    with parleymq.Router(data=tmp_path) as router, Admin(router.url) as admin:
        admin.import_definitions(document)
    with parleymq.Router(data=tmp_path) as router:
        with pytest.raises(parleymq.AccessRefused, match="log in once with an AMQP client"):
            parleymq.connect(url_of(router, "boss", "pw"))
        with pytest.raises(pika.exceptions.AMQPConnectionError):
            amqp(router, "boss", "wrong")
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: amqp(router, "boss", "pw").close(), range(8)))
    with parleymq.Router(data=tmp_path) as router, Admin(url_of(router, "boss", "pw")) as admin:
        assert admin.export_definitions()["users"][0]["password_hash"].startswith("SCRAM-SHA-256$")
        assert admin.import_definitions(document).changes == {}


def test_an_export_makes_another_router_the_same(router, admin, session, channel, tmp_path):
    session.consumer("topic:not.exported")
    channel.queue_declare("odd", durable=True, arguments={"note": b"\xff", "é": [1]})
    admin.import_definitions(DOCUMENT)
    admin.create("/jndi/own", target="own@b")
    admin.create("/queues/own", max_length=3)
    admin.create("/users/root", password="pw", tags=["administrator"])
    file = tmp_path / "definitions.json"
    admin_json(url_of(router, "root", "pw"), f"export {file}")
    assert file.stat().st_mode & 0o077 == 0
    with parleymq.Router() as other:
        admin_json(other, f"import {file}")
        with Admin(url_of(other, "root", "pw")) as second:
            assert second.export_definitions() == admin.export_definitions()
            assert second.get("/queues/own")["max_length"] == 3


def test_a_tool_stays_logged_in_until_an_import_changes_its_password(router, admin):
    admin.import_definitions(DOCUMENT)
    # This login gives the user a verifier, and the export holds that in place of the hash.
    amqp(router, "boss", "pw").close()
    with Admin(url_of(router, "boss", "pw")) as tool:
        admin.import_definitions(admin.export_definitions())
        assert tool.get("/users/boss")["name"] == "boss"
        boss = {"name": "boss", **hashed("other", "sha512"), "tags": ["administrator"]}
        admin.import_definitions({"users": [boss]})
        with pytest.raises(parleymq.AccessRefused, match="new password"):
            tool.get("/users/boss")


def test_a_real_rabbitmq_export_imports_and_its_clients_work(router, tmp_path):
    def work(connection):
        with connection:
            channel = connection.channel()
            channel.confirm_delivery()
            for body in (b"dropped", b"rejected", b"kept"):
                channel.basic_publish("front", "order.new", body, mandatory=True)
            method, _, _ = eventually(lambda: (got := channel.basic_get("new orders"))[0] and got)
            channel.basic_reject(method.delivery_tag, requeue=False)
            bodies = [
                eventually(lambda name=name: channel.basic_get(name, auto_ack=True)[2])
                for name in ("dead", "dead", "new orders")
            ]
            with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="ACCESS_REFUSED"):
                channel.queue_declare("not allowed", durable=True)
        return bodies

    file = tmp_path / "rabbit.json"
    with RabbitMQ(tmp_path / "rabbit") as rabbit:
        rabbit.ctl("add_vhost", "shop")
        rabbit.ctl("add_user", "app", "old-password")
        rabbit.ctl("set_user_tags", "app", "administrator")
        rabbit.ctl("set_permissions", "-p", "shop", "app", "^(?!not)", ".*", ".*")
        policy = json.dumps({"max-length": 2, "dead-letter-exchange": "amq.fanout"})
        rabbit.ctl("set_policy", "-p", "shop", "short", "orders", policy, "--apply-to", "queues")
        with amqp(rabbit, "app", "old-password") as connection:
            channel = connection.channel()
            channel.exchange_declare("front", "fanout", durable=True)
            channel.exchange_declare("events", "topic", durable=True)
            channel.exchange_declare("hidden", durable=True, internal=True)
            channel.exchange_bind("hidden", "amq.direct")
            channel.exchange_bind("events", "front")
            channel.queue_declare("new orders", durable=True)
            channel.queue_declare("dead", durable=True, arguments={"x-queue-type": "quorum"})
            channel.queue_bind("new orders", "events", "order.*")
            channel.queue_bind("dead", "amq.fanout")
        rabbit.ctl("export_definitions", str(file))
        expected = work(amqp(rabbit, "app", "old-password"))
    (report,) = admin_json(router, f"import {file} --skip-unsupported")
    (skipped,) = report["unsupported"]
    assert "no exchange 'hidden'" in skipped
    assert work(amqp(router, "app", "old-password")) == expected
    with Admin(url_of(router, "app", "old-password")) as admin:
        assert [(u["name"], u["tags"]) for u in admin.list("/users")] == [
            ("app", ["administrator"])
        ]
