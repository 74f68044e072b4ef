"""`/consumers`."""

import operator
from collections.abc import Iterator

import attrs

from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import Collection, Property, metric
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription


@attrs.frozen
class AttachedConsumer:
    client: BrokerClient
    subscription: QueueSubscription

    @property
    def host(self) -> str:
        wire = self.client.wire
        return "(no connection)" if wire is None else wire.peer

    @property
    def credit(self) -> int | None:
        """Return how many more messages the consumer may be given, or None for no limit."""
        subscription, limits = self.subscription, []
        if (asked := subscription.consumer.credit()) >= 0:
            limits.append(asked)
        if subscription.prefetch:
            limits.append(max(0, subscription.prefetch - subscription.unsettled))
        return min(limits, default=None)


def subscriptions(call: Call) -> Iterator[AttachedConsumer]:
    """Yield the consumers, and also the gets and cancelled ones that still hold messages."""
    host = call.host
    for client in call.kernel.get(BrokerSwiftlet).clients:
        if client.host is host:
            for subscription in client.open_subscriptions():
                if not subscription.options.browse:
                    yield AttachedConsumer(client, subscription)


def attached(call: Call) -> Iterator[AttachedConsumer]:
    return (each for each in subscriptions(call) if each.subscription.attached)


def _consumers(call: Call) -> dict[str, AttachedConsumer]:
    found: dict[str, AttachedConsumer] = {}
    for each in attached(call):
        name = f"{each.host}/{each.subscription.options.name}"
        found[f"{name}#{len(found)}" if name in found else name] = each
    return found


CONSUMERS = Collection[AttachedConsumer](
    name="consumers",
    summary="The consumers of this vhost's queues, as CONNECTION/TAG.",
    scoped=True,
    items=_consumers,
    properties=(
        Property("queue", str, "Its queue.", lambda each: each.subscription.queue_name),
        Property("host", str, "Where it connects from."),
        Property("user", str, "Who logged in.", lambda each: each.client.user),
        metric("credit", "How many more messages it may be given. Empty is no limit."),
        metric("unacknowledged", "What it holds.", lambda each: each.subscription.unsettled),
        metric(
            "oldest_unacknowledged_ms",
            "How long it has held the oldest of those, to the second.",
            lambda each: each.subscription.oldest_unsettled_ms(),
        ),
        Property(
            "selector",
            str,
            "Its selector.",
            lambda e: e.subscription.options.selector,
            listed=False,
        ),
        *(
            Property(
                name, kind, summary, operator.attrgetter(f"subscription.{field}"), listed=False
            )
            for name, kind, summary, field in (
                ("tag", str, "Its tag, or its link's name.", "options.name"),
                ("prefetch", int, "The most that it may hold. 0 is no limit.", "prefetch"),
                ("acknowledges", bool, "It settles what it is given.", "acknowledged"),
                ("exclusive", bool, "No other consumer may join it.", "options.exclusive"),
            )
        ),
        Property("priority", int, "Its priority.", lambda e: e.subscription.priority, listed=False),
    ),
)
