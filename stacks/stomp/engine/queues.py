"""Declares the queue that a SEND or a SUBSCRIBE describes in its headers, and subscribes to it."""

import base64
import hashlib
import secrets
from typing import Any, Final

from parleymq.stacks.model.destination import TOPIC_EXCHANGE
from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.message import pack_name
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import Bind, Consume, DeclareQueue
from parleymq.stacks.model.ports.consuming import Consumer, Subscription

from .destinations import Kind, StompDestination, parse
from .frames import Frame

_NUMBERS: Final = (
    *("x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-max-priority"),
    *("x-delivery-limit", "x-stream-max-segment-size-bytes", "x-stream-filter-size-bytes"),
    *("x-delayed-retry-min", "x-delayed-retry-max", "x-deduplication-window"),
)
_TEXTS: Final = (
    *("x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy"),
    *("x-overflow", "x-queue-type", "x-max-age", "x-delayed-retry-type"),
)
_FLAGS: Final = ("x-single-active-consumer", "x-message-groups", "x-message-deduplication")
_QUEUE_HEADERS: Final = frozenset(
    ("durable", "auto-delete", "exclusive", *_NUMBERS, *_TEXTS, *_FLAGS)
)
_SUBSCRIPTION_PREFIX: Final = "stomp-subscription-"


def describes_queue(frame: Frame) -> bool:
    if frame.command == "SUBSCRIBE" and frame.headers.keys() & {"persistent", "x-queue-name"}:
        return True
    return not _QUEUE_HEADERS.isdisjoint(frame.headers)


def declares_own_queue(frame: Frame) -> bool:
    """Return whether a SUBSCRIBE describes a queue that is bound for this subscription."""
    kind = parse(frame.require("destination")).kind
    return kind in (Kind.TOPIC, Kind.EXCHANGE) and describes_queue(frame)


def is_durable(frame: Frame, default: bool) -> bool:
    """`persistent` is an older name for `durable`, except on a SEND, where it is the message's."""
    older = default if frame.command == "SEND" else frame.flag("persistent", default)
    return frame.flag("durable", older)


def declare_shared(client: Client, frame: Frame, destination: StompDestination) -> str:
    native = destination.native()
    if native.router:
        raise PreconditionFailed(f"headers cannot declare {native}, which is on another router")
    return client.declare_queue(_declaration(frame, native.name, True)).name


def subscribe(client: Client, frame: Frame, consumer: Consumer, options: Consume) -> Subscription:
    destination = parse(frame.require("destination"))
    kind = destination.kind
    if kind is Kind.TEMPORARY_QUEUE:
        raise PreconditionFailed("a /temp-queue/ is only for reply-to, which subscribes to it")
    if kind in (Kind.EXISTING_QUEUE, Kind.REPLY_QUEUE):
        queue = destination.name
    elif kind is not Kind.EXCHANGE and not describes_queue(frame):
        return client.consumer(destination.native(), consumer, options)
    elif kind is Kind.QUEUE:
        queue = declare_shared(client, frame, destination)
    elif options.selector:
        # What the selector does not match would stay in the queue for ever.
        raise Unsupported("a selector needs a queue, or a /topic/ without headers for its queue")
    else:
        queue = _declare_bound(client, frame, destination)
    return client.subscribe(queue, consumer, options)


def _declare_bound(client: Client, frame: Frame, destination: StompDestination) -> str:
    is_topic = destination.kind is Kind.TOPIC
    exchange = TOPIC_EXCHANGE if is_topic else destination.name
    key = destination.name if is_topic else destination.key
    client.inspect_exchange(exchange)
    name = frame.headers.get("x-queue-name")
    if not name and is_durable(frame, False):
        name = _durable_name(key if is_topic else f"{exchange}/{key}", frame.require("id"))
    name = name or _SUBSCRIPTION_PREFIX + secrets.token_urlsafe(16)
    if describes_queue(frame):
        client.declare_queue(_declaration(frame, name, False))
    else:
        client.declare_queue(
            DeclareQueue(name=name, durable=False, exclusive=True, auto_delete=True)
        )
    client.bind(Bind(source=exchange, destination=name, key=key))
    return name


def _durable_name(key: str, subscription: str) -> str:
    """Return RabbitMQ's name for the queue, so that a subscription survives a migration.

    It is a hash of the two texts as a tuple in Erlang's external term format.
    """
    texts = (key.encode(), subscription.encode())
    term = b"\x83h\x02" + b"".join(b"k" + len(text).to_bytes(2) + text for text in texts)
    digest = hashlib.md5(term, usedforsecurity=False).digest()
    return _SUBSCRIPTION_PREFIX + base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _declaration(frame: Frame, name: str, is_shared: bool) -> DeclareQueue:
    pack_name(name)
    given = frame.headers
    arguments: dict[str, Any] = {each: given[each] for each in _TEXTS if each in given}
    arguments |= {each: frame.number(each, 0) for each in _NUMBERS if each in given}
    arguments |= {each: frame.flag(each, False) for each in _FLAGS if each in given}
    return DeclareQueue(
        name=name,
        durable=is_durable(frame, is_shared),
        exclusive=frame.flag("exclusive", False),
        auto_delete=frame.flag("auto-delete", not is_shared),
        arguments=arguments,
    )
