# parleymq: compiled
"""The router's counts of messages by protocol and by type of queue. No deletion lowers them.

A client or a subscription finds its counters once, so that a message only adds to integers.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

LOCAL: Final = "local"
"""This is the protocol of a client without a connection, such as a shovel or an HTTP request."""

DeliveryKey = tuple[str, str, bool, bool]
"""A protocol, a queue type, whether messages are pulled, and whether they are acknowledged."""


class PublishCounters:
    def __init__(self) -> None:
        self.received: i64 = 0
        self.routed: i64 = 0
        """A message counts once for each queue that it matched."""
        self.unroutable: i64 = 0
        self.returned: i64 = 0


class DeliveryCounters:
    def __init__(self) -> None:
        self.consumers: i64 = 0
        self.delivered: i64 = 0
        self.redelivered: i64 = 0
        self.acknowledged: i64 = 0


class Traffic:
    def __init__(self) -> None:
        self.publishes: Final[dict[str, PublishCounters]] = {}
        self.deliveries: Final[dict[DeliveryKey, DeliveryCounters]] = {}
        self.given_up: Final[dict[str, dict[str, dict[str, int]]]] = {}
        """How many messages queues gave up, by queue type, dead-letter strategy and reason."""

    def of_publishers(self, protocol: str) -> PublishCounters:
        if protocol not in self.publishes:
            self.publishes[protocol] = PublishCounters()
        return self.publishes[protocol]

    def of_consumers(self, key: DeliveryKey) -> DeliveryCounters:
        counters = self.deliveries.get(key)
        if counters is None:
            counters = self.deliveries[key] = DeliveryCounters()
        return counters

    def reasons(self, queue_type: str, strategy: str) -> dict[str, int]:
        if queue_type not in self.given_up:
            self.given_up[queue_type] = {}
        by_strategy = self.given_up[queue_type]
        if strategy not in by_strategy:
            by_strategy[strategy] = {}
        return by_strategy[strategy]

    def count_given_up(self, queue_type: str, strategy: str, reason: str) -> None:
        counts = self.reasons(queue_type, strategy)
        counts[reason] = counts.get(reason, 0) + 1
