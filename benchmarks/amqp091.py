"""This benchmark compares AMQP 0-9-1's routing and queue features with RabbitMQ's.

It also measures ParleyMQ alone with many connections and with many queues.
"""

import contextlib
import time
from collections.abc import Callable, Iterator

from pika.spec import Exchange, Queue

from benchmarks.generator.amqp091 import Receiver, Sender, message
from benchmarks.generator.calls import SECONDS, gets, transactions
from benchmarks.generator.pump import Pipeline
from benchmarks.generator.run import rate_of
from benchmarks.harness import Bench, Result, at_most, times
from testbed.amqp091 import Peer, connect

MANY = 10_000


def queues(peer: Peer, count: int, arguments: dict[str, int] | None = None) -> list[str]:
    return [peer.queue(f"load{number:03}", arguments) for number in range(count)]


def stream(
    publisher: Peer,
    consumer: Peer,
    queues: list[str],
    messages: list[bytes],
    copies: int = 1,
    prefetch: int = 1000,
) -> float:
    """Return the acknowledged deliveries per second. Each message reaches `copies` queues."""
    sender = Sender(publisher, messages * (1000 // len(messages) or 1))
    pipeline = Pipeline(sender, [Receiver(consumer, queues, prefetch)], 2000 // copies, copies)
    return rate_of([pipeline], SECONDS)


def topics(publisher: Peer, consumer: Peer) -> float:
    """Each of 10,000 keys in turn matches one of 10,000 patterns."""
    names, exchange = queues(publisher, 10), publisher.exchange("load", "topic")
    for number in range(MANY):
        key = f"prices.{number // 100:02}.{number % 100:02}.*"
        name = names[number % 10]
        publisher.send(Queue.Bind(queue=name, exchange=exchange, routing_key=key, nowait=True))
    keys = [f"prices.{number // 100:02}.{number % 100:02}.eu" for number in range(MANY)]
    return stream(publisher, consumer, names, [message(exchange, key) for key in keys])


def fan_out(publisher: Peer, consumer: Peer) -> float:
    names, exchange = queues(publisher, 100), publisher.exchange("load", "fanout")
    for name in names:
        publisher.bind(name, exchange)
    return stream(publisher, consumer, names, [message(exchange, "")], copies=100)


def headers(publisher: Peer, consumer: Peer) -> float:
    """Each message matches one of 20 bindings, and has a header of its own besides."""
    names, exchange = queues(publisher, 20), publisher.exchange("load", "headers")
    for name in names:
        publisher.bind(name, exchange, arguments={"kind": "order", "region": name})
    tables = [{"kind": "order", "region": names[n % 20], "id": n} for n in range(MANY)]
    return stream(publisher, consumer, names, [message(exchange, "", headers=t) for t in tables])


def priorities(publisher: Peer, consumer: Peer) -> float:
    """The small prefetch keeps messages waiting, so that there is something to sort."""
    names = queues(publisher, 1, {"x-max-priority": 9})
    messages = [message("", names[0], priority=priority) for priority in range(10)]
    return stream(publisher, consumer, names, messages, prefetch=200)


def time_to_live(publisher: Peer, consumer: Peer) -> float:
    names = queues(publisher, 1, {"x-message-ttl": 600_000})
    messages = [message("", names[0], expiration="300000")]
    return stream(publisher, consumer, names, messages, prefetch=200)


LOADS: dict[tuple[str, str], Callable[[Peer, Peer], float]] = {
    ("topic routing over 10,000 bindings", "msg/s"): topics,
    ("fan-out to 100 queues", "copies/s"): fan_out,
    ("headers routing over 20 bindings", "msg/s"): headers,
    ("10 priorities", "msg/s"): priorities,
    ("time to live", "msg/s"): time_to_live,
    ("basic.get", "msg/s"): lambda peer, _: gets(peer, queues(peer, 1)[0]),
    ("transactions over 10 queues", "commits/s"): lambda p, _: transactions(p, queues(p, 10)),
}


def measure(load: Callable[[Peer, Peer], float], port: int) -> float:
    with connect(port) as publisher, connect(port) as consumer, connect(port) as cleaner:
        rate = load(publisher, consumer)
        cleaner.call(Exchange.Delete(exchange="load"))
        for name in publisher.queues:
            cleaner.call(Queue.Delete(queue=name))
        cleaner.close()
    return rate


def idle_megabytes(bench: Bench) -> float:
    """Return the whole router's memory with many idle connections, each with an open channel."""
    with contextlib.ExitStack() as peers, bench.new_router() as router:
        for _ in range(MANY):
            peers.enter_context(connect(router.port))
        return router.memory_bytes() / 1e6


def declare_seconds(bench: Bench) -> float:
    """Time many durable declares, sent one by one. Each is answered once it is on disk."""
    with bench.new_router() as router, connect(router.port) as peer:
        began = time.perf_counter()
        queues(peer, MANY)
        return time.perf_counter() - began


def run(bench: Bench) -> Iterator[Result]:
    for (name, unit), load in LOADS.items():
        peer = None if bench.rabbitmq is None else measure(load, bench.rabbitmq.port)
        yield Result(f"0-9-1 {name}", unit, measure(load, bench.router.port), peer, times(2))
    yield Result("0-9-1 10,000 idle connections", "MB", idle_megabytes(bench), None, at_most(250))
    yield Result("0-9-1 10,000 durable declares", "s", declare_seconds(bench), None, at_most(5))
