"""The metrics of messages: for each virtual host, and for the deepest queues."""

import heapq
import operator
from collections.abc import Callable, Iterator
from typing import Final

from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced
from parleymq.swiftlets.mgmt.entities.queues.messages import oldest_ms
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.queues.queue import Queue

from .sums import Survey
from .text import Family, Samples, labels, single

Labelled = list[tuple[str, Queue]]

_DEPTHS: Final = (
    ("messages_ready", "ready", "Messages that wait for a consumer."),
    ("messages_unacknowledged", "unsettled", "Messages delivered, and not yet settled."),
    ("messages_retrying", "retrying", "Returned messages that wait for a retry."),
    ("messages_waiting_for_group", "waiting_for_group", "Messages behind another of their group."),
    ("busy_groups", "busy_groups", "Message groups that have a message under way."),
)
_COUNTS: Final = {
    "published": "Messages that queues took in.",
    "delivered": "Messages delivered.",
    "acknowledged": "Messages that consumers acknowledged.",
    "redelivered": "Deliveries of messages that may have been delivered before.",
    "dropped": "Messages given up with nowhere to go.",
    "duplicates": "Duplicates that were confirmed and not stored again.",
}
_UNROUTABLE: Final = "Messages published that matched no queue."
_AGE: Final = ("oldest_message_age_seconds", "How long the oldest ready message has waited.")


async def families(scheduler: Scheduler, survey: Survey, most: int) -> list[Family]:
    deepest: list[Queue] = []
    async for some in sliced(scheduler, survey.queues, CHEAP_ITEMS):
        # What a stream keeps is no backlog, and must raise no alert.
        deepest += [queue for queue in some if not isinstance(queue, StreamQueue)]
        deepest = heapq.nlargest(most, deepest, key=lambda q: q.ready + q.unsettled)
    omitted = len(survey.queues) - len(survey.streams) - len(deepest)
    return [
        *_of_vhosts(survey),
        single("queues_omitted", "Queues beyond the cap, which have no series.", omitted),
        *_of_queues(await labelled(scheduler, deepest)),
    ]


async def labelled(scheduler: Scheduler, queues: list[Queue], vhost: str = "vhost") -> Labelled:
    """`vhost` is the name of the label that holds the virtual host."""
    return [
        (labels(**{vhost: queue.host.name}, queue=queue.name), queue)
        async for some in sliced(scheduler, queues, CHEAP_ITEMS)
        for queue in some
    ]


def samples(queues: Labelled, read: Callable[[Queue], float]) -> Samples:
    """Each is read only as it is written out, which is done in slices."""
    return ((at, read(queue)) for at, queue in queues)


def consumers_of(queue: Queue) -> int:
    return len(queue.consumers.subscriptions)


def _of_vhosts(survey: Survey) -> Iterator[Family]:
    hosts = [(labels(vhost=name), sums.copy()) for name, sums in survey.by_vhost.items()]
    for _, sums in hosts:
        sums["ready"] -= sums["in_streams"]
    counts = _COUNTS | {"unroutable": _UNROUTABLE}
    for name, field, summary in (
        ("queues", "queues", "Queues."),
        ("consumers", "consumers", "Consumers."),
        ("messages_in_streams", "in_streams", "Messages that streams keep."),
        *_DEPTHS,
        *((f"messages_{field}_total", field, summary) for field, summary in counts.items()),
    ):
        yield Family(name, summary, [(at, sums[field]) for at, sums in hosts])
    yield Family(*_AGE, [(at, sums["oldest_ms"] / 1000) for at, sums in hosts])


def _of_queues(queues: Labelled) -> Iterator[Family]:
    counts = ((f"{field}_total", f"counters.{field}", text) for field, text in _COUNTS.items())
    for name, field, summary in (*_DEPTHS, *counts):
        yield Family(f"queue_{name}", summary, samples(queues, operator.attrgetter(field)))
    yield Family("queue_consumers", "Consumers.", samples(queues, consumers_of))
    ages = samples(queues, lambda queue: (oldest_ms(queue) or 0) / 1000)
    yield Family(f"queue_{_AGE[0]}", _AGE[1], ages)
