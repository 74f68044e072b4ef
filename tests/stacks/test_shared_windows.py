"""Queues take turns wherever their consumers share a limit."""

import collections

import pytest
from pika.spec import Basic, Channel, Queue

from testbed import amqp091, amqp10
from tests.support.raw_client import RawClient

QUEUES = ("a", "b", "c")
LARGE = 2**20
"""One such body congests a connection."""


@pytest.fixture
def peer(router):
    with amqp091.connect(router.port) as connected:
        yield connected


def fill(peer, count, size=0):
    for name in QUEUES:
        peer.fill(*[name.encode() + bytes(size)] * count, key=peer.queue(name))
    peer.sync()


def longest_wait(served):
    """The most deliveries in a row that went without some queue."""
    text = b"".join(body[:1] for body in served).decode()
    return max(len(gap) for name in QUEUES for gap in text.split(name))


def ack(event):
    return amqp091.method_frame(Basic.Ack(event.tag))


def requeue(event):
    return amqp091.method_frame(Basic.Nack(event.tag, requeue=True))


def publish_and_ack(event):
    publish = amqp091.method_frame(Basic.Publish(routing_key="a")) + amqp091.content_frame(1)
    return publish + amqp091.frame(amqp091.BODY, 1, b"a") + ack(event)


@pytest.mark.parametrize("settle", [ack, requeue, publish_and_ack])
@pytest.mark.parametrize(("shared", "each"), [(1, 0), (1, 5), (4, 0)])
def test_queues_take_turns_at_a_channels_prefetch(peer, settle, shared, each):
    fill(peer, 150)
    peer.call(Basic.Qos(prefetch_count=each))
    peer.call(Basic.Qos(prefetch_count=shared, global_qos=True))
    for name in QUEUES:
        peer.consume(name)
    served = []
    while len(served) < 150:
        served.append((event := peer.next()).body)
        peer.socket.sendall(settle(event))
    assert longest_wait(served[shared + 1 :]) == 2


@pytest.mark.parametrize("leave", [Queue.Purge(queue="b"), Basic.Cancel("b")])
def test_a_queue_that_has_nothing_left_gives_its_turn_up(peer, leave):
    fill(peer, 2)
    peer.call(Basic.Qos(prefetch_count=1, global_qos=True))
    for name in QUEUES:
        peer.consume(name, consumer_tag=name)
    peer.call(leave)
    served = collections.Counter()
    for _ in range(4):
        served[(event := peer.next()).body] += 1
        peer.socket.sendall(ack(event))
    assert served == {b"a": 2, b"c": 2}


def test_turns_at_a_channels_prefetch_keep_consumer_priorities(peer):
    fill(peer, 10)
    peer.call(Basic.Qos(prefetch_count=1, global_qos=True))
    for tag, priority in (("high", 1), ("low", 0)):
        peer.consume("a", consumer_tag=tag, arguments={"x-priority": priority})
    for _ in range(10):
        event = peer.next()
        assert event.method.consumer_tag == "high"
        peer.socket.sendall(ack(event))


def test_channels_take_turns_on_a_congested_connection(peer):
    fill(peer, 20, LARGE)
    for number in (2, 3):
        peer.call(Channel.Open(), number)
    consumes = [Basic.Consume(queue=name, no_ack=True, nowait=True) for name in QUEUES]
    peer.socket.sendall(b"".join(map(amqp091.method_frame, consumes, (1, 2, 3))))
    assert longest_wait(peer.bodies(30)) <= 3


@pytest.mark.parametrize("names_a_link", [False, True])
def test_links_take_turns_at_a_sessions_window(router, peer, names_a_link):
    fill(peer, 50)
    receiver = amqp10.Peer(router.port, window=0)
    handles = [receiver.receiver(f"/queues/{name}", 1000, name=name) for name in QUEUES]
    for number in range(20):
        receiver.receiver(f"/queues/{peer.queue(f'idle{number}')}", 1000, name=f"idle{number}")
    receiver.window, served = 1, []
    for _ in range(30):
        receiver.flow(*(handles[0], 1000) if names_a_link else ())
        served.append(amqp10.body_of(receiver.expect("transfer")))
    receiver.drop()
    assert longest_wait(served) <= 3


def test_native_consumers_take_turns_on_a_congested_connection(router, peer):
    fill(peer, 20, LARGE)
    with RawClient(router.port) as client:
        client.log_in()
        client.ask("open_session", session=1)
        for number, name in enumerate(QUEUES):
            client.ask("open_consumer", session=1, consumer=number, destination=name)
        for number in range(len(QUEUES)):
            client.send("credit", consumer=number, count=100, bytes=100 * LARGE)
        served = [client.expect("deliver").messages[0].body for _ in range(45)]
    # The first queue may fill the socket before the others have credit.
    assert longest_wait(served[15:]) <= 3
