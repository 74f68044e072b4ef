"""An `ApiRequest` is one request with its user, and a `RouteTable` lists the handlers."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any

import attrs
from aiohttp import web

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.stacks.model.errors import AccessRefused, NotFound, PreconditionFailed
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import ordered, sliced
from parleymq.swiftlets.kernel.tenant_limits import check_limits
from parleymq.swiftlets.mgmt.call import MANAGEMENT, Call
from parleymq.swiftlets.mgmt.definitions import Item
from parleymq.swiftlets.mgmt.limit_properties import property_name
from parleymq.swiftlets.mgmt.spelling import field
from parleymq.swiftlets.mgmt.values import checked
from parleymq.swiftlets.web import reading
from parleymq.swiftlets.web.large_replies import LargeReplies
from parleymq.swiftlets.web.replies import Refusal

from .rates import Rates

Pages = AsyncIterator[list[Row]]


@attrs.frozen
class ApiRequest:
    http: web.Request
    call: Call
    body: dict[str, Any]
    rates: Rates
    large_replies: LargeReplies

    def __getitem__(self, part: str) -> str:
        """Return a named part of the URL's path, or empty text if this route has none."""
        return self.http.match_info.get(part, "")

    @property
    def scheduler(self) -> Scheduler:
        return self.call.kernel.scheduler

    @property
    def node(self) -> str:
        return self.call.kernel.settings.name

    def flag(self, name: str) -> bool:
        return any(value.lower() == "true" for value in self.http.query.getall(name, ()))

    def check_query(self, flags: Sequence[str]) -> None:
        """Refuse unknown query parameters, so that no change ignores a condition that it was
        given."""
        for name, value in self.http.query.items():
            if name == "columns" or value.lower() == "false":
                continue
            if name not in flags:
                known = ", ".join(flags) or "none"
                raise Refusal(400, f"this request takes no parameter {name!r}; it takes {known}")
            if value.lower() != "true":
                raise Refusal(400, f"{name} must be true or false")

    def calls(self) -> list[Call]:
        """Return a call for the vhost in the path, or else for each that the user may see."""
        return reading.in_each_vhost(self.call, self["vhost"])

    def check_node(self) -> None:
        if self["node"] not in ("", self.node):
            raise NotFound(f"no node {self['node']!r}")

    def check_vhost(self) -> None:
        if not reading.may_look_into(self.call, self["vhost"]):
            if self.call.has_tag("monitoring"):
                if self.http.method == "PUT" and self["user"]:
                    raise PreconditionFailed("vhost_or_user_not_found")
                raise NotFound(f"no vhost {self['vhost']!r}")
            user = self.call.user.name
            raise AccessRefused(f"access to vhost {self['vhost']!r} refused for user {user!r}")

    def given(self, *names: str, **renamed: str) -> dict[str, Any]:
        """Return those of the fields that the body has. Some clients send `[]` for an empty map."""
        keys = {name: name for name in names} | renamed
        found = {name: field(self.body, key) for name, key in keys.items()}
        maps = ("arguments", "properties", "definition")
        return {n: {} if n in maps and v == [] else v for n, v in found.items() if v is not None}

    def refuse(self, *names: str) -> None:
        Item(self.body).refuse(*names)

    def require(self, *names: str) -> None:
        for name in names:
            if self.body.get(name) is None:
                raise Refusal(400, f"the request needs the field {name!r}")

    async def pages(
        self,
        collection: str,
        shape: Callable[[str, Row], Row],
        properties: Sequence[str] = (),
        name: str = "",
    ) -> Pages:
        """Yield pages of `shape(vhost, row)` for every entity, or only for the one named."""
        tree = reading.tree_of(self.call.kernel)
        async for calls in sliced(self.scheduler, self.calls(), 1):
            async for page in tree.pages(calls[0], Path(collection, name), properties):
                yield [shape(calls[0].vhost, row) for row in page]

    async def entities(
        self, collection: str, shape: Callable[[Call, Any], Row], name: str = ""
    ) -> Pages:
        """Like `pages`, but `shape` is given the entity itself, and so can read all of it."""
        async for (call,) in sliced(self.scheduler, self.calls(), 1):
            found = reading.items(call, collection)
            found = {name: found[name]} if name in found else {} if name else dict(found)
            async for names in sliced(self.scheduler, await ordered(self.scheduler, found)):
                yield [shape(call, found[each]) for each in names]

    def has(self, collection: str, name: str) -> bool:
        return name in reading.items(self.call, collection)

    async def do(self, operation: str, collection: str, name: str, /, **values: Any) -> Any:
        return await reading.request(self.call, operation, Path(collection, name), values)

    async def run(self, collection: str, name: str, command: str, /, **values: Any) -> Any:
        return await self.do("run", collection, name, command=command, values=values)

    async def put(self, collection: str, name: str, values: Mapping[str, Any]) -> web.Response:
        exists = self.has(collection, name)
        await self.do("update" if exists else "create", collection, name, **values)
        return web.Response(status=204 if exists else 201)

    async def set_limit(self, collection: str, name: str, known: Sequence[str]) -> None:
        """Set the limit that the path names to the body's value, or with DELETE remove it."""
        self.call.require_tag(f"change /{collection}")
        limit, is_put = self["limit"], self.http.method == "PUT"
        value = self.body.get("value") if is_put else None
        check_limits({limit: value if is_put else 0}, known, repr(name))
        await self.do("update", collection, name, **{property_name(limit): value})

    def checked_redeclaration(self, collection: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """Check the rights and values for declaring an existing entity again, and return the
        values."""
        declared = reading.tree_of(self.call.kernel).collections[collection]
        self.call.require_tag(f"change /{collection}", *declared.delegates)
        return checked(declared.properties, values, f"/{collection}")

    async def one(self, found: list[Row] | Pages) -> Row | list[Row] | Pages:
        """Return the entity that the path names, or all of them if it names none."""
        if not self["name"]:
            return found
        rows = found if isinstance(found, list) else [row async for page in found for row in page]
        if not rows:
            raise NotFound("Not Found")
        return rows[0]


Handler = Callable[[ApiRequest], Awaitable[Any]]
"""A handler returns a response, pages, a value for JSON, or None for 204."""


@attrs.define
class RouteTable:
    entries: list[tuple[str, str, Handler]] = attrs.field(factory=list)
    flags: dict[Handler, Sequence[str]] = attrs.field(factory=dict)
    """These are the query parameters that each handler of a change accepts."""

    def route(
        self, method: str, *paths: str, flags: Sequence[str] = ()
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.flags[handler] = flags
            self.entries += [(method, path, handler) for path in paths]
            return handler

        return add

    def answers(self, method: str, *paths: str, value: Any = None, tag: str = MANAGEMENT) -> None:
        """Add routes whose answer never changes, since there is nothing here for them to do."""

        async def answer(request: ApiRequest) -> Any:
            if tag != MANAGEMENT:
                request.call.require_tag("ask for this", tag)
            return value

        self.route(method, *paths)(answer)

    def deletes(self, path: str, collection: str) -> None:
        self.entries.append(
            ("DELETE", path, lambda request: request.do("delete", collection, request["name"]))
        )


def scoped(kind: str) -> tuple[str, str, str]:
    """Return the paths for all entities of a kind, for those in one vhost, and for a single one."""
    return f"/{kind}", f"/{kind}/{{vhost}}", f"/{kind}/{{vhost}}/{{name}}"
