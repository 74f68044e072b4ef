"""`/api/nodes`. The router is the only node."""

import os
import ssl
from collections import Counter
from typing import Any, Final

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.mgmt.call import MONITORING
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from parleymq.swiftlets.web.metrics import process
from parleymq.swiftlets.web.swiftlet import WebSwiftlet

from .api_request import ApiRequest, RouteTable
from .figures import zeros
from .rates import resources

TABLE: Final = RouteTable()

API_VERSION: Final = "4.2.0"
"""The API is that of this RabbitMQ version. Tools choose their calls by it."""
VERSIONS: Final = {
    "rabbitmq_version": API_VERSION,
    "erlang_version": "0",
    "erlang_full_version": "0",
    "crypto_lib_version": ssl.OPENSSL_VERSION,
    "rates_mode": "basic",
}
_NOT_MEASURED: Final = {
    **zeros("proc_used", "gc_num", "gc_bytes_reclaimed", "context_switches", "io_reopen_count"),
    **zeros(
        *(f"io_{kind}_{of}" for kind in ("read", "write") for of in ("count", "bytes", "avg_time"))
    ),
    **zeros(*(f"io_{kind}_{of}" for kind in ("sync", "seek") for of in ("count", "avg_time"))),
    **zeros("mnesia_ram_tx_count", "mnesia_disk_tx_count"),
    **zeros(
        *(f"{of}_{kind}_count" for of in ("msg_store", "queue_index") for kind in ("read", "write"))
    ),
    **dict.fromkeys(("proc_total", "run_queue", "net_ticktime", "sockets_total"), 0),
    **{name: [] for name in ("partitions", "cluster_links", "log_files", "config_files")},
    "ra_open_file_metrics": {"ra_log_wal": 0, "ra_log_segment_writer": 0},
    "metrics_gc_queue_length": dict.fromkeys(
        (
            *("connection_closed", "channel_closed", "consumer_deleted", "exchange_deleted"),
            *("queue_deleted", "vhost_deleted", "node_node_deleted", "channel_consumer_deleted"),
        ),
        0,
    ),
}
_ERLANGS_MEMORY: Final = (
    *("connection_readers", "connection_writers", "connection_channels", "connection_other"),
    *("queue_procs", "quorum_queue_procs", "quorum_queue_dlx_procs", "stream_queue_procs"),
    *("stream_queue_replica_reader_procs", "stream_queue_coordinator_procs", "plugins"),
    *("metadata_store", "other_proc", "metrics", "mgmt_db", "quorum_ets", "mnesia"),
    *("metadata_store_ets", "other_ets", "binary", "msg_index", "code", "atom"),
    *("allocated_unused", "reserved_unallocated"),
)
_LOCAL: Final = Wire("", loopback=True)
_APIS: Final = ("rabbitmq_management", "rabbitmq_shovel", "rabbitmq_shovel_management")
"""These are RabbitMQ's plugins whose paths are served."""

TABLE.answers("GET", "/auth/attempts/{node}/source", value=[], tag=MONITORING)


def exchange_types(request: ApiRequest) -> list[Row]:
    types = request.call.kernel.get(QueuesSwiftlet).shared.exchange_types
    return _enabled(sorted(types))


def _enabled(names: list[str]) -> list[Row]:
    return [{"name": name, "description": name, "enabled": True} for name in names]


def listeners(request: ApiRequest) -> list[Row]:
    net, http = request.call.kernel.get(NetSwiftlet), request.call.kernel.get(WebSwiftlet)
    addresses = [("amqp", address) for address in net.bound]
    addresses.append(("https" if net.tls else "http", http.address))
    if net.tls:
        addresses += [("amqp/ssl", address) for address in net.bound]
    about = {"node": request.node, "socket_opts": {}, "tls": bool(net.tls)}
    return [
        about | {"protocol": protocol, "ip_address": host, "port": port}
        for protocol, (host, port) in addresses
    ]


def contexts(request: ApiRequest) -> list[Row]:
    host, port = request.call.kernel.get(WebSwiftlet).address
    about = {"node": request.node, "description": "ParleyMQ", "path": "/", "ssl_opts": []}
    return [about | {"cowboy_opts": "[]", "ip": host, "port": str(port)}]


def churn(request: ApiRequest) -> Row:
    return request.rates.figures(("", request.call.kernel.get(BrokerSwiftlet).usage.churn))


@TABLE.route("GET", "/nodes", "/nodes/{node}")
async def _nodes(request: ApiRequest) -> Any:
    request.call.require_tag("look at nodes", MONITORING)
    kernel = request.call.kernel
    storage = kernel.get(StoreSwiftlet)
    node = {
        "name": request.node,
        "type": "disc",
        "running": True,
        "being_drained": False,
        "uptime": kernel.get(ManagementSwiftlet).uptime_ms(),
        "os_pid": str(os.getpid()),
        "processors": os.cpu_count(),
        "mem_limit": process.max_resident_bytes(),
        "mem_alarm": False,
        "mem_calculation_strategy": "rss",
        "disk_free_limit": kernel.budgets.disk.reserve_bytes,
        "disk_free_alarm": storage.space.short,
        "db_dir": str(storage.disk.folder),
        "fd_total": process.max_files(),
        "exchange_types": exchange_types(request),
        "auth_mechanisms": _enabled(kernel.get(AuthSwiftlet).authenticator.mechanisms(_LOCAL)),
        "applications": [{"name": "parleymq", "description": "ParleyMQ", "version": VERSION}],
        "enabled_plugins": list(_APIS),
        "contexts": [
            {k: v for k, v in each.items() if k not in ("node", "ssl_opts")}
            for each in contexts(request)
        ],
    }
    node |= (
        VERSIONS | _NOT_MEASURED | churn(request) | request.rates.figures(("", resources(kernel)))
    )
    if request.flag("memory"):
        node["memory"] = _memory(process.resident_bytes())
    return node if request["node"] else [node]


def _memory(total: int) -> Row:
    """None of the memory is of a kind that Erlang has, so all of it is `other_system`."""
    totals = {"strategy": "rss", "total": {"erlang": 0, "allocated": 0, "rss": total}}
    return dict.fromkeys(_ERLANGS_MEMORY, 0) | {"other_system": total} | totals


@TABLE.route("GET", "/nodes/{node}/memory", "/nodes/{node}/memory/{scale:relative}")
async def _node_memory(request: ApiRequest) -> Row:
    request.call.require_tag("look at nodes", MONITORING)
    if request["scale"]:
        return {"memory": dict.fromkeys(_ERLANGS_MEMORY, 0) | {"other_system": 100, "total": 100}}
    return {"memory": _memory(process.resident_bytes())}


@TABLE.route("GET", "/auth/attempts/{node}")
async def _login_attempts(request: ApiRequest) -> list[Row]:
    request.call.require_tag("look at nodes", MONITORING)
    counts = request.call.kernel.get(AuthSwiftlet).authenticator.counts
    succeeded, failed = _by_protocol(counts.succeeded), _by_protocol(counts.failed)
    return [
        {
            "protocol": protocol,
            "auth_attempts": total,
            "auth_attempts_failed": failed[protocol],
            "auth_attempts_succeeded": succeeded[protocol],
        }
        for protocol, total in sorted((succeeded + failed).items())
    ]


def _by_protocol(by_family: Counter[str]) -> Counter[str]:
    """Strict clients know only RabbitMQ's protocols, so the others count under their listener."""
    counts: Counter[str] = Counter()
    for family, count in by_family.items():
        counts[family if family in ("amqp091", "amqp10", "http") else "amqp"] += count
    return counts
