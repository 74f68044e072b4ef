"""What the router measures, under the names, labels and types of RabbitMQ's Prometheus plugin.

What it does not measure is absent. So is a label, such as `channel`, by which it does not count.
"""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Final, NamedTuple

from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.ha.swiftlet import HaSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from parleymq.swiftlets.web.rabbitmq.nodes import API_VERSION
from parleymq.swiftlets.web.reading import items

from . import process, rabbitmq_global
from .queues import consumers_of, labelled, samples
from .sums import Survey
from .text import Family, labels, single


class _OfQueues(NamedTuple):
    name: str
    summary: str
    groups: tuple[str, ...]
    """`/metrics/detailed` gives it when one of these is asked for as a `family`."""
    read: Callable[[Queue], float]
    sums: tuple[str, ...]
    vhost_label: str = "vhost"


_COARSE: Final = ("queue_coarse_metrics",)
_DELIVERY: Final = ("queue_delivery_metrics",)
_WITH_QUEUE_INFO: Final = (*_COARSE, "queue_consumer_count", "queue_metrics")
_field: Final = operator.attrgetter
_QUEUES: Final = (
    _OfQueues("queue_messages_ready", "Ready messages.", _COARSE, _field("ready"), ("ready",)),
    _OfQueues(
        "queue_messages_unacked", "Unsettled ones.", _COARSE, _field("unsettled"), ("unsettled",)
    ),
    _OfQueues(
        "queue_messages",
        "Ready and unsettled messages.",
        _COARSE,
        lambda queue: queue.ready + queue.unsettled,
        ("ready", "unsettled"),
    ),
    _OfQueues(
        "queue_consumers",
        "Consumers.",
        ("queue_consumer_count", "queue_metrics"),
        consumers_of,
        ("consumers",),
    ),
    _OfQueues(
        "queue_messages_ready_bytes",
        "The bodies of ready messages.",
        ("queue_metrics",),
        _field("ready_bytes"),
        ("ready_bytes",),
    ),
    _OfQueues(
        "queue_messages_acked_total",
        "Messages acknowledged.",
        _DELIVERY,
        _field("counters.acknowledged"),
        ("acknowledged",),
    ),
    _OfQueues(
        "queue_messages_redelivered_total",
        "Messages delivered again.",
        _DELIVERY,
        _field("counters.redelivered"),
        ("redelivered",),
    ),
    _OfQueues(
        "queue_exchange_messages_published_total",
        "Messages taken in.",
        ("queue_exchange_metrics",),
        _field("counters.published"),
        ("published",),
    ),
    _OfQueues(
        "queue_messages_published_total",
        "Messages taken in.",
        ("channel_queue_exchange_metrics",),
        _field("counters.published"),
        ("published",),
        "queue_vhost",
    ),
)
_CHURN: Final = {
    "connections_opened_total": "connection_created",
    "connections_closed_total": "connection_closed",
    "channels_opened_total": "channel_created",
    "channels_closed_total": "channel_closed",
    "queues_declared_total": "queue_declared",
    "queues_created_total": "queue_created",
    "queues_deleted_total": "queue_deleted",
}
_FLOW_OF_CHANNELS: Final = {
    "channel_messages_acked_total": "acknowledged",
    "channel_messages_redelivered_total": "redelivered",
    "channel_messages_unacked": "unsettled",
    "channel_consumers": "consumers",
}


async def aggregated(call: Call, survey: Survey) -> list[Family]:
    total = survey.total
    return [
        *identity(call.kernel, "aggregated"),
        *_router(call, survey),
        *(single(q.name, q.summary, sum(total[name] for name in q.sums)) for q in _QUEUES),
        *(single(name, _sum_of(field), total[field]) for name, field in _FLOW_OF_CHANNELS.items()),
        *_unroutable("channel", {"": total}),
        *_unroutable("exchange", {"": total}),
    ]


async def per_object(call: Call, survey: Survey) -> list[Family]:
    hosts = {labels(vhost=name): sums for name, sums in survey.by_vhost.items()}
    return [
        *identity(call.kernel, "per-object"),
        *_router(call, survey),
        *await _of_queues(call.kernel, survey.queues, _QUEUES),
        _queue_info(survey.queues),
        *_unroutable("channel", hosts),
        *_unroutable("exchange", hosts),
    ]


async def detailed(
    kernel: Kernel, survey: Survey, groups: Collection[str], vhosts: Collection[str]
) -> list[Family]:
    """Return the families of these groups. Without any vhost, all count."""
    queues = [
        queue
        async for some in sliced(kernel.scheduler, survey.queues, CHEAP_ITEMS)
        for queue in some
        if not vhosts or queue.host.name in vhosts
    ]
    chosen = [each for each in _QUEUES if any(group in groups for group in each.groups)]
    found = await _of_queues(kernel, queues, chosen)
    if any(group in groups for group in _WITH_QUEUE_INFO):
        found.append(_queue_info(queues))
    hosts = {labels(vhost=v): sums for v, sums in survey.by_vhost.items() if v in (vhosts or [v])}
    by_group = _node(kernel) | {
        "channel_exchange_metrics": list(_unroutable("channel", hosts)),
        "exchange_metrics": list(_unroutable("exchange", hosts)),
    }
    return found + [each for group, some in by_group.items() if group in groups for each in some]


def identity(kernel: Kernel, endpoint: str) -> list[Family]:
    """RabbitMQ's alerts and dashboards join every series with these."""
    name = kernel.settings.name
    at = labels(
        rabbitmq_node=name,
        rabbitmq_cluster=kernel.get(BrokerSwiftlet).global_parameters.cluster_name(),
        rabbitmq_cluster_permanent_id=name,
        rabbitmq_endpoint=endpoint,
    )
    version = labels(rabbitmq_version=API_VERSION)
    return [
        Family("identity_info", "The router's name.", [(at, 1)], "untyped"),
        Family("build_info", "The version whose API is served.", [(version, 1)], "untyped"),
    ]


async def _of_queues(
    kernel: Kernel, queues: list[Queue], chosen: Collection[_OfQueues]
) -> list[Family]:
    by_label = {
        label: await labelled(kernel.scheduler, queues, label)
        for label in {each.vhost_label for each in chosen}
    }
    return [Family(q.name, q.summary, samples(by_label[q.vhost_label], q.read)) for q in chosen]


def _queue_info(queues: list[Queue]) -> Family:
    def about(queue: Queue) -> str:
        kind = rabbitmq_global.type_label(queue.rules.type.name)
        return labels(vhost=queue.host.name, queue=queue.name, queue_type=kind, membership="leader")

    return Family("queue_info", "Each queue and its type.", ((about(q), 1) for q in queues))


def _router(call: Call, survey: Survey) -> Iterator[Family]:
    kernel = call.kernel
    for families in _node(kernel).values():
        yield from families
    for name in ("consumers", "queues"):
        yield single(name, _sum_of(name), survey.total[name])
    yield from rabbitmq_global.families(kernel.get(QueuesSwiftlet).shared.resources.traffic)
    clients = sum(vhost is not None for _, vhost in items(call, "connections").values())
    yield single("connections", "Clients' connections.", clients)
    yield single("channels", "Channels and sessions.", len(items(call, "channels")))
    is_short = kernel.get(StoreSwiftlet).space.short
    yield single(
        "alarms_free_disk_space_watermark", "1 if the disk is full.", int(is_short), "untyped"
    )
    yield single("alarms_memory_used_watermark", "Always 0: memory raises no alarm.", 0, "untyped")
    down = sum(each.state == "down" for each in kernel.get(HaSwiftlet).instances().values())
    yield single("unreachable_cluster_peers_count", "HA instances that are down.", down)


def _node(kernel: Kernel) -> dict[str, list[Family]]:
    storage, logins = kernel.get(StoreSwiftlet), kernel.get(AuthSwiftlet).authenticator.counts
    syncs, uptime_ms = storage.store.log.sync_times, kernel.get(ManagementSwiftlet).uptime_ms()
    protocols = sorted({"amqp091", "amqp10", *logins.succeeded, *logins.failed})
    attempts = {"": logins.succeeded + logins.failed}
    attempts |= {"_succeeded": logins.succeeded, "_failed": logins.failed}
    churn, reserve_bytes = kernel.get(BrokerSwiftlet).usage.churn, kernel.budgets.disk.reserve_bytes
    return {
        "connection_churn_metrics": [
            single(name, "Since the start.", churn[field]) for name, field in _CHURN.items()
        ],
        "node_coarse_metrics": [
            single("process_open_fds", "Open files and sockets.", process.open_files()),
            single("process_resident_memory_bytes", "Memory.", process.resident_bytes()),
            single("disk_space_available_bytes", "Room on the disk.", storage.space.free_bytes),
        ],
        "node_metrics": [
            single("process_max_fds", "How many files may be open.", process.max_files()),
            single("resident_memory_limit_bytes", "All memory.", process.max_resident_bytes()),
            single("disk_space_available_limit_bytes", "Less blocks publishers.", reserve_bytes),
            single("erlang_uptime_seconds", "How long the router has served.", uptime_ms / 1000),
        ],
        "node_persister_metrics": [
            single("io_write_bytes_total", "Written to the store.", storage.store.written_bytes),
            single("io_sync_ops_total", "Syncs of the store.", sum(syncs.counts)),
            single("io_sync_time_seconds_total", "The time that they took.", syncs.seconds),
        ],
        "auth_attempt_metrics": [
            Family(
                f"auth_attempts{outcome}_total",
                "Logins.",
                [(labels(protocol=protocol), counts[protocol]) for protocol in protocols],
            )
            for outcome, counts in attempts.items()
        ],
    }


def _unroutable(owner: str, sums: dict[str, Counter[str]]) -> Iterator[Family]:
    name = f"{owner}_messages_unroutable"
    returned = [(at, each["returned"]) for at, each in sums.items()]
    dropped = [(at, each["unroutable"] - each["returned"]) for at, each in sums.items()]
    yield Family(f"{name}_returned_total", "Unroutable messages that were returned.", returned)
    yield Family(f"{name}_dropped_total", "Unroutable messages that were not.", dropped)


def _sum_of(field: str) -> str:
    return f"The sum over all queues: {field}."
