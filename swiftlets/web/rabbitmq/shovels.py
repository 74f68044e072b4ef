"""`/api/shovels`, which shows how they run. They are defined under `/api/parameters`."""

import datetime
import functools
from typing import Final

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import NotFound
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.entities.shovel.parameters import parameter_of
from parleymq.swiftlets.shovel.shovel import Shovel
from parleymq.swiftlets.web import reading

from .api_request import ApiRequest, Pages, RouteTable, scoped

TABLE: Final = RouteTable()

_ONE: Final = "/shovels/vhost/{vhost}/{name}"
_STATES: Final = {"retrying": "starting", "paused": "terminated"}
"""Strict clients know only RabbitMQ's states."""

TABLE.deletes(_ONE, "shovels")


@TABLE.route("GET", *scoped("shovels")[:2])
async def _shovels(request: ApiRequest) -> Pages:
    return request.entities("shovels", functools.partial(_status, request.node))


def _status(node: str, call: Call, shovel: Shovel) -> Row:
    definition, pump, state = shovel.definition, shovel.pump, shovel.state
    since = datetime.datetime.fromtimestamp(shovel.since_ms // 1000, datetime.UTC)
    left = None if shovel.quota is None else max(0, shovel.quota - pump.moved)
    status = {
        "node": node,
        "timestamp": since.strftime("%Y-%m-%d %H:%M:%S"),
        "name": definition.name,
        "vhost": call.vhost,
        "type": "dynamic",
        "state": _STATES.get(state, state),
        "blocked_status": "blocked" if state == "running" and shovel.problem else "running",
        "forwarded": pump.moved,
        "pending": pump.count(),
        "remaining": "unlimited" if left is None else max(0, left - pump.count()),
        "remaining_unacked": "unlimited" if left is None else left,
    }
    for prefix, end in (("src", shovel.source), ("dest", shovel.destination)):
        status[f"{prefix}_uri"] = end.uri(call.vhost)
        status[f"{prefix}_protocol"] = end.stack.family if end.stack else "amqp091"
        at = end.terminus
        names = {
            "queue": at.queue,
            "address": at.address,
            "exchange": at.exchange,
            "exchange_key": at.key,
        }
        status |= {f"{prefix}_{key}": name for key, name in names.items() if name}
    if reason := "paused" if state == "paused" else shovel.problem:
        status["reason"] = reason
    return status


@TABLE.route("GET", _ONE)
async def _shovel(request: ApiRequest) -> Row:
    if (shovel := reading.items(request.call, "shovels").get(request["name"])) is None:
        raise NotFound("Not Found")
    return parameter_of(shovel.definition)


@TABLE.route("DELETE", f"{_ONE}/restart")
async def _restart(request: ApiRequest) -> None:
    await request.run("shovels", request["name"], "restart")
