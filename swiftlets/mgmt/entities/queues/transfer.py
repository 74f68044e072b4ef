"""Publishes and takes single messages, as an AMQP 0-9-1 client would."""

import base64
from typing import Any, Final

from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed, QueueFull
from parleymq.stacks.model.formats.amqp091.property_map import (
    NO_PROPERTIES,
    set_properties,
    unpack_properties,
)
from parleymq.stacks.model.formats.conversion import convert
from parleymq.stacks.model.message import AMQP091, Message, address_of
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import RETURNED, Consumer, Subscription
from parleymq.stacks.model.ports.publishing import REFUSED, ROUTED
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import Command, fixed
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.exchanges.exchange import Exchange
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .acting import as_client
from .plugin_fields import plugin_fields

_MAX_TAKEN: Final = 10_000
_MAX_TAKEN_BYTES: Final = 16 * 2**20
_OUTCOMES: Final = {
    "requeue": "They go back, as redelivered.",
    "acknowledge": "They are removed for good.",
    "reject": "They become dead letters, or are dropped.",
}


def _publish(
    call: Call,
    exchange: Exchange,
    key: str = "",
    body: str = "",
    is_base64: bool = False,
    properties: dict[str, Any] | None = None,
) -> dict[str, bool]:
    properties = dict(properties or {})
    cc_keys = _cc_keys(properties)
    data = _body(call, body, is_base64)
    message = Message(AMQP091, NO_PROPERTIES, data, address_of(exchange.name, key))
    set_properties(message, properties, call.kernel.turn.now_ms())
    with as_client(call) as client:
        target = client.target(exchange.name)
        if properties.get("user_id") is not None:
            client.check_user_id(properties["user_id"])
        if reason := call.kernel.get(StoreSwiftlet).space.reason:
            raise QueueFull(f"publishers are blocked: {reason}")
        outcome = target.publish_also(message, cc_keys) if cc_keys else target.publish(message)
    if outcome == REFUSED:
        raise QueueFull("a queue refused the message, since it is full")
    return {"routed": outcome == ROUTED}


def _cc_keys(properties: dict[str, Any]) -> list[str]:
    """Return the keys in the headers CC and BCC, and remove BCC, which no consumer may see."""
    if not isinstance(headers := properties.get("headers"), dict):
        return []
    copies = [headers.get(name, []) for name in ("CC", "BCC")]
    if not all(isinstance(keys, list) for keys in copies):
        raise PreconditionFailed("the headers CC and BCC must be lists")
    properties["headers"] = {name: value for name, value in headers.items() if name != "BCC"}
    return [key for keys in copies for key in keys if isinstance(key, str)]


def _body(call: Call, text: str, is_base64: bool) -> bytes:
    try:
        data = (
            base64.b64decode("".join(text.split()), validate=True) if is_base64 else text.encode()
        )
    except ValueError:
        raise PreconditionFailed("the body is not base64") from None
    if len(data) > (most := call.kernel.get(NetSwiftlet).settings.max_message_bytes):
        raise LimitExceeded(f"a body of {len(data)} bytes is over the limit of {most}")
    return data


class _CollectingConsumer(Consumer):
    def __init__(self) -> None:
        self.held: list[tuple[Message, Message]] = []
        """This holds each message, which is still to be settled, with a copy that keeps its
        body."""

    def deliver(self, message: Message, subscription: Subscription) -> None:
        copy = message.copy()
        copy.deliveries = message.deliveries
        self.held.append((message, copy))


def _take(call: Call, queue: Queue, count: int = 1, then: str = "requeue") -> list[dict[str, Any]]:
    if not 0 <= count <= _MAX_TAKEN or then not in _OUTCOMES:
        raise PreconditionFailed(
            f"count must be from 0 to {_MAX_TAKEN}, and then one of {', '.join(_OUTCOMES)}"
        )
    consumer, size, returns = _CollectingConsumer(), 0, queue.most_returns
    rows: list[dict[str, Any]] = []
    with as_client(call) as client:
        subscription = client.visit(queue.name, consumer, Consume())
        try:
            while len(rows) < count and size < _MAX_TAKEN_BYTES and subscription.pull():
                copy = consumer.held[-1][1]
                size += len(copy.body) + len(copy.properties)
                rows.append(_row(convert(copy, AMQP091), queue.ready) | plugin_fields(call, copy))
        except BaseException:
            then = "requeue"
            raise
        finally:
            for message, _ in consumer.held:
                if then == "requeue":
                    subscription.release(message, RETURNED)
                elif then == "reject":
                    subscription.reject(message, "rejected")
                else:
                    subscription.ack(message)
            queue.cap_most_returns(returns)
    return rows


def _row(message: Message, left: int) -> dict[str, Any]:
    return {
        "exchange": message.address.exchange,
        "key": message.address.key,
        "redelivered": message.deliveries > 0,
        "left": left,
        "properties": unpack_properties(message.properties),
        "body": message.body,
    }


PUBLISH: Final = Command(
    "publish",
    "Publish one message.",
    _publish,
    (
        fixed("key", str, "The routing key. On amq.default it is a queue's name."),
        fixed("body", str, "Its body.", secret=True),
        fixed("is_base64", bool, "The body is given in base64."),
        fixed("properties", dict, "As in AMQP 0-9-1: delivery_mode, headers...", secret=True),
    ),
)
TAKE: Final = Command(
    "take",
    "Take ready messages as a consumer would, and show them.",
    _take,
    (
        fixed("count", int, "At most this many; 1 by default."),
        fixed("then", str, "requeue (the default), acknowledge or reject.", choices=_OUTCOMES),
    ),
)
