"""What the state tunnel carries: the queues' counters one way, a standby's disk the other."""

from collections.abc import Iterator
from typing import Any

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.smqpha.engine.state import state_end
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.layout import FORMAT

from .in_sync import InSyncSet


def standby_state(disk: Disk) -> dict[str, Any]:
    return {"free_bytes": disk.space()[0], "store_format": FORMAT}


def knows_formats(in_sync: InSyncSet) -> bool:
    """Return whether every standby that will tell its newest store format has done so."""
    ends = (state_end(sender.link) for sender in in_sync.senders.values())
    return all(end is None or "store_format" in end.theirs for end in ends)


def check_format(in_sync: InSyncSet, format: int) -> None:
    """Refuse a store format that a standby could not copy."""
    for name in sorted((in_sync.members | in_sync.senders.keys()) - {in_sync.me}):
        end = state_end(in_sync.senders[name].link) if name in in_sync.senders else None
        if end is None or end.theirs.get("store_format", 1) < format:
            raise PreconditionFailed(f"the HA instance {name} is not known to read format {format}")


def counters(queues: QueuesSwiftlet) -> dict[str, Any]:
    return {
        str(queue.number): queue.counters.values()
        for queue in _durable(queues)
        if any(queue.counters.values())
    }


def restore_counters(queues: QueuesSwiftlet, saved: dict[str, Any]) -> None:
    """Go on from the last active's counters, so that a failover does not look like a reset."""
    for queue in _durable(queues):
        if str(queue.number) in saved:
            queue.counters.add(saved[str(queue.number)])


def _durable(queues: QueuesSwiftlet) -> Iterator[Queue]:
    return (q for host in queues.hosts.values() for q in host.queues.values() if q.durable)
