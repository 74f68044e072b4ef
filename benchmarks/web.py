"""This benchmark times the HTTP API's listing and the Explorer's page of 10,000 queues.

It also measures the throughput that is lost while that page is open and metrics are scraped.
"""

import contextlib
import json
import statistics
import threading
import time
from collections.abc import Callable, Iterator

from benchmarks.admin import QUEUES, definitions, seconds
from benchmarks.generator.load import BrokerPorts, Workload
from benchmarks.generator.run import rate
from benchmarks.harness import Bench, Result, at_most, times
from testbed.browser import chromium, log_in
from testbed.rabbitmq import RabbitMQ
from testbed.web import Http, http_url

RUNS = 5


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
