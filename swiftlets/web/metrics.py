"""`/metrics`, in Prometheus's text format."""

import heapq
import operator
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.kit.identity import BUILD, VERSION
from parleymq.swiftlets.ha.swiftlet import HaSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, gathered, sliced
from parleymq.swiftlets.mgmt.call import MONITORING, Call
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from . import ha_metrics
from .guard import require_serving
from .logins import Logins
from .reading import in_each_vhost, items, queues_of, rows, sums

Samples = Iterable[tuple[str, float]]

_CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
_OF_QUEUES: Final = (
    ("messages_ready", "ready", "Messages that wait for a consumer."),
    ("messages_unacknowledged", "unsettled", "Messages delivered, and not yet settled."),
    ("published_total", "counters.published", "Messages taken in."),
    ("delivered_total", "counters.delivered", "Messages delivered."),
    ("dropped_total", "counters.dropped", "Messages given up with nowhere to go."),
)


def routes(kernel: Kernel, logins: Logins, most_queues: int) -> list[web.RouteDef]:
    async def metrics(request: web.Request) -> web.Response:
        ha = kernel.get(HaSwiftlet)
        # A standby has no users to check a login against, so it gives only these few numbers.
        lines = [*_process(), *_families(ha_metrics.of_instance(ha))]
        if kernel.is_serving() or not ha.settings.group:
            require_serving(kernel)
            call = await logins.basic(request)
            call.require_tag("read /metrics", MONITORING)
            lines += [*_router(call), *await _queues(call, most_queues), *await _network(call)]
            lines += _families(ha_metrics.of_group(ha))
        body = "\n".join([*lines, ""]).encode()
        return web.Response(body=body, headers={"Content-Type": _CONTENT_TYPE})

    return [web.get("/metrics", metrics)]


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _labels(**labels: object) -> str:
    return "{" + ",".join(f'{name}="{_escaped(value)}"' for name, value in labels.items()) + "}"


def _escaped(value: object) -> str:
    return str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _family(name: str, summary: str, samples: Samples) -> Iterator[str]:
    name = f"parleymq_{name}"
    yield f"# HELP {name} {summary}"
    yield f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"
    yield from (f"{name}{labels} {value}" for labels, value in samples)


def _families(families: Iterable[ha_metrics.Family]) -> Iterator[str]:
    for name, summary, samples in families:
        yield from _family(name, summary, [(_labels(**at) if at else "", n) for at, n in samples])


def _process() -> Iterator[str]:
    yield from _family("cpu_seconds_total", "CPU time of the process.", [("", time.process_time())])
    yield from _family("resident_bytes", "Memory of the process.", [("", resident_bytes())])


def _router(call: Call) -> Iterator[str]:
    kernel = call.kernel
    store = kernel.get(StoreSwiftlet)
    about = _labels(
        router=kernel.settings.name, release=kernel.release, version=VERSION, build=BUILD
    )
    yield from _family("info", "The router and its release.", [(about, 1)])
    for name, summary, value in (
        ("disk_free_bytes", "Room on the store's disk.", store.space.free_bytes),
        ("store_written_bytes_total", "Written to the store.", store.store.written_bytes),
        ("publishers_blocked", "1 while publishers are blocked.", int(bool(store.space.reason))),
    ):
        yield from _family(name, summary, [("", value)])
    memory = kernel.budgets.memory
    used = [(_labels(use=account.name), account.used_bytes) for account in memory.accounts]
    yield from _family("memory_budget_bytes", "The budget.", [("", memory.total.limit_bytes)])
    yield from _family("memory_used_bytes", "What each use holds of the budget.", used)
    stacks = Counter(connection.stack for connection, _ in items(call, "connections").values())
    split = ((stack.partition(" "), count) for stack, count in sorted(stacks.items()) if stack)
    samples = [(_labels(stack=parts[0], version=parts[2]), count) for parts, count in split]
    yield from _family("connections", "Open connections, by stack and version.", samples)


async def _queues(call: Call, most: int) -> list[str]:
    calls = in_each_vhost(call)
    hosts = {
        _labels(vhost=each.vhost): [
            len(items(each, "queues")),
            *await sums(call.kernel.scheduler, [each], [field for _, field, _ in _OF_QUEUES[:2]]),
        ]
        async for (each,) in sliced(call.kernel.scheduler, calls, 1)
    }
    queues = queues_of(calls)
    deepest: list[Any] = []
    async for some in sliced(call.kernel.scheduler, queues, CHEAP_ITEMS):
        deepest = heapq.nlargest(most, deepest + some, key=lambda q: q.ready + q.unsettled)
    return await gathered(
        call.kernel.scheduler, _queue_lines(hosts, deepest, len(queues) - len(deepest)), CHEAP_ITEMS
    )


def _queue_lines(hosts: dict[str, list[int]], deepest: list[Any], omitted: int) -> Iterator[str]:
    for index, (name, _, summary) in enumerate([("queues", "", "Queues."), *_OF_QUEUES[:2]]):
        yield from _family(name, summary, [(at, totals[index]) for at, totals in hosts.items()])
    yield from _family(
        "queues_omitted", "Queues beyond the cap, which have no series.", [("", omitted)]
    )
    shown = [(_labels(vhost=queue.host.name, queue=queue.name), queue) for queue in deepest]
    for name, field, summary in _OF_QUEUES:
        read = operator.attrgetter(field)
        yield from _family(f"queue_{name}", summary, [(at, read(q)) for at, q in shown])
    consumers = [(at, len(queue.consumers.subscriptions)) for at, queue in shown]
    yield from _family("queue_consumers", "Consumers.", consumers)


async def _network(call: Call) -> list[str]:
    links = [
        (_labels(link=row["name"]), int(row["state"] != "down"))
        for row in await rows(call, "links", ["state"])
    ]
    routers = [
        (_labels(router=row["name"]), int(row["reachable"]))
        for row in await rows(call, "routers", ["reachable"])
    ]
    return [
        *_family("link_up", "0 while a link is down.", links),
        *_family("router_reachable", "1 while there is a route to another router.", routers),
    ]
