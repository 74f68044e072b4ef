"""Selectors as applications use them, over real connections."""

import contextlib

import pika
import proton
import pytest
from proton.utils import BlockingConnection

import parleymq
from parleymq.stacks.smqp.engine import features
from testbed.stacks import versions_with


def numbered(numbers, **options):
    for n in numbers:
        yield parleymq.Outgoing(n, properties={"n": n, "region": ("eu", "us")[n % 2]}, **options)


def take(consumer, count):
    bodies = []
    for _ in range(count):
        message = consumer.receive(timeout=30)
        message.ack()
        bodies.append(message.body)
    return bodies


@pytest.mark.parametrize("version", versions_with(features.SELECTORS))
def test_queues_topics_and_mistakes_in_every_version(router, version):
    with parleymq.connect(router.url, version=version) as connection:
        session = connection.session()
        with pytest.raises(parleymq.PreconditionFailed, match="position 10 "):
            session.consumer("orders", selector="region = > 3")
        for destination in ("topic:orders", "orders"):
            with session.consumer(destination, selector="region = 'eu' AND n > 3") as consumer:
                session.producer(destination).send_many(numbered(range(10)))
                assert take(consumer, 3) == [4, 6, 8]
        assert [m.body for m in session.browse("orders", selector="n < 2")] == [0, 1]
        assert take(session.consumer("orders"), 7) == [0, 1, 2, 3, 5, 7, 9]


def test_what_a_selective_consumer_had_fetched_ahead_returns_to_its_place(session):
    session.producer("orders").send_many(numbered(range(5000)))
    with session.consumer("orders", selector="n >= 4000", prefetch=500) as consumer:
        assert take(consumer, 1) == [4000]
    assert take(session.consumer("orders"), 4999) == [n for n in range(5000) if n != 4000]


def test_a_released_message_can_be_left_to_another_consumer(session):
    session.producer("orders").send("hard")
    first = session.consumer("orders", selector="JMSXDeliveryCount = 1")
    second = session.consumer("orders", selector="JMSXDeliveryCount > 1")
    first.receive(timeout=30).release()
    assert take(second, 1) == ["hard"]


def test_headers_of_an_amqp_publisher(router, session):
    consumer = session.consumer("orders", selector="\"x-n\" > 1 AND JMSType = 'order'")
    with pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection:
        channel = connection.channel()
        for n, kind in [(1, "order"), (2, "refund"), (3, "order")]:
            properties = pika.BasicProperties(type=kind, headers={"x-n": n})
            channel.basic_publish("", "orders", bytes([n]), properties)
    assert take(consumer, 1) == [b"\3"]


def test_typed_properties_and_groups_of_an_amqp_1_0_publisher(router, session):
    text = "JMSXGroupID = 'g' AND JMSXGroupSeq > 1 AND n + 1 = 3 AND kind LIKE 'or%'"
    consumer = session.consumer("orders", selector=text)
    with contextlib.closing(BlockingConnection(router.amqp_url)) as connection:
        sender = connection.create_sender("orders")
        for group, place in [(None, 2), ("g", 1), ("h", 2), ("g", 2)]:
            properties = {"n": proton.ubyte(2), "kind": proton.symbol("order")}
            fields = {"group_id": group, "group_sequence": place, "properties": properties}
            sender.send(proton.Message(f"{group} {place}", **fields))
    assert take(consumer, 1) == ["g 2"]


def test_a_deep_queue_and_a_durable_subscription_after_a_crash(router_process):
    with parleymq.connect(router_process.url) as connection:
        session = connection.session()
        session.consumer("topic:t", durable="large", selector="n > 7").close()
        session.producer("orders").send_many(numbered(range(20_000)))
        session.producer("orders").send_many(numbered([20_000], priority=9))
        assert take(session.consumer("orders", selector="n = 19998"), 1) == [19_998]
    router_process.crash_and_restart()
    with parleymq.connect(router_process.url) as connection:
        session = connection.session()
        consumer = session.consumer("orders", selector="n > 19996")
        assert take(consumer, 3) == [20_000, 19_997, 19_999]
        session.producer("topic:t").send_many(numbered(range(10)))
        assert take(session.consumer("topic:t", durable="large", selector="n > 7"), 2) == [8, 9]
