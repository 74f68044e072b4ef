"""`/api/whoami`, `/api/vhosts`, `/api/users` and `/api/permissions`."""

import asyncio
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.kit.scram import MECHANISM
from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.auth.users import GUEST
from parleymq.swiftlets.kernel.slices import sliced
from parleymq.swiftlets.mgmt.definitions import Item
from parleymq.swiftlets.mgmt.entities.auth.definitions import users_of
from parleymq.swiftlets.mgmt.entities.queues.definitions import UNSUPPORTED_OF_A_VHOST
from parleymq.swiftlets.mgmt.spelling import field
from parleymq.swiftlets.web import reading

from .api_request import ApiRequest, RouteTable
from .overview import totals
from .rates import depths, message_stats

TABLE: Final = RouteTable()

_GRANT: Final = "/permissions/{vhost}/{name}"
_RIGHTS: Final = ("configure", "write", "read")

TABLE.deletes("/vhosts/{name}", "vhosts")
TABLE.deletes("/users/{name}", "users")
TABLE.deletes(_GRANT, "permissions")


@TABLE.route("GET", "/whoami")
async def _whoami(request: ApiRequest) -> Row:
    return {
        "name": request.call.user.name,
        "tags": list(request.call.user.tags),
        "is_internal_user": True,
    }


@TABLE.route("GET", "/vhosts", "/vhosts/{name}")
async def _vhosts(request: ApiRequest) -> Any:
    found = []
    async for (call,) in sliced(request.scheduler, request.calls(), 1):
        if request["name"] in ("", call.vhost):
            metrics = await totals(request, [call])
            about = {"name": call.vhost, "description": "", "tags": [], "tracing": False}
            typed = {"default_queue_type": call.host.default_queue_type}
            about |= typed | {"metadata": {"description": "", "tags": []} | typed}
            about |= {"cluster_state": {request.node: "running"}}
            found.append(about | depths(*metrics) | {"message_stats": message_stats(*metrics)})
    return await request.one(found)


@TABLE.route("PUT", "/vhosts/{name}")
async def _add_vhost(request: ApiRequest) -> web.Response:
    request.call.require_tag("change /vhosts")
    about = Item(Item(request.body).take("metadata", dict, {}))
    for each in (Item(request.body), about):
        each.refuse(*UNSUPPORTED_OF_A_VHOST)
    # RabbitMQ's own pages use the name without underscores.
    key = "defaultqueuetype" if request.body.get("defaultqueuetype") else "default_queue_type"
    given = request.body.get("default_queue_type") or field(request.body, key)
    kind = given or about.take("default_queue_type", str, "")
    values = {"default_queue_type": kind} if kind else {}
    if not values and request.has("vhosts", request["name"]):
        return web.Response(status=204)
    return await request.put("vhosts", request["name"], values)


@TABLE.route("GET", "/users", "/users/{name}")
async def _users(request: ApiRequest) -> Any:
    rows = await reading.rows(
        request.call, "users", ["tags"], [request["name"]] if request["name"] else None
    )
    return await request.one([row | {"hashing_algorithm": MECHANISM, "limits": {}} for row in rows])


@TABLE.route("PUT", "/users/{name}")
async def _put_user(request: ApiRequest) -> web.Response:
    request.call.require_tag("change /users")
    request.require("tags")
    request.refuse("limits", "permissions")
    name, values, password = request["name"], request.given("tags"), field(request.body, "password")
    exists = request.has("users", name)
    if field(request.body, "password_hash") and password:
        raise PreconditionFailed("give password or password_hash, not both")
    if password:
        if not isinstance(password, str):
            raise PreconditionFailed("password must be text")
        values["password"] = (await asyncio.to_thread(Verifier.of, password)).text()
    elif password is not None or "password_hash" in request.body:
        user = {"name": name, **request.given("tags", "password_hash", "hashing_algorithm")}
        if name == GUEST or name in users_of(request.call).configured:
            raise PreconditionFailed(f"user {name!r} is built in, or in the configuration")
        await request.run("router", "", "import", document={"users": [user]})
        return web.Response(status=204 if exists else 201)
    elif not exists:
        raise PreconditionFailed("a new user needs password or password_hash")
    return await request.put("users", name, values)


@TABLE.route(
    "GET", "/permissions", _GRANT, "/vhosts/{vhost}/permissions", "/users/{user}/permissions"
)
async def _permissions(request: ApiRequest) -> Any:
    request.call.require_tag("look at /permissions")
    if request["user"]:
        await request.do("get", "users", request["user"])
    return await request.one(
        request.pages("permissions", _permission, _RIGHTS, request["name"] or request["user"])
    )


def _permission(vhost: str, row: Row) -> Row:
    return {"user": row.pop("name"), "vhost": vhost, **row}


@TABLE.route("PUT", _GRANT)
async def _grant(request: ApiRequest) -> web.Response:
    request.require(*_RIGHTS)
    if not request.has("users", request["name"]):
        raise PreconditionFailed("vhost_or_user_not_found")
    return await request.put("permissions", request["name"], request.given(*_RIGHTS))
