"""`/api/whoami`, `/api/vhosts`, `/api/users` and `/api/permissions`."""

import asyncio
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.kit.scram import MECHANISM
from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.auth.users import GUEST
from parleymq.swiftlets.mgmt.definitions import Item
from parleymq.swiftlets.mgmt.entities.auth.definitions import users_of
from parleymq.swiftlets.mgmt.entities.queues.definitions import UNSUPPORTED_OF_A_VHOST
from parleymq.swiftlets.mgmt.slices import sliced
from parleymq.swiftlets.mgmt.spelling import field
from parleymq.swiftlets.web import reading

from .asking import Ask, Table
from .overview import totals
from .rates import depths, message_stats

TABLE: Final = Table()

_GRANT: Final = "/permissions/{vhost}/{name}"
_RIGHTS: Final = ("configure", "write", "read")

TABLE.deletes("/vhosts/{name}", "vhosts")
TABLE.deletes("/users/{name}", "users")
TABLE.deletes(_GRANT, "permissions")


@TABLE.route("GET", "/whoami")
async def _whoami(ask: Ask) -> Row:
    return {"name": ask.call.user.name, "tags": list(ask.call.user.tags), "is_internal_user": True}


@TABLE.route("GET", "/vhosts", "/vhosts/{name}")
async def _vhosts(ask: Ask) -> Any:
    found = []
    async for (call,) in sliced(ask.calls(), 1):
        if ask["name"] in ("", call.vhost):
            figures = await totals(ask, [call])
            about = {"name": call.vhost, "description": "", "tags": [], "tracing": False}
            typed = {"default_queue_type": call.host.default_queue_type}
            about |= typed | {"metadata": {"description": "", "tags": []} | typed}
            about |= {"cluster_state": {ask.node: "running"}}
            found.append(about | depths(*figures) | {"message_stats": message_stats(*figures)})
    return await ask.one(found)


@TABLE.route("PUT", "/vhosts/{name}")
async def _add_vhost(ask: Ask) -> web.Response:
    ask.call.require_tag("change /vhosts")
    about = Item(Item(ask.body).take("metadata", dict, {}))
    for each in (Item(ask.body), about):
        each.refuse(*UNSUPPORTED_OF_A_VHOST)
    # RabbitMQ's own pages use the name without underscores.
    key = "defaultqueuetype" if ask.body.get("defaultqueuetype") else "default_queue_type"
    given = ask.body.get("default_queue_type") or field(ask.body, key)
    kind = given or about.take("default_queue_type", str, "")
    values = {"default_queue_type": kind} if kind else {}
    if not values and ask.has("vhosts", ask["name"]):
        return web.Response(status=204)
    return await ask.put("vhosts", ask["name"], values)


@TABLE.route("GET", "/users", "/users/{name}")
async def _users(ask: Ask) -> Any:
    rows = await reading.rows(ask.call, "users", ["tags"], [ask["name"]] if ask["name"] else None)
    return await ask.one([row | {"hashing_algorithm": MECHANISM, "limits": {}} for row in rows])


@TABLE.route("PUT", "/users/{name}")
async def _put_user(ask: Ask) -> web.Response:
    ask.call.require_tag("change /users")
    ask.require("tags")
    ask.refuse("limits", "permissions")
    name, values, password = ask["name"], ask.given("tags"), field(ask.body, "password")
    exists = ask.has("users", name)
    if field(ask.body, "password_hash") and password:
        raise PreconditionFailed("give password or password_hash, not both")
    if password:
        if not isinstance(password, str):
            raise PreconditionFailed("password must be text")
        values["password"] = (await asyncio.to_thread(Verifier.of, password)).text()
    elif password is not None or "password_hash" in ask.body:
        user = {"name": name, **ask.given("tags", "password_hash", "hashing_algorithm")}
        if name == GUEST or name in users_of(ask.call).configured:
            raise PreconditionFailed(f"user {name!r} is built in, or in the configuration")
        await ask.run("router", "", "import", document={"users": [user]})
        return web.Response(status=204 if exists else 201)
    elif not exists:
        raise PreconditionFailed("a new user needs password or password_hash")
    return await ask.put("users", name, values)


@TABLE.route(
    "GET", "/permissions", _GRANT, "/vhosts/{vhost}/permissions", "/users/{user}/permissions"
)
async def _permissions(ask: Ask) -> Any:
    ask.call.require_tag("look at /permissions")
    if ask["user"]:
        await ask.do("get", "users", ask["user"])
    return await ask.one(ask.pages("permissions", _permission, _RIGHTS, ask["name"] or ask["user"]))


def _permission(vhost: str, row: Row) -> Row:
    return {"user": row.pop("name"), "vhost": vhost, **row}


@TABLE.route("PUT", _GRANT)
async def _grant(ask: Ask) -> web.Response:
    ask.require(*_RIGHTS)
    if not ask.has("users", ask["name"]):
        raise PreconditionFailed("vhost_or_user_not_found")
    return await ask.put("permissions", ask["name"], ask.given(*_RIGHTS))
