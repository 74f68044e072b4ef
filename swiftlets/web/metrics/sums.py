"""Sums over every queue. No cap hides a part of them, and no deletion lowers a count."""

import asyncio
import operator
import time
from collections import Counter
from typing import Final

import attrs

from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced
from parleymq.swiftlets.mgmt.entities.queues.messages import oldest_ms
from parleymq.swiftlets.queues.counters import HostCounters
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

_OF_QUEUES: Final = (
    "published",
    "delivered",
    "acknowledged",
    "redelivered",
    "duplicates",
)
_OF_HOSTS: Final = ("dropped", "unroutable", "returned")
_COUNTS: Final = (*_OF_QUEUES, *_OF_HOSTS)
_SLICE_SECONDS: Final = 0.002


@attrs.frozen
class Survey:
    queues: list[Queue]
    streams: list[StreamQueue]
    """They are among the queues too."""
    by_vhost: dict[str, Counter[str]]
    """Each has the counts of messages, the depths, `queues`, `consumers` and `oldest_ms`."""
    total: Counter[str]
    """The same over the whole router, with the counts of deleted virtual hosts."""


class Sums:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._last: dict[HostCounters, Counter[str]] = {}
        self._of_deleted_hosts: Counter[str] = Counter()
        self._one_at_a_time = asyncio.Lock()

    async def survey(self, with_ages: bool) -> Survey:
        async with self._one_at_a_time:
            survey, seen = Survey([], [], {}, Counter()), {}
            hosts = sorted(self._kernel.get(QueuesSwiftlet).hosts.items())
            async for ((name, host),) in sliced(self._kernel.scheduler, hosts, 1):
                sums = await self._sum(host, survey, with_ages)
                survey.by_vhost[name] = seen[host.topology.counters] = sums
                survey.total.update(sums)
            for gone in self._last.keys() - seen.keys():
                self._of_deleted_hosts.update({name: self._last[gone][name] for name in _COUNTS})
            self._last = seen
            survey.total.update(self._of_deleted_hosts)
            return survey

    async def _sum(self, host: VirtualHost, survey: Survey, with_ages: bool) -> Counter[str]:
        # These two are read together, so that a queue deleted meanwhile counts exactly once.
        queues, counters = list(host.queues.values()), host.topology.counters
        sums = Counter({name: getattr(counters.of_deleted_queues, name) for name in _OF_QUEUES})
        sums.update({name: getattr(counters, name) for name in _OF_HOSTS}, queues=len(queues))
        waiting: list[Queue] = []
        async for some in sliced(self._kernel.scheduler, queues, CHEAP_ITEMS // 2):
            for name in _OF_QUEUES:
                sums[name] += sum(map(operator.attrgetter(f"counters.{name}"), some))
            sums["ready"] += sum(queue.ready for queue in some)
            sums["ready_bytes"] += sum(queue.ready_bytes for queue in some)
            sums["unsettled"] += sum(queue.unsettled for queue in some)
            sums["retrying"] += sum(queue.retrying for queue in some)
            sums["waiting_for_group"] += sum(queue.waiting_for_group for queue in some)
            sums["busy_groups"] += sum(queue.busy_groups for queue in some)
            sums["consumers"] += sum(len(queue.consumers.subscriptions) for queue in some)
            streams = [queue for queue in some if isinstance(queue, StreamQueue)]
            sums["in_streams"] += sum(stream.ready for stream in streams)
            survey.streams.extend(streams)
            waiting += [queue for queue in some if with_ages and queue.ready]
        sums["oldest_ms"] = await self._oldest_ms(waiting)
        # A deleted queue can still be acknowledged, which one survey may see and the next not.
        for name, last in self._last.get(counters, {}).items():
            if name in _COUNTS:
                sums[name] = max(sums[name], last)
        survey.queues.extend(queues)
        return sums

    async def _oldest_ms(self, queues: list[Queue]) -> int:
        """The first look at a queue may read the disk, so slices end by the clock."""
        oldest, pause_at = 0, time.monotonic() + _SLICE_SECONDS
        for queue in queues:
            oldest = max(oldest, oldest_ms(queue) or 0)
            if time.monotonic() > pause_at:
                await self._kernel.scheduler.next_slice()
                pause_at = time.monotonic() + _SLICE_SECONDS
        return oldest
