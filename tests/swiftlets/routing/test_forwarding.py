import concurrent.futures
import shutil
import threading

import pytest

from parleymq.stacks.model.errors import AccessRefused, NotFound, PreconditionFailed, QueueFull
from parleymq.swiftlets.routing import sinks
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.proxy import DOWN, UP, Proxy
from testbed.stacks import REGISTRY, VERSIONS
from testbed.waiting import eventually
from tests.support.networks import take

LINK_VERSIONS = [stack.version for stack in REGISTRY.stacks("smqpr")]


def numbers(first, end):
    return [str(number) for number in range(first, end)]


def drained(network, name, other):
    backlog = network.backlog(name, other)
    return backlog.waiting + backlog.unconfirmed == 0


def depth(network, name, queue="orders"):
    return network.host(name, lambda host: host.native_queue(queue).ready)


def datagram_arrives(network, here, there):
    arrived = []
    network.routers[there].call(
        lambda k: k.get(RoutingSwiftlet).datagrams.serve("x", arrived.append)
    )
    network.routers[here].call(lambda k: k.get(RoutingSwiftlet).datagrams.send(there, "x", b"hi"))
    return eventually(lambda: arrived)[0].payload == b"hi"


def dead_letter(network, name):
    with network.session(name).consumer("dead-letters") as letters:
        message = letters.receive(timeout=30)
        message.ack()
    return message.body, message.properties["x-reject-reason"]


def test_an_unknown_router_is_an_error(network):
    network.start("a")
    with pytest.raises(NotFound, match="no router 'b' is known"):
        network.session("a").producer("orders@b")


def test_messages_wait_through_restarts_until_the_router_is_back_or_forgotten(network):
    network.chain(a=0, b=0)
    network.routers["b"].stop()
    network.start("a")
    producer = network.session("a").producer("orders@b")
    producer.send_many(numbers(0, 50))
    assert network.backlog("a", "b").problem == "no route to 'b'"
    network.start("a")
    network.start("b", "a")
    assert take(network.session("b").consumer("orders"), 50) == numbers(0, 50)
    with pytest.raises(PreconditionFailed, match="can be reached"):
        network.routing("a", "forget", "b")
    eventually(lambda: drained(network, "a", "b"))
    network.routers["b"].stop()
    network.linked("a", "b", False)
    producer = network.session("a").producer("orders@b")
    producer.send("stranded")
    with pytest.raises(PreconditionFailed, match="1 messages wait"):
        network.routing("a", "forget", "b")
    network.routing("a", "forget", "b", discard=True)
    with pytest.raises(NotFound):
        producer.send("too late")
    network.start("a")
    assert network.routing("a", "routers") == network.routing("a", "backlogs") == []


@pytest.mark.parametrize("release", LINK_VERSIONS)
def test_cuts_in_the_middle_of_frames_lose_and_double_nothing(network, release):
    proxy = network.enter_context(Proxy(network.start("b", release=release).port))
    network.start("a", proxy.url, routing_redial_ms=50)
    network.linked("a", "b")
    producer = network.session("a").producer("orders@b")
    for cut, (count, direction) in enumerate([(1, DOWN), (333, UP), (5, DOWN), (1, UP)]):
        links = len(proxy.conversations)
        proxy.cut_after(count, direction)
        producer.send_many(numbers(50 * cut, 50 * cut + 50))
        eventually(lambda links=links: len(proxy.conversations) > links)
        eventually(lambda: drained(network, "a", "b"))
    assert depth(network, "b") == 200
    assert take(network.session("b").consumer("orders"), 200) == numbers(0, 200)


@pytest.mark.parametrize("restart", [False, True])
def test_what_was_sent_stays_bound_and_only_the_rest_is_rerouted(network, restart):
    network.chain(b=0, c=0)
    proxy = network.enter_context(Proxy(network.routers["b"].port))
    dialled = (proxy.url, network.routers["c"].url)
    network.start("a", *dialled, routing_redial_ms=50)
    eventually(lambda: [link.state for link in network.routing("a", "links")] == ["up", "up"])
    eventually(lambda: [each.via for each in network.routing("a", "routers")] == ["b", "c"])
    proxy.stall(DOWN)
    network.session("a").producer("orders@b").send_many(numbers(0, 10))
    eventually(lambda: depth(network, "b") == 10)
    proxy.refusing = True
    proxy.cut()
    proxy.resume()
    if restart:
        network.start("a", *dialled, routing_redial_ms=50)
    eventually(lambda: network.view("a", "b").via == "c")
    network.session("a").producer("orders@b").send_many(numbers(10, 20))
    eventually(lambda: network.backlog("a", "b").unconfirmed == 10 and depth(network, "b") == 20)
    assert network.backlog("a", "b").problem == "10 wait for the link to 'b'"
    proxy.refusing = False
    eventually(lambda: drained(network, "a", "b"))
    network.session("a").producer("orders@b").send("20")
    assert take(network.session("b").consumer("orders"), 21) == numbers(0, 21)


def test_a_sender_whose_data_is_put_back_is_not_taken_for_repeating_itself(network, tmp_path):
    network.chain(b=0, a=0)
    network.routers["a"].stop()
    shutil.copytree(tmp_path / "a", tmp_path / "backup")
    for data, first in (("a", 0), ("backup", 5)):
        network.start("a", "b", data=tmp_path / data)
        network.session("a").producer("orders@b").send_many(numbers(first, first + 5))
        eventually(lambda: drained(network, "a", "b"))
    assert take(network.session("b").consumer("orders"), 10) == numbers(0, 10)


@pytest.mark.parametrize("release", LINK_VERSIONS)
def test_a_full_backlog_pushes_back_on_its_own_senders_only(network, release):
    network.start("b", release=release, routing_backlog_messages=20)
    for name in ("a", "dead", "alive"):
        network.start(name, "b", routing_backlog_messages=20)
    network.linked("a", "dead")
    network.linked("a", "alive")
    # A static route keeps the messages coming to the router in the middle.
    network.routing("a", "add_static_route", "dead", "b")
    network.routers["dead"].stop()
    network.linked("b", "dead", False)
    session = network.session("a")
    producer = session.producer("orders@dead")
    producer.send_many(numbers(0, 20))
    eventually(lambda: drained(network, "a", "dead"))
    producer.send("20")
    held = "held by 'b': the backlog for 'dead' is full"
    eventually(lambda: network.backlog("a", "dead").problem == held)
    producer.send_many(numbers(21, 41))
    with pytest.raises(QueueFull):
        producer.send("one too many")
    session.producer("orders@alive").send("free")
    assert take(network.session("alive").consumer("orders"), 1) == ["free"]
    network.start("dead", "b")
    assert take(network.session("dead").consumer("orders"), 41) == numbers(0, 41)


@pytest.mark.parametrize("slow", ["a", "b"], ids=["sender", "receiver"])
def test_nothing_is_forwarded_or_confirmed_before_it_is_on_disk(network, slow):
    network.chain(a=0, b=0)
    producer = network.session("a").producer("orders@b")
    producer.send("first")
    eventually(lambda: drained(network, "a", "b"))
    disk, may_sync = network.routers[slow].kernel.get(StoreSwiftlet).disk, threading.Event()
    sync = disk.sync
    disk.sync = lambda *arguments: may_sync.wait() and sync(*arguments)
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        try:
            sending = executor.submit(producer.send, "second")
            eventually(lambda: network.backlog("a", "b").unconfirmed)
            if slow == "b":
                eventually(lambda: depth(network, "b") == 2)
            # What either router had written to the link has arrived once these have.
            for here, there in ("ab", "ba"):
                assert datagram_arrives(network, here, there)
            assert depth(network, "b") == (1 if slow == "a" else 2)
            assert network.backlog("a", "b").unconfirmed == 1
        finally:
            may_sync.set()
        sending.result()
    eventually(lambda: drained(network, "a", "b"))
    assert depth(network, "b") == 2


def test_a_low_disk_holds_messages_but_not_confirms_or_datagrams(network):
    network.chain(a=0, b=0)
    producer = network.session("b").producer("orders@a")
    network.routers["a"].stop()
    producer.send("outward")
    disk = network.routers["b"].kernel.get(StoreSwiftlet).disk
    plenty = disk.space
    disk.space = lambda: (0, plenty()[1])
    eventually(lambda: network.routers["b"].kernel.get(StoreSwiftlet).space.reason)
    network.start("a")
    network.session("a").producer("orders@b").send_many(numbers(0, 5), persistent=False)
    eventually(lambda: network.backlog("a", "b").problem == "held by 'b': low on disk space")
    eventually(lambda: drained(network, "b", "a"))
    assert datagram_arrives(network, "a", "b")
    assert depth(network, "b") == 0
    disk.space = plenty
    assert take(network.session("b").consumer("orders"), 5) == numbers(0, 5)


def test_what_the_far_end_cannot_deliver_is_dead_lettered_with_the_reason(network):
    rule = {"max-length": 1, "overflow": "reject-publish"}
    policy = {"name": "small", "pattern": "^small$", "definition": rule}
    network.start("b", config={"queues": {"auto_create": False, "policies": [policy]}})
    network.start("a", "b")
    network.linked("a", "b")
    network.host("b", lambda host: [host.native_queue(name) for name in ("small", "dead-letters")])
    session = network.session("a")
    session.producer("missing@b").send("lost")
    session.producer("small@b").send_many(["fits", "too many"])
    letters = network.session("b").consumer("dead-letters")
    first, second = letters.receive(timeout=30), letters.receive(timeout=30)
    assert first.body == "lost"
    assert first.properties["x-reject-reason"] == "at router 'b': no queue 'missing' in vhost '/'"
    assert second.body == "too many"
    assert second.properties["x-reject-reason"].endswith("'small' in vhost '/' is full")


def test_static_routes_in_a_circle_end_in_a_dead_letter(network):
    for name, via in ("ab", "ba"):
        config = {"routing": {"static_routes": [{"router": "far", "via": via}]}}
        network.start(name, *network.routers, config=config)
    network.session("a").producer("orders@far").send("dizzy", persistent=False)
    (name,) = eventually(lambda: [n for n in "ab" if depth(network, n, "dead-letters")])
    body, reason = dead_letter(network, name)
    assert body == "dizzy"
    assert f"in {sinks.MAX_HOPS} hops" in reason


def test_the_senders_permissions_apply(network):
    rights = {"/": {"write": "^(orders|new)$", "read": "", "configure": ""}}
    network.start("b")
    users = [{"name": "app", "password": "secret", "permissions": rights}]
    network.start("a", "b", config={"auth": {"users": users}})
    network.linked("a", "b")
    session = network.session("a", network.routers["a"].url.replace("//", "//app:secret@"))
    far = network.session("b")
    orders, reply_queue = far.consumer("orders"), far.temporary_queue()
    with pytest.raises(AccessRefused):
        session.producer("payroll@b")
    session.producer("orders@b").send("allowed")
    session.producer(reply_queue).send("a reply")
    assert take(orders, 1) + take(far.consumer(reply_queue), 1) == ["allowed", "a reply"]
    session.producer("new@b").send("uncreated")
    assert "may not create" in dead_letter(network, "b")[1]
    subscriber = far.consumer("topic:news")
    session.producer(f"{network.host('b', subscription_queue)}@b").send("forged")
    assert "may not write" in dead_letter(network, "b")[1]
    assert subscriber.receive(timeout=0) is None


def subscription_queue(host):
    return next(name for name in host.queues if name.startswith("amq.subscription."))


def test_virtual_hosts_stay_apart_even_where_the_middle_lacks_one(network):
    network.start("b")
    for name in "ac":
        network.start(name, "b", queues_vhosts=["shop"])
    network.linked("a", "c")
    shops = {name: network.session(name, f"{network.routers[name].url}/shop") for name in "ac"}
    shops["a"].producer("orders@c").send("private")
    assert take(shops["c"].consumer("orders"), 1) == ["private"]
    assert depth(network, "c") == 0


def test_transactions_delays_and_priorities_cross_an_old_link(network):
    network.chain(a=0, b=VERSIONS[0])
    session = network.session("a", transacted=True)
    producer = session.producer("orders@b")
    producer.send("rolled back")
    session.rollback()
    producer.send("late", delay=0.5)
    producer.send("low", priority=1)
    producer.send("high", priority=9)
    session.commit()
    eventually(lambda: depth(network, "b") == 3)
    assert take(network.session("b").consumer("orders"), 3) == ["high", "late", "low"]


def test_a_deleted_backlog_comes_back(network):
    network.chain(a=0, b=0)
    producer, orders = (
        network.session("a").producer("orders@b"),
        network.session("b").consumer("orders"),
    )
    for body in ("before", "after"):
        producer.send(body)
        assert take(orders, 1) == [body]
        network.host("a", lambda host: host.delete_queue(host.queue("amq.backlog.b")))


def test_large_messages_cross_in_both_directions_at_once(network):
    network.chain(a=0, b=0)
    bodies = [bytes([number]) * 5_000_000 for number in range(4)]
    for here, there in ("ab", "ba"):
        network.session(here).producer(f"orders@{there}").send_many(bodies)
    for name in "ab":
        assert take(network.session(name).consumer("orders"), 4) == bodies
