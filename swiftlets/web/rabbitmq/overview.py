"""`/api/overview`, `/api/nodes` and the health checks."""

import os
import resource
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.swiftlets.kernel.slices import sliced
from parleymq.swiftlets.mgmt.call import MONITORING, Call
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from parleymq.swiftlets.web.metrics import resident_bytes
from parleymq.swiftlets.web.reading import items, sums
from parleymq.swiftlets.web.replies import reply
from parleymq.swiftlets.web.swiftlet import WebSwiftlet

from .api_request import ApiRequest, RouteTable
from .connections import visible
from .rates import FIELDS, ZEROS, depths, message_stats

TABLE: Final = RouteTable()

_CHECKS: Final = "/health/checks"
_API_VERSION: Final = "4.2.0"
"""The API is that of this RabbitMQ version. Tools choose their calls by it."""


async def totals(request: ApiRequest, calls: list[Call]) -> tuple[list[int], list[float]]:
    """Return the counts and rates, summed over all queues in the calls' vhosts."""
    counts = await sums(request.scheduler, calls, FIELDS)
    moving = [request.rates.of_hosts.get(call.vhost, ZEROS) for call in calls]
    return counts, list(map(sum, zip(ZEROS, *moving, strict=True)))


def _listeners(request: ApiRequest) -> list[Row]:
    net, http = request.call.kernel.get(NetSwiftlet), request.call.kernel.get(WebSwiftlet)
    addresses = [("amqp", address) for address in net.bound]
    addresses.append(("https" if net.tls else "http", http.address))
    if net.tls:
        addresses += [("amqp/ssl", address) for address in net.bound]
    return [
        {"node": request.node, "protocol": protocol, "ip_address": host, "port": port}
        for protocol, (host, port) in addresses
    ]


def _blocked(request: ApiRequest) -> str:
    return request.call.kernel.get(StoreSwiftlet).space.reason


@TABLE.route("GET", "/overview")
async def _overview(request: ApiRequest) -> Row:
    calls = request.calls()
    metrics = await totals(request, calls)
    objects = dict.fromkeys(("queues", "exchanges", "consumers"), 0)
    async for (call,) in sliced(request.scheduler, calls, 1):
        for kind in objects:
            objects[kind] += len(items(call, kind))
    objects |= {kind: len(await visible(request, kind)) for kind in ("connections", "channels")}
    types = sorted(calls[0].host.shared.exchange_types) if calls else []
    return {
        "product_name": "ParleyMQ",
        "product_version": VERSION,
        "management_version": _API_VERSION,
        "rabbitmq_version": _API_VERSION,
        "cluster_name": request.node,
        "node": request.node,
        "rates_mode": "basic",
        "exchange_types": [{"name": name, "enabled": True} for name in types],
        "message_stats": message_stats(*metrics),
        "queue_totals": depths(*metrics),
        "object_totals": objects,
        "listeners": _listeners(request) if request.call.has_tag(MONITORING) else [],
    }


@TABLE.route("GET", "/cluster-name")
async def _cluster_name(request: ApiRequest) -> Row:
    return {"name": request.node}


@TABLE.route("GET", "/nodes", "/nodes/{name}")
async def _nodes(request: ApiRequest) -> Any:
    request.call.require_tag("look at nodes", MONITORING)
    kernel = request.call.kernel
    space = kernel.get(StoreSwiftlet).space
    node = {
        "name": request.node,
        "type": "disc",
        "running": True,
        "being_drained": False,
        "partitions": [],
        "uptime": kernel.get(ManagementSwiftlet).uptime_ms(),
        "os_pid": str(os.getpid()),
        "processors": os.cpu_count(),
        "mem_used": resident_bytes(),
        "mem_alarm": False,
        "disk_free": space.free_bytes,
        "disk_free_alarm": space.short,
        "fd_used": len(os.listdir("/proc/self/fd")),
        "fd_total": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    }
    return await request.one([node] if request["name"] in ("", request.node) else [])


def _verdict(problem: str, **details: object) -> web.Response:
    if problem:
        return reply({"status": "failed", "reason": problem}, 503)
    return reply({"status": "ok", **details})


@TABLE.route(
    "GET",
    f"{_CHECKS}/alarms",
    f"{_CHECKS}/local-alarms",
    "/healthchecks/node",
    "/aliveness-test/{vhost}",
)
async def _alarms(request: ApiRequest) -> web.Response:
    return _verdict(_blocked(request))


@TABLE.route(
    "GET",
    f"{_CHECKS}/virtual-hosts",
    f"{_CHECKS}/is-in-service",
    f"{_CHECKS}/ready-to-serve-clients",
)
async def _serving(request: ApiRequest) -> web.Response:
    """A router that does not serve has answered 503 before this."""
    return _verdict("")


@TABLE.route("GET", f"{_CHECKS}/port-listener/{{port:[0-9]{{1,5}}}}")
async def _port(request: ApiRequest) -> web.Response:
    port = int(request["port"])
    found = any(listener["port"] == port for listener in _listeners(request))
    return _verdict("" if found else "No active listener", port=port)


@TABLE.route("GET", f"{_CHECKS}/protocol-listener/{{protocol}}")
async def _protocol(request: ApiRequest) -> web.Response:
    protocols = [listener["protocol"] for listener in _listeners(request)]
    name = "amqp" if request["protocol"] in ("amqp091", "amqp10") else request["protocol"]
    return _verdict("" if name in protocols else "No active listener", protocols=[name])
