import asyncio
import random
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import parleymq
from parleymq.naming import Alias, Binding, Context, Factory, aio
from parleymq.negotiation import Answer, PinError, Registry, hookimpl
from parleymq.plugins import discover
from parleymq.stacks.jndi.engine import features, server
from parleymq.stacks.kit import carried
from parleymq.stacks.model.replies import NAMING_QUEUE
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.users import ADMINISTRATOR, Permission, User, Verifier
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.jndi import directory
from parleymq.swiftlets.jndi.swiftlet import STANDARD_FACTORIES, JndiSwiftlet
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.processes import environment
from testbed.stacks import CLIENT_STACKS, REGISTRY, VERSIONS
from testbed.waiting import eventually

NAMING_STACKS = REGISTRY.stacks(features.FAMILY)
NAMING_VERSIONS = [stack.version for stack in NAMING_STACKS]
OLDEST, NEWEST = VERSIONS[0], VERSIONS[-1]
FACTORY = "QueueConnectionFactory"


@pytest.fixture
def context(router):
    with Context(router.url) as held:
        yield held


def registry_of(*stacks):
    class Plugin:
        @hookimpl
        def parleymq_stacks(self):
            return stacks

    registry = Registry()
    registry.register(Plugin(), "only")
    return registry


def version_reached(factory):
    with factory.connect() as connection:
        session = connection.session()
        session.producer("echo").send("hello")
        message = session.consumer("echo").receive(timeout=30)
        assert message.body == "hello"
        message.ack()
        return connection.version


def add_user(router, name, tags=(), **permission):
    permissions = {} if tags else {"/": Permission(**permission)}
    user = User(name=name, verifier=Verifier.of("secret"), tags=tags, permissions=permissions)
    router.call(lambda kernel: kernel.get(AuthSwiftlet).users.put(user))
    return router.url.replace("://", f"://{name}:secret@")


def test_the_oldest_client_and_the_full_one_look_up_the_same_name(router):
    oldest = registry_of(CLIENT_STACKS[0], NAMING_STACKS[0])
    old, full = Context(router.url, registry=oldest), Context(router.url)
    assert version_reached(old.lookup(FACTORY)) == OLDEST
    assert version_reached(full.lookup(FACTORY)) == NEWEST
    assert (old.jndi_version(), full.jndi_version()) == (NAMING_VERSIONS[0], NAMING_VERSIONS[-1])


@pytest.mark.parametrize("jndi_version", NAMING_VERSIONS)
@pytest.mark.parametrize("version", VERSIONS)
def test_every_pair_of_versions(router, version, jndi_version):
    with Context(router.url, version=version, jndi_version=jndi_version) as context:
        assert context.jndi_version() == jndi_version
        for name in STANDARD_FACTORIES:
            factory = context.lookup(name)
            assert (factory.version, factory.versions) == (version, tuple(VERSIONS))
        assert version_reached(factory) == version
        assert context.lookup("echo") == "echo"
        assert context.lookup("topic:prices.#") == "topic:prices.#"
        with pytest.raises(parleymq.NotFound, match="no name 'nothing'"):
            context.lookup("nothing")


def test_pins_apply_at_the_lookup_and_the_factory_keeps_its_version(router, monkeypatch):
    monkeypatch.setenv("SWIFTMQ_SMQP_VERSION", str(OLDEST))
    monkeypatch.setenv("PARLEYMQ_OPTS", f"-Dswiftmq.jndi.version={NAMING_VERSIONS[0]}")
    context = Context(router.url)
    factory = context.lookup(FACTORY)
    assert context.jndi_version() == NAMING_VERSIONS[0]
    assert Context(f"{router.url}?version={NEWEST}").lookup(FACTORY).version == NEWEST
    monkeypatch.setenv("SWIFTMQ_SMQP_VERSION", str(NEWEST))
    assert version_reached(factory) == OLDEST
    with pytest.raises(TypeError, match="keeps its version"):
        factory.connect(version=NEWEST)
    with pytest.raises(PinError, match="jndi is pinned to 1"):
        Context(router.url, jndi_version=1)


@pytest.mark.parametrize("release", VERSIONS)
def test_an_older_router_has_only_its_own_entries(release):
    with parleymq.Router(release=release) as router:
        context = Context(router.url)
        assert context.lookup(FACTORY).versions == tuple(v for v in VERSIONS if v <= release)
        assert context.jndi_version() == max(v for v in NAMING_VERSIONS if v <= release)


def test_retired_versions_leave_at_once_even_for_an_open_context(router, context):
    context.lookup(FACTORY)
    retired = {("smqp", NEWEST), ("jndi", NAMING_VERSIONS[-1])}
    router.call(lambda kernel: kernel.get(NetSwiftlet).offers.retired.update(retired))
    if len(NAMING_VERSIONS) > 1:
        assert context.lookup(FACTORY).version == VERSIONS[-2]
        assert context.jndi_version() == NAMING_VERSIONS[-2]
    router.call(lambda k: k.get(NetSwiftlet).offers.retired.add(("jndi", NAMING_VERSIONS[0])))
    with pytest.raises(parleymq.VersionRefused, match="no common jndi version"):
        context.lookup(FACTORY)


def test_a_plugin_gets_an_entry_that_only_its_own_clients_pick(tmp_path, monkeypatch):
    (tmp_path / "naming_stack_9000.py").write_text(
        "import attrs\n"
        "from parleymq.negotiation import hookimpl\n"
        "from parleymq.plugins import family_registry\n"
        "@hookimpl\n"
        "def parleymq_stacks():\n"
        "    return [attrs.evolve(family_registry('smqp').stacks('smqp')[-1], version=9000)]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with parleymq.Router(plugin=["naming_stack_9000"]) as router:
        having = Context(router.url, registry=discover(["naming_stack_9000"]))
        assert version_reached(having.lookup(FACTORY)) == 9000
        assert Context(router.url).lookup(FACTORY).version == NEWEST
        table = attrs.evolve(CLIENT_STACKS[-1].table, frames=CLIENT_STACKS[-1].table.frames[::-1])
        namesake = attrs.evolve(CLIENT_STACKS[-1], version=9000, table=table)
        registry = registry_of(*CLIENT_STACKS, *NAMING_STACKS, namesake)
        assert Context(router.url, registry=registry).lookup(FACTORY).version == NEWEST


@pytest.mark.parametrize("stack", NAMING_STACKS, ids=lambda stack: stack.name)
def test_what_a_version_lacks_is_an_error_that_names_the_version_that_has_it(router, stack):
    context = Context(router.url, jndi_version=stack.version)
    for feature, arguments in [(features.LIST, ()), (features.BIND, "ab"), (features.UNBIND, "a")]:
        operation = getattr(context, feature.name)
        if feature in stack.features:
            operation(*arguments)
        else:
            with pytest.raises(parleymq.Unsupported, match=rf"'{feature.name}'.* with jndi \d+"):
                operation(*arguments)


def test_bindings_survive_a_crash_and_every_version_sees_them(router_process):
    context = Context(router_process.url)
    context.bind("jms/Orders", "orders@router2")
    context.bind("Prices", "topic:prices.eu")
    context.bind("Legacy", Factory(versions=[OLDEST], heartbeat=5, reconnect=False))
    context.bind("größe\0", Alias("Legacy"))
    context.bind("gone", "x")
    context.unbind("gone")
    router_process.crash_and_restart()
    for jndi_version in NAMING_VERSIONS:
        with Context(router_process.url, jndi_version=jndi_version) as context:
            assert context.lookup("jms/Orders") == "orders@router2"
            assert context.lookup("Prices") == "topic:prices.eu"
            factory = context.lookup("größe\0")
            assert (version_reached(factory), factory.url.heartbeat_ms) == (OLDEST, 5000)
            with pytest.raises(parleymq.NotFound):
                context.lookup("gone")


def test_a_factory_with_no_entry_for_this_client_says_what_it_has(router, context):
    context.bind("New", Factory(versions=[NEWEST]))
    with pytest.raises(parleymq.VersionRefused, match=f"offered {OLDEST}, .* serves {NEWEST}"):
        Context(router.url, version=OLDEST).lookup("New")


def test_a_factory_can_lead_to_another_router(context):
    with parleymq.Router(name="other") as other:
        context.bind("Other", Factory(hosts=f"127.0.0.1:{other.port}"))
        with context.lookup("Other").connect() as connection:
            assert connection.router == "other"


def test_bind_rebind_and_unbind(context):
    context.bind("a", "one")
    context.bind("a", "one")
    with pytest.raises(parleymq.PreconditionFailed, match="already bound"):
        context.bind("a", "two")
    context.rebind("a", Alias("b"))
    with pytest.raises(parleymq.NotFound, match=r"no name 'b' .* alias 'a'"):
        context.lookup("a")
    context.bind("b", "two")
    assert context.lookup("a") == "two"
    context.unbind("a")
    with pytest.raises(parleymq.NotFound, match="not bound"):
        context.unbind("a")
    for change in (context.unbind, lambda name: context.rebind(name, "x")):
        with pytest.raises(parleymq.PreconditionFailed, match="router's own"):
            change(FACTORY)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("", "q", "cannot be empty"),
        ("n" * 256, "q", "limit of 255"),
        ("n" * 20_000, "q", "limited to"),
        ("n", "", "has no name"),
        ("n", "a@b@c", "NAME@ROUTER"),
        ("n", Alias("n"), "back to itself"),
        ("n", Alias(3), "must be of type text"),
        ("n", Factory(versions=[]), "version numbers"),
        ("n", Factory(versions="750"), "version numbers"),
        ("n", Factory(hosts="u:p@h"), "HOST:PORT"),
        ("n", Factory(hosts="h:port"), "HOST:PORT"),
        ("n", Factory(heartbeat=float("nan")), "seconds"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_binding_is_refused_with_the_reason(context, name, value, words):
    with pytest.raises(parleymq.ParleyError, match=words):
        context.bind(name, value)
    assert [binding.name for binding in context.list()] == sorted(STANDARD_FACTORIES)


def test_limits_on_aliases_and_bindings(context, monkeypatch):
    for n in range(directory.MAX_ALIASES_IN_A_ROW + 1):
        context.bind(f"a{n}", Alias(f"a{n + 1}"))
    with pytest.raises(parleymq.PreconditionFailed, match="back to itself"):
        context.rebind("a3", Alias("a0"))
    context.bind(f"a{n + 1}", "q")
    assert context.lookup("a1") == "q"
    with pytest.raises(parleymq.LimitExceeded, match="aliases"):
        context.lookup("a0")
    monkeypatch.setattr(directory, "MAX_BINDINGS", n + 2)
    context.rebind("a0", "q")
    with pytest.raises(parleymq.LimitExceeded, match="bindings"):
        context.bind("more", "q")


def test_list_has_bindings_and_queues_in_pages_and_every_name_can_be_looked_up(
    session, context, monkeypatch
):
    monkeypatch.setattr(server, "PAGE_NAMES", 2)
    queues = ["q1", "q2", "q@@host", "queue:topic:odd"]
    for queue in queues:
        session.producer(queue)
    temporary = session.temporary_queue()
    context.bind("q3", Alias("q1"))
    assert [b.name for b in context.list()] == sorted([*STANDARD_FACTORIES, *queues, "q3"])
    assert context.list("q3") == [Binding("q3", "alias", "q1")]
    assert [context.lookup(queue) for queue in queues] == queues
    with pytest.raises(parleymq.NotFound):
        context.lookup(temporary)


def test_permissions(router):
    administrator = Context(add_user(router, "root", tags=(ADMINISTRATOR,)))
    with administrator.lookup(FACTORY).connect() as connection:
        for queue in ("shop.orders", "payroll"):
            connection.session().producer(queue)
    administrator.bind("shop.leak", Alias("payroll"))
    context = Context(add_user(router, "ann", read=r"^shop\.", configure="^(ann|topic)"))
    assert context.lookup("shop.orders") == "shop.orders"
    for name in ("payroll", "absent", "shop.leak", "topic:prices"):
        with pytest.raises(parleymq.AccessRefused, match="refused for user 'ann'"):
            context.lookup(name)
    assert [b.name for b in context.list() if b.kind != "factory"] == ["shop.leak", "shop.orders"]
    context.bind("ann.inbox", "shop.orders")
    for change in (
        lambda: context.bind("shop.orders", "ann.inbox"),
        lambda: context.bind("topic:prices", "ann.inbox"),
        lambda: context.unbind("shop.leak"),
        lambda: context.bind("ann.factory", Factory(hosts="127.0.0.1:1")),
    ):
        with pytest.raises(parleymq.AccessRefused):
            change()
    factory = Context(add_user(router, "nobody")).lookup(FACTORY)
    assert "secret" not in repr(factory)
    with factory.connect("root", "secret") as connection:
        connection.session().producer("payroll").send("allowed")
    with pytest.raises(parleymq.AccessRefused):
        factory.connect("root", "wrong")


def test_each_virtual_host_has_its_own_bindings_and_they_end_with_it(router, context):
    router.call(lambda kernel: kernel.get(QueuesSwiftlet).add_host("shop"))
    shop = Context(f"{router.url}/shop")
    shop.bind("a", "q")
    assert context.list("a") == []
    assert shop.lookup(FACTORY).url.vhost == "shop"
    router.call(lambda kernel: kernel.get(QueuesSwiftlet).delete_host("shop"))
    assert not router.call(lambda kernel: kernel.get(QueuesSwiftlet).resources.store.all("jndi"))
    router.call(lambda kernel: kernel.get(QueuesSwiftlet).add_host("shop"))
    assert shop.list("a") == []


def test_a_context_outside_with_leaves_no_connection_open(router):
    uses = []
    router.call(lambda k: k.get(JndiSwiftlet).add_use_listener(lambda *use: uses.append(use)))
    Context(router.url).lookup(FACTORY)
    with pytest.raises(parleymq.NotFound):
        Context(router.url).lookup("nothing")
    eventually(lambda: not router.call(lambda kernel: kernel.get(BrokerSwiftlet).clients))
    assert [(stack.version, user) for stack, user in uses] == [(NAMING_VERSIONS[-1], "guest")] * 2


def test_mangled_requests_get_answers_and_harm_nothing(session, context):
    chance = random.Random(1)
    session.producer("shared")
    for reply_to in (None, "shared", NAMING_QUEUE):
        with pytest.raises(parleymq.PreconditionFailed, match="reply_to"):
            session.producer(NAMING_QUEUE).send(b"", reply_to=reply_to)
    assert Answer.decode(session.request(NAMING_QUEUE, b"what?").body)[0].version == 0
    fields = {"name": "a", "kind": "factory", "options": {"versions": [1], "hosts": "h"}}
    for stack in NAMING_STACKS:
        for frame in stack.table.frames:
            for _ in range(30):
                body = bytearray(carried.pack(stack, frame.name, fields))
                body[chance.randrange(len(body))] = chance.randrange(256)
                assert session.request(NAMING_QUEUE, body).body
    assert context.lookup(FACTORY).version == NEWEST


def test_asyncio(router):
    async def main():
        factory = await aio.Context(router.url, version=OLDEST).lookup(FACTORY)
        async with factory.connect() as connection:
            assert connection.version == OLDEST
        async with aio.Context(router.url) as context:
            await asyncio.gather(*(context.bind(f"n{n}", f"q{n}") for n in range(3)))
            await context.rebind("n0", Alias("n1"))
            await context.unbind("n2")
            assert [binding.name for binding in await context.list("n")] == ["n0", "n1"]
            assert await context.lookup("n0") == "q1"
            assert await context.jndi_version() == NAMING_VERSIONS[-1]

    asyncio.run(main())


@pytest.mark.parametrize("version", VERSIONS)
def test_a_consumer_finds_its_factory_while_publishers_are_blocked(router, version):
    def block(kernel):
        for listener in kernel.get(StoreSwiftlet).pressure_listeners:
            listener("low disk space")

    router.call(block)
    assert Context(router.url, version=version).lookup(FACTORY).version == version


def test_an_open_context_carries_on_after_a_restart(router_process):
    with Context(router_process.url, timeout=60) as context:
        context.bind("a", "q")
        router_process.crash_and_restart()
        assert context.lookup("a") == "q"


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_the_example(router, version):
    example = Path(__file__).parents[3] / "examples" / "lookup.py"
    variables = environment(PARLEYMQ_URL=router.url, SWIFTMQ_SMQP_VERSION=str(version))
    output = subprocess.check_output([sys.executable, example], env=variables, text=True)
    assert output == f"hello from greetings, over smqp {version}\n"
