"""These habits are careless uses of the Python client, on any version of SMQP."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import parleymq

from .scene import PATIENCE_SECONDS


def _take(consumer, count):
    for _ in range(count):
        assert consumer.receive(PATIENCE_SECONDS) is not None


def receive_without_acknowledging(scene):
    queue, (body, count) = scene.queue(), scene.draw_load(most_count=200_000)
    scene.fill(queue, body, count)
    connection = scene.connect_native()
    session = connection.session()
    consumer = session.consumer(queue)
    _take(consumer, count)
    scene.linger()
    if scene.pick("recover", "close") == "recover":
        session.recover()
        _take(consumer, count)
    connection.close()
    scene.expect(queue, count)


def commit_a_large_transaction(scene):
    queue, (body, count) = scene.queue(), scene.draw_load(most_count=200_000, copies=2)
    session = scene.connect_native().session(transacted=True)
    for _ in range(count):
        session.send(queue, body)
    session.commit()
    scene.expect(queue, count)


def send_large_natively_at_once(scene):
    """Many connections publish a large message to a topic without subscribers."""
    body, _ = scene.draw_load(2**20)
    sessions = [scene.connect_native().session() for _ in range(scene.scaled(16))]
    topic = f"topic:{scene.name()}"
    with ThreadPoolExecutor(len(sessions)) as pool:
        list(pool.map(lambda session: session.send(topic, body), sessions))


def delay_a_backlog(scene):
    queue, (body, count) = scene.queue(), scene.draw_load(most_count=500_000, copies=2)
    outgoing = parleymq.Outgoing(body, delay=scene.pick(0.5, 3))
    scene.connect_native(610).session().producer(queue).send_many(itertools.repeat(outgoing, count))
    scene.expect(queue, count)


def leak_selective_consumers(scene):
    """Each reply is awaited by a new consumer, on a topic or on one deep queue. None is closed."""
    queue, session = scene.queue(), scene.connect_native().session()
    scene.fill(queue, b"", scene.scaled(20_000))
    source = queue if scene.pick("queue", "topic") == "queue" else f"topic:{scene.name()}"
    for number in range(scene.scaled(1000)):
        consumer = session.consumer(source, selector=f"JMSCorrelationID = 'request {number}'")
    session.send(source, "reply", correlation_id=f"request {number}")
    _take(consumer, 1)


HABITS = [
    receive_without_acknowledging,
    commit_a_large_transaction,
    send_large_natively_at_once,
    delay_a_backlog,
    leak_selective_consumers,
]
