"""This benchmark measures how long a large job in the router holds up an unrelated client.

That client, the bystander, makes small round trips and reports the longest. Each job prepares its
state, and then does its work inside `with watch(NAME)`.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat as copies
from typing import Any, Final

from pika.spec import Exchange, Queue

from benchmarks._bulk import (
    NUMBER,
    bind,
    connect_for_long_jobs,
    consume,
    declare,
    numbered,
    open_connections,
    repeat,
    send_frames,
    until_quiet,
)
from benchmarks.generator.amqp091 import message
from benchmarks.generator.scripts import read_until
from benchmarks.harness import Bench, Result, at_most
from parleymq.admin import Admin
from testbed.amqp091 import Peer, Refusal, method_frame
from testbed.bystander import Bystander
from testbed.processes import RouterProcess

LONGEST_MS: Final = 50
_POLL_SECONDS: Final = 0.02
Watch = Callable[..., contextlib.AbstractContextManager[None]]


def run(bench: Bench) -> Iterator[Result]:
    for job in JOBS:
        results: list[Result] = []
        with bench.new_router() as router:
            job(router, functools.partial(_watched, router, results))
        yield from results


def _backlogs(router: RouterProcess, watch: Watch) -> None:
    names = ("purged", "deleted", "kept")
    with connect_for_long_jobs(router) as peer:
        for name in (*names, "deep"):
            peer.queue(name)
        one_each = b"".join(message("", name, delivery_mode=2) for name in names)
        send_frames(peer, copies(one_each, 1_000_000))
        send_frames(peer, copies(message("", "deep", delivery_mode=2), 3_000_000))
        peer.queue("synced")
    with connect_for_long_jobs(router.crash_and_restart()) as peer:
        with watch("first use of 3 million after a restart"):
            assert peer.get("deep") and peer.get("kept")
        with watch("purge 1 million that lie between others"):
            assert peer.call(Queue.Purge(queue="purged")).message_count == 1_000_000
        with watch("delete a queue of 1 million that lie between others"):
            peer.call(Queue.Delete(queue="deleted"))
        before = _stored_bytes(router)
        with watch("purge 3 million, and compact the log around 1 million"):
            peer.call(Queue.Purge(queue="deep"))
            _until(lambda: _stored_bytes(router) < before // 2)


def _expiry(router: RouterProcess, watch: Watch) -> None:
    with connect_for_long_jobs(router) as peer, Admin(router.url) as admin:
        peer.queue("dropping")
        send_frames(peer, copies(message("", "dropping", delivery_mode=2), 2_000_000))
        with watch("2 million expire"):
            admin.create("/policies/drop", pattern="dropping", definition={"message-ttl": 1})
            _until(lambda: not peer.status("dropping").message_count)
        dying = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": peer.queue("dead")}
        repeat(peer, 200, declare(arguments=dying))
        for _ in range(500):
            send_frames(peer, numbered(message("", f"q{NUMBER}", delivery_mode=2), 200))
        with watch("100,000 in 200 queues are dead-lettered"):
            admin.create("/policies/die", pattern="^q", definition={"message-ttl": 1})
            _until(lambda: peer.status("dead").message_count == 100_000)


def _delays(router: RouterProcess, watch: Watch) -> None:
    with connect_for_long_jobs(router) as peer:
        peer.exchange("later", "x-delayed-message", {"x-delayed-type": "fanout"})
        peer.bind(peer.queue("due"), "later")
        delayed = message("later", "", delivery_mode=2, headers={"x-delay": 2000})
        send_frames(peer, copies(delayed, 100_000))
        with watch("100,000 delayed messages fall due"):
            _until(lambda: peer.status("due").message_count == 100_000)


def _disconnects(router: RouterProcess, watch: Watch) -> None:
    with connect_for_long_jobs(router) as peer:
        peer.queue("held")
        send_frames(peer, copies(message("", "held", delivery_mode=2), 1_000_000))
        send_frames(peer, [message("", "held", b"the last one")])
        (consumer,) = open_connections(router, 1)
        consumer.sendall(method_frame(consume("held")))
        read_until(consumer, b"the last one")
        with watch("a consumer leaves with 1 million unacknowledged"):
            consumer.close()
            _until(lambda: peer.status("held").message_count > 1_000_000)
        with watch("purge those"):
            peer.call(Queue.Purge(queue="held"))
        with connect_for_long_jobs(router) as owner:
            repeat(owner, 10_000, declare(exclusive=True), bind("amq.topic"), consume(f"q{NUMBER}"))
            with watch("a connection with 10,000 exclusive queues closes"):
                owner.drop()


def _definitions(router: RouterProcess, watch: Watch) -> None:
    with Admin(router.url, timeout=300) as admin:
        admin.create("/vhosts/large")
        with (
            connect_for_long_jobs(router, "large") as peer,
            Admin(f"{router.url}/large", timeout=300) as inside,
        ):
            peer.exchange("x", "topic")
            repeat(peer, 100_000, declare(), bind("x"))
            with watch("a policy changes 100,000 queues"):
                inside.create("/policies/all", pattern="^q", definition={"max-length": 1000})
            with watch("garbage collection: 10,000 connections come and go by 100,000 queues"):
                for each in open_connections(router, 10_000):
                    each.close()
                    time.sleep(0.0001)
                time.sleep(1)
            with watch("delete an exchange with 100,000 bindings"):
                peer.call(Exchange.Delete(exchange="x"))
            repeat(peer, 100_000, bind("amq.direct"))
        with watch("delete a vhost with 100,000 queues and bindings"):
            admin.delete("/vhosts/large")


def _logins(router: RouterProcess, watch: Watch) -> None:
    def log_in(number: int) -> None:
        password = b"wrong" if number % 2 else b"right"
        with Peer(router.port) as peer, contextlib.suppress(Refusal):
            peer.greet().log_in(response=b"\0user%d\0%s" % (number % 20, password)).open()

    with Admin(router.url) as admin:
        for number in range(20):
            admin.create(f"/users/user{number}", password="right", tags=["administrator"])
        admin.create("/permissions/user0", configure=".*", write=".*", read=".*")
    storm = watch("a storm of 600 logins, half of them wrong", b"\0user0\0right")
    with storm, ThreadPoolExecutor(200) as pool:
        list(pool.map(log_in, range(600)))


JOBS: Final = (_backlogs, _expiry, _delays, _disconnects, _definitions, _logins)


@contextlib.contextmanager
def _watched(
    router: RouterProcess, results: list[Result], name: str, login: bytes = b"\0guest\0guest"
) -> Iterator[None]:
    """The watch lasts until the router is quiet, since a job may go on in the background."""
    with Bystander(router, login) as bystander:
        yield
        until_quiet(router)
        waited_seconds, busy_seconds = bystander.worst()
    results.append(Result(f"pause: {name}", "ms", 1000 * waited_seconds, None, at_most(LONGEST_MS)))
    results.append(Result("  the router's most CPU time in one wait", "ms", 1000 * busy_seconds))


def _until(condition: Callable[[], Any]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "a job did not end"
        time.sleep(_POLL_SECONDS)


def _stored_bytes(router: RouterProcess) -> int:
    with Admin(router.url) as admin:
        return int(admin.get("/store")["used_bytes"])
