"""`/api/policies`, `/api/parameters`, `/api/shovels` and `/api/definitions`."""

from typing import Any, Final

from aiohttp import web

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import ReadOnce, gathered, sliced, stretches
from parleymq.swiftlets.mgmt.entities.shovel.parameters import parameter_of, values_of
from parleymq.swiftlets.web import reading

from .api_request import ApiRequest, Pages, RouteTable, scoped

TABLE: Final = RouteTable()

_POLICY: Final = "/policies/{vhost}/{name}"
_SHOVEL: Final = "/parameters/shovel/{vhost}/{name}"
_OF_A_VHOST: Final = ("policies", "parameters", "queues", "exchanges", "bindings")
_OF_THE_ROUTER: Final = ("users", "vhosts", "permissions", "topic_permissions")

TABLE.deletes(_POLICY, "policies")
TABLE.deletes(_SHOVEL, "shovels")


@TABLE.route("GET", *scoped("policies"))
async def _policies(request: ApiRequest) -> Any:
    return await request.one(request.pages("policies", _policy, (), request["name"]))


def _policy(vhost: str, row: Row) -> Row:
    return {"vhost": vhost, "apply-to": row.pop("apply_to"), **row}


@TABLE.route("PUT", _POLICY)
async def _put_policy(request: ApiRequest) -> web.Response:
    request.require("pattern", "definition")
    given = request.given("pattern", "definition", "priority", apply_to="apply-to")
    return await request.put(
        "policies", request["name"], {"priority": 0, "apply_to": "all"} | given
    )


@TABLE.route("GET", "/parameters", *scoped("parameters/shovel"))
async def _parameters(request: ApiRequest) -> Any:
    found = [
        parameter_of(shovel.definition)
        for call in request.calls()
        for name, shovel in sorted(reading.items(call, "shovels").items())
        if request["name"] in ("", name)
    ]
    return await request.one(found)


@TABLE.route("PUT", _SHOVEL)
async def _put_shovel(request: ApiRequest) -> web.Response:
    if not isinstance(value := request.body.get("value"), dict):
        raise PreconditionFailed("value must be a JSON object")
    return await request.put("shovels", request["name"], values_of(value, request["vhost"]))


@TABLE.route("GET", *scoped("shovels")[:2])
async def _shovels(request: ApiRequest) -> Pages:
    about = {"node": request.node, "type": "dynamic"}
    return request.pages("shovels", lambda vhost, row: row | {"vhost": vhost} | about, ["state"])


@TABLE.route("GET", "/definitions", "/definitions/{vhost}")
async def _export(request: ApiRequest) -> Row:
    document: Row = {"global_parameters": []}
    document |= await request.run("router", "", "export")
    if not request["vhost"]:
        return document
    about = {"metadata": {"default_queue_type": request.call.host.default_queue_type}}
    return about | {
        key: await _of_vhost(request.scheduler, document[key], request["vhost"])
        for key in _OF_A_VHOST
    }


async def _of_vhost(scheduler: Scheduler, items: list[Row], vhost: str) -> list[Row]:
    kept = ReadOnce()
    async for (some,) in sliced(scheduler, stretches(items), 1):
        kept += [item for item in some if item.pop("vhost") == vhost]
    return kept


@TABLE.route("POST", "/definitions", "/definitions/{vhost}")
async def _import(request: ApiRequest) -> None:
    document = request.body
    if request["vhost"]:
        for key in filter(document.get, _OF_THE_ROUTER):
            raise Unsupported(f"{key!r} is not for one vhost; post it to /api/definitions")
        document = {
            key: await _moved(request.scheduler, items, request["vhost"])
            for key, items in document.items()
        }
    await request.run("router", "", "import", document=document)


async def _moved(scheduler: Scheduler, items: Any, vhost: str) -> Any:
    """Put every item in the vhost.

    Anything but a list of objects is left for the import to refuse.
    """
    if not isinstance(items, list):
        return items
    return await gathered(
        scheduler, (i | {"vhost": vhost} if isinstance(i, dict) else i for i in items)
    )
