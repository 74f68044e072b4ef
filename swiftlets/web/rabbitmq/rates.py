"""Rates per second, from two samples. The samples are taken while the API is in use."""

import asyncio
import itertools
import operator
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from parleymq.swiftlets.web.metrics.process import open_files, resident_bytes

from .figures import figure

_COUNTERS: Final = ("published", "delivered", "acknowledged", "redelivered")
FIELDS: Final = ("ready", "unsettled", *(f"counters.{name}" for name in _COUNTERS))
ZEROS: Final = (0.0,) * len(FIELDS)

_SAMPLE_SECONDS: Final = 5
_WANTED_SECONDS: Final = 600
_READ: Final = operator.attrgetter(*FIELDS)


class Rates:
    def __init__(self, kernel: Kernel) -> None:
        self.moving: dict[tuple[str, str], Sequence[float]] = {}
        """This holds each queue's rates in the order of `FIELDS`, by vhost and name.

        Idle queues are left out.
        """
        self.of_hosts: dict[str, Sequence[float]] = {}
        self._kernel = kernel
        self._counts: dict[int, tuple[int, ...]] = {}
        self._others: dict[tuple[str, str], float] = {}
        self._other_counts: dict[tuple[str, str], int] = {}
        self._wanted_at = 0.0
        self._sampling: asyncio.Task[None] | None = None

    def figures(self, *counted: tuple[str, Mapping[str, int]]) -> dict[str, Any]:
        """Sum the counts of vhosts, of peers or of the router (named ""), with their rates."""
        sums: dict[str, tuple[int, float]] = {}
        for owner, counts in counted:
            for name, count in counts.items():
                total, rate = sums.get(name, (0, 0.0))
                sums[name] = total + count, rate + self._others.get((owner, name), 0.0)
        return {k: v for name, pair in sums.items() for k, v in figure(name, *pair).items()}

    def start(self) -> None:
        self._wanted_at = time.monotonic()
        if self._sampling is None or self._sampling.done():
            self._sampling = asyncio.create_task(self._keep_sampling())

    def close(self) -> None:
        if self._sampling is not None:
            self._sampling.cancel()

    async def _keep_sampling(self) -> None:
        seconds = 0.0
        while self._kernel.is_serving() and time.monotonic() < self._wanted_at + _WANTED_SECONDS:
            began = time.monotonic()
            await self._sample(seconds)
            await self._sample_others(seconds)
            await asyncio.sleep(_SAMPLE_SECONDS)
            seconds = time.monotonic() - began
        self.moving, self.of_hosts, self._counts = {}, {}, {}
        self._others, self._other_counts = {}, {}

    async def _sample(self, seconds: float) -> None:
        """Take a sample. `seconds` is the time since the last one, or 0 for the first."""
        before, self._counts = self._counts, {}
        moving: dict[tuple[str, str], Sequence[float]] = {}
        of_hosts: dict[str, Sequence[float]] = {}
        hosts = self._kernel.get(QueuesSwiftlet).hosts.values()
        queues = list(itertools.chain.from_iterable(host.queues.values() for host in hosts))
        async for some in sliced(self._kernel.scheduler, queues, CHEAP_ITEMS):
            for queue in some:
                counts = self._counts[queue.number] = _READ(queue)
                if (earlier := before.pop(queue.number, ZEROS)) != counts and seconds:
                    vhost, pairs = queue.host.name, zip(counts, earlier, strict=True)
                    rates = moving[vhost, queue.name] = [(a - b) / seconds for a, b in pairs]
                    of_hosts[vhost] = list(map(operator.add, of_hosts.get(vhost, ZEROS), rates))
        self.moving, self.of_hosts = moving, of_hosts

    async def _sample_others(self, seconds: float) -> None:
        before, self._other_counts, moving = self._other_counts, {}, {}
        async for some in sliced(self._kernel.scheduler, _other_counts(self._kernel), CHEAP_ITEMS):
            for key, count in some:
                self._other_counts[key] = count
                if seconds and count != (earlier := before.pop(key, 0)):
                    moving[key] = (count - earlier) / seconds
        self._others = moving


def unroutable(host: VirtualHost) -> dict[str, int]:
    counters = host.topology.counters
    returned = counters.returned
    return {"drop_unroutable": counters.unroutable - returned, "return_unroutable": returned}


def traffic(connection: Connection) -> dict[str, int]:
    return {"recv_oct": connection.received_bytes, "send_oct": connection.sent_bytes}


def resources(kernel: Kernel) -> dict[str, int]:
    return {
        "mem_used": resident_bytes(),
        "disk_free": kernel.get(StoreSwiftlet).space.free_bytes,
        "fd_used": open_files(),
        "sockets_used": len(kernel.get(NetSwiftlet).connections),
    }


def _other_counts(kernel: Kernel) -> Iterator[tuple[tuple[str, str], int]]:
    hosts, connections = kernel.get(QueuesSwiftlet).hosts, kernel.get(NetSwiftlet).connections
    for owner, counts in itertools.chain(
        [("", kernel.get(BrokerSwiftlet).usage.churn | resources(kernel))],
        ((name, unroutable(host)) for name, host in list(hosts.items())),
        ((each.peer, traffic(each)) for each in list(connections)),
    ):
        for name, count in counts.items():
            yield (owner, name), count
