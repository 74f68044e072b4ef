"""`/api/connections`, `/api/channels` and `/api/consumers`."""

import functools
from typing import Any, Final

import attrs

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import NotFound
from parleymq.swiftlets.auth.users import ADMINISTRATOR
from parleymq.swiftlets.kernel.slices import gathered
from parleymq.swiftlets.mgmt.call import MANAGEMENT, MONITORING, POLICYMAKER, Call
from parleymq.swiftlets.mgmt.entities.queues.consumers import AttachedConsumer
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from parleymq.swiftlets.web import reading

from .api_request import ApiRequest, Pages, RouteTable, scoped
from .figures import OF_A_PROCESS
from .rates import traffic

TABLE: Final = RouteTable()

_OF_A_USER: Final = "/connections/username/{user}"
_PROTOCOLS: Final = {"amqp091": "AMQP 0-9-1", "amqp10": "AMQP 1-0", "stream": "stream"}
_DOTTED_FAMILIES: Final = ("mqtt", "stomp")
_DEFAULT_REASON: Final = "Closed via management plugin"
_OF_A_CONNECTION: Final = OF_A_PROCESS | dict.fromkeys(("recv_cnt", "send_cnt", "send_pend"), 0)
_ABOUT_TLS: Final = (
    *("ssl_protocol", "ssl_cipher", "ssl_hash", "ssl_key_exchange"),
    *("peer_cert_subject", "peer_cert_issuer", "peer_cert_validity"),
)
_OF_A_CHANNEL: Final = OF_A_PROCESS | dict.fromkeys(
    (
        *("messages_unconfirmed", "messages_uncommitted", "acks_uncommitted"),
        *("pending_raft_commands", "cached_segments"),
    ),
    0,
)


def _with_tag(call: Call, tag: str) -> Call:
    return attrs.evolve(call, user=attrs.evolve(call.user, tags=(tag,)))


async def visible(request: ApiRequest, collection: str) -> list[Row]:
    """Return clients' connections or channels.

    As in RabbitMQ, a user who may not monitor sees only their own.
    """
    call, vhosts = request.call, {call.vhost for call in request.calls()}
    return [
        row
        for row in await reading.rows(_with_tag(call, MONITORING), collection)
        if row["vhost"] in vhosts and (call.has_tag(MONITORING) or row["user"] == call.user.name)
    ]


def peer_of(name: str) -> dict[str, Any]:
    host, _, port = name.partition("#")[0].rpartition(":")
    return {"peer_host": host.strip("[]"), "peer_port": int(port) if port.isdecimal() else 0}


async def _named(request: ApiRequest) -> list[Row]:
    """Return the visible connections of the path's name or user, or all of them."""
    if request["user"] not in ("", request.call.user.name):
        request.call.require_tag("look at another user's connections", MONITORING)
    return [
        row
        for row in await visible(request, "connections")
        if request["name"] in ("", row["name"]) and request["user"] in ("", row["user"])
    ]


@TABLE.route("GET", "/connections", "/connections/{name}", "/vhosts/{vhost}/connections")
async def connections(request: ApiRequest) -> Any:
    rows = await _named(request)
    open_now = reading.items(_with_tag(request.call, MONITORING), "connections")
    found = (
        _connection(request, row, open_now[row["name"]][0])
        for row in rows
        if row["name"] in open_now
    )
    return await request.one(await gathered(request.scheduler, found))


def _connection(request: ApiRequest, row: Row, connection: Connection) -> Row:
    host, port = (connection.addresses()[0] or ("", 0))[:2]
    agreed, name = connection.negotiated, connection.client_properties.get("connection_name")
    usual = {"client_id": id} if (id := connection.client_id) else {"product": row["agent"]}
    return {
        **{key: row[key] for key in ("name", "user", "vhost")},
        **peer_of(row["name"]),
        **_OF_A_CONNECTION,
        **request.rates.figures((connection.peer, traffic(connection))),
        **({"user_provided_name": name} if isinstance(name, str) else {}),
        **{key: agreed[key] for key in ("container_id",) if key in agreed},
        "host": host,
        "port": port,
        "node": request.node,
        "type": "network",
        "state": _state(request, connection),
        "protocol": _protocol(row["stack"]),
        "ssl": row["tls"],
        # RabbitMQ has null for what is missing in a listing, and empty text for one connection.
        **dict.fromkeys(_ABOUT_TLS, "" if request["name"] else None),
        **({"peer_cert_subject": f"CN={cn}"} if (cn := connection.certified_name) else {}),
        "auth_mechanism": agreed.get("mechanism", ""),
        "timeout": -(-agreed.get("heartbeat_ms", 0) // 1000),
        "frame_max": agreed.get("frame_max", 0),
        "channel_max": agreed.get("channel_max", 0),
        "channels": len(connection.endpoint.channels()),
        "client_properties": connection.client_properties or usual,
        "connected_at": connection.opened_at_ms,
        "user_who_performed_action": row["user"],
    }


def _protocol(stack: str) -> str:
    """Return a stack's name as RabbitMQ has it: `mqtt 311` is MQTT 3.1.1, and 500 is 5.0."""
    family, _, version = stack.partition(" ")
    if family in _DOTTED_FAMILIES:
        return f"{family.upper()} {'.'.join(version[:2] + version[2:].strip('0'))}"
    return _PROTOCOLS.get(family, stack.upper())


def _state(request: ApiRequest, connection: Connection) -> str:
    """As in RabbitMQ, one that has not published since the alarm began is only `blocking`."""
    if not request.call.kernel.get(StoreSwiftlet).space.reason:
        return "running"
    return "blocked" if connection.input.parked_bytes else "blocking"


@TABLE.route("GET", _OF_A_USER)
async def _of_user(request: ApiRequest) -> list[Row]:
    return [
        {"node": request.node, **{key: row[key] for key in ("name", "user", "vhost")}}
        for row in await _named(request)
    ]


@TABLE.route("DELETE", "/connections/{name}", _OF_A_USER)
async def _close(request: ApiRequest) -> None:
    """Users who may manage may close their own connections, as in RabbitMQ."""
    reason = request.http.headers.get("X-Reason", "").encode(errors="replace").decode()
    call, rows = request.call, await _named(request)
    owners = {row["user"] for row in rows} | {request["user"]} - {""}
    if owners == {call.user.name} and call.has_tag(MANAGEMENT, POLICYMAKER):
        request = attrs.evolve(request, call=_with_tag(call, ADMINISTRATOR))
    request.call.require_tag("close connections")
    for name in [request["name"]] if request["name"] else [row["name"] for row in rows]:
        try:
            await request.run("connections", name, "close", reason=reason or _DEFAULT_REASON)
        except NotFound:
            if request["name"]:
                raise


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
        row
        for row in found
        if request["connection"] in ("", row["connection_details"]["name"])
        and request["name"] in ("", row["name"])
    ]
    if request["name"] and found:
        rows = [row async for page in await consumers(request) for row in page]
        own = [row for row in rows if row["channel_details"].get("name") == request["name"]]
        found[0] |= {"consumer_details": own, "deliveries": [], "publishes": []}
    return await request.one(found)


def _channel(request: ApiRequest, row: Row) -> Row:
    connection, _, number = row["name"].rpartition("/")
    return _OF_A_CHANNEL | {
        "name": f"{connection} ({number})",
        "number": int(number),
        "connection_details": {"name": connection, **peer_of(connection)},
        "node": request.node,
        "state": "running",
        "user": row["user"],
        "user_who_performed_action": row["user"],
        "vhost": row["vhost"],
        "consumer_count": row["consumers"],
        "messages_unacknowledged": row["unacknowledged"],
        "prefetch_count": row["prefetch"] or 0,
        "transactional": bool(row["transacted"]),
        "confirm": bool(row["confirming"]),
    }


@TABLE.route("GET", *scoped("consumers")[:2])
async def consumers(request: ApiRequest) -> Pages:
    return request.entities("consumers", functools.partial(_consumer, request.node))


def _consumer(node: str, call: Call, consumer: AttachedConsumer) -> Row:
    subscription, wire = consumer.subscription, consumer.client.wire
    options, queue = subscription.options, call.host.queues.get(subscription.queue_name)
    takes_turns = queue is not None and queue.rules.single_active_consumer and subscription.attached
    is_active = not (queue and takes_turns) or queue.consumers.active() is subscription
    timeout_ms = queue.rules.consumer_timeout_ms if queue else 0
    arguments = {"x-priority": options.priority, "x-consumer-timeout": options.timeout_ms}
    channel = (
        {}
        if wire is None
        else {
            "name": f"{wire.peer} ({options.channel})",
            "number": options.channel,
            "connection_name": wire.peer,
            "node": node,
            "user": consumer.client.user,
            **peer_of(wire.peer),
        }
    )
    return {
        "consumer_tag": options.name,
        "queue": {"name": subscription.queue_name, "vhost": call.vhost},
        "channel_details": channel,
        "ack_required": subscription.acknowledged,
        "exclusive": options.exclusive,
        "prefetch_count": subscription.prefetch,
        "active": is_active,
        "activity_status": ("single_active" if is_active else "waiting") if takes_turns else "up",
        "arguments": {name: value for name, value in arguments.items() if value},
        "consumer_timeout": timeout_ms if options.timeout_ms is None else options.timeout_ms,
    }
