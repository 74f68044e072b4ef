# parleymq: compiled
"""Samples every queue, to keep the history of depths and rates and to notice queues in trouble."""

from __future__ import annotations

import heapq
import itertools
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from typing import Any, Final

from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS
from parleymq.swiftlets.mqtt.session import RouterSession
from parleymq.swiftlets.queues.queue import UNDELIVERABLE, Queue
from parleymq.swiftlets.queues.rules.rules import STREAM
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .series import COARSE_POINTS, FIELDS, FINE_POINTS, SAMPLES_PER_COARSE_POINT, Series

MAX_SERIES: Final = 256
MAX_SUSPECTS: Final = 20
RECENT_DROP_MS: Final = 10 * 60_000
STUCK: Final = "stuck"
GROWING: Final = "growing"
DROPPING: Final = "dropping"

_RISES: Final = 6
"""A queue is growing once it has been deeper at this many samples in a row."""

Counts = tuple[int, int, int, int, int, int]
"""A queue's ready, unsettled, published, delivered, dropped and retrying messages."""
_UNUSED: Final[Counts] = (0, 0, 0, 0, 0, 0)


class Trend:
    """What the samples have shown of one queue. A queue that was never used has none."""

    def __init__(self, counts: Counts, at_ms: int) -> None:
        self.counts = counts
        self.changed_at_sample = 0
        self.progressed_at_ms = at_ms
        self.rises = 0
        self.rose_from = 0

    def follow(self, counts: Counts, sample: int, at_ms: int) -> None:
        before = self.counts
        depth, was = _depth(counts), _depth(before)
        has_left = depth < was + counts[2] - before[2]
        if has_left or not was:
            self.progressed_at_ms = at_ms
        self.rises = self.rises + 1 if depth > was else 0
        if self.rises == 1:
            self.rose_from = was
        self.counts, self.changed_at_sample = counts, sample


class Suspects:
    """The deepest of the queues that are in one kind of trouble, and how many there are."""

    def __init__(self) -> None:
        self.count = 0
        self._heap: list[tuple[int, int, str, str]] = []

    def add(self, queue: Queue, size: int) -> None:
        self.count += 1
        if len(self._heap) < MAX_SUSPECTS:
            heapq.heappush(self._heap, (size, queue.number, queue.host.name, queue.name))
        elif size > self._heap[0][0]:
            heapq.heapreplace(self._heap, (size, queue.number, queue.host.name, queue.name))

    def worst(self) -> list[tuple[str, str]]:
        """Return the vhost and the name of each, the worst first."""
        return [(vhost, name) for _, _, vhost, name in sorted(self._heap, reverse=True)]


class _Sample:
    """What one pass over the queues has found so far."""

    def __init__(self, at_ms: int, seconds: float, is_first: bool) -> None:
        self.at_ms = at_ms
        self.seconds = seconds
        self.is_first = is_first
        self.ready = self.unsettled = 0
        self.taken = self.given = 0.0
        self.trends: dict[int, Trend] = {}
        self.points: dict[int, Sequence[float]] = {}
        self.stuck, self.growing, self.dropping = Suspects(), Suspects(), Suspects()


class History:
    def __init__(self, kernel: Kernel, sample_ms: int, stuck_ms: int) -> None:
        self.suspects: dict[str, Suspects] = {}
        self.samples = 0
        self.max_series = MAX_SERIES
        self._kernel = kernel
        self._stuck_ms = stuck_ms
        self._hosts = kernel.get(QueuesSwiftlet).hosts
        self._trends: dict[int, Trend] = {}
        self._series: OrderedDict[int, Series] = OrderedDict()
        """The series by queue number. The one that was changed or read longest ago is first."""
        self._total = Series((0, 0, 0, 0), 0, 0)
        self._fine_times: deque[int] = deque(maxlen=FINE_POINTS)
        self._coarse_times: deque[int] = deque(maxlen=COARSE_POINTS)
        self._sweep: Iterator[None] | None = None
        self._ticker = kernel.turn.every(sample_ms, self._begin)
        self._begin()

    def stop(self) -> None:
        self._ticker.cancel()
        self._sweep = None

    def trend(self, queue: Queue) -> Trend | None:
        return self._trends.get(queue.number)

    def rows(self, queue: Queue | None, is_coarse: bool) -> list[dict[str, Any]]:
        """Return the history of a queue, or of the router, the oldest point first."""
        series = self._total if queue is None else self._series_of(queue.number, True)
        assert series is not None
        times = self._coarse_times if is_coarse else self._fine_times
        now_ms, points = self._kernel.turn.monotonic_ms(), series.points(is_coarse)
        pairs = list(zip(reversed(times), reversed(points), strict=False))
        return [
            {"ago_ms": now_ms - at_ms} | dict(zip(FIELDS, _rounded(point), strict=True))
            for at_ms, point in reversed(pairs)
        ]

    def _begin(self) -> None:
        if self._sweep is None:
            self._sweep = self._sample()
            self._kernel.scheduler.add_slice(self._step)

    def _step(self) -> None:
        sweep, self._sweep = self._sweep, None
        for _ in itertools.islice(sweep or (), 1):
            self._sweep = sweep
            self._kernel.scheduler.add_slice(self._step)

    def _sample(self) -> Iterator[None]:
        """Take one sample, and yield between its slices."""
        at_ms, is_first = self._kernel.turn.monotonic_ms(), not self._fine_times
        seconds = 1.0 if is_first else max(1, at_ms - self._fine_times[-1]) / 1000
        sample = _Sample(at_ms, seconds, is_first)
        queues: list[Queue] = []
        for host in self._hosts.values():
            queues += host.queues.values()
        while queues:
            for _ in range(min(len(queues), CHEAP_ITEMS)):
                self._read(queues.pop(), sample)
            yield
        self._trends = sample.trends
        self.suspects = {STUCK: sample.stuck, GROWING: sample.growing, DROPPING: sample.dropping}
        total = [float(sample.ready), float(sample.unsettled), sample.taken, sample.given]
        self._record(at_ms, total, sample.points)

    def _read(self, queue: Queue, sample: _Sample) -> None:
        number, counters = queue.number, queue.counters
        ready, unsettled = queue.ready, queue.unsettled
        published, delivered = counters.published, counters.delivered
        counts: Counts = ready, unsettled, published, delivered, counters.dropped, queue.retrying
        trend = self._trends.get(number)
        if trend is None:
            if counts == _UNUSED:
                return
            # At first, the counters may hold what another HA instance has counted.
            trend = Trend(counts if sample.is_first else _UNUSED, sample.at_ms)
        sample.trends[number] = trend
        if counts != trend.counts:
            taken = max(0, counts[2] - trend.counts[2]) / sample.seconds
            given = max(0, counts[3] - trend.counts[3]) / sample.seconds
            sample.taken += taken
            sample.given += given
            if self._series_of(number, trend.rises >= _RISES) is not None:
                sample.points[number] = (ready, unsettled, taken, given)
            trend.follow(counts, self.samples + 1, sample.at_ms)
        else:
            trend.rises = 0
        if queue.rules.type.name != STREAM:
            sample.ready += ready
            sample.unsettled += unsettled
            self._examine(queue, trend, sample)

    def _examine(self, queue: Queue, trend: Trend, sample: _Sample) -> None:
        depth, dropped = _depth(trend.counts), trend.counts[4]
        if dropped and queue.counters.has_dropped_since(sample.at_ms - RECENT_DROP_MS):
            sample.dropping.add(queue, dropped)
        waiting = depth or queue.held_count(UNDELIVERABLE)
        if waiting and sample.at_ms - trend.progressed_at_ms >= self._stuck_ms:
            if not depth or not _is_there_to_wait(queue):
                sample.stuck.add(queue, waiting)
        elif trend.rises >= _RISES:
            sample.growing.add(queue, depth)

    def _record(
        self, at_ms: int, total: Sequence[float], points: dict[int, Sequence[float]]
    ) -> None:
        self.samples += 1
        self._fine_times.append(at_ms)
        if not self.samples % SAMPLES_PER_COARSE_POINT:
            self._coarse_times.append(at_ms)
        self._total.add(total, self.samples)
        for number, series in self._series.items():
            series.add(points.get(number) or self._resting(number), self.samples)

    def _resting(self, number: int) -> Sequence[float]:
        counts = self._trends[number].counts if number in self._trends else _UNUSED
        return counts[0], counts[1], 0, 0

    def _series_of(self, number: int, is_wanted: bool) -> Series | None:
        """Return a queue's series. A new one replaces one that is idle, or any if it is wanted."""
        if number not in self._series:
            if len(self._series) >= self.max_series:
                oldest = self._trends.get(next(iter(self._series)))
                idle_samples = self.samples - (oldest.changed_at_sample if oldest else 0)
                if not is_wanted and idle_samples < SAMPLES_PER_COARSE_POINT:
                    return None
                self._series.popitem(last=False)
            since = self._trends[number].changed_at_sample if number in self._trends else 0
            self._series[number] = Series(self._resting(number), self.samples - since, self.samples)
        self._series.move_to_end(number)
        return self._series[number]


def _depth(counts: Counts) -> int:
    """A message that waits for a retry has not left."""
    return counts[0] + counts[1] + counts[5]


def _is_there_to_wait(queue: Queue) -> bool:
    """It keeps messages for a device that sleeps, or until they expire into another queue."""
    owner, rules = queue.owner, queue.rules
    if isinstance(owner, RouterSession):
        return owner.sender is None
    passes_on = rules.message_ttl_ms > 0 and rules.dead_letter_exchange is not None
    return passes_on and not queue.consumers.subscriptions


def _rounded(point: Sequence[float]) -> tuple[float, ...]:
    return round(point[0]), round(point[1]), round(point[2], 2), round(point[3], 2)
