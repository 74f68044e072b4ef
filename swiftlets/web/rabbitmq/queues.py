"""`/api/queues`."""

import functools
import operator
import re
from collections.abc import AsyncIterator
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.slices import sliced
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.entities.queues.acting import as_client
from parleymq.swiftlets.queues.queue import UNDELIVERABLE, Queue
from parleymq.swiftlets.queues.rules.policies import bounded
from parleymq.swiftlets.queues.rules.rules import QUORUM, STREAM, UNLIMITED

from .api_request import ApiRequest, Pages, RouteTable, scoped
from .connections import consumers, peer_of
from .figures import OF_A_PROCESS, depths, message_stats, zeros
from .payloads import held_bytes, json_slices
from .rates import FIELDS, ZEROS

TABLE: Final = RouteTable()

_ONE: Final = "/queues/{vhost}/{name}"
_COUNTS: Final = operator.attrgetter(*FIELDS)
_NOT_MEASURED: Final = {
    **zeros("reductions"),
    **dict.fromkeys(("memory", "consumer_capacity", "consumer_utilisation"), 0),
    **{f"message_bytes_{kind}": 0 for kind in ("ram", "persistent", "unacknowledged")},
    **{f"messages_{kind}": 0 for kind in ("ram", "persistent")},
    **dict.fromkeys(("internal", "internal_owner"), False),
}
_OF_A_CLASSIC_QUEUE: Final = dict.fromkeys(
    (
        *("message_bytes_paged_out", "messages_paged_out", "messages_ready_ram"),
        *("messages_unacknowledged_ram", "storage_version"),
    ),
    0,
)
_OF_A_QUORUM_QUEUE: Final = dict.fromkeys(
    (
        *("message_bytes_dlx", "messages_ready_high", "messages_ready_normal"),
        *("messages_ready_returned", "publishers"),
    ),
    0,
)
_OUTCOMES: Final = {
    "ack_requeue_true": "requeue",
    "reject_requeue_true": "requeue",
    "ack_requeue_false": "acknowledge",
    "reject_requeue_false": "reject",
}


@TABLE.route("GET", "/queues/detailed")
async def _detailed(request: ApiRequest) -> Pages:
    return request.entities("queues", functools.partial(_in_detail, request))


@TABLE.route("GET", *scoped("queues"))
async def _queues(request: ApiRequest) -> Any:
    shape = functools.partial(_in_detail if (name := request["name"]) else _queue, request)
    found = await request.one(request.entities("queues", shape, name))
    if isinstance(found, dict):
        pages = await consumers(request) if found["consumers"] else sliced(request.scheduler, [])
        attached = [c async for page in pages for c in page if c["queue"]["name"] == name]
        found |= {"consumer_details": attached, "deliveries": [], "incoming": []}
        if found["exclusive"] and (wire := _owner(request, name)):
            found["owner_pid_details"] = {"name": wire.peer, **peer_of(wire.peer)}
    return found


def _queue(request: ApiRequest, call: Call, queue: Queue) -> Row:
    counts, rates = _COUNTS(queue), request.rates.moving.get((call.vhost, queue.name), ZEROS)
    rules, declared, node = queue.rules, queue.declaration, request.node
    row = {
        "name": queue.name,
        "vhost": call.vhost,
        "node": node,
        "state": "crashed" if queue.damage else "running",
        "type": rules.type.name,
        "durable": queue.durable,
        "auto_delete": declared.auto_delete,
        "exclusive": declared.exclusive,
        "arguments": dict(declared.arguments),
        "consumers": len(queue.consumers.subscriptions),
        "policy": rules.policy,
        "operator_policy": rules.operator_policy,
        "effective_policy_definition": _effective_definition(call, queue),
        "message_bytes": queue.ready_bytes,
        "message_bytes_ready": queue.ready_bytes,
        **depths(counts, rates),
        **_NOT_MEASURED,
    }
    if rules.type.name == QUORUM:
        row |= _OF_A_QUORUM_QUEUE | {"leader": node, "members": [node], "online": [node]}
        row |= {"open_files": {node: 0}, "messages_dlx": queue.held_count(UNDELIVERABLE)}
        row["single_active_consumer_tag"] = _active_tag(queue)
        limit = rules.delivery_limit
        row["delivery_limit"] = "unlimited" if limit == UNLIMITED else limit
    elif rules.type.name == STREAM:
        row |= {"leader": node, "members": [node], "online": [node]}
        row["readers"] = {node: row["consumers"]}
    else:
        row |= _OF_A_CLASSIC_QUEUE
    if any(counts):
        row["message_stats"] = message_stats(counts, rates)
    return row


def _effective_definition(call: Call, queue: Queue) -> dict[str, Any]:
    rules = queue.rules
    if rules.policy is None and rules.operator_policy is None:
        return {}
    host = call.host
    policy = host.policies.get(rules.policy or "")
    values = {} if policy is None else policy.definition_for(queue.name)
    return bounded(values, host.operator_policies.get(rules.operator_policy or ""))


def _in_detail(request: ApiRequest, call: Call, queue: Queue) -> Row:
    row, attached = _queue(request, call, queue) | OF_A_PROCESS, queue.consumers.subscriptions
    if queue.rules.type.name in (QUORUM, STREAM):
        return row
    is_exclusive = bool(attached) and attached[0].options.exclusive
    return row | {
        "exclusive_consumer_tag": attached[0].options.name if is_exclusive else None,
        "single_active_consumer_tag": _active_tag(queue) or None,
        "head_message_timestamp": None,
    }


def _active_tag(queue: Queue) -> str:
    takes_turns = queue.rules.single_active_consumer and queue.consumers.subscriptions
    return queue.consumers.active().options.name if takes_turns else ""


def _owner(request: ApiRequest, name: str) -> Wire | None:
    queue, clients = request.call.host.queue(name), request.call.kernel.get(BrokerSwiftlet).clients
    return next((client.wire for client in clients if client.owns(queue)), None)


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

    async def fetch() -> tuple[int, AsyncIterator[str]]:
        taken = await request.run(
            "queues", request["name"], "take", count=request.body["count"], then=outcome
        )
        slices = sliced(request.scheduler, json_slices(taken, encoding, int(most)), 1)
        return held_bytes(taken), ("".join(some) async for some in slices)

    return await request.large_replies.reply(request.http, fetch)
