"""This benchmark times the HTTP API's listing and the Explorer's page of 10,000 queues.

It also measures the throughput that is lost while that page is open and metrics are scraped. With
100,000 queues that each hold a message, it times other pages too, and what the history costs.
"""

import contextlib
import functools
import json
import statistics
import threading
import time
from collections.abc import Callable, Iterator

from benchmarks.admin import QUEUES, definitions, seconds
from benchmarks.generator.load import BrokerPorts, Workload
from benchmarks.generator.run import rate
from benchmarks.harness import Bench, Result, at_most, times
from parleymq.admin import Admin
from testbed.amqp091 import connect
from testbed.browser import chromium, log_in
from testbed.bystander import cpu_seconds
from testbed.rabbitmq import RabbitMQ
from testbed.web import Http, http_url

RUNS = 5
MANY_QUEUES = 100_000
SAMPLE_SECONDS = 10
PAGES = {
    "the overview": ("overview", "Ready messages"),
    "the list": ("queues", "queue-0"),
    "one queue's page": ("queues?name=queue-7", "Rules in force"),
}


def listing_seconds(api: Http) -> float:
    def listing() -> None:
        assert api.send("GET", "/api/queues").value.count('"name":"queue-') == QUEUES

    while api.ok("GET", "/api/overview")["object_totals"]["queues"] < QUEUES:
        time.sleep(1)
    return seconds(listing, RUNS)


def peer_listing_seconds(bench: Bench) -> float | None:
    if bench.rabbitmq is None:
        return None
    file = bench.folder() / "definitions.json"
    file.write_text(json.dumps(definitions(QUEUES)))
    with RabbitMQ(bench.folder(), ["management"]) as peer:
        peer.ctl("import_definitions", str(file))
        return listing_seconds(Http(peer.http_url))


def throughput(port: int) -> float:
    return rate(BrokerPorts(port), Workload(persistent=True), 2)


@contextlib.contextmanager
def each_second(action: Callable[[], object]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(1):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def run(bench: Bench) -> Iterator[Result]:
    yield from beside_the_peer(bench)
    yield from with_many_queues(bench)


def with_many_queues(bench: Bench) -> Iterator[Result]:
    with bench.new_router() as router, chromium() as browser:
        url, page = http_url(router), browser.new_page()
        # A request of the HTTP API would start that API's own sampling, which is not the history.
        with Admin(router.url, timeout=120) as admin:
            admin.import_definitions(definitions(MANY_QUEUES))
        with connect(router.port) as peer:
            for number in range(MANY_QUEUES):
                peer.publish(b"", f"queue-{number}")
            peer.queue("last")
        time.sleep(SAMPLE_SECONDS)
        # The samples are all that an idle router does, and they take as long in a busy one.
        before = cpu_seconds(router.process.pid)
        time.sleep(3 * SAMPLE_SECONDS)
        share = 100 * (cpu_seconds(router.process.pid) - before) / (3 * SAMPLE_SECONDS)
        name = f"with {MANY_QUEUES:,} queues"
        yield Result(f"the router's time for the history, {name}", "%", share, None, at_most(2))
        log_in(page, url)

        def open_page(fragment: str, text: str) -> None:
            page.goto(f"{url}/#/{fragment}")
            page.get_by_text(text, exact=True).first.wait_for()

        for title, where in PAGES.items():
            loads = []
            for _ in range(RUNS):
                page.goto("about:blank")
                loads.append(seconds(functools.partial(open_page, *where), 1))
            yield Result(f"{title}, {name}", "s", statistics.median(loads), None, at_most(0.5))


def beside_the_peer(bench: Bench) -> Iterator[Result]:
    with bench.new_router() as router, chromium() as browser:
        api, page = Http(http_url(router)), browser.new_page()
        api.ok("POST", "/api/definitions", definitions(QUEUES))
        listing = listing_seconds(api)
        log_in(page, api.url)
        loads, costs = [], []

        def open_queues() -> None:
            page.goto(f"{api.url}/#/queues")
            page.get_by_role("link", name="queue-0", exact=True).wait_for()

        for _ in range(RUNS):
            page.goto("about:blank")
            alone = throughput(router.port)
            loads.append(seconds(open_queues, 1))
            with each_second(lambda: api.ok("GET", "/metrics")):
                costs.append(100 * (1 - throughput(router.port) / alone))
    peer = peer_listing_seconds(bench)
    yield Result(
        f"/api/queues, {QUEUES:,} queues", "per s", 1 / listing, peer and 1 / peer, times(2)
    )
    yield Result("the Explorer's page of them", "s", statistics.median(loads), None, at_most(1))
    cost = statistics.median(costs)
    yield Result(
        "throughput lost to that page and a scrape each second", "%", cost, None, at_most(5)
    )
