"""Messages per second for each queue, from two samples. They are taken while the API is in use."""

import asyncio
import itertools
import operator
import time
from collections.abc import Sequence
from typing import Any, Final

from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

_COUNTERS: Final = ("published", "delivered", "acknowledged", "redelivered")
FIELDS: Final = ("ready", "unsettled", *(f"counters.{name}" for name in _COUNTERS))
ZEROS: Final = (0,) * len(FIELDS)

_SAMPLE_SECONDS: Final = 5
_WANTED_SECONDS: Final = 600
_READ: Final = operator.attrgetter(*FIELDS)
_STATS: Final = ("publish", "deliver_get", "ack", "redeliver")


class Rates:
    def __init__(self, kernel: Kernel) -> None:
        self.moving: dict[tuple[str, str], Sequence[float]] = {}
        """This holds each queue's rates in the order of `FIELDS`, by vhost and name.

        Idle queues are left out.
        """
        self.of_hosts: dict[str, Sequence[float]] = {}
        self._kernel = kernel
        self._counts: dict[int, tuple[int, ...]] = {}
        self._wanted_at = 0.0
        self._sampling: asyncio.Task[None] | None = None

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
            await asyncio.sleep(_SAMPLE_SECONDS)
            seconds = time.monotonic() - began
        self.moving, self.of_hosts, self._counts = {}, {}, {}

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


def depths(counts: Sequence[int], rates: Sequence[float]) -> dict[str, Any]:
    return {
        "messages": counts[0] + counts[1],
        "messages_details": {"rate": round(rates[0] + rates[1], 1)},
        "messages_ready": counts[0],
        "messages_ready_details": {"rate": round(rates[0], 1)},
        "messages_unacknowledged": counts[1],
        "messages_unacknowledged_details": {"rate": round(rates[1], 1)},
    }


def message_stats(counts: Sequence[int], rates: Sequence[float]) -> dict[str, Any]:
    stats: dict[str, Any] = {}
    for name, count, rate in zip(_STATS, counts[2:], rates[2:], strict=True):
        stats[name], stats[f"{name}_details"] = count, {"rate": round(rate, 1)}
    return stats
