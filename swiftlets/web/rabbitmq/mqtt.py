"""`/api/mqtt/sessions` and `/api/mqtt/retained`, which RabbitMQ does not have."""

from typing import Any, Final

from parleymq.stacks.mgmt.engine.changes import Row

from .api_request import ApiRequest, RouteTable, scoped

TABLE: Final = RouteTable()


def _with_vhost(vhost: str, row: Row) -> Row:
    return {"vhost": vhost, **row}


def _add_routes(collection: str) -> None:
    paths = scoped(collection.replace("_", "/"))

    async def get(request: ApiRequest) -> Any:
        if request["name"]:
            row = await request.do("get", collection, request["name"])
            return _with_vhost(request["vhost"], row)
        return request.pages(collection, _with_vhost)

    TABLE.route("GET", *paths)(get)
    TABLE.deletes(paths[-1], collection)


_add_routes("mqtt_sessions")
_add_routes("mqtt_retained")
