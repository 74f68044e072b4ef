"""What needs an operator's attention: the checks of queues, the store and certificates."""

import time
from collections.abc import Iterator

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.backup.swiftlet import BackupSwiftlet
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.durations import duration
from parleymq.swiftlets.mgmt.history import DROPPING, MAX_SUSPECTS, STUCK, Trend
from parleymq.swiftlets.mgmt.model import Check, Problem
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.net.tls import certificates
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .queues import why


def _queues(call: Call) -> Iterator[Problem]:
    history, hosts = (
        call.kernel.get(ManagementSwiftlet).history,
        call.kernel.get(QueuesSwiftlet).hosts,
    )
    for kind, suspects in history.suspects.items():
        for vhost, name in suspects.worst():
            queue = hosts[vhost].queues.get(name) if vhost in hosts else None
            trend = None if queue is None else history.trend(queue)
            if queue is None or trend is None:
                continue
            if detail := _detail(call.in_vhost(vhost), kind, queue, trend):
                yield Problem(f"queue {kind}", detail, f"/queues/{name}", vhost)
        if suspects.count > MAX_SUSPECTS:
            more = f"{suspects.count - MAX_SUSPECTS} more queues are {kind}"
            yield Problem(f"queue {kind}", more, "/queues")


def _detail(call: Call, kind: str, queue: Queue, trend: Trend) -> str:
    """Return nothing if the trouble has ended since the last sample."""
    depth = queue.ready + queue.unsettled + queue.retrying
    if kind == DROPPING:
        return why.drops(queue)
    if kind != STUCK:
        return f"it has grown from {trend.rose_from} to {depth} messages" if depth else ""
    faults = [each["detail"] for each in why.diagnose(call, queue) if each["fault"]]
    if not faults:
        return ""
    idle_ms = call.kernel.turn.monotonic_ms() - trend.progressed_at_ms
    return f"no message has left for {duration(idle_ms)}: {faults[0]}"


def _store(call: Call) -> Iterator[Problem]:
    if reason := call.kernel.get(StoreSwiftlet).space.reason:
        yield Problem("publishers blocked", reason, "/store", is_urgent=True)
    if problem := call.kernel.get(BackupSwiftlet).history.problem:
        yield Problem("backup failed", problem, "/store")


def _certificates(call: Call) -> Iterator[Problem]:
    now = time.time()
    for each in certificates(call.kernel.reloader):
        if each.expires_soon(now):
            yield Problem("certificate", each.describe(now), "/router", is_urgent=each.ends < now)


@hookimpl
def parleymq_entities() -> list[object]:
    return [Check(_store), Check(_queues), Check(_certificates)]
