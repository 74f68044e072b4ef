"""`/subscriptions`."""

import operator
from typing import Any

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import Collection, Property
from parleymq.swiftlets.queues.queue import Queue

from .queues.queues import DEPTH, QUEUE_COMMANDS, delete_queue


def _subscriptions(call: Call) -> dict[str, Queue]:
    found: dict[str, Queue] = {}
    for queue in call.host.queues.values():
        if about := queue.metadata.subscription:
            name = f"{about.user}/{about.name}"
            found[name if about.name and name not in found else queue.name] = queue
    return found


def _about(key: str) -> Any:
    return operator.attrgetter(f"metadata.subscription.{key}")


SUBSCRIPTIONS = Collection[Queue](
    name="subscriptions",
    summary="Subscriptions to topics in this vhost. Named ones are USER/NAME.",
    scoped=True,
    items=_subscriptions,
    properties=(
        Property("topic", str, "Its pattern.", _about("pattern")),
        Property("selector", str, "Its selector.", _about("selector")),
        Property("durable", bool, "It outlasts its consumer."),
        Property("user", str, "Whose it is.", _about("user"), listed=False),
        Property("queue", str, "The queue behind it.", lambda queue: queue.name, listed=False),
        *DEPTH,
    ),
    delete=delete_queue,
    commands=QUEUE_COMMANDS,
)


@hookimpl
def parleymq_entities() -> list[object]:
    return [SUBSCRIPTIONS]
