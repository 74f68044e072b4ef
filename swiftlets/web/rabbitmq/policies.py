"""`/api/policies` and `/api/operator-policies`."""

from typing import Any, Final

from aiohttp import web

from parleymq.stacks.mgmt.engine.changes import Row

from .api_request import ApiRequest, RouteTable, scoped

TABLE: Final = RouteTable()


def _policy(vhost: str, row: Row) -> Row:
    return {"vhost": vhost, "apply-to": row.pop("apply_to"), **row}


async def put_policy(request: ApiRequest, collection: str) -> web.Response:
    request.require("pattern", "definition")
    given = request.given("pattern", "definition", "priority", apply_to="apply-to")
    values = {"priority": 0} | given | {"apply_to": given.get("apply_to") or "all"}
    return await request.put(collection, request["name"], values)


def _add_routes(collection: str) -> None:
    paths = scoped(collection.replace("_", "-"))

    async def get(request: ApiRequest) -> Any:
        return await request.one(request.pages(collection, _policy, (), request["name"]))

    TABLE.route("GET", *paths)(get)
    TABLE.route("PUT", paths[-1])(lambda request: put_policy(request, collection))
    TABLE.deletes(paths[-1], collection)


_add_routes("policies")
_add_routes("operator_policies")
