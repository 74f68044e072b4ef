"""Each row of the permission table, through each protocol and tool, by who may and who may not."""

import contextlib
import functools
import itertools
import json
import re
import socket
import types
from unittest import mock

import attrs
import pika
import pytest
from aiohttp import web

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.model.message import NATIVE, Message, address_of
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.topic_permissions import TopicPermission
from parleymq.swiftlets.auth.users import EVERYTHING, Permission, User, Verifier
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.jndi.directory import Binding
from parleymq.swiftlets.jndi.swiftlet import JndiSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.web.bodies import BodyReader
from testbed import amqp091, mqtt
from testbed.managing import url_of
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support import permission_table as table
from tests.support.actors import Amqp091, Amqp10, Api, Explorer, Native
from tests.support.permission_table import MANAGERS, SENDERS, SUBSCRIPTION

VERIFIER = Verifier.of("pw")
NUMBERS = itertools.count()
ALL_RIGHTS = ["configure:.*", "write:.*", "read:.*"]
ROWS = [(way, row, rights.split()) for ways, row, rights in table.RIGHTS for way in ways]


def put_user(router, name, tags, permissions):
    user = User(name=name, verifier=VERIFIER, tags=tuple(tags), permissions=permissions)
    router.call(lambda kernel: kernel.get(AuthSwiftlet).users.put(user, save=False))
    return name


@pytest.fixture(scope="module")
def shared():
    """It has `routes`, all that its HTTP port serves, and `root`, an administrator's tool."""
    config, add = {"routing": {"static_routes": [{"router": "far"}]}}, web.Application.add_routes
    with parleymq.Router(config, name="near", metrics_rabbitmq_names=True) as router:
        with mock.patch.object(web.Application, "add_routes", autospec=True) as spy:
            spy.side_effect = add
            Http(http_url(router)).ok("GET", "/health/live")
        router.routes = [route for call in spy.call_args_list for route in call.args[1]]
        put_user(router, "root", ["administrator"], {})
        with Admin(url_of(router, "root", "pw"), timeout=30) as router.root:
            yield router


@pytest.fixture
def world(shared):
    with new_world(shared) as made:
        yield made


@contextlib.contextmanager
def new_world(shared):
    """A virtual host of its own, with a message in each queue."""
    vhost = f"secret{next(NUMBERS)}"

    def furnish(kernel):
        host = kernel.get(QueuesSwiftlet).add_host(vhost)
        for name in ("q", "dead-letters", SUBSCRIPTION):
            first = Message(NATIVE, b"", b"first", address_of("", name))
            host.shared.enqueuer.send([host.native_queue(name)], first)
        far = Message(NATIVE, b"", b"first", address_of("amq.remote", "q@far"))
        host.shared.enqueuer.send(
            host.topology.route(host.exchange("amq.remote"), "q@far", far), far
        )
        host.add_exchange(DeclareExchange(name="x"))
        host.bind(Bind(source="x", destination="q", key="k"))
        host.bind(Bind(source="amq.topic", destination="q", key="t"))
        kernel.get(JndiSwiftlet).directory.bind(
            vhost, Binding("bound", "destination", "q"), replace=True
        )

    def state(kernel):
        host = kernel.get(QueuesSwiftlet).host(vhost)
        return (
            {
                name: (
                    queue.counters.published,
                    queue.ready,
                    len(queue.consumers.subscriptions),
                    queue.metadata,
                )
                for name, queue in host.queues.items()
                if queue.owner is None
            },
            {name: set(exchange.bindings) for name, exchange in host.exchanges.items()},
            dict(kernel.get(JndiSwiftlet).directory.bindings(vhost)),
            dict(host.policies),
        )

    def user(rights, where=vhost, name=None):
        """One whose patterns match just these names."""
        patterns = {
            kind: "|".join(f"^{r.split(':')[1]}$" for r in rights if r.startswith(kind))
            for kind in ("configure", "write", "read")
        }
        permissions = {where: Permission(**patterns)}
        return put_user(shared, name or f"u{next(NUMBERS)}", ["policymaker"], permissions)

    shared.call(furnish)
    with contextlib.ExitStack() as cleanup:
        yield types.SimpleNamespace(
            vhost=vhost,
            user=user,
            state=lambda: shared.call(state),
            enter=lambda protocol, *rights: protocol(shared, user(*rights), vhost, cleanup),
            enter_as=lambda protocol, name: protocol(shared, name, vhost, cleanup),
        )
    shared.call(lambda kernel: kernel.get(QueuesSwiftlet).delete_host(vhost))


@contextlib.contextmanager
def refused():
    with pytest.raises((parleymq.AccessRefused, pika.exceptions.AMQPError)) as caught:
        yield
    assert re.search("refused|NotAllowed|530", repr(caught.value), re.IGNORECASE), caught.value


@pytest.mark.parametrize(
    ("protocol", "operation", "rights"),
    ROWS,
    ids=[f"{protocol.__name__}-{operation}" for protocol, operation, _ in ROWS],
)
def test_each_right_is_needed_and_together_they_suffice(world, protocol, operation, rights):
    name, *arguments = operation
    before = world.state()
    for lacking in rights:
        client = world.enter(protocol, [right for right in rights if right != lacking])
        with refused():
            getattr(client, name)(*arguments)
        assert world.state() == before, lacking
    with refused():
        getattr(world.enter(protocol, ALL_RIGHTS, "/"), name)(*arguments)
    assert world.state() == before, "rights in another virtual host"
    getattr(world.enter(protocol, rights), name)(*arguments)
    assert (world.state() == before) == (name in table.LEAVE_NO_TRACE)


def by_door(rows):
    pairs = [(way, operation) for ways, operation in rows for way in ways]
    ids = [f"{way.__name__}-{operation}" for way, operation in pairs]
    return pytest.mark.parametrize(("protocol", "operation"), pairs, ids=ids)


def change_user(router, name, **changes):
    def change(kernel):
        users = kernel.get(AuthSwiftlet).users
        users.put(attrs.evolve(users.named(name), **changes), save=False)

    router.call(change)


def set_limits(router, vhost, limits):
    router.call(lambda kernel: kernel.get(QueuesSwiftlet).host(vhost).set_options(limits=limits))


@contextlib.contextmanager
def over_the_limit():
    with pytest.raises((parleymq.ParleyError, pika.exceptions.AMQPError, AssertionError)) as caught:
        yield
    assert re.search(r"limit .*\(\d+\)", repr(caught.value)), caught.value


@by_door(table.TOPICS)
def test_a_topic_permission_allows_only_its_keys(shared, world, protocol, operation):
    user, own = world.user(ALL_RIGHTS), r"^{username}\."
    topic = TopicPermission(exchange="amq.topic", write=own, read=own)
    change_user(shared, user, topic_permissions={world.vhost: (topic,)})
    world.enter(Amqp091, ALL_RIGHTS).bind("amq.topic", "q", "*.k")
    world.enter(Amqp091, ALL_RIGHTS).bind("amq.topic", "q", "k")

    def act(key):
        text = json.dumps(operation).replace("KEY", key).replace("OWN", f"{user}.k")
        name, *arguments = json.loads(text)
        getattr(world.enter_as(protocol, user), name)(*arguments)

    before = world.state()
    with refused():
        act("other.k")
    assert world.state() == before
    if "KEY" in str(operation):
        act(f"{user}.k")
        assert world.state() != before or "/exchange/" in str(operation)


@pytest.mark.parametrize("protocol", [Native, Amqp10])
def test_a_subscriber_that_loses_its_topic_gets_no_more(shared, world, protocol):
    user, before = world.user(ALL_RIGHTS), world.state()
    world.enter_as(protocol, user).consume("topic:#")
    change_user(
        shared, user, topic_permissions={world.vhost: (TopicPermission(exchange="amq.topic"),)}
    )
    eventually(lambda: world.state() == before)


@by_door(table.NEW_QUEUE)
def test_no_door_makes_a_queue_past_the_limit(shared, world, protocol, operation):
    name, *arguments = operation
    before = world.state()
    set_limits(shared, world.vhost, {"max-queues": len(before[0])})
    with over_the_limit():
        getattr(world.enter(protocol, ALL_RIGHTS), name)(*arguments)
    assert world.state() == before
    set_limits(shared, world.vhost, {"max-queues": len(before[0]) + 1})
    getattr(world.enter(protocol, ALL_RIGHTS), name)(*arguments)


@pytest.mark.parametrize("protocol", SENDERS)
@pytest.mark.parametrize("owner", ["vhost", "user"])
def test_connections_of_all_protocols_share_a_limit(shared, world, protocol, owner):
    user, limits = world.user(ALL_RIGHTS), {"max-connections": len(SENDERS)}
    if owner == "vhost":
        set_limits(shared, world.vhost, limits)
    else:
        change_user(shared, user, limits=limits)
    first, *_ = [world.enter_as(each, user) for each in SENDERS]
    with over_the_limit():
        world.enter_as(protocol, user)
    for tool in MANAGERS:
        world.enter_as(tool, user).send("q")
    first.connection.close()
    eventually(lambda: len(shared.call(lambda kernel: clients_of(kernel, user))) < len(SENDERS))
    world.enter_as(protocol, user).send("q")


def clients_of(kernel, user):
    return [client for client in kernel.get(BrokerSwiftlet).clients if client.user == user]


@pytest.mark.parametrize("protocol", SENDERS)
def test_channels_and_sessions_of_all_protocols_share_a_limit(shared, world, protocol):
    user = world.user(ALL_RIGHTS)
    change_user(shared, user, limits={"max-channels": len(SENDERS)})
    native, amqp091, _ = [world.enter_as(each, user) for each in SENDERS]
    for close in (native.session.close, amqp091.channel.close):
        with over_the_limit():
            world.enter_as(protocol, user)
        close()
        world.enter_as(protocol, user).send("q")


def test_all_that_a_protocol_can_ask_of_the_router_has_a_row(shared):
    methods = {name for name, found in vars(Client).items() if callable(found) and name[0] != "_"}
    with contextlib.ExitStack() as patches:
        spies = {
            name: patches.enter_context(
                mock.patch.object(BrokerClient, name, autospec=True, side_effect=real)
            )
            for name in methods - table.NEED_NO_RIGHT
            for real in [getattr(BrokerClient, name)]
        }
        one_of_each = {(row[0], row[1][0]): row for row in ROWS if row[0] in SENDERS}
        for protocol, (name, *arguments), rights in one_of_each.values():
            with new_world(shared) as world:
                getattr(world.enter(protocol, rights), name)(*arguments)
    assert [name for name, spy in spies.items() if not spy.called] == []


def tag_rows(story):
    """Who may, the operation of the tree, the HTTP routes, and their body."""
    for who, operation, *rest in story:
        body = rest.pop() if rest and isinstance(rest[-1], dict) else None
        yield who, operation, rest, body


def steps(story, way, fill):
    """Who may, what the step is called, whether it only looks, and a function of an actor."""
    for who, operation, routes, body in tag_rows(story):
        if way is Api:
            for route in routes:
                request = (*fill(route).split(), fill(body))
                yield who, route, route.startswith("GET"), lambda a, r=request: a.request(*r)
        elif operation is not None:
            name, path, values = fill([*operation, {}][:3])
            looks = name in table.ONLY_LOOK
            step = f"{name} {path}" if name == "delete" else name
            yield who, step, looks, lambda a, n=name, p=path, v=values: a.ask(n, p, **v)


def filled(known, value):
    def part(found):
        return found[2] or str(known[found[1]])

    text = re.sub(r"\{(\w+)(?:=([^}]*))?\}", part, json.dumps(value))
    return json.loads(text.replace("PEER", known["peer"]))


@pytest.fixture
def stage(shared, world):
    """The world, with a user for each tag, a connection, subscriptions and a backlog."""
    for name in (*table.USERS, "administrator"):
        tag = {"outsider": "policymaker", "untagged": "impersonator"}.get(name, name)
        put_user(shared, name, [tag], {"/" if name == "outsider" else world.vhost: EVERYTHING})
    login = {"user": f"{world.vhost}:administrator", "password": "pw"}
    with mqtt.connect(shared.port, "meter", persistent=True, **login) as meter:
        meter.publish("state", b"private", qos=1, retain=True)
        meter.disconnect()
    session = world.enter_as(Native, "administrator").session
    session.consumer("topic:t", durable="kept").close()
    session.consumer("idle")
    for destination in ("topic:t", "q@far"):
        session.send(destination, "private")
    connections = functools.partial(shared.root.list, "/connections", ["vhost"])
    eventually(lambda: [row["vhost"] for row in connections()].count(world.vhost) == 1)
    (peer,) = (row["name"] for row in connections() if row["vhost"] == world.vhost)

    def state():
        listed = (("/settings", "value"), ("/stacks", "retired"), ("/links", "name"))
        listed += (("/routes", "name"), ("/traces", "name"))
        return (
            world.state(),
            shared.root.export_definitions(),
            [shared.root.list(path, [column]) for path, column in listed],
            peer in [row["name"] for row in connections()],
        )

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        known = {"vhost": world.vhost, "peer": peer, "name": "new", "port": shared.port}
        known |= {"source": "x", "kind": "q", "destination": "q"}
        known["closed_port"] = closed.getsockname()[1]
        yield types.SimpleNamespace(state=state, fill=functools.partial(filled, known))
    shared.root.run("/settings/router.log_level", "reset")


@pytest.mark.parametrize(
    ("story", "way"),
    [
        pytest.param(story, way, id=f"{name}-{way.__name__}")
        for name, story in table.TAGS.items()
        for way in MANAGERS
        if any(steps(story, way, lambda value: value))
    ],
)
def test_each_tag_allows_what_the_table_says_and_no_more(world, stage, story, way):
    actor = functools.cache(lambda name: world.enter_as(way, name))
    for who, step, looks, act in steps(story, way, stage.fill):
        before = None if looks else stage.state()
        for name in set(table.USERS) - set(who):
            with pytest.raises(parleymq.ParleyError) as caught:
                act(actor(name))
            is_hidden = looks and str(caught.value) == "Not Found"
            assert caught.type is parleymq.AccessRefused or is_hidden, (step, name, caught.value)
        assert looks or stage.state() == before, step
        for name in (*who, "administrator")[: None if looks else 1]:
            try:
                answer = act(actor(name))
            except parleymq.ParleyError as error:
                assert step in table.FAIL_ANYWAY, (step, name, error)
                assert not isinstance(error, parleymq.AccessRefused)
            else:
                assert name != "outsider" or world.vhost not in str(answer), step


def test_every_http_route_has_a_row(shared):
    def shape(route):
        return re.sub(r"\{(\w+)[^/]*?(\[\^/\]\+)?\}(?=/|$)", r"{\1}", route).rstrip("/")

    rows = [row for story in table.TAGS.values() for row in tag_rows(story)]
    tried = {shape(route) for _, _, routes, _ in rows for route in routes}
    assert {shape(f"{r.method} {r.path}") for r in shared.routes} == tried | table.OWN_LOGIN_ROUTES


def test_every_operation_of_the_admin_tool_has_a_row(shared):
    declared = set()
    for found in shared.root.describe():
        can = {"list": True, "create": found["creates"], "delete": found["deletes"]}
        can["set"] = any(each["given"] == "any time" for each in found["properties"])
        names = [*filter(can.get, can), *(command["name"] for command in found["commands"])]
        declared |= {(found["name"], name) for name in names}
    tried = {
        (operation[1].split("/")[1], "list" if operation[0] == "get" else operation[0])
        for story in table.TAGS.values()
        for _, operation, _, _ in tag_rows(story)
        if operation is not None
    }
    assert declared - tried == set()


@pytest.mark.parametrize("protocol", [*SENDERS, *MANAGERS])
@pytest.mark.parametrize("loss", ["the right", "the vhost", "the user"])
def test_what_is_revoked_ends_on_a_live_connection(shared, world, protocol, loss):
    name = world.user(ALL_RIGHTS)
    client = world.enter_as(protocol, name)
    client.send("q")
    if loss == "the user":
        shared.call(lambda kernel: kernel.get(AuthSwiftlet).users.delete(name))
    else:
        world.user(["read:.*"], world.vhost if loss == "the right" else "/", name)
    before = world.state()
    with pytest.raises((parleymq.ParleyError, pika.exceptions.AMQPError, AssertionError)):
        client.send("q")
    assert world.state() == before


@pytest.mark.parametrize("protocol", SENDERS)
def test_a_consumer_that_loses_its_right_gets_no_more(world, protocol):
    name = world.user(["read:new", "configure:new"])
    world.enter(Amqp091, ALL_RIGHTS).declare("new")
    world.enter_as(protocol, name).consume("new")
    world.user([], name=name)
    eventually(lambda: world.state()[0]["new"][2] == 0)


def test_a_user_who_is_deleted_during_the_handshake_gets_no_further(shared, world):
    name = world.user(ALL_RIGHTS)
    with amqp091.Peer(shared.port) as peer:
        peer.greet().log_in(response=f"\0{name}\0pw".encode())
        shared.call(lambda kernel: kernel.get(AuthSwiftlet).users.delete(name))
        with pytest.raises(amqp091.Refusal):
            peer.open(world.vhost)


@pytest.mark.parametrize("way", [Api, Explorer])
def test_a_user_who_is_deleted_while_a_request_arrives_changes_nothing(shared, world, way):
    name, before, read = world.user(ALL_RIGHTS), world.state(), BodyReader.read
    client = world.enter_as(way, name)

    async def read_slowly(*arguments):
        shared.kernel.get(AuthSwiftlet).users.delete(name)
        return await read(*arguments)

    with mock.patch.object(BodyReader, "read", read_slowly), pytest.raises(parleymq.AccessRefused):
        client.declare("new")
    assert world.state() == before


@pytest.mark.parametrize("way", MANAGERS)
def test_a_user_who_loses_the_tag_manages_no_more(shared, world, way):
    name = world.user(ALL_RIGHTS)
    client = world.enter_as(way, name)
    client.declare("first")
    put_user(shared, name, [], {world.vhost: EVERYTHING})
    with pytest.raises(parleymq.AccessRefused):
        client.declare("second")


def test_a_router_that_is_reached_through_another_applies_its_own_rights(shared, world):
    link = url_of(shared, put_user(shared, "link", ["router"], {}), "pw")
    name = world.user(["read:q"])
    with parleymq.Router(name="entry", connect=[link]) as entry:
        put_user(entry, name, ["administrator"], {})
        eventually(lambda: "entry" in [row["name"] for row in shared.root.list("/routers")])
        with Admin(url_of(entry, name, "pw"), timeout=30) as admin:
            admin.wait_for("near")
            near, before = admin.router("near", world.vhost), world.state()
            for operation in (near.export_definitions, lambda: near.purge("dead-letters")):
                with pytest.raises(parleymq.AccessRefused):
                    operation()
            assert world.state() == before
            assert near.purge("q") == 1


@pytest.mark.parametrize("way", MANAGERS)
def test_a_policy_redirects_only_what_its_author_may_read(shared, world, way):
    world.enter(way, ["write:x", "read:q"]).policy(".*", {"dead-letter-exchange": "x"})
    rows = shared.root.router("near", world.vhost).list("/queues", ["dead_letter_exchange"])
    assert [row["name"] for row in rows if row["dead_letter_exchange"]] == ["q"]


def test_a_durable_subscription_is_its_users_alone(world):
    owner, other = (world.enter(Native, ["read:amq.topic"]).session for _ in range(2))
    owner.consumer("topic:t", durable="mine").close()
    before = world.state()
    with pytest.raises(parleymq.NotFound):
        other.unsubscribe("mine")
    for protocol in (Native, Amqp10):
        with refused():
            world.enter(protocol, []).consume("topic:t", durable="mine")
    assert world.state() == before
    owner.unsubscribe("mine")
    assert world.state() != before


def test_a_temporary_queue_takes_anyones_replies_and_has_one_reader(world):
    owner = world.enter(Native, []).session
    name = owner.temporary_queue()
    replies = owner.consumer(name)
    for protocol in SENDERS:
        world.enter(protocol, []).send(name)
        assert replies.receive(30) is not None
    with pytest.raises(parleymq.ResourceLocked):
        world.enter(Native, ["read:.*"]).consume(name)


def test_no_wildcard_hears_a_temporary_topic(world):
    owner = world.enter(Native, []).session
    name = owner.temporary_topic()
    replies = owner.consumer(name)
    other = world.enter(Native, ["read:amq.topic", "write:amq.topic"])
    everything = other.session.consumer("topic:#")
    other.session.send(name, "private")
    other.session.send("topic:t", "public")
    assert (replies.receive(30).body, everything.receive(30).body) == ("private", "public")


def test_a_reply_is_sent_with_the_rights_of_the_one_who_replies(world):
    world.enter(Native, ["write:new", "configure:new"]).session.send("new", "?", reply_to="q")
    request = world.enter(Native, ["read:new"]).session.consumer("new").receive(30)
    with refused():
        request.reply("!")
    assert world.state()[0]["q"][1] == 1
