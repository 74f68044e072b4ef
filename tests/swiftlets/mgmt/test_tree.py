import logging
import random
import sys
import types

import attrs
import pika
import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.negotiation import PluginError, hookimpl
from parleymq.stacks.mgmt.engine.features import PUSHED_UPDATES
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.mgmt.model import Collection, Command, Live, fixed, metric, settable
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.managing import MANAGEMENT_STACKS, MANAGEMENT_VERSIONS, names, url_of
from testbed.waiting import eventually


@pytest.mark.parametrize("version", MANAGEMENT_VERSIONS)
def test_every_property_of_everything_can_be_read(router, session, channel, version):
    session.consumer("orders")
    session.consumer("topic:prices.#")
    channel.basic_consume("orders", print)
    with Admin(router.url, version=version) as admin:
        assert (admin.version, admin.release) == (version, router.kernel.release)
        admin.create("/users/root", password="pw", tags=["administrator"])
        admin.create("/permissions/root", read=".*")
        admin.create("/policies/short", pattern="^o", definition={"max-length": 5})
        counts = {}
        for collection in admin.describe():
            path = f"/{collection['name']}"
            shown = ["name", *(p["name"] for p in collection["properties"] if not p["secret"])]
            rows = admin.list(path, shown)
            assert all(list(row) == shown for row in rows)
            assert all(list(admin.get(f"{path}/{row['name']}")) == shown for row in rows)
            counts[collection["name"]] = len(rows)
    expected = """queues exchanges bindings policies subscriptions users permissions vhosts
        connections channels consumers jndi settings stacks router store"""
    assert all(counts[name] for name in expected.split())
    assert counts["consumers"] == 3


def test_changes_apply_at_once_and_outlast_a_crash(router_process):
    with Admin(router_process.url) as admin:
        admin.create("/vhosts/shop")
        shop = admin.router(admin.name, "shop")
        shop.create("/queues/a b/c", max_length=2, overflow="reject-publish")
        shop.create("/exchanges/events", type="topic")
        assert shop.create("/bindings", source="events", destination="a b/c", key="#")
        shop.create("/policies/all", pattern="", definition={"message-ttl": 60_000})
        shop.create("/jndi/jms/orders", target="a b/c")
        shop.set("/queues/a b/c", max_length="1")
        admin.set("/router", log_level="debug")
        admin.create("/users/root", password="pw", tags=["administrator"])
        with parleymq.connect(url_of(router_process, "root", "pw", vhost="shop")) as connection:
            producer = connection.session().producer("a b/c")
            producer.send("one")
            with pytest.raises(parleymq.QueueFull):
                producer.send("two")
        before = admin.export_definitions()
    router_process.crash_and_restart()
    with Admin(url_of(router_process, "root", "pw", vhost="shop")) as admin:
        assert admin.export_definitions() == before
        queue = admin.get("/queues/a b/c")
        assert (queue["ready"], queue["max_length"], queue["policy"]) == (1, 1, "all")
        assert queue["oldest_ms"] > 0
        assert admin.get("/router")["log_level"] == "debug"
        admin.set("/queues/a b/c", max_length=None)
        assert admin.get("/queues/a b/c")["max_length"] is None


def test_a_rule_set_on_a_queue_does_not_break_a_redeclare(admin, channel):
    channel.queue_declare("q", durable=True)
    admin.set("/queues/q", max_length=1)
    for _ in range(3):
        channel.basic_publish("", "q", b"x")
    assert channel.queue_declare("q", durable=True).method.message_count == 1


def test_the_later_of_a_set_and_a_changed_configuration_wins(tmp_path):
    def value(configured, new=None):
        with (
            parleymq.Router(data=tmp_path, queues_delivery_limit=configured) as router,
            Admin(router.url) as admin,
        ):
            if new is not None:
                admin.set("/settings/queues.delivery_limit", value=new)
            return admin.get("/settings/queues.delivery_limit")["value"]

    assert [value(5, "7"), value(5), value(6), value(5)] == [7, 7, 6, 5]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda a: a.list("/queus"), "did you mean /queues"),
        (lambda a: a.list("//queues"), "not a path"),
        (lambda a: a.list("/queues", ["depth"]), "shows no 'depth'"),
        (lambda a: a.get("/queues/none"), "there is no '/queues/none'"),
        (lambda a: a.create("/queues/q"), "already exists"),
        (lambda a: a.create("/queues/amq.x"), "reserved"),
        (lambda a: a.create("/queues/" + "x" * 300), "over the limit"),
        (lambda a: a.create("/queues/x", max_length="many"), "whole number"),
        (lambda a: a.create("/queues/x", overflow="spill"), "drop-head"),
        (lambda a: a.create("/queues/x", colour="red"), "takes no 'colour'"),
        (lambda a: a.create("/queues/x", arguments="[" * 10**5), "JSON object"),
        (lambda a: a.create("/policies/x", pattern="("), "needs definition"),
        (lambda a: a.create("/bindings", source="none", destination="q"), "no exchange"),
        (lambda a: a.create("/connections/x"), "nothing can be created"),
        (lambda a: a.set("/queues/q", durable=False), "cannot be changed"),
        (lambda a: a.set("/router", log_level="loud"), "must match"),
        (lambda a: a.set("/settings/net.port", value=1), "restart"),
        (lambda a: a.delete("/queues"), "name an entity"),
        (lambda a: a.delete("/vhosts//"), "always there"),
        (lambda a: a.run("/queues/q", "shuffle"), r"release \d+\) has no command 'shuffle'"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(admin, action, words):
    admin.create("/queues/q")
    before = admin.export_definitions()
    with pytest.raises(parleymq.ParleyError, match=words):
        action(admin)
    assert admin.export_definitions() == before


def test_no_value_of_any_type_breaks_the_router(admin):
    chance = random.Random(6)
    values = [
        "",
        "x",
        "-1",
        "none",
        "{}",
        "\0",
        -1,
        2**70,
        1.5,
        True,
        None,
        b"x",
        [],
        [1],
        {"a": []},
    ]
    admin.create("/users/root", password="pw", tags=["administrator"])
    collections = [each for each in admin.describe() if each["creates"]]
    refused = 0
    for number in range(400):
        collection = chance.choice(collections)
        given = [p for p in collection["properties"] if p["given"] != "never"]
        chosen = {
            p["name"]: chance.choice(values)
            for p in given
            if p["required"] or chance.random() < 0.2
        }
        try:
            name = f"n{number}" if collection["named"] else ""
            admin.create(f"/{collection['name']}/{name}", **chosen)
        except parleymq.ParleyError as error:
            assert error.code != "internal-error", (collection["name"], chosen)
            refused += 1
    assert 0 < refused < 400


@pytest.mark.parametrize("stack", MANAGEMENT_STACKS, ids=lambda stack: stack.name)
def test_a_watch_follows_only_what_it_asked_for(router, session, stack):
    with Admin(router.url, version=stack.version) as admin:
        admin.create("/queues/mine")
        admin.create("/queues/mine too")
        updates = admin.watch("/queues", ["ready"], "mine*", interval=0.05)
        assert next(updates).rows == [{"name": n, "ready": 0} for n in ("mine", "mine too")]
        session.producer("other").send("x")
        session.producer("mine").send("x")
        update = next(updates)
        assert (update.changed, update.rows[0]) == (["mine"], {"name": "mine", "ready": 1})
        admin.delete("/queues/mine")
        assert next(updates).removed == ["mine"]
        updates.close()
        if PUSHED_UPDATES in stack.features:
            assert next(admin.watch("/queues", push=True)).changed == ["mine too", "other"]
        else:
            with pytest.raises(
                parleymq.Unsupported, match=f"{stack.name} lacks .*pushed.* came with"
            ):
                admin.watch("/queues", push=True)


def test_a_connection_is_listed_with_its_stack_and_can_be_closed(router, admin):
    connection = pika.BlockingConnection(pika.URLParameters(router.amqp_url))
    (row,) = [row for row in admin.list("/connections") if row["stack"].startswith("amqp")]
    assert (row["user"], row["vhost"]) == ("guest", "/")
    admin.run(f"/connections/{row['name']}", "close", reason="maintenance")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="maintenance"):
        connection.sleep(30)
    eventually(lambda: row["name"] not in names(admin.list("/connections")))


def test_changes_are_logged_with_their_user_and_secrets_are_never_shown(caplog):
    users = [{"name": "app", "password": "hunter-in-file"}]
    with (
        parleymq.Router({"auth": {"users": users}}, admin_password="hunter-admin") as router,
        Admin(url_of(router, "admin", "hunter-admin")) as admin,
    ):
        admin.set("/router", log_level="error")
        admin.create("/users/new\x1b[2J", password="hunter-new")
        shown = repr([admin.list(f"/{each['name']}") for each in admin.describe()])
        shown += repr(admin.get("/users/admin"))
        with pytest.raises(parleymq.NotFound):
            admin.list("/users", ["password"])
    logging.getLogger("parleymq").setLevel(logging.INFO)
    line = caplog.messages[-1]
    assert line.startswith("user 'admin' at 127.0.0.1:")
    assert line.endswith(r"created '/users/new\x1b[2J' password=(hidden)")
    assert "hunter" not in shown + caplog.text
    assert "SCRAM" not in shown + caplog.text


@attrs.frozen(kw_only=True)
class JobsSettings:
    workers: int = setting(2, "How many jobs run at once.", least=1)


class JobsSwiftlet(Swiftlet[JobsSettings]):
    name = "jobs"
    settings_class = JobsSettings

    async def start(self):
        self.jobs = {}


def install(monkeypatch, *parts):
    plugin = types.ModuleType("jobs_plugin")
    plugin.parleymq_swiftlets = hookimpl(lambda: [JobsSwiftlet])
    plugin.parleymq_entities = hookimpl(lambda: parts)
    monkeypatch.setitem(sys.modules, plugin.__name__, plugin)
    return parleymq.Router(plugin=[plugin.__name__])


def test_a_plugin_contributes_entities_commands_and_settings(monkeypatch):
    def jobs(call):
        return call.kernel.get(JobsSwiftlet).jobs

    def start(call, job, times=1):
        job.runs += times
        return {"workers": call.kernel.get(JobsSwiftlet).settings.workers}

    collection = Collection(
        name="jobs",
        summary="Scheduled jobs.",
        items=jobs,
        properties=(settable("every_ms", int, "How often.", required=True), metric("runs", "")),
        create=lambda call, name, **v: jobs(call).update(
            {name: types.SimpleNamespace(runs=0, **v)}
        ),
        update=lambda call, job, **values: vars(job).update(values),
        commands=(Command("start", "Run it now.", start, (fixed("times", int, ""),)),),
    )
    with (
        install(monkeypatch, collection, Live("jobs", "workers")) as router,
        Admin(router.url) as admin,
    ):
        admin.create("/jobs/sweep", every_ms="10")
        admin.set("/jobs/sweep", every_ms=20)
        admin.set("/settings/jobs.workers", value=3)
        assert admin.run("/jobs/sweep", "start", times="2") == {"workers": 3}
        assert admin.list("/jobs") == [{"name": "sweep", "every_ms": 20, "runs": 2}]
        with pytest.raises(parleymq.PreconditionFailed, match="at least 1"):
            admin.set("/settings/jobs.workers", value=0)


def test_a_plugin_that_takes_a_used_name_is_refused_by_name(monkeypatch):
    with pytest.raises(PluginError, match=r"jobs_plugin.*/queues.*free name"):
        install(monkeypatch, Collection(name="queues", summary="", items=dict)).start()


def test_a_path_goes_up_any_number_of_times():
    assert Path("queues", "q").join("../" * 2000) == Path()


def test_a_saved_setting_that_only_a_later_release_allows_does_not_stop_the_start(tmp_path):
    saved = {"value": "trace", "configured": "info"}
    with parleymq.Router(data=tmp_path, log_level="info") as router:
        router.call(lambda k: k.get(StoreSwiftlet).store.put("setting", "router.log_level", saved))
    with parleymq.Router(data=tmp_path, log_level="info") as router, Admin(router.url) as admin:
        assert admin.get("/settings/router.log_level")["value"] == "info"
        assert admin.get("/settings/router.log_level")["saved"]
