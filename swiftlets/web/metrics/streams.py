"""The metrics of streams: for each virtual host, the largest streams, and the slowest consumers."""

import heapq
import operator
from itertools import chain
from typing import Final

import attrs

from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import ROWS, sliced
from parleymq.swiftlets.queues.kinds.stream.positions import positions_in
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue

from .sums import Survey
from .text import Family, labels, single

_OF_A_STREAM: Final = (
    ("messages", "ready", "Messages that it keeps."),
    ("bytes", "ready_bytes", "What they take on disk."),
    ("first_offset", "log.spans.start", "The first offset that retention has not dropped."),
    ("end_offset", "log.synced_end", "The offset after the last one that is on disk."),
    ("published_total", "counters.published", "Messages that it took in."),
    ("delivered_total", "counters.delivered", "Messages delivered."),
)
_LAG: Final = "Offsets that a consumer has yet to get or to settle."


@attrs.frozen
class Lags:
    of_connected: dict[StreamQueue, int]
    """The largest lag in each stream that has a connected consumer."""
    by_vhost: dict[str, int]
    """The largest lag of any consumer, even one that is away."""
    largest: list[tuple[int, str]]
    """Each has a lag and its labels."""


async def lags(scheduler: Scheduler, survey: Survey, most: int) -> Lags:
    found = Lags({}, dict.fromkeys(survey.by_vhost, 0), [])
    # A stream without a consumer takes time too, so it yields one item.
    steps = (each for stream in survey.streams for each in chain(positions_in(stream), [None]))
    by_labels: dict[str, int] = {}
    async for some in sliced(scheduler, steps, ROWS):
        for position in filter(None, some):
            stream, lag = position.stream, position.lag
            vhost = stream.host.name
            found.by_vhost[vhost] = max(found.by_vhost[vhost], lag)
            if position.subscription is not None:
                found.of_connected[stream] = max(found.of_connected.get(stream, 0), lag)
            at = labels(vhost=vhost, stream=stream.name, consumer=position.label)
            by_labels[at] = max(by_labels.get(at, 0), lag)
        if len(by_labels) > 2 * most:
            by_labels = dict(heapq.nlargest(most, by_labels.items(), key=operator.itemgetter(1)))
    found.largest.extend(heapq.nlargest(most, ((lag, at) for at, lag in by_labels.items())))
    return found


async def families(scheduler: Scheduler, survey: Survey, found: Lags, most: int) -> list[Family]:
    largest: list[StreamQueue] = []
    async for some in sliced(scheduler, survey.streams):
        largest = heapq.nlargest(most, largest + some, key=lambda stream: stream.ready_bytes)
    chosen = [(labels(vhost=each.host.name, stream=each.name), each) for each in largest]
    omitted = len(survey.streams) - len(largest)
    hosts = [(labels(vhost=name), lag) for name, lag in found.by_vhost.items()]
    return [
        single("streams_omitted", "Streams beyond the cap, which have no series.", omitted),
        Family("largest_stream_consumer_lag", _LAG, hosts),
        Family("stream_consumer_lag", _LAG, [(at, lag) for lag, at in found.largest]),
        *(
            Family(f"stream_{name}", summary, [(at, read(stream)) for at, stream in chosen])
            for name, field, summary in _OF_A_STREAM
            for read in [operator.attrgetter(field)]
        ),
    ]


def as_in_rabbitmq(survey: Survey, found: Lags, per_object: bool) -> list[Family]:
    """RabbitMQ has this family only where its stream plugin is in use."""
    samples = [(labels(vhost=s.host.name, queue=s.name), n) for s, n in found.of_connected.items()]
    if not per_object:
        samples = [("", max(found.of_connected.values(), default=0))]
    summary = "The largest lag of a connected consumer."
    return [Family("stream_consumer_max_offset_lag", summary, samples)] if survey.streams else []
