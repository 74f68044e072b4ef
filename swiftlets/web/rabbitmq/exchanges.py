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
from parleymq.swiftlets.mgmt.entities.queues.acting import as_client
from parleymq.swiftlets.web.replies import encode

from .asking import Ask, Pages, Table, scoped

TABLE: Final = Table()

_ONE: Final = "/exchanges/{vhost}/{name}"
_BETWEEN: Final = "/bindings/{vhost}/e/{source}/{kind:[qe]}/{destination}"
_DECLARED: Final = ("type", "durable", "auto_delete", "internal", "arguments")
_quote = functools.partial(urllib.parse.quote, safe="")


def _plain(exchange: str) -> str:
    return "" if exchange == DEFAULT_EXCHANGE_NAME else exchange


@TABLE.route("GET", *scoped("exchanges"))
async def _exchanges(ask: Ask) -> Any:
    return await ask.one(ask.pages("exchanges", _exchange, _DECLARED, ask["name"]))


def _exchange(vhost: str, row: Row) -> Row:
    return row | {"name": _plain(row["name"]), "vhost": vhost}


@TABLE.route("PUT", _ONE)
async def _declare(ask: Ask) -> web.Response:
    ask.refuse("passive")
    values = ask.given(*_DECLARED)
    if not ask.has("exchanges", ask["name"]):
        return await ask.put("exchanges", ask["name"], values)
    values = ask.checked_again("exchanges", values)
    with as_client(ask.call) as client:
        client.declare_exchange(DeclareExchange(name=_plain(ask["name"]), **values))
    return web.Response(status=204)


@TABLE.route("DELETE", _ONE, flags=["if-unused"])
async def _delete(ask: Ask) -> None:
    if ask.flag("if-unused") and (await ask.do("get", "exchanges", ask["name"]))["bindings"]:
        raise PreconditionFailed(f"exchange {ask['name']!r} is in use")
    await ask.do("delete", "exchanges", ask["name"])


@TABLE.route("POST", f"{_ONE}/publish", "/exchanges/{vhost}//publish")
async def _publish(ask: Ask) -> Any:
    ask.require("routing_key", "payload", "payload_encoding", "properties")
    if (encoding := ask.body["payload_encoding"]) not in ("string", "base64"):
        raise PreconditionFailed("payload_encoding must be string or base64")
    values = ask.given("properties", key="routing_key", body="payload")
    name = ask["name"] or DEFAULT_EXCHANGE_NAME
    return await ask.run("exchanges", name, "publish", is_base64=encoding == "base64", **values)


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
async def _all_bindings(ask: Ask) -> Pages:
    return _bindings(ask)


async def _bindings(ask: Ask, queue: str = "", **wanted: str) -> Pages:
    """Each queue's binding to the default exchange is listed too."""
    for pages in (ask.pages("queues", _implied, ["name"], queue), ask.pages("bindings", _binding)):
        async for page in pages:
            yield [row for row in page if wanted.items() <= row.items()]


def _implied(vhost: str, queue: Row) -> Row:
    ends = {"source": "", "destination": queue["name"], "to_exchange": False}
    return _binding(vhost, ends | {"key": queue["name"], "arguments": {}})


@TABLE.route("GET", "/queues/{vhost}/{name}/bindings")
async def _of_queue(ask: Ask) -> Pages:
    await ask.do("get", "queues", name := ask["name"])
    return _bindings(ask, name, destination=name, destination_type="queue")


@TABLE.route("GET", f"{_ONE}/bindings/{{end:source|destination}}")
async def _of_exchange(ask: Ask) -> Pages:
    await ask.do("get", "exchanges", ask["name"])
    if ask["end"] == "source":
        return _bindings(ask, source=_plain(ask["name"]))
    return _bindings(ask, destination=ask["name"], destination_type="exchange")


def _ends(ask: Ask) -> dict[str, Any]:
    to_exchange = ask["kind"] == "e"
    return {"source": ask["source"], "destination": ask["destination"], "to_exchange": to_exchange}


async def _between(ask: Ask) -> dict[str, Row]:
    """By their names in the tree."""
    ends, pages = _ends(ask).items(), ask.pages("bindings", lambda vhost, row: row)
    rows = [row async for page in pages for row in page if ends <= row.items()]
    found = {row["name"]: _binding(ask["vhost"], row) for row in rows}
    keys = (ask["name"], _quote(ask["name"]))
    return {n: b for n, b in found.items() if not ask["name"] or b["properties_key"] in keys}


@TABLE.route("GET", _BETWEEN, f"{_BETWEEN}/{{name}}")
async def _get_between(ask: Ask) -> Any:
    return await ask.one(list((await _between(ask)).values()))


@TABLE.route("POST", _BETWEEN)
async def _bind(ask: Ask) -> web.Response:
    values = {"key": "", "arguments": {}} | ask.given("arguments", key="routing_key") | _ends(ask)
    name = await ask.do("create", "bindings", "", **values)
    key = _binding(ask["vhost"], await ask.do("get", "bindings", name))["properties_key"]
    location = f"{_quote(ask['destination'])}/{_quote(key)}"
    return web.Response(status=201, headers={"Location": location})


@TABLE.route("DELETE", f"{_BETWEEN}/{{name}}")
async def _unbind(ask: Ask) -> None:
    found = await _between(ask)
    # Some clients give the routing key itself, which may read like another binding's key.
    exact = [name for name, row in found.items() if row["properties_key"] == ask["name"]]
    if not found:
        raise NotFound("Not Found")
    await ask.do("delete", "bindings", (exact or list(found))[0])
