"""`/api/parameters`, `/api/global-parameters` and `/api/cluster-name`."""

from typing import Any, Final

import attrs
from aiohttp import web

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import NotFound, Unsupported
from parleymq.swiftlets.broker.global_parameters import CLUSTER_NAME, CLUSTER_TAGS
from parleymq.swiftlets.kernel.tenant_limits import OF_A_VHOST
from parleymq.swiftlets.mgmt.call import MONITORING, Call
from parleymq.swiftlets.mgmt.definitions import Item, unknown_component
from parleymq.swiftlets.mgmt.entities import global_parameters
from parleymq.swiftlets.mgmt.entities.queues.host_definitions import (
    LIMITS_COMPONENT,
    OPERATOR_COMPONENT,
    parameters_of,
)
from parleymq.swiftlets.mgmt.entities.shovel.parameters import COMPONENT, parameter_of
from parleymq.swiftlets.mgmt.limit_properties import limits_in, property_name
from parleymq.swiftlets.web import reading

from .api_request import ApiRequest, RouteTable, scoped
from .policies import put_policy

TABLE: Final = RouteTable()

_PATHS: Final = scoped("parameters/{component}")
_GLOBAL: Final = "/global-parameters/{name}"
_COLLECTIONS: Final = {COMPONENT: "shovels", OPERATOR_COMPONENT: "operator_policies"}

TABLE.answers(
    "GET",
    "/federation-links",
    "/federation-links/{vhost}",
    "/federation-links/state/{state}",
    "/federation-links/{vhost}/state/{state}",
    value=[],
    tag=MONITORING,
)
TABLE.deletes(_GLOBAL, "global_parameters")


def _of_component(call: Call, component: str) -> list[Row]:
    if component != COMPONENT:
        return parameters_of(call.host, component)
    shovels = sorted(reading.items(call, "shovels").items())
    return [parameter_of(shovel.definition) for _, shovel in shovels]


@TABLE.route("GET", "/parameters", *_PATHS)
async def _parameters(request: ApiRequest) -> Any:
    request.call.require_tag("look at parameters")
    components = (
        [request["component"]] if request["component"] else [LIMITS_COMPONENT, *_COLLECTIONS]
    )
    found = [
        row
        for call in request.calls()
        for component in components
        for row in _of_component(call, component)
        if request["name"] in ("", row["name"])
    ]
    return await request.one(found)


@TABLE.route("PUT", _PATHS[-1])
async def _put(request: ApiRequest) -> web.Response:
    request.call.require_tag("change parameters")
    component, item = request["component"], Item(request.body)
    if component == LIMITS_COMPONENT:
        had_any = bool(request.call.host.options.limits)
        await _replace_limits(request, limits_in(item, "value", OF_A_VHOST, "the vhost"))
        return web.Response(status=204 if had_any else 201)
    if component not in _COLLECTIONS:
        raise Unsupported(unknown_component(component))
    value, collection = item.take("value", dict), _COLLECTIONS[component]
    if component == OPERATOR_COMPONENT:
        return await put_policy(attrs.evolve(request, body=value), collection)
    return await request.put(collection, request["name"], {"parameter": value})


@TABLE.route("DELETE", _PATHS[-1])
async def _delete(request: ApiRequest) -> None:
    request.call.require_tag("change parameters")
    component = request["component"]
    if component in _COLLECTIONS:
        await request.do("delete", _COLLECTIONS[component], request["name"])
    elif parameters_of(request.call.host, component):
        await _replace_limits(request, {})
    else:
        raise NotFound("Not Found")


async def _replace_limits(request: ApiRequest, limits: dict[str, int]) -> None:
    values = {property_name(name): limits.get(name) for name in OF_A_VHOST}
    await request.do("update", "vhosts", request["vhost"], **values)


@TABLE.route("GET", "/global-parameters", _GLOBAL)
async def _global_parameters(request: ApiRequest) -> Any:
    values = dict(reading.items(request.call, "global_parameters").values())
    values.setdefault(CLUSTER_TAGS, [])
    names = [name for name in sorted(values) if request["name"] in ("", name)]
    return await request.one([{"name": name, "value": values[name]} for name in names])


@TABLE.route("PUT", _GLOBAL)
async def _put_global(request: ApiRequest) -> web.Response:
    request.call.require_tag("change /global_parameters")
    request.require("value")
    return await request.put("global_parameters", request["name"], request.given("value"))


@TABLE.route("GET", "/cluster-name")
async def _cluster_name(request: ApiRequest) -> Row:
    return {"name": global_parameters.parameters_of(request.call).cluster_name()}


@TABLE.route("PUT", "/cluster-name")
async def _rename(request: ApiRequest) -> None:
    request.call.require_tag("change /global_parameters")
    request.require("name")
    await request.put("global_parameters", CLUSTER_NAME, request.given(value="name"))
