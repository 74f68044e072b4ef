"""`/api/whoami`, `/api/users`, their limits, and both kinds of permission."""

import asyncio
import secrets
from typing import Any, Final

import attrs
from aiohttp import web

from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import NotFound, PreconditionFailed
from parleymq.swiftlets.auth.imported_hash import ImportedHash
from parleymq.swiftlets.auth.users import User
from parleymq.swiftlets.kernel.slices import gathered, ordered
from parleymq.swiftlets.kernel.tenant_limits import OF_A_USER
from parleymq.swiftlets.mgmt.definitions import Item
from parleymq.swiftlets.mgmt.entities.auth.definitions import (
    exported_user,
    permissions_in,
    users_of,
)
from parleymq.swiftlets.mgmt.entities.auth.entities import topic_grant_name
from parleymq.swiftlets.mgmt.limit_properties import limits_in, property_name
from parleymq.swiftlets.mgmt.spelling import field
from parleymq.swiftlets.web import reading

from .api_request import ApiRequest, RouteTable

TABLE: Final = RouteTable()

_GRANT: Final = "/permissions/{vhost}/{user}"
_TOPICS: Final = "/topic-permissions/{vhost}/{user}"
_LIMIT: Final = "/user-limits/{user}/{limit}"
_RIGHTS: Final = ("configure", "write", "read")
_TOPIC_FIELDS: Final = ("exchange", "write", "read")

TABLE.deletes("/users/{name}", "users")


@TABLE.route("GET", "/whoami")
async def _whoami(request: ApiRequest) -> Row:
    user = request.call.user
    return {"name": user.name, "tags": list(user.tags), "is_internal_user": not user.from_directory}


async def _users(request: ApiRequest, name: str = "") -> list[User]:
    users = reading.items(request.call, "users")
    if name:
        return [users_of(request.call).named(name)]
    users = dict(users)
    return [users[each] for each in await ordered(request.scheduler, users)]


@TABLE.route("GET", "/users", "/users/{name}")
async def _list_users(request: ApiRequest) -> Any:
    users = await _users(request, request["name"])
    return await request.one(await gathered(request.scheduler, map(exported_user, users)))


@TABLE.route("GET", "/users/without-permissions")
async def _without_permissions(request: ApiRequest) -> list[Row]:
    users = (user for user in await _users(request) if not user.permissions)
    return await gathered(request.scheduler, map(exported_user, users))


@TABLE.route("PUT", "/users/{name}")
async def _put_user(request: ApiRequest) -> web.Response:
    request.call.require_tag("change /users")
    request.require("tags")
    name, item, password = request["name"], Item(request.body), field(request.body, "password")
    limits = limits_in(item, "limits", OF_A_USER, f"user {name!r}")
    values = request.given("tags") | {property_name(key): most for key, most in limits.items()}
    permissions = permissions_in(item)
    for vhost in permissions:
        if not reading.may_look_into(request.call, vhost):
            raise PreconditionFailed(f"no vhost {vhost!r}")
    if field(request.body, "password_hash") and password:
        raise PreconditionFailed("give password or password_hash, not both")
    if password:
        if not isinstance(password, str):
            raise PreconditionFailed("password must be text")
        values["password"] = (await asyncio.to_thread(Verifier.of, password)).text()
    elif password is not None or "password_hash" in request.body:
        given = request.given("password_hash", "hashing_algorithm")
        values |= {"password_hash": ""} | {key: value for key, value in given.items() if value}
    elif not request.has("users", name):
        raise PreconditionFailed("a new user needs password or password_hash")
    response = await request.put("users", name, values)
    for vhost, permission in permissions.items():
        there = attrs.evolve(request, call=attrs.evolve(request.call, vhost=vhost))
        await there.put("permissions", name, attrs.asdict(permission))
    return response


@TABLE.route("POST", "/users/bulk-delete")
async def _delete_users(request: ApiRequest) -> None:
    request.call.require_tag("change /users")
    names = Item(request.body).take("users", list)
    present = {name: None for name in names if isinstance(name, str) and request.has("users", name)}
    if present:
        users_of(request.call).check_change(present)
    for name in present:
        await request.do("delete", "users", name)


@TABLE.route("GET", "/auth/hash_password/{password}")
async def _hash_password(request: ApiRequest) -> Row:
    request.call.require_tag("hash a password")
    hashed = ImportedHash.of(request["password"], secrets.token_bytes(4))
    return {"ok": hashed.exported()["password_hash"]}


@TABLE.route("GET", "/user-limits", "/user-limits/{user}")
async def _limits(request: ApiRequest) -> list[Row]:
    users = await _users(request, request["user"])
    return [{"user": user.name, "value": dict(user.limits)} for user in users if user.limits]


@TABLE.route("PUT", _LIMIT)
@TABLE.route("DELETE", _LIMIT)
async def _set_limit(request: ApiRequest) -> None:
    if not request.has("users", request["user"]) and request.http.method == "PUT":
        raise PreconditionFailed(f"no user {request['user']!r}")
    await request.set_limit("users", request["user"], OF_A_USER)


async def _grants(request: ApiRequest, collection: str, *fields: str) -> list[Row]:
    """Return the permissions or the topic permissions that the path names."""
    request.call.require_tag(f"look at /{collection}")
    if request["user"]:
        users_of(request.call).named(request["user"])

    def shape(vhost: str, row: Row) -> Row:
        return {"user": row.pop("name"), "vhost": vhost, **row}

    found = [
        row
        async for page in request.pages(collection, shape, fields)
        for row in page
        if request["user"] in ("", row["user"]) and request["exchange"] in ("", row.get("exchange"))
    ]
    if request["user"] and request["vhost"] and not found:
        raise NotFound("Not Found")
    return found


def _require_user(request: ApiRequest) -> None:
    if not request.has("users", request["user"]):
        raise PreconditionFailed("vhost_or_user_not_found")


@TABLE.route("GET", "/permissions", "/vhosts/{vhost}/permissions", "/users/{user}/permissions")
async def _permissions(request: ApiRequest) -> list[Row]:
    return await _grants(request, "permissions", *_RIGHTS)


@TABLE.route("GET", _GRANT)
async def _permission(request: ApiRequest) -> Row:
    row = await request.do("get", "permissions", request["user"])
    return {"user": row.pop("name"), "vhost": request["vhost"], **row}


@TABLE.route("PUT", _GRANT)
async def _grant(request: ApiRequest) -> web.Response:
    request.require(*_RIGHTS)
    _require_user(request)
    return await request.put("permissions", request["user"], request.given(*_RIGHTS))


@TABLE.route("DELETE", _GRANT)
async def _revoke(request: ApiRequest) -> None:
    await request.do("delete", "permissions", request["user"])


@TABLE.route(
    "GET",
    "/topic-permissions",
    _TOPICS,
    f"{_TOPICS}/{{exchange}}",
    "/vhosts/{vhost}/topic-permissions",
    "/users/{user}/topic-permissions",
)
async def _topic_permissions(request: ApiRequest) -> list[Row]:
    return await _grants(request, "topic_permissions", "user", *_TOPIC_FIELDS)


@TABLE.route("PUT", _TOPICS)
async def _grant_topics(request: ApiRequest) -> web.Response:
    _require_user(request)
    request.require(*_TOPIC_FIELDS)
    name = topic_grant_name(request["user"], Item(request.body).take("exchange", str))
    return await request.put("topic_permissions", name, request.given("write", "read"))


@TABLE.route("DELETE", _TOPICS, f"{_TOPICS}/{{exchange}}")
async def _revoke_topics(request: ApiRequest) -> None:
    request.call.require_tag("change /topic_permissions")
    user = users_of(request.call).named(request["user"])
    if not (topics := user.topics(request["vhost"])):
        raise NotFound("Not Found")
    for topic in topics:
        if request["exchange"] in ("", topic.exchange):
            name = topic_grant_name(user.name, topic.exchange)
            await request.do("delete", "topic_permissions", name)
