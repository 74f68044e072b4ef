"""A stack's own fields and operations, through both clients."""

import decimal
import json

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.naming import Context
from parleymq.plugins import discover
from parleymq.testing.networks import chain
from testbed import processes
from testbed.proxy import DOWN, Proxy
from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from tests.support.clients import KINDS, connector
from tests.support.plugins import client_stack

SOURCE = client_stack(
    '"routing_key": TEXT,',
    '"routing_key": TEXT, "tenant": TEXT,',
    'down(9, "ok", id=UINT, name=TEXT),',
    """down(9, "ok", id=UINT, name=TEXT, value=BYTES), up(60, "depth", id=UINT, queue=TEXT),
    up(61, "divide", id=UINT, by=INT), up(62, "whoami", id=UINT),
    up(63, "echo", id=UINT, text=TEXT),""",
    "smqp.Operation] = {}",
    """smqp.Operation] = {
        "depth": lambda client, queue: client.inspect_queue(queue).messages,
        "divide": lambda client, by: __import__("decimal").Decimal(1) / by,
        "whoami": lambda client: client,
        "echo": lambda client, words: words,
    }""",
)


@pytest.fixture
def plugin(install):
    return install("tenants", SOURCE)


@pytest.fixture
def extended(plugin):
    with parleymq.Router(plugin=[plugin]) as router:
        yield router


@pytest.fixture(params=KINDS)
def connect(request, plugin, extended):
    registry = discover([plugin])
    with connector(request.param) as dial:
        yield lambda url=extended.url, **options: dial(url, registry=registry, **options)


def test_fields_and_operations_reach_an_application(connect):
    connection = connect()
    session = connection.session()
    session.send("orders", 1, fields={"tenant": "north"})
    session.send("orders", 2)
    assert connection.call("depth", queue="orders") == 2
    assert connection.call("divide", by=4) == decimal.Decimal("0.25")
    consumer = session.consumer("orders")
    assert [consumer.receive(30).fields for _ in "12"] == [{"tenant": "north"}, {"tenant": ""}]


def test_a_mistake_is_named_and_leaves_the_connection_up(connect):
    new, old = connect(), connect(version=VERSIONS[0])
    with pytest.raises(parleymq.Unsupported, match="field 'tenant', which came with smqp 9000"):
        old.session().send("orders", 1, fields={"tenant": "north"})
    with pytest.raises(parleymq.Unsupported, match="operation 'depth', which came with smqp 9000"):
        old.call("depth", queue="orders")
    with pytest.raises(parleymq.Unsupported, match="is in no installed stack"):
        new.call("commit")
    with pytest.raises(parleymq.PreconditionFailed, match="must be of type text"):
        new.session().send("orders", 1, fields={"tenant": 7})
    with pytest.raises(parleymq.PreconditionFailed, match="no field 'name'; it has queue"):
        new.call("depth", name="orders")
    with pytest.raises(parleymq.NotFound):
        new.call("depth", queue="absent")
    assert new.connected and old.connected


@pytest.mark.parametrize(
    ("name", "fields", "problem"),
    [
        ("divide", {"by": 0}, r"'divide' failed in line \d+ of <lambda>: DivisionByZero"),
        ("divide", {}, "divide needs by="),
        ("whoami", {}, "the result of 'whoami' cannot be sent: .* type BrokerClient"),
        ("echo", {"text": "a"}, "'echo' failed: .* unexpected keyword argument 'text'"),
    ],
)
def test_an_operation_that_fails_ends_only_its_call(connect, name, fields, problem):
    connection = connect(reconnect=False)
    with pytest.raises(parleymq.ParleyError, match=problem):
        connection.call(name, **fields)
    assert connection.call("divide", by=1) == 1


def test_a_call_is_not_repeated_after_a_break(connect, extended):
    with Proxy(extended.port) as proxy:
        connection = connect(proxy.url)
        proxy.cut_after(1, DOWN)
        with pytest.raises(parleymq.OutcomeUnknown, match="whether divide ran"):
            connection.call("divide", by=1)
        assert connection.call("divide", by=1) == 1
        connection.close()


def test_a_field_crosses_a_router_of_the_oldest_release(plugin):
    registry = discover([plugin])
    with chain({"a": 0, "b": VERSIONS[0], "c": 0}, plugin=[plugin]) as routers:
        with parleymq.connect(routers["a"].url, registry=registry) as connection:
            connection.session().send("orders@c", 1, fields={"tenant": "north"})
        with parleymq.connect(routers["c"].url, registry=registry) as connection:
            assert connection.session().consumer("orders").receive(30).fields == {"tenant": "north"}


def test_a_stored_field_of_another_type_arrives_empty(plugin, install, tmp_path):
    other = install("numbers_too", SOURCE.replace('"tenant": TEXT', '"tenant": UINT'))
    for module, tenant, expected in ((plugin, "north", "north"), (other, 7, 0)):
        with (
            parleymq.Router(plugin=[module], data=tmp_path / "data") as router,
            parleymq.connect(router.url, registry=discover([module])) as connection,
        ):
            connection.session().send("orders", 1, fields={"tenant": tenant})
            assert connection.session().consumer("orders").receive(30).fields["tenant"] == expected


def test_a_container_gains_its_entry(plugin, extended):
    for modules, version in (([plugin], 9000), ([], VERSIONS[-1])):
        factory = Context(extended.url, registry=discover(modules)).lookup("ConnectionFactory")
        with factory.connect() as connection:
            assert connection.version == version


def test_fields_stay_with_a_dead_letter_that_is_sent_back(connect):
    session = connect().session()
    session.send("orders", 1, fields={"tenant": "north"})
    orders = session.consumer("orders")
    orders.receive(30).reject("later")
    letter = session.consumer("dead-letters").receive(30)
    assert letter.fields == {"tenant": "north"}
    letter.send_back()
    assert orders.receive(30).fields == {"tenant": "north"}


def test_management_shows_fields_and_keeps_them(connect, extended):
    session, wanted = connect().session(), {"tenant": "north"}
    session.send("orders", 1, fields=wanted)
    session.send("other", 2)
    with Admin(extended.url) as admin:
        admin.run("/queues/orders", "take", then="reject")
        eventually(lambda: any(row["name"] == "dead-letters" for row in admin.list("/queues")))
        assert eventually(lambda: admin.view("dead-letters"))[0]["fields"] == wanted
        admin.run("/queues/dead-letters", "requeue")
        native, *foreign = (form["fields"] for form in admin.run("/queues/orders", "forms"))
        assert [form.get("fields") for form in (native, *foreign)] == [wanted, None, None]
        admin.run("/queues/orders", "move", to="other")
        taken = admin.run("/queues/other", "take", count=2)
        assert [row.get("fields") for row in taken] == [None, wanted]


def test_fields_pass_through_the_command_line(plugin, extended, tmp_path):
    def run(*arguments, stdin=b""):
        options = ("--json", "--url", extended.url, "--plugin", plugin)
        done = processes.parleymq(
            *arguments, *options, stdin=stdin, env={"PYTHONPATH": str(tmp_path)}
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("send", "orders", stdin=b'{"body": 1, "fields": {"tenant": "north"}}\n{"body": 2}')
    run("send", "copies", stdin=run("receive", "orders", "--count", "2"))
    lines = run("receive", "copies", "--count", "2").splitlines()
    assert [json.loads(line).get("fields") for line in lines] == [{"tenant": "north"}, None]
