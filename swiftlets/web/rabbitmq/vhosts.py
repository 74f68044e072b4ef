"""`/api/vhosts` and their limits."""

from collections import defaultdict
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.swiftlets.auth.users import ADMINISTRATOR
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced
from parleymq.swiftlets.kernel.tenant_limits import OF_A_VHOST
from parleymq.swiftlets.mgmt.definitions import Item
from parleymq.swiftlets.mgmt.entities.queues.host_definitions import metadata_of, options_in
from parleymq.swiftlets.mgmt.limit_properties import limits_in, property_name
from parleymq.swiftlets.mgmt.spelling import field
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.web import reading
from parleymq.swiftlets.web.replies import Refusal

from .api_request import ApiRequest, RouteTable
from .figures import zeros
from .overview import totals
from .rates import traffic

TABLE: Final = RouteTable()

_LIMIT: Final = "/vhost-limits/{vhost}/{limit}"
_PROTECTION: Final = "/vhosts/{vhost}/deletion/protection"

# A vhost runs whenever its router does.
TABLE.answers("POST", "/vhosts/{vhost}/start/{node}", tag=ADMINISTRATOR)


@TABLE.route("GET", "/vhosts", "/vhosts/{name}")
async def _vhosts(request: ApiRequest) -> Any:
    found, peers = [], defaultdict(list)
    clients = request.call.kernel.get(BrokerSwiftlet).clients
    async for some in sliced(request.scheduler, clients, CHEAP_ITEMS):
        for client in some:
            if isinstance(client.wire, Connection):
                peers[client.vhost].append((client.wire.peer, traffic(client.wire)))
    calls = reading.in_each_vhost(request.call, request["name"])
    async for (call,) in sliced(request.scheduler, calls, 1):
        metadata = metadata_of(call.host)
        about = {"name": call.vhost, "protected_from_deletion": False, **metadata}
        about |= {
            "metadata": metadata,
            "tracing": False,
            "cluster_state": {request.node: "running"},
        }
        about |= zeros("recv_oct", "send_oct") | request.rates.figures(*peers[call.vhost])
        depths, stats = await totals(request, [call])
        found.append(about | depths | {"message_stats": stats})
    return await request.one(found)


@TABLE.route("PUT", "/vhosts/{name}")
async def _put_vhost(request: ApiRequest) -> web.Response:
    request.call.require_tag("change /vhosts")
    item = Item(request.body)
    about = Item(item.take("metadata", dict, {}))
    values = {"description": "", "tags": []} | options_in(item)
    for each in (about, item):
        each.refuse("tracing")
        limits = limits_in(each, "limits", OF_A_VHOST, "the vhost")
        values |= {property_name(name): most for name, most in limits.items()}
    # RabbitMQ's own pages use the name without underscores.
    key = "defaultqueuetype" if request.body.get("defaultqueuetype") else "default_queue_type"
    given = request.body.get("default_queue_type") or field(request.body, key)
    if kind := given or about.take("default_queue_type", str, ""):
        values["default_queue_type"] = kind
    return await request.put("vhosts", request["name"], values)


@TABLE.route("DELETE", "/vhosts/{name}")
async def _delete_vhost(request: ApiRequest) -> None:
    request.call.require_tag("change /vhosts")
    if (await request.do("get", "vhosts", name := request["name"]))["protected_from_deletion"]:
        raise Refusal(412, f"vhost {name!r} is protected from deletion")
    await request.do("delete", "vhosts", name)


@TABLE.route("POST", _PROTECTION)
@TABLE.route("DELETE", _PROTECTION)
async def _protect(request: ApiRequest) -> None:
    protected = request.http.method == "POST"
    await request.do("update", "vhosts", request["vhost"], protected_from_deletion=protected)


@TABLE.route("GET", "/vhost-limits", "/vhost-limits/{vhost}")
async def _limits(request: ApiRequest) -> list[Row]:
    limits = {call.vhost: call.host.options.limits for call in request.calls()}
    return [{"vhost": vhost, "value": dict(value)} for vhost, value in limits.items() if value]


@TABLE.route("PUT", _LIMIT)
@TABLE.route("DELETE", _LIMIT)
async def _set_limit(request: ApiRequest) -> None:
    await request.set_limit("vhosts", request["vhost"], OF_A_VHOST)
