"""The metrics of a router that serves, other than those of its queues."""

import itertools
from collections import Counter
from collections.abc import Iterator

from parleymq.stacks.kit.identity import BUILD, VERSION
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.backup.swiftlet import BackupSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mqtt.swiftlet import MqttSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from parleymq.swiftlets.store.sync_times import BOUNDS_SECONDS, SyncTimes
from parleymq.swiftlets.web.reading import items, rows

from .text import Family, labels, single


async def families(call: Call) -> list[Family]:
    kernel = call.kernel
    about = labels(
        router=kernel.settings.name, release=kernel.release, version=VERSION, build=BUILD
    )
    return [
        Family("info", "The router and its release.", [(about, 1)]),
        *_store(kernel.get(StoreSwiftlet)),
        *_backups(kernel.get(BackupSwiftlet)),
        *_memory(kernel),
        *_clients(call),
        *_mqtt(kernel),
        *await _network(call),
    ]


def _store(storage: StoreSwiftlet) -> Iterator[Family]:
    store, is_blocked = storage.store, bool(storage.space.reason)
    yield single("store_written_bytes_total", "Written to the store.", store.written_bytes)
    yield single("publishers_blocked", "1 while publishers are blocked.", int(is_blocked))
    syncs = _histogram(store.log.sync_times)
    yield Family("store_sync_seconds", "How long the disk took for each sync.", syncs, "histogram")


def _histogram(times: SyncTimes) -> list[tuple[str, float]]:
    counts = list(itertools.accumulate(times.counts))
    buckets = (f"_bucket{labels(le=bound)}" for bound in (*BOUNDS_SECONDS, "+Inf"))
    return [*zip(buckets, counts, strict=True), ("_sum", times.seconds), ("_count", counts[-1])]


def _backups(backup: BackupSwiftlet) -> Iterator[Family]:
    history, settings = backup.history, backup.settings
    yield single(
        "backup_last_timestamp_seconds",
        "When the last whole backup began. 0 if one is scheduled, and none was taken.",
        history.last_at if history.last_at or settings.folder else None,
    )
    yield single("backup_last_bytes", "The size of that backup.", history.last_bytes or None)
    yield single(
        "backup_interval_seconds",
        "The time between scheduled backups.",
        settings.every_seconds if settings.folder else None,
    )
    yield single("backup_failures_total", "Scheduled backups that failed.", history.failures)
    yield single(
        "backup_failing", "1 from a failure to the next backup.", int(bool(history.problem))
    )


def _memory(kernel: Kernel) -> Iterator[Family]:
    memory = kernel.budgets.memory
    used = [(labels(use=account.name), int(account.used_bytes)) for account in memory.accounts]
    yield single("memory_budget_bytes", "The budget.", int(memory.total.limit_bytes))
    yield Family("memory_used_bytes", "What each use holds of the budget.", used)


def _clients(call: Call) -> Iterator[Family]:
    stacks = Counter(connection.stack for connection, _ in items(call, "connections").values())
    split = ((stack.partition(" "), count) for stack, count in sorted(stacks.items()) if stack)
    samples = [(labels(stack=parts[0], version=parts[2]), count) for parts, count in split]
    yield Family("connections", "Open connections, by stack and version.", samples)
    failed = call.kernel.get(AuthSwiftlet).authenticator.counts.failed.total()
    yield single("logins_failed_total", "Logins that were refused, in every protocol.", failed)


def _mqtt(kernel: Kernel) -> Iterator[Family]:
    mqtt = kernel.get(MqttSwiftlet)
    counts = ((vhost, mqtt.retained_count(vhost)) for vhost in kernel.get(QueuesSwiftlet).hosts)
    retained = [(labels(vhost=vhost), count) for vhost, count in counts if count]
    yield single("mqtt_sessions", "MQTT sessions, connected or not.", mqtt.session_count())
    yield Family("mqtt_retained_messages", "Topics that have a retained message.", retained)


async def _network(call: Call) -> list[Family]:
    links = [
        (labels(link=row["name"]), int(row["state"] != "down"))
        for row in await rows(call, "links", ["state"])
    ]
    routers = [
        (labels(router=row["name"]), int(row["reachable"]))
        for row in await rows(call, "routers", ["reachable"])
    ]
    return [
        Family("link_up", "0 while a link is down.", links),
        Family("router_reachable", "1 while there is a route to another router.", routers),
    ]
