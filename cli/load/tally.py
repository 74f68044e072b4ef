# parleymq: compiled
"""Paces and counts one pair's messages. Each body begins with the time at which it was sent."""

from __future__ import annotations

import time
from typing import Final

from librt.strings import read_u64_be

from .plan import LoadPlan

STAMP_BYTES: Final = 8
_BACKLOG_WINDOWS: Final = 4
_MAX_SAMPLES: Final = 20_000


class Tally:
    def __init__(self, plan: LoadPlan) -> None:
        self.sent = 0
        self.confirmed = 0
        self.received = 0
        self.latencies_ns: list[int] = []
        self.began_ns = time.time_ns()
        self.ended_ns = 0
        """When the time was up and every sent message was confirmed and received; 0 until then."""
        self._stops_ns = self.began_ns + int(plan.seconds * 1e9)
        self._window = plan.window
        self._rate = plan.rate / plan.pairs
        self._padding = bytes(plan.size - STAMP_BYTES)
        self._sample_every = 1

    def due(self) -> int:
        """Return how many messages to send now. A lagging consumer holds the producer back too."""
        now_ns = time.time_ns()
        if now_ns >= self._stops_ns:
            if not self.ended_ns and self.sent == self.confirmed <= self.received:
                self.ended_ns = now_ns
            return 0
        most = min(self.confirmed + self._window, self.received + _BACKLOG_WINDOWS * self._window)
        if self._rate:
            most = min(most, 1 + int(self._rate * (now_ns - self.began_ns) / 1e9))
        return max(0, most - self.sent)

    def body(self) -> bytes:
        return time.time_ns().to_bytes(STAMP_BYTES, "big") + self._padding

    def record(self, body: bytes) -> None:
        """Count a received message and sample its latency, unless an earlier run sent it."""
        sent_ns: int = read_u64_be(body, 0) if len(body) >= STAMP_BYTES else 0
        if sent_ns < self.began_ns:
            return
        self.received += 1
        if self.received % self._sample_every == 0:
            self.latencies_ns.append(time.time_ns() - sent_ns)
            if len(self.latencies_ns) >= _MAX_SAMPLES:
                self.latencies_ns = self.latencies_ns[::2]
                self._sample_every *= 2
