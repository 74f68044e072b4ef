"""This benchmark compares transactions, fan-out and request-reply with pika's on RabbitMQ."""

import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Final

import pika

import parleymq
from benchmarks.generator.load import Workload
from benchmarks.harness import Bench, Result, floor_for, times, together

SIZES: Final = {"100 B": 100, "64 KiB": 64 * 1024}
SUBSCRIBERS: Final = 1000
SECONDS: Final = 1.5
QUEUE: Final = "bench.jms"
STOP: Final = b"stop"
PERSISTENT: Final = pika.BasicProperties(delivery_mode=2)
DIRECT_REPLY: Final = "amq.rabbitmq.reply-to"

Start = Callable[[], object]


def run(bench: Bench) -> Iterator[Result]:
    url, peer = bench.router.url, bench.rabbitmq and bench.rabbitmq.amqp_url
    for label, size in SIZES.items():
        for batch in (1, 100):
            floor = floor_for(Workload(size=size, window=batch, persistent=True))
            ours = transactions(url, size, batch)
            theirs = peer and peer_transactions(peer, size, batch)
            yield Result(f"transactions of {batch} x {label}", "msg/s", ours, theirs, floor)
    for (label, size), count in zip(SIZES.items(), (200, 10), strict=True):
        ours = fan_out(subscribe, publish, url, size, count)
        theirs = peer and fan_out(peer_subscribe, peer_publish, peer, size, count)
        name = f"fan-out of {label} to {SUBSCRIBERS:,} subscribers"
        yield Result(name, "deliveries/s", ours, theirs, times(2))
    for label, size in SIZES.items():
        ours = together((ask, url, size), (answer, url))[0]
        theirs = peer and together((peer_ask, peer, size), (peer_answer, peer))[0]
        name = f"request-reply of {label}"
        yield Result(f"{name}, median", "us", ours * 1e6, theirs and theirs * 1e6)
        yield Result(f"{name}, one at a time", "trips/s", 1 / ours, theirs and 1 / theirs, times(2))


def durations(job: Callable[[], object]) -> list[float]:
    """Run a job once to warm up, repeat it for `SECONDS`, and return each repeat's duration."""
    job()
    moments = [time.monotonic()]
    while moments[-1] - moments[0] < SECONDS:
        job()
        moments.append(time.monotonic())
    return [after - before for before, after in itertools.pairwise(moments)]


def transactions(url: str, size: int, batch: int) -> float:
    """Each commit takes `batch` persistent messages from a queue and puts as many back."""
    with parleymq.connect(url) as connection:
        session = connection.session(transacted=True)
        producer, consumer = session.producer(QUEUE), session.consumer(QUEUE, prefetch=batch)

        def move() -> None:
            for _ in range(batch):
                producer.send(consumer.receive().body)
            session.commit()

        producer.send_many([bytes(size)] * batch)
        session.commit()
        rate = batch / statistics.mean(durations(move))
        for _ in range(batch):
            consumer.receive()
        session.commit()
    return rate


def peer_transactions(url: str, size: int, batch: int) -> float:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.queue_declare(QUEUE, durable=True, arguments={"x-queue-type": "quorum"})
        channel.tx_select()
        deliveries = channel.consume(QUEUE)

        def move() -> None:
            for _ in range(batch):
                method, _, body = next(deliveries)
                channel.basic_publish("", QUEUE, body, PERSISTENT)
            channel.basic_ack(method.delivery_tag, multiple=True)
            channel.tx_commit()

        for _ in range(batch):
            channel.basic_publish("", QUEUE, bytes(size), PERSISTENT)
        channel.tx_commit()
        rate = batch / statistics.mean(durations(move))
        channel.queue_delete(QUEUE)
    return rate


def fan_out(subscriber: Any, publisher: Any, url: str, size: int, count: int) -> float:
    """Return the deliveries per second of transient messages, which no subscriber acknowledges."""
    ended, began = together((subscriber, url, count), (publisher, url, size, count))
    return float(count * SUBSCRIBERS / (ended - began))


def subscribe(start: Start, url: str, count: int) -> float:
    left, done = count * SUBSCRIBERS, threading.Event()

    def listener(message: parleymq.Message) -> None:
        nonlocal left
        left -= 1
        if not left:
            done.set()

    with parleymq.connect(url) as connection:
        session = connection.session(acknowledge="none")
        for _ in range(SUBSCRIBERS):
            session.consumer(f"topic:{QUEUE}", listener=listener)
        start()
        done.wait()
        return time.monotonic()


def publish(start: Start, url: str, size: int, count: int) -> float:
    with parleymq.connect(url) as connection:
        producer = connection.session().producer(f"topic:{QUEUE}")
        start()
        began = time.monotonic()
        producer.send_many([bytes(size)] * count, persistent=False)
    return began


def peer_subscribe(start: Start, url: str, count: int) -> float:
    left = count * SUBSCRIBERS

    def listener(*delivery: object) -> None:
        nonlocal left
        left -= 1

    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        for _ in range(SUBSCRIBERS):
            queue = channel.queue_declare("", exclusive=True).method.queue
            channel.queue_bind(queue, "amq.topic", QUEUE)
            channel.basic_consume(queue, listener, auto_ack=True)
        start()
        while left:
            connection.process_data_events(None)
        return time.monotonic()


def peer_publish(start: Start, url: str, size: int, count: int) -> float:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        start()
        began = time.monotonic()
        for _ in range(count):
            channel.basic_publish("amq.topic", QUEUE, bytes(size))
    return began


def ask(start: Start, url: str, size: int) -> float:
    with parleymq.connect(url) as connection:
        session, body = connection.session(), bytes(size)
        start()
        median = statistics.median(durations(lambda: session.request(QUEUE, body)))
        session.request(QUEUE, STOP)
    return median


def answer(start: Start, url: str) -> None:
    with parleymq.connect(url) as connection:
        consumer = connection.session(acknowledge="none").consumer(QUEUE)
        start()
        for request in consumer:
            request.reply(request.body)
            if request.body == STOP:
                return


def peer_ask(start: Start, url: str, size: int) -> float:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel, body = connection.channel(), bytes(size)
        replies: list[object] = []
        channel.basic_consume(DIRECT_REPLY, lambda *reply: replies.append(reply), auto_ack=True)
        properties = pika.BasicProperties(reply_to=DIRECT_REPLY, correlation_id="1")

        def request(body: bytes) -> None:
            channel.basic_publish("", QUEUE, body, properties)
            while not replies:
                connection.process_data_events(None)
            replies.clear()

        start()
        median = statistics.median(durations(lambda: request(body)))
        request(STOP)
    return median


def peer_answer(start: Start, url: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.queue_declare(QUEUE, exclusive=True)
        start()
        for _, asked, body in channel.consume(QUEUE, auto_ack=True):
            properties = pika.BasicProperties(correlation_id=asked.correlation_id)
            channel.basic_publish("", asked.reply_to, body, properties)
            if body == STOP:
                return
