"""This benchmark compares `parleymq admin` with `rabbitmqctl`.

It times one command on an empty broker, and a listing of 10,000 queues.
"""

import json
import statistics
import time
from collections.abc import Callable, Iterator

import parleymq
from benchmarks.harness import Bench, Result, at_most, together
from parleymq.admin import Admin
from testbed.managing import admin_command
from testbed.rabbitmq import RabbitMQ

QUEUES = 10_000
LISTING_SECONDS = 2
PEER_COLUMNS = ("name", "messages_ready", "messages_unacknowledged", "consumers", "durable")


def seconds(action: Callable[[], object], repeats: int) -> float:
    samples = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


def list_ours(url: str, expected: int) -> None:
    done = admin_command(url, "-c", "lc /queues")
    assert done.stdout.count(b"queue-") == expected, done.stderr


def list_peers(peer: RabbitMQ, expected: int) -> None:
    assert peer.ctl("list_queues", *PEER_COLUMNS).count("queue-") == expected


def definitions(count: int) -> dict[str, object]:
    fields = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
    return {"queues": [{"name": f"queue-{n}", **fields} for n in range(count)]}


def keep_listing(start: Callable[[], object], url: str) -> None:
    with Admin(url) as admin:
        start()
        end = time.monotonic() + LISTING_SECONDS
        while time.monotonic() < end:
            assert len(admin.list("/queues")) >= QUEUES


def longest_round_trip_ms(start: Callable[[], object], url: str) -> float:
    with parleymq.connect(url) as connection:
        session = connection.session()
        queue = session.temporary_queue()
        producer, consumer = session.producer(queue), session.consumer(queue)

        def round_trip() -> None:
            producer.send(b"x", persistent=False)
            consumer.receive().ack()

        start()
        longest, end = 0.0, time.monotonic() + LISTING_SECONDS
        while time.monotonic() < end:
            longest = max(longest, seconds(round_trip, 1))
    return 1000 * longest


def peer_seconds(bench: Bench) -> tuple[float | None, float | None]:
    """Time `rabbitmqctl` with no queues and with many.

    It gets a RabbitMQ of its own, since so many queues would slow the shared one.
    """
    if bench.rabbitmq is None:
        return None, None
    file = bench.folder() / "definitions.json"
    file.write_text(json.dumps(definitions(QUEUES)))
    with RabbitMQ(bench.folder()) as peer:
        one_shot = seconds(lambda: list_peers(peer, 0), 3)
        peer.ctl("import_definitions", str(file))
        while peer.ctl("eval", "rabbit_amqqueue:count().").strip() != str(QUEUES):
            time.sleep(1)
        return one_shot, seconds(lambda: list_peers(peer, QUEUES), 3)


def run(bench: Bench) -> Iterator[Result]:
    with bench.new_router() as router:
        one_shot = seconds(lambda: list_ours(router.url, 0), 7)
        with Admin(router.url) as admin:
            admin.import_definitions(definitions(QUEUES))
        listing = seconds(lambda: list_ours(router.url, QUEUES), 3)
        _, stall_ms = together((keep_listing, router.url), (longest_round_trip_ms, router.url))
    peer_one_shot, peer_listing = peer_seconds(bench)
    yield Result("one admin command", "s", one_shot, peer_one_shot, at_most(0.3))
    yield Result(f"listing {QUEUES:,} queues", "s", listing, peer_listing, at_most(1))
    yield Result("longest round trip while they are listed", "ms", stall_ms)
