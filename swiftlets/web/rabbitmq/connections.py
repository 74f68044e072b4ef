"""`/api/connections`, `/api/channels` and `/api/consumers`."""

import datetime
import functools
from collections import Counter
from typing import Any, Final

import attrs

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.swiftlets.kernel.slices import gathered
from parleymq.swiftlets.mgmt.call import MONITORING
from parleymq.swiftlets.web import reading

from .api_request import ApiRequest, Pages, RouteTable, scoped

TABLE: Final = RouteTable()

_PROTOCOLS: Final = {"amqp091": "AMQP 0-9-1", "amqp10": "AMQP 1-0"}


async def visible(request: ApiRequest, collection: str) -> list[Row]:
    """Return clients' connections or channels.

    As in RabbitMQ, a user who may not monitor sees only their own.
    """
    call, vhosts = request.call, {call.vhost for call in request.calls()}
    as_monitor = attrs.evolve(call, user=attrs.evolve(call.user, tags=(MONITORING,)))
    return [
        row
        for row in await reading.rows(as_monitor, collection)
        if row["vhost"] in vhosts and (call.has_tag(MONITORING) or row["user"] == call.user.name)
    ]


def _peer(name: str) -> dict[str, Any]:
    host, _, port = name.partition("#")[0].rpartition(":")
    return {"peer_host": host.strip("[]"), "peer_port": int(port) if port.isdecimal() else None}


@TABLE.route("GET", "/connections", "/connections/{name}", "/vhosts/{vhost}/connections")
async def _connections(request: ApiRequest) -> Any:
    channels = Counter(row["name"].rpartition("/")[0] for row in await visible(request, "channels"))
    found = (
        {
            **{key: row[key] for key in ("name", "user", "vhost")},
            **_peer(row["name"]),
            "node": request.node,
            "type": "network",
            "state": "running",
            "protocol": _PROTOCOLS.get(row["stack"].partition(" ")[0], row["stack"].upper()),
            "ssl": row["tls"],
            "channels": channels[row["name"]],
            "client_properties": {"product": row["agent"]},
            "connected_at": 1000 * int(datetime.datetime.fromisoformat(row["opened"]).timestamp()),
            "recv_oct": row["received_bytes"],
            "send_oct": row["sent_bytes"],
        }
        for row in await visible(request, "connections")
        if request["name"] in ("", row["name"])
    )
    return await request.one(await gathered(request.scheduler, found))


@TABLE.route("DELETE", "/connections/{name}")
async def _close(request: ApiRequest) -> None:
    reason = request.http.headers.get("X-Reason", "").encode(errors="replace").decode()
    await request.run("connections", request["name"], "close", reason=reason)


@TABLE.route(
    "GET",
    "/channels",
    "/channels/{name}",
    "/vhosts/{vhost}/channels",
    "/connections/{connection}/channels",
)
async def _channels(request: ApiRequest) -> Any:
    found = await gathered(
        request.scheduler, (_channel(request, row) for row in await visible(request, "channels"))
    )
    found = [
        row for row in found if request["connection"] in ("", row["connection_details"]["name"])
    ]
    return await request.one([row for row in found if request["name"] in ("", row["name"])])


def _channel(request: ApiRequest, row: Row) -> Row:
    connection, _, number = row["name"].rpartition("/")
    return {
        "name": f"{connection} ({number})",
        "number": int(number),
        "connection_details": {"name": connection, **_peer(connection)},
        "node": request.node,
        "state": "running",
        "user": row["user"],
        "vhost": row["vhost"],
        "consumer_count": row["consumers"],
        "messages_unacknowledged": row["unacknowledged"],
        "prefetch_count": row["prefetch"],
        "transactional": row["transacted"],
        "confirm": row["confirming"],
    }


@TABLE.route("GET", *scoped("consumers")[:2])
async def consumers(request: ApiRequest) -> Pages:
    properties = ("queue", "host", "user", "tag", "prefetch", "acknowledges", "exclusive")
    return request.pages("consumers", functools.partial(_consumer, request), properties)


def _consumer(request: ApiRequest, vhost: str, row: Row) -> Row:
    return {
        "consumer_tag": row["tag"],
        "queue": {"name": row["queue"], "vhost": vhost},
        "channel_details": {
            "connection_name": row["host"],
            "node": request.node,
            "user": row["user"],
            **_peer(row["host"]),
        },
        "ack_required": row["acknowledges"],
        "exclusive": row["exclusive"],
        "prefetch_count": row["prefetch"],
    }
