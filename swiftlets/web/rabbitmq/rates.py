"""Messages per second for each queue, from two samples. They begin with the first request."""

import operator
import time
from collections.abc import Sequence
from typing import Any, Final

from parleymq.swiftlets.kernel import Kernel
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

FIELDS: Final = ("ready", "unsettled", "published", "delivered", "acknowledged", "redelivered")
STILL: Final = (0,) * len(FIELDS)

_SAMPLE_MS: Final = 5000
_READ: Final = operator.attrgetter(*FIELDS)
_STATS: Final = ("publish", "deliver_get", "ack", "redeliver")


class Rates:
    def __init__(self, kernel: Kernel) -> None:
        self.moving: dict[tuple[str, str], Sequence[float]] = {}
        """By vhost and queue, in the order of `FIELDS`. A queue that is still is left out."""
        self._kernel = kernel
        self._counts: dict[int, tuple[int, ...]] | None = None
        self._sampled_at = time.monotonic()
        self._sample()
        self._ticker = kernel.turn.every(_SAMPLE_MS, self._sample)

    def close(self) -> None:
        self._ticker.cancel()

    def _sample(self) -> None:
        if not self._kernel.is_serving():
            return
        now, before = time.monotonic(), self._counts
        seconds, self._sampled_at = now - self._sampled_at, now
        self._counts, self.moving = {}, {}
        for host in self._kernel.get(QueuesSwiftlet).hosts.values():
            for queue in host.queues.values():
                counts = self._counts[queue.number] = _READ(queue)
                if before is not None and (earlier := before.get(queue.number, STILL)) != counts:
                    pairs = zip(counts, earlier, strict=True)
                    self.moving[host.name, queue.name] = [(a - b) / seconds for a, b in pairs]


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
