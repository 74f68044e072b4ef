"""Each operation through each protocol, as a user who may and as users who lack one right."""

import contextlib
import itertools
import types
from urllib.parse import quote

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.naming import Context
from parleymq.stacks.model.amqp10_sections import PROPERTIES, SUBJECT, VALUE, read_sections
from parleymq.stacks.model.amqp10_values import Symbol
from parleymq.stacks.model.commands import Bind, DeclareExchange
from parleymq.stacks.model.message import NATIVE, Message, address_of
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.users import Permission, User, Verifier
from parleymq.swiftlets.jndi.swiftlet import JndiSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from tests.support.amqp10 import ACCEPTED, Peer, condition, frame, message, section
from tests.support.managing import url_of

VERIFIER = Verifier.of("pw")
NUMBERS = itertools.count()


class Native:
    def __init__(self, router, user, vhost, cleanup):
        self.url = url_of(router, user, "pw", vhost=vhost)
        self.session = cleanup.enter_context(parleymq.connect(self.url)).session()

    def send(self, to):
        self.session.send(to, "x")

    def consume(self, source, **options):
        self.session.consumer(source, **options)

    def browse(self, queue):
        assert len(list(self.session.browse(queue))) == 1

    def lookup(self, name):
        assert Context(self.url).lookup(name) == name

    def bind_name(self, name):
        Context(self.url).bind(name, "q")


class Amqp091:
    def __init__(self, router, user, vhost, cleanup):
        parameters = pika.URLParameters(url_of(router, user, "pw", "amqp", vhost))
        self.channel = cleanup.enter_context(pika.BlockingConnection(parameters)).channel()
        self.channel.confirm_delivery()

    def send(self, to):
        if to.startswith("topic:"):
            self.publish("amq.topic", to.removeprefix("topic:"))
        else:
            self.publish("amq.remote" if "@" in to else "", to)

    def publish(self, exchange, key):
        self.channel.basic_publish(exchange, key, b"x")

    def consume(self, source):
        self.channel.basic_consume(source, print)

    def get(self, queue):
        assert self.channel.basic_get(queue, auto_ack=True)[2] == b"first"

    def declare(self, queue, arguments=None):
        self.channel.queue_declare(queue, durable=True, arguments=arguments)

    def declare_exchange(self, name, arguments=None):
        self.channel.exchange_declare(name, arguments=arguments)

    def bind(self, source, queue):
        self.channel.queue_bind(queue, source, "other")

    def bind_exchange(self, source, destination):
        self.channel.exchange_bind(destination, source, "other")

    def unbind(self, source, queue):
        self.channel.queue_unbind(queue, source, "k")

    def purge(self, queue):
        self.channel.queue_purge(queue)

    def delete(self, queue):
        self.channel.queue_delete(queue)

    def delete_exchange(self, name):
        self.channel.exchange_delete(name)


class Amqp10(Peer):
    def __init__(self, router, user, vhost, cleanup):
        cleanup.callback(self.drop)
        super().__init__(router.port, login=(user, "pw"), hostname=f"vhost:{vhost}")

    def expect(self, name):
        while (found := self.read()).name != name:
            if found.name in ("close", "detach"):
                raise self.error(found)
        return found

    def error(self, found):
        refused = condition(found) in ("amqp:unauthorized-access", "amqp:not-allowed")
        return parleymq.AccessRefused(str(found)) if refused else AssertionError(found)

    def link(self, receives, address, terminus=None, **fields):
        answer = self.attach(receives, address, terminus, **fields)
        if answer["source" if receives else "target"] is None:
            raise self.error(self.expect("detach"))
        return answer["handle"]

    def send_to(self, address):
        state = super().publish(self.link(False, address), message(b"x"))
        if state != ACCEPTED:
            raise self.error(state)

    def send(self, to, /, **fields):
        """With fields it is a frame, as for any peer."""
        return self.write(frame(to, **fields)) if fields else self.send_to(to)

    def publish(self, exchange, key):
        self.send_to(f"/exchanges/{exchange}/{key}")

    def consume(self, source, durable=False):
        lasting = {"durable": 2, "expiry_policy": Symbol("never")} if durable else None
        self.link(True, source, lasting)

    def browse(self, queue):
        assert len(self.drain(self.link(True, queue, {"distribution_mode": Symbol("copy")}))) == 1

    def manage(self, method, path, body=None):
        self.flow(self.link(True, "/management"), 1)
        request = section(PROPERTIES, [1, None, path, method, "$me"]) + section(VALUE, body)
        self.transfer(self.link(False, "/management"), request, settled=True)
        response = read_sections(self.expect("transfer")["payload"])
        if response[PROPERTIES][SUBJECT] == "403":
            raise parleymq.AccessRefused(response[VALUE])
        assert response[PROPERTIES][SUBJECT].startswith("2"), response

    def declare(self, queue, arguments=None):
        self.manage("PUT", f"/queues/{queue}", {"arguments": arguments or {}})

    def declare_exchange(self, name, arguments=None):
        self.manage("PUT", f"/exchanges/{name}", {"type": "direct", "arguments": arguments or {}})

    def bind(self, source, queue, kind="queue"):
        body = {"source": source, f"destination_{kind}": queue, "binding_key": "other"}
        self.manage("POST", "/bindings", body)

    def bind_exchange(self, source, destination):
        self.bind(source, destination, "exchange")

    def unbind(self, source, queue):
        self.manage("DELETE", f"/bindings/src={source};dstq={queue};key=k;args=")

    def purge(self, queue):
        self.manage("DELETE", f"/queues/{quote(queue)}/messages")

    def delete(self, queue):
        self.manage("DELETE", f"/queues/{queue}")

    def delete_exchange(self, name):
        self.manage("DELETE", f"/exchanges/{name}")


class Tool:
    def __init__(self, router, user, vhost, cleanup):
        self.admin = cleanup.enter_context(
            Admin(url_of(router, user, "pw", vhost=vhost), timeout=30)
        )
        self.purge = self.admin.purge

    def browse(self, queue):
        assert len(self.admin.view(queue)) == 1

    def move(self, queue, to):
        assert self.admin.move(queue, to) == 1

    def declare(self, queue, arguments=None):
        self.admin.create(f"/queues/{queue}", arguments=arguments or {})

    def declare_exchange(self, name, arguments=None):
        self.admin.create(f"/exchanges/{name}", arguments=arguments or {})

    def bind(self, source, queue, **more):
        self.admin.create("/bindings", source=source, destination=queue, key="other", **more)

    def bind_exchange(self, source, destination):
        self.bind(source, destination, to_exchange=True)

    def unbind(self, source, queue):
        self.admin.delete(f"/bindings/{source}>{queue}:k")

    def delete(self, queue):
        self.admin.delete(f"/queues/{queue}")

    def delete_exchange(self, name):
        self.admin.delete(f"/exchanges/{name}")


SUBSCRIPTION = "amq.subscription.q.0123"
SENDERS, DECLARERS = (Native, Amqp091, Amqp10), (Amqp091, Amqp10, Tool)
TO_Q = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}
TO_FAR = {"x-dead-letter-exchange": "amq.remote", "x-dead-letter-routing-key": "q@far"}
ANYWHERE = {"x-dead-letter-exchange": "amq.remote"}
OWNS_NEW = "configure:new read:new"

# The protocols, the operation with its arguments, and the rights of which each is needed.
TABLE = [
    (SENDERS, ("send", "q"), "write:q"),
    ((Native, Amqp10), ("send", "new"), "write:new configure:new"),
    (SENDERS, ("send", "topic:t"), "write:amq.topic"),
    ((Native, Amqp10), ("send", "q@far"), "write:q"),
    ((Amqp091,), ("send", "q@far"), "write:q write:amq.remote"),
    ((Native, Amqp10), ("send", "q@near"), "write:q"),
    ((Amqp091, Amqp10), ("publish", "amq.remote", "q@near"), "write:q write:amq.remote"),
    ((Native,), ("send", "amq.to.q@far"), "write:q"),
    (SENDERS, ("send", "dead-letters"), "write:dead-letters"),
    (SENDERS, ("send", SUBSCRIPTION), f"write:{SUBSCRIPTION} write:amq.topic"),
    ((Amqp091, Amqp10), ("publish", "x", "k"), "write:x"),
    (SENDERS, ("consume", "q"), "read:q"),
    ((Native, Amqp10), ("consume", "new"), OWNS_NEW),
    (SENDERS, ("consume", "dead-letters"), "read:dead-letters"),
    (SENDERS, ("consume", SUBSCRIPTION), f"read:{SUBSCRIPTION} read:amq.topic"),
    ((Native, Amqp10), ("consume", "topic:t"), "read:amq.topic"),
    ((Native, Amqp10, Tool), ("browse", "q"), "read:q"),
    ((Amqp091,), ("get", "q"), "read:q"),
    ((Tool,), ("move", "dead-letters", "q"), "read:dead-letters write:q"),
    (DECLARERS, ("declare", "new"), "configure:new"),
    (DECLARERS, ("declare", "new", TO_Q), f"{OWNS_NEW} write:amq.default"),
    (DECLARERS, ("declare", "new", TO_FAR), f"{OWNS_NEW} write:amq.remote write:q"),
    (DECLARERS, ("declare", "new", ANYWHERE), f"{OWNS_NEW} write:amq.remote write:amq.default"),
    (DECLARERS, ("declare_exchange", "new"), "configure:new"),
    (
        DECLARERS,
        ("declare_exchange", "new", {"alternate-exchange": "amq.remote"}),
        f"{OWNS_NEW} write:amq.remote write:amq.default",
    ),
    (DECLARERS, ("bind", "x", "q"), "read:x write:q"),
    (DECLARERS, ("bind_exchange", "x", "amq.remote"), "read:x write:amq.remote write:amq.default"),
    (DECLARERS, ("unbind", "x", "q"), "read:x write:q"),
    (DECLARERS, ("purge", "q"), "read:q"),
    (DECLARERS, ("delete", "q"), "configure:q"),
    (DECLARERS, ("delete_exchange", "x"), "configure:x"),
    ((Native,), ("lookup", "q"), "read:q"),
    ((Native,), ("bind_name", "name"), "configure:name"),
]
LOOKS = ("browse", "lookup")


@pytest.fixture(scope="module")
def shared():
    with parleymq.Router(
        {"routing": {"static_routes": [{"router": "far"}]}}, name="near"
    ) as router:
        yield router


@pytest.fixture
def world(shared):
    """A virtual host of its own, with a message in each queue."""
    vhost = f"v{next(NUMBERS)}"

    def furnish(kernel):
        host = kernel.get(QueuesSwiftlet).add_host(vhost)
        for name in ("q", "dead-letters", SUBSCRIPTION):
            first = Message(NATIVE, b"", b"first", address_of("", name))
            host.shared.sender.send([host.native_queue(name)], first)
        host.add_exchange(DeclareExchange(name="x"))
        host.bind(Bind(source="x", destination="q", key="k"))
        host.bind(Bind(source="amq.topic", destination="q", key="t"))

    def state(kernel):
        host = kernel.get(QueuesSwiftlet).host(vhost)
        return (
            {
                name: (queue.published, queue.ready, len(queue.consumers.takers))
                for name, queue in host.queues.items()
                if queue.owner is None
            },
            {name: set(exchange.bindings) for name, exchange in host.exchanges.items()},
            kernel.get(JndiSwiftlet).directory.bindings(vhost),
        )

    def user(rights, where=vhost):
        """One whose patterns match just these names."""
        patterns = {
            kind: "|".join(f"^{r.split(':')[1]}$" for r in rights if r.startswith(kind))
            for kind in ("configure", "write", "read")
        }
        made = User(
            name=f"u{next(NUMBERS)}",
            verifier=VERIFIER,
            tags=("management",),
            permissions={where: Permission(**patterns)},
        )
        shared.call(lambda kernel: kernel.get(AuthSwiftlet).users.put(made, save=False))
        return made.name

    shared.call(furnish)
    with contextlib.ExitStack() as cleanup:
        yield types.SimpleNamespace(
            state=lambda: shared.call(state),
            enter=lambda protocol, *rights: protocol(shared, user(*rights), vhost, cleanup),
        )


@contextlib.contextmanager
def refused():
    with pytest.raises((parleymq.AccessRefused, pika.exceptions.AMQPError)) as caught:
        yield
    assert "refused" in repr(caught.value).lower(), caught.value


@pytest.mark.parametrize(
    ("protocol", "operation", "rights"),
    [
        pytest.param(protocol, operation, rights.split(), id=f"{protocol.__name__}-{operation}")
        for protocols, operation, rights in TABLE
        for protocol in protocols
    ],
)
def test_each_right_is_needed_and_together_they_suffice(world, protocol, operation, rights):
    name, *arguments = operation
    before = world.state()
    for lacking in rights:
        client = world.enter(protocol, [right for right in rights if right != lacking])
        with refused():
            getattr(client, name)(*arguments)
        assert world.state() == before, lacking
    getattr(world.enter(protocol, rights), name)(*arguments)
    assert (world.state() == before) == (name in LOOKS)


@pytest.mark.parametrize("protocol", [*SENDERS, Tool])
def test_rights_in_one_virtual_host_are_none_in_another(world, protocol):
    before = world.state()
    with refused():
        client = world.enter(protocol, ["configure:.*", "write:.*", "read:.*"], "/")
        client.purge("q") if protocol is Tool else client.send("q")
    assert world.state() == before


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
