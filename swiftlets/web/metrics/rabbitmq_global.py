"""RabbitMQ's `global_` metrics, which are by protocol and by type of queue."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Final

from parleymq.swiftlets.queues.rules.rules import CLASSIC, QUORUM
from parleymq.swiftlets.queues.traffic import PublishCounters, Traffic

from .text import Family, labels

# A series that began at 1 would hide its first message from `increase`, so these begin at 0.
_PROTOCOLS: Final = ("amqp091", "amqp10")
_TYPES: Final = (CLASSIC, QUORUM)
_STRATEGIES: Final = (
    *itertools.product(_TYPES, ("disabled", "at_most_once")),
    (QUORUM, "at_least_once"),
)
_BOTH: Final = (False, True)
_REASONS: Final = ("maxlen", "expired", "rejected", "delivery_limit")
_OF_PUBLISHERS: Final[dict[str, tuple[str, Callable[[PublishCounters], int]]]] = {
    "received": ("Messages that clients published.", lambda each: each.received),
    "routed": ("The same, once for each queue that they matched.", lambda each: each.routed),
    "unroutable_returned": ("Unroutable ones that were returned.", lambda each: each.returned),
    "unroutable_dropped": (
        "Unroutable ones that were not.",
        lambda each: each.unroutable - each.returned,
    ),
}


def families(traffic: Traffic) -> Iterator[Family]:
    for protocol in _PROTOCOLS:
        traffic.of_publishers(protocol)
    for key in itertools.product(traffic.publishes, _TYPES, _BOTH, _BOTH):
        traffic.of_consumers(key)
    for queue_type, strategy in _STRATEGIES:
        traffic.reasons(queue_type, strategy)
    yield from _publishes(traffic)
    yield from _deliveries(traffic)
    yield from _dead_letters(traffic)


def type_label(queue_type: str) -> str:
    return f"rabbit_{queue_type}_queue"


def _publishes(traffic: Traffic) -> Iterator[Family]:
    for name, (summary, read) in _OF_PUBLISHERS.items():
        samples = [(labels(protocol=p), read(each)) for p, each in traffic.publishes.items()]
        yield Family(f"global_messages_{name}_total", summary, samples)


def _deliveries(traffic: Traffic) -> Iterator[Family]:
    consumers: Counter[str] = Counter()
    sums: dict[str, Counter[str]] = {}
    for (protocol, queue_type, pulled, acknowledged), each in traffic.deliveries.items():
        consumers[labels(protocol=protocol)] += each.consumers
        at = labels(protocol=protocol, queue_type=type_label(queue_type))
        way = f"{'get' if pulled else 'consume'}_{'manual' if acknowledged else 'auto'}_ack"
        for name, count in (
            ("delivered", each.delivered),
            (f"delivered_{way}", each.delivered),
            ("redelivered", each.redelivered),
            ("acknowledged", each.acknowledged),
        ):
            sums.setdefault(name, Counter())[at] += count
    yield Family("global_consumers", "Consumers.", consumers.items())
    for name, counts in sums.items():
        yield Family(f"global_messages_{name}_total", f"Messages {name}.", counts.items())


def _dead_letters(traffic: Traffic) -> Iterator[Family]:
    series = [
        (labels(queue_type=type_label(queue_type), dead_letter_strategy=strategy), counts)
        for queue_type, by_strategy in traffic.given_up.items()
        for strategy, counts in by_strategy.items()
    ]
    for reason in _REASONS:
        yield Family(
            f"global_messages_dead_lettered_{reason}_total",
            f"Messages that queues gave up for the reason {reason}.",
            [(at, counts.get(reason, 0)) for at, counts in series],
        )
