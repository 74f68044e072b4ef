"""This benchmark times messages across routers, and the spread of subscriptions to a neighbour.

The messages have 100 bytes, and are persistent and confirmed. ParleyMQ is timed from the producer's
first send to the consumer's last receipt. The peer is a RabbitMQ shovel between two nodes, with
on-confirm acknowledgement. It is timed only while it empties a queue that was filled before, so no
client competes with it or limits it.
"""

import contextlib
import itertools
import json
import time
from collections.abc import Callable, Iterator
from typing import Final

import pika

import parleymq
from benchmarks.harness import Bench, Result, times, together
from parleymq.stacks.model.errors import NotFound
from testbed.processes import RouterProcess
from testbed.rabbitmq import RabbitMQ
from testbed.waiting import eventually

BODY: Final = bytes(100)
MESSAGES: Final = 600_000
OLD_LINK_MESSAGES: Final = 2000
SHOVEL_MESSAGES: Final = 60_000
SUBSCRIPTIONS: Final = 10_000
_TIMEOUT: Final = 120


def run(bench: Bench) -> Iterator[Result]:
    shovel = _shovel(bench)
    with chain(bench, 1) as (only,):
        alone = _rate(only, only, "timed", MESSAGES)
    with chain(bench, 2) as (first, last):
        one_hop = _rate(first, last, "timed@r1", MESSAGES)
        spread_ms = _spread_ms(first, last)
    yield Result("one hop, against a single router", "msg/s", one_hop, alone, times(0.4))
    yield Result("one hop, against a shovel", "msg/s", one_hop, shovel, times(5))
    with chain(bench, 4) as routers:
        yield Result("three hops", "msg/s", _rate(routers[0], routers[-1], "timed@r3", MESSAGES))
    with chain(bench, 2, "--release", "400") as (first, last):
        yield Result("one hop on 400", "msg/s", _rate(first, last, "timed@r1", OLD_LINK_MESSAGES))
    yield Result(f"{SUBSCRIPTIONS:,} subscriptions reach a new neighbour", "ms", spread_ms)


@contextlib.contextmanager
def chain(bench: Bench, length: int, *arguments: str) -> Iterator[list[RouterProcess]]:
    with contextlib.ExitStack() as stack:
        routers: list[RouterProcess] = []
        for number in range(length):
            link = ("--connect", routers[-1].url) if routers else ()
            router = bench.new_router("--name", f"r{number}", *link, *arguments)
            routers.append(stack.enter_context(router))
        yield routers


def _rate(first: RouterProcess, last: RouterProcess, destination: str, count: int) -> float:
    began, ended = together((produce, first.url, destination, count), (consume, last.url, count))
    return float(count / (ended - began))


def produce(start: Callable[[], object], url: str, destination: str, count: int) -> float:
    with parleymq.connect(url) as connection:
        session = connection.session()

        def opened() -> parleymq.Producer | None:
            with contextlib.suppress(NotFound):
                return session.producer(destination)
            return None

        producer = eventually(opened)
        start()
        began = time.monotonic()
        producer.send_many(itertools.repeat(BODY, count))
    return began


def consume(start: Callable[[], object], url: str, count: int) -> float:
    with parleymq.connect(url) as connection:
        consumer = connection.session().consumer("timed")
        start()
        for _ in range(count):
            message = consumer.receive(timeout=_TIMEOUT)
            if message is None:
                raise TimeoutError("a message did not arrive")
            message.ack()
        return time.monotonic()


def _spread_ms(answering: RouterProcess, dialling: RouterProcess) -> float:
    """Return the time from a restarted neighbour being ready until it knows every subscription."""
    dialling.kill()
    with parleymq.connect(answering.url) as connection, _amqp(answering.amqp_url) as amqp:
        channel = amqp.channel()
        channel.queue_declare("subscriber", exclusive=True)
        for number in range(SUBSCRIPTIONS):
            channel.queue_bind("subscriber", "amq.topic", f"prices.{number}")
        last = connection.session().consumer("topic:last")
        dialling.start()
        began = time.monotonic()
        with parleymq.connect(dialling.url) as far:
            # Notices arrive oldest first, so the last subscription stands for all.
            producer = far.session().producer("topic:last")
            while last.receive(timeout=0.002) is None:
                producer.send(b"", persistent=False)
                if time.monotonic() - began > _TIMEOUT:
                    raise TimeoutError("the subscriptions did not arrive")
            return 1000 * (time.monotonic() - began)


def _amqp(url: str) -> pika.BlockingConnection:
    return pika.BlockingConnection(pika.URLParameters(url))


def _shovel(bench: Bench) -> float | None:
    source = bench.rabbitmq
    if source is None:
        return None
    with (
        RabbitMQ(bench.folder()) as target,
        _amqp(source.amqp_url) as near,
        _amqp(target.amqp_url) as far,
    ):
        filling, watching = near.channel(), far.channel()

        def depth(channel: "pika.adapters.blocking_connection.BlockingChannel") -> int:
            return int(channel.queue_declare("shovelled", durable=True).method.message_count)

        for channel in (filling, watching):
            depth(channel)
        persistent = pika.BasicProperties(delivery_mode=2)
        for _ in range(SHOVEL_MESSAGES):
            filling.basic_publish("", "shovelled", BODY, persistent)
        eventually(lambda: depth(filling) == SHOVEL_MESSAGES)
        definition = {
            "src-uri": "amqp://",
            "src-queue": "shovelled",
            "dest-uri": target.amqp_url,
            "dest-queue": "shovelled",
            "ack-mode": "on-confirm",
        }
        source.ctl("set_parameter", "shovel", "timed", json.dumps(definition))
        before = eventually(lambda: depth(watching))
        began = time.monotonic()
        eventually(lambda: depth(watching) == SHOVEL_MESSAGES, _TIMEOUT)
        seconds = time.monotonic() - began
        source.ctl("clear_parameter", "shovel", "timed")
        filling.queue_delete("shovelled")
    return float((SHOVEL_MESSAGES - before) / seconds)
