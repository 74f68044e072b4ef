"""`/api/queues`."""

import base64
import functools
import operator
import re
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.value_forms import text_or_bytes
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.swiftlets.kernel.slices import gathered, sliced
from parleymq.swiftlets.mgmt.entities.queues.acting import as_client
from parleymq.swiftlets.web.replies import long_reply

from .api_request import ApiRequest, RouteTable, scoped
from .connections import consumers
from .rates import ZEROS, depths, message_stats

TABLE: Final = RouteTable()

_ONE: Final = "/queues/{vhost}/{name}"
_COUNTED: Final = (
    "ready",
    "unacknowledged",
    "published",
    "delivered",
    "acknowledged",
    "redelivered",
)
_COUNTS: Final = operator.itemgetter(*_COUNTED)
_COPIED: Final = ("durable", "auto_delete", "exclusive", "arguments", "consumers", "policy")
_OUTCOMES: Final = {
    "ack_requeue_true": "requeue",
    "reject_requeue_true": "requeue",
    "ack_requeue_false": "acknowledge",
    "reject_requeue_false": "reject",
}


@TABLE.route("GET", *scoped("queues"))
async def _queues(request: ApiRequest) -> Any:
    name, properties = request["name"], (*_COUNTED, *_COPIED, "ready_bytes")
    found = await request.one(
        request.pages("queues", functools.partial(_queue, request), properties, name)
    )
    if isinstance(found, dict):
        pages = await consumers(request) if found["consumers"] else sliced(request.scheduler, [])
        attached = [c async for page in pages for c in page if c["queue"]["name"] == name]
        found["consumer_details"] = attached
    return found


def _queue(request: ApiRequest, vhost: str, row: Row) -> Row:
    counts, rates = _COUNTS(row), request.rates.moving.get((vhost, row["name"]), ZEROS)
    queue = {
        "name": row["name"],
        "vhost": vhost,
        "node": request.node,
        "state": "running",
        "type": row["arguments"].get("x-queue-type", "classic"),
        "message_bytes_ready": row["ready_bytes"],
        **{key: row[key] for key in _COPIED},
        **depths(counts, rates),
    }
    if any(counts):
        queue["message_stats"] = message_stats(counts, rates)
    return queue


@TABLE.route("PUT", _ONE)
async def _declare(request: ApiRequest) -> web.Response:
    request.refuse("exclusive", "passive")
    values = {"durable": True} | request.given("durable", "auto_delete", "arguments")
    # Some clients send an empty type where their user named none.
    for kind in filter(None, request.given("type", "queue_type").values()):
        arguments = request.checked_redeclaration("queues", values).get("arguments", {})
        if arguments.get("x-queue-type", kind) != kind:
            raise PreconditionFailed("the queue's type and its x-queue-type differ")
        values["arguments"] = arguments | {"x-queue-type": kind}
    if not request.has("queues", request["name"]):
        return await request.put("queues", request["name"], values | {"jms_defaults": False})
    values = request.checked_redeclaration("queues", values)
    with as_client(request.call) as client:
        # For one that exists, this only checks that the declarations agree.
        client.declare_queue(DeclareQueue(name=request["name"], **values))
    return web.Response(status=204)


@TABLE.route("DELETE", _ONE, flags=["if-empty", "if-unused"])
async def _delete(request: ApiRequest) -> None:
    queue = await request.do("get", "queues", request["name"])
    if request.flag("if-empty") and (queue["ready"] or queue["unacknowledged"] or queue["delayed"]):
        raise PreconditionFailed(f"queue {request['name']!r} is not empty")
    if request.flag("if-unused") and queue["consumers"]:
        raise PreconditionFailed(f"queue {request['name']!r} is in use")
    await request.do("delete", "queues", request["name"])


@TABLE.route("DELETE", f"{_ONE}/contents")
async def _purge(request: ApiRequest) -> None:
    await request.run("queues", request["name"], "purge")


@TABLE.route("POST", f"{_ONE}/get")
async def _get(request: ApiRequest) -> web.Response:
    request.require("count", "ackmode", "encoding")
    outcome, encoding = _OUTCOMES.get(str(request.body["ackmode"])), request.body["encoding"]
    most = str(request.given("truncate").get("truncate", 2**40))
    if (
        outcome is None
        or encoding not in ("auto", "base64")
        or not re.fullmatch("[0-9]{1,15}", most)
    ):
        raise PreconditionFailed(
            f"ackmode must be one of {', '.join(_OUTCOMES)}, encoding auto or base64,"
            " and truncate a number"
        )
    taken = await request.run(
        "queues", request["name"], "take", count=request.body["count"], then=outcome
    )
    return await long_reply(
        request.scheduler,
        await gathered(request.scheduler, (_message(row, encoding, int(most)) for row in taken)),
    )


def _message(row: Row, encoding: str, most_bytes: int) -> Row:
    body = row["body"][:most_bytes]
    payload = text_or_bytes(body) if encoding == "auto" else body
    return {
        "payload_bytes": len(row["body"]),
        "redelivered": row["redelivered"],
        "exchange": row["exchange"],
        "routing_key": row["key"],
        "message_count": row["left"],
        "properties": row["properties"],
        "payload": payload if isinstance(payload, str) else base64.b64encode(body).decode(),
        "payload_encoding": "string" if isinstance(payload, str) else "base64",
    }
