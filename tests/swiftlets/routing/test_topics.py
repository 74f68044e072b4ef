import pika
import pytest

from testbed.stacks import REGISTRY
from testbed.waiting import eventually
from tests.support.networks import take


def forwarded(network, name):
    """How many publications left a router for each of the others."""
    return network.host(
        name,
        lambda host: {
            queue.metadata.backlog.router: queue.counters.published
            for queue in host.queues.values()
            if queue.metadata.backlog
        },
    )


@pytest.mark.parametrize("stack", REGISTRY.stacks("notice"), ids=lambda stack: stack.name)
def test_old_notices_widen_what_travels_and_the_far_end_filters_exactly(network, stack):
    network.chain(a=stack.version, idle=0, c=0)
    subscriber = network.session("c").consumer("topic:prices.eu", selector="size > 1")
    network.heard("a", "c", 1)
    session = network.session("a")
    for topic, size in [("news.eu", 2), ("prices.us", 2), ("prices.eu", 1), ("prices.eu", 2)]:
        session.producer(f"topic:{topic}").send([topic, size], properties={"size": size})
    assert take(subscriber, 1) == [["prices.eu", 2]]
    droppable = REGISTRY.converter("notice", stack.version).droppable
    assert forwarded(network, "a") == {"c": 1 + len(droppable)}


def test_each_subscriber_in_a_ring_gets_one_copy(network):
    network.chain(a=0, b=0, c=0)
    network.start("d", "a", "c")
    subscribers = [network.session(name).consumer("topic:#") for name in "abcd"]
    for name in "bcd":
        network.linked("a", name)
        network.heard("a", name, 1)
    network.session("a").producer("topic:news").send_many(["one", "two", "three"])
    for subscriber in subscribers:
        assert take(subscriber, 3) == ["one", "two", "three"]
    for subscriber in subscribers:
        assert subscriber.receive(timeout=0.05) is None


def test_publications_stop_with_the_last_subscriber(network):
    network.chain(a=0, b=0)
    first, second = (network.session("b").consumer("topic:news") for _ in range(2))
    network.heard("a", "b", 1)
    producer = network.session("a").producer("topic:news")
    first.close()
    producer.send("wanted")
    assert take(second, 1) == ["wanted"]
    second.close()
    network.heard("a", "b", 0)
    producer.send("unwanted")
    assert forwarded(network, "a") == {"b": 1}


def test_a_durable_interest_outlasts_an_outage_and_restarts(network):
    network.start("a", routing_away_ms=0)
    network.start("b", "a")
    network.linked("a", "b")
    session = network.session("b")
    session.consumer("topic:kept", durable="mine", selector="wanted")
    session.consumer("topic:fleeting")
    network.heard("a", "b", 2)
    network.routers["b"].stop()
    network.heard("a", "b", 1)
    network.start("a")
    session = network.session("a")
    for topic, wanted in [("fleeting", True), ("kept", False), ("kept", True)]:
        session.producer(f"topic:{topic}").send(topic, properties={"wanted": wanted})
    assert network.backlog("a", "b", topics=True).waiting == 1
    network.start("b", "a", release=REGISTRY.stacks("notice")[0].version)
    session = network.session("b")
    with session.consumer("topic:kept", durable="mine", selector="wanted") as subscriber:
        assert take(subscriber, 1) == ["kept"]
    session.unsubscribe("mine")
    network.heard("a", "b", 0)
    network.start("a")
    assert network.view("a", "b").subscriptions == 0


def test_amqp_bindings_take_part(network):
    network.chain(a=0, b=0)
    near, far = (
        network.enter_context(
            pika.BlockingConnection(pika.URLParameters(router.amqp_url))
        ).channel()
        for router in network.routers.values()
    )
    far.queue_declare("direct")
    far.queue_bind("direct", "amq.topic", "logs.*")
    far.queue_declare("chained")
    far.exchange_bind("amq.fanout", "amq.topic", "audit.#")
    far.queue_bind("chained", "amq.fanout")
    network.heard("a", "b", 2)
    for queue, key in [("direct", "logs.error"), ("chained", "audit.a.b")]:
        near.basic_publish("amq.topic", key, b"line")
        method = eventually(lambda queue=queue: far.basic_get(queue, auto_ack=True)[0])
        assert (method.exchange, method.routing_key) == ("amq.topic", key)


@pytest.mark.parametrize("header", ["CC", "BCC"])
@pytest.mark.parametrize("selector", [None, "n = 1"])
def test_further_keys_reach_other_routers(network, header, selector):
    network.chain(a=0, b=400, c=0)
    near = network.session("a").consumer("topic:copy.#")
    far = network.session("c").consumer("topic:copy.#", selector=selector)
    network.heard("a", "c", 1)
    parameters = pika.URLParameters(network.routers["a"].amqp_url)
    channel = network.enter_context(pika.BlockingConnection(parameters)).channel()
    channel.confirm_delivery()
    for body, keys in [(b"once", ["copy.x", "copy.y"]), (b"no", ["other"]), (b"last", ["copy"])]:
        properties = pika.BasicProperties(headers={header: keys, "n": 1}, delivery_mode=2)
        channel.basic_publish("amq.topic", "main", body, properties)
    for consumer in (near, far):
        messages = [consumer.receive(timeout=30) for _ in range(2)]
        assert [each.body for each in messages] == [b"once", b"last"]
        assert not any("BCC" in each.properties for each in messages)


def test_a_deleted_topic_backlog_is_bound_again(network):
    network.chain(a=0, b=0)
    subscriber = network.session("b").consumer("topic:news")
    network.heard("a", "b", 1)
    network.host("a", lambda host: host.delete_queue(host.queue("amq.topic-backlog.b")))
    network.session("a").producer("topic:news").send("still here")
    assert take(subscriber, 1) == ["still here"]
