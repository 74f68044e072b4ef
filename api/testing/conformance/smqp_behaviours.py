"""What each feature of a client stack must do, seen through the client."""

import time
from collections.abc import Callable

import pytest

from parleymq.stacks.kit.table import Feature
from parleymq.stacks.smqp.engine import features
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.net.swiftlet import NetSwiftlet

from .raw_client import RawClient, persistent
from .rig import Rig, bodies, take, waiting


def messaging(rig: Rig) -> None:
    session = rig.session()
    subscriber = session.consumer(f"{rig.topic}.*")
    session.producer(rig.queue).send_many(range(50))
    session.send(f"{rig.topic}.eu", "news")
    assert take(subscriber).body == "news"
    with session.consumer(rig.queue, prefetch=7) as consumer:
        for number in range(49):
            message = take(consumer)
            assert message.body == number
            message.ack()
        take(consumer).release()
        assert take(consumer).redelivered, "a released message must say that it is redelivered"
    assert bodies(session.consumer(rig.queue), 1) == [49]


def durable_subscriptions(rig: Rig) -> None:
    session = rig.session()
    session.consumer(rig.topic, durable=rig.queue).close()
    session.send(rig.topic, "kept")
    with session.consumer(rig.topic, durable=rig.queue) as consumer:
        assert take(consumer).body == "kept"
    session.unsubscribe(rig.queue)


def selectors(rig: Rig) -> None:
    session = rig.session()
    for number in (1, 2):
        session.send(rig.queue, number, properties={"n": number})
    assert take(session.consumer(rig.queue, selector="n = 2")).body == 2


def browsing(rig: Rig) -> None:
    session = rig.session()
    session.send(rig.queue, "stays")
    assert waiting(session, rig.queue) == waiting(session, rig.queue) == ["stays"]


def temporary_destinations(rig: Rig) -> None:
    session = rig.session()
    name = session.temporary_queue()
    rig.session().send(name, "answer")
    with session.consumer(name) as consumer:
        assert take(consumer).body == "answer"
    session.delete_temporary(name)


def transactions(rig: Rig) -> None:
    session = rig.session(transacted=True)
    session.send(rig.queue, "undone")
    session.rollback()
    session.send(rig.queue, "done")
    session.commit()
    assert take(rig.session().consumer(rig.queue)).body == "done"


def expiry(rig: Rig) -> None:
    session = rig.session()
    session.send(rig.queue, "brief", ttl=0.001)
    session.send(rig.queue, "lasting", ttl=1000)
    time.sleep(0.01)
    message = take(session.consumer(rig.queue))
    assert message.body == "lasting", "an expired message was delivered"
    assert message.expires_at == pytest.approx(time.time() + 1000, abs=100)


def delivery_count(rig: Rig) -> None:
    session = rig.session()
    session.send(rig.queue, "again")
    consumer = session.consumer(rig.queue)
    for count in (1, 2, 3):
        message = take(consumer)
        assert message.delivery_count == count
        message.release()


def reject(rig: Rig) -> None:
    session = rig.session()
    session.send(rig.queue, rig.queue)
    take(session.consumer(rig.queue)).reject("no stock")
    with session.consumer("dead-letters") as letters:
        letter = take(letters)
        letter.ack()
    assert (letter.body, letter.properties["x-reject-reason"]) == (rig.queue, "no stock")


def router_identity(rig: Rig) -> None:
    connection, kernel = rig.connect(), rig.router.kernel
    assert (connection.router, connection.release) == (kernel.settings.name, kernel.release)


def no_acknowledgement(rig: Rig) -> None:
    session = rig.session()
    session.send(rig.queue, "once")
    with session.consumer(rig.queue, acknowledge="none") as consumer:
        take(consumer)
    session.send(rig.queue, "next")
    assert take(session.consumer(rig.queue)).body == "next"


def reconnect(rig: Rig) -> None:
    def cut(kernel: Kernel) -> None:
        for connection in list(kernel.get(NetSwiftlet).connections):
            connection.abort()

    session = rig.session()
    producer = session.producer(rig.queue)
    producer.send("before")
    rig.router.call(cut)
    producer.send_many(["after", "last"])
    assert bodies(session.consumer(rig.queue), 3) == ["before", "after", "last"]


def delay(rig: Rig) -> None:
    session = rig.session()
    session.send(rig.queue, "much later", delay=1000)
    session.send(rig.queue, "soon", delay=0.01)
    assert take(session.consumer(rig.queue)).body == "soon"


def shared_subscriptions(rig: Rig) -> None:
    pair = [rig.session().consumer(rig.topic, shared=rig.queue, prefetch=1) for _ in "12"]
    rig.session().producer(rig.topic).send_many([1, 2])
    assert {take(consumer).body for consumer in pair} == {1, 2}


def _deliveries(rig: Rig, credit_bytes: int) -> list[int]:
    """How many of three waiting messages each frame holds, for one grant of credit."""
    client = rig.enter_context(RawClient(rig.router.port, rig.table_stack()))
    client.log_in()
    client.ask("open_session", session=1)
    client.ask("open_producer", session=1, producer=1, destination=rig.queue)
    for sequence in (1, 2, 3):
        client.send("send", [persistent(bytes(100))], producer=1, sequence=sequence)
        client.expect("confirm")
    client.ask("open_consumer", session=1, consumer=1, destination=rig.queue)
    client.send("credit", consumer=1, count=3, bytes=credit_bytes)
    counts = [len(client.expect("deliver").messages)]
    client.send("close_consumer", id=1000, consumer=1)
    while (frame := client.receive()).name == "deliver":
        counts.append(len(frame.messages))
    return counts


def batches(rig: Rig) -> None:
    assert _deliveries(rig, 10_000) == [3]


def byte_credit(rig: Rig) -> None:
    assert sum(_deliveries(rig, 150)) == 2


BEHAVIOURS: dict[Feature, Callable[[Rig], None]] = {
    features.MESSAGING: messaging,
    features.DURABLE_SUBSCRIPTIONS: durable_subscriptions,
    features.SELECTORS: selectors,
    features.BROWSING: browsing,
    features.TEMPORARY_DESTINATIONS: temporary_destinations,
    features.TRANSACTIONS: transactions,
    features.ABSOLUTE_EXPIRY: expiry,
    features.RELATIVE_EXPIRY: expiry,
    features.DELIVERY_COUNT: delivery_count,
    features.REJECT: reject,
    features.ROUTER_IDENTITY: router_identity,
    features.NO_ACKNOWLEDGEMENT: no_acknowledgement,
    features.RECONNECT: reconnect,
    features.DELAY: delay,
    features.SHARED_SUBSCRIPTIONS: shared_subscriptions,
    features.BATCHES: batches,
    features.BYTE_CREDIT: byte_credit,
}
