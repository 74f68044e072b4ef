"""`/api/exchanges` and `/api/bindings`."""

import functools
import urllib.parse
import zlib
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import NotFound, PreconditionFailed
from parleymq.stacks.model.ports.commands import DeclareExchange
from parleymq.swiftlets.broker.names import DEFAULT_EXCHANGE_NAME
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.entities.queues.acting import as_client
from parleymq.swiftlets.queues.exchanges.exchange import Exchange
from parleymq.swiftlets.queues.rules.policies import exchange_policy
from parleymq.swiftlets.web.replies import encode

from .api_request import ApiRequest, Pages, RouteTable, scoped

TABLE: Final = RouteTable()

_ONE: Final = "/exchanges/{vhost}/{name}"
_BETWEEN: Final = "/bindings/{vhost}/e/{source}/{kind:[qe]}/{destination}"
_DECLARED: Final = ("type", "durable", "auto_delete", "internal", "arguments")
_quote = functools.partial(urllib.parse.quote, safe="")


def _plain(exchange: str) -> str:
    return "" if exchange == DEFAULT_EXCHANGE_NAME else exchange


@TABLE.route("GET", *scoped("exchanges"))
async def _exchanges(request: ApiRequest) -> Any:
    found = await request.one(request.entities("exchanges", _exchange, request["name"]))
    return found | {"incoming": [], "outgoing": []} if isinstance(found, dict) else found


def _exchange(call: Call, exchange: Exchange) -> Row:
    row = {"name": exchange.name, "vhost": call.vhost, "user_who_performed_action": ""}
    policy = exchange_policy(call.host.policies.values(), exchange.name)
    declared = {key: getattr(exchange.declaration, key) for key in _DECLARED}
    return row | declared | ({} if policy is None else {"policy": policy.name})


@TABLE.route("PUT", _ONE)
async def _declare(request: ApiRequest) -> web.Response:
    request.refuse("passive")
    values = request.given(*_DECLARED)
    if not request.has("exchanges", request["name"]):
        return await request.put("exchanges", request["name"], values)
    values = request.checked_redeclaration("exchanges", values)
    with as_client(request.call) as client:
        client.declare_exchange(DeclareExchange(name=_plain(request["name"]), **values))
    return web.Response(status=204)


@TABLE.route("DELETE", _ONE, flags=["if-unused"])
async def _delete(request: ApiRequest) -> None:
    if (
        request.flag("if-unused")
        and (await request.do("get", "exchanges", request["name"]))["bindings"]
    ):
        raise PreconditionFailed(f"exchange {request['name']!r} is in use")
    await request.do("delete", "exchanges", request["name"])


@TABLE.route("POST", f"{_ONE}/publish", "/exchanges/{vhost}//publish")
async def _publish(request: ApiRequest) -> Any:
    request.require("routing_key", "payload", "payload_encoding", "properties")
    if (encoding := request.body["payload_encoding"]) not in ("string", "base64"):
        raise PreconditionFailed("payload_encoding must be string or base64")
    values = request.given("properties", key="routing_key", body="payload")
    name = request["name"] or DEFAULT_EXCHANGE_NAME
    return await request.run("exchanges", name, "publish", is_base64=encoding == "base64", **values)


def _binding(vhost: str, row: Row) -> Row:
    key = _quote(row["key"]).replace("~", "%7E")
    if row["arguments"]:
        key += f"~{zlib.crc32(encode(dict(sorted(row['arguments'].items()))).encode()):08x}"
    return {
        "source": row["source"],
        "vhost": vhost,
        "destination": row["destination"],
        "destination_type": "exchange" if row["to_exchange"] else "queue",
        "routing_key": row["key"],
        "arguments": row["arguments"],
        "properties_key": key or "~",
    }


@TABLE.route("GET", *scoped("bindings")[:2])
async def _all_bindings(request: ApiRequest) -> Pages:
    return _bindings(request)


async def _bindings(request: ApiRequest, queue: str = "", **wanted: str) -> Pages:
    """Each queue's binding to the default exchange is listed too."""
    for pages in (
        request.pages("queues", _implied, ["name"], queue),
        request.pages("bindings", _binding),
    ):
        async for page in pages:
            yield [row for row in page if wanted.items() <= row.items()]


def _implied(vhost: str, queue: Row) -> Row:
    ends = {"source": "", "destination": queue["name"], "to_exchange": False}
    return _binding(vhost, ends | {"key": queue["name"], "arguments": {}})


@TABLE.route("GET", "/queues/{vhost}/{name}/bindings")
async def _of_queue(request: ApiRequest) -> Pages:
    await request.do("get", "queues", name := request["name"])
    return _bindings(request, name, destination=name, destination_type="queue")


@TABLE.route("GET", f"{_ONE}/bindings/{{end:source|destination}}")
async def _of_exchange(request: ApiRequest) -> Pages:
    await request.do("get", "exchanges", request["name"])
    if request["end"] == "source":
        return _bindings(request, source=_plain(request["name"]))
    return _bindings(request, destination=request["name"], destination_type="exchange")


def _ends(request: ApiRequest) -> dict[str, Any]:
    to_exchange = request["kind"] == "e"
    return {
        "source": request["source"],
        "destination": request["destination"],
        "to_exchange": to_exchange,
    }


async def _between(request: ApiRequest) -> dict[str, Row]:
    """Return the bindings between the path's source and destination, by their names in the tree."""
    ends, pages = _ends(request).items(), request.pages("bindings", lambda vhost, row: row)
    rows = [row async for page in pages for row in page if ends <= row.items()]
    found = {row["name"]: _binding(request["vhost"], row) for row in rows}
    keys = (request["name"], _quote(request["name"]))
    return {n: b for n, b in found.items() if not request["name"] or b["properties_key"] in keys}


@TABLE.route("GET", _BETWEEN, f"{_BETWEEN}/{{name}}")
async def _get_between(request: ApiRequest) -> Any:
    return await request.one(list((await _between(request)).values()))


@TABLE.route("POST", _BETWEEN)
async def _bind(request: ApiRequest) -> web.Response:
    values = (
        {"key": "", "arguments": {}}
        | request.given("arguments", key="routing_key")
        | _ends(request)
    )
    name = await request.do("create", "bindings", "", **values)
    key = _binding(request["vhost"], await request.do("get", "bindings", name))["properties_key"]
    location = f"{_quote(request['destination'])}/{_quote(key)}"
    return web.Response(status=201, headers={"Location": location})


@TABLE.route("DELETE", f"{_BETWEEN}/{{name}}")
async def _unbind(request: ApiRequest) -> None:
    found = await _between(request)
    # Some clients give the routing key itself, which may read like another binding's key.
    exact = [name for name, row in found.items() if row["properties_key"] == request["name"]]
    if not found:
        raise NotFound("Not Found")
    await request.do("delete", "bindings", (exact or list(found))[0])
