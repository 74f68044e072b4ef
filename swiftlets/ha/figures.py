"""What the state tunnel carries: the queues' counters one way, a standby's free space the other."""

from collections.abc import Iterator
from typing import Any, Final

from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

_COUNTERS: Final = ("published", "delivered", "acknowledged", "redelivered", "dropped")


def counters(queues: QueuesSwiftlet) -> dict[str, Any]:
    return {
        str(queue.number): [getattr(queue, name) for name in _COUNTERS]
        for queue in _durable(queues)
        if queue.published or queue.delivered or queue.dropped
    }


def restore_counters(queues: QueuesSwiftlet, saved: dict[str, Any]) -> None:
    """So that a failover does not look like a reset to whoever charts them."""
    for queue in _durable(queues):
        for name, count in zip(_COUNTERS, saved.get(str(queue.number), ()), strict=False):
            setattr(queue, name, getattr(queue, name) + count)


def _durable(queues: QueuesSwiftlet) -> Iterator[Queue]:
    return (q for host in queues.hosts.values() for q in host.queues.values() if q.durable)
