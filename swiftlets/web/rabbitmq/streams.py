"""`/api/stream`, as RabbitMQ's stream management plugin has it."""

import functools
from typing import Any, Final

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import NotFound
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.entities.streams.consumers import StreamConsumer
from parleymq.swiftlets.mgmt.entities.streams.streams import sequences_of
from parleymq.swiftlets.web import reading

from .api_request import ApiRequest, Pages, RouteTable
from .connections import connections, peer_of

TABLE: Final = RouteTable()


@TABLE.route("GET", "/stream/connections", "/stream/connections/{vhost}")
async def _connections(request: ApiRequest) -> list[Row]:
    return [row for row in await connections(request) if row["protocol"] == "stream"]


@TABLE.route("GET", "/stream/consumers", "/stream/consumers/{vhost}")
async def _consumers(request: ApiRequest) -> Pages:
    pages = request.entities("stream_consumers", functools.partial(_consumer, request.node))
    return ([row for row in page if row] async for page in pages)


def _consumer(node: str, call: Call, consumer: StreamConsumer) -> Row:
    """Consumers of every protocol are listed. One that is away has an empty row."""
    position, attached = consumer.position, consumer.attached
    if attached is None:
        return {}
    peer = {"name": attached.host, "node": node, "user": attached.client.user}
    return {
        "queue": {"name": position.stream.name, "vhost": call.vhost},
        "connection_details": peer | peer_of(attached.host),
        "active": position.is_active,
        "activity_status": "up" if position.is_active else "waiting",
        "offset": max(0, position.stream.log.synced_end - 1 - attached.subscription.waiting()),
        "offset_lag": position.lag,
        "properties": {"name": position.name} if position.name else {},
    }


@TABLE.route("GET", "/stream/{vhost}/{name}/tracking")
async def _tracking(request: ApiRequest) -> dict[str, Any]:
    if (stream := reading.items(request.call, "streams").get(request["name"])) is None:
        raise NotFound("Not Found")
    writers = {"writers": sequences_of(request.call, stream)}
    offsets = {"offsets": {name: at for name, at in stream.log.offsets.all().items() if at >= 0}}
    kinds = {"offset": offsets, "writer": writers}
    return kinds.get(request.http.query.get("type", ""), offsets | writers)
