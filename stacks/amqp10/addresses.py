"""Parses addresses into nodes. An address is a bare name, or a RabbitMQ path (v1 or v2)."""

import urllib.parse
from collections.abc import Collection
from typing import Final

import attrs

from parleymq.stacks.model.destination import (
    QUEUE_PREFIX,
    TOPIC_EXCHANGE,
    TOPIC_PREFIX,
    Destination,
)
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.ports.remote import Terminus

MANAGEMENT: Final = "/management"
VHOST_PREFIX: Final = "vhost:"
"""This prefix marks a virtual host's name in the hostname field of open."""
TEMPORARY_TOPIC: Final = "temporary-topic"
_TOPIC_CAPABILITIES: Final = frozenset({"topic", TEMPORARY_TOPIC})


@attrs.frozen
class ExistingQueue:
    name: str


@attrs.frozen
class ExchangeKey:
    exchange: str
    key: str | None
    """The routing key. With None, each message's subject is its key."""


Node = Destination | ExistingQueue | ExchangeKey


def parse_address(address: str, capabilities: Collection[str] = ()) -> Node:
    for prefix in (QUEUE_PREFIX, TOPIC_PREFIX):
        # ActiveMQ's clients write `topic://NAME`, and Qpid JMS puts the prefix before any name.
        if address.startswith(prefix + "//"):
            return Destination.parse(prefix + address.removeprefix(prefix + "//"))
        if address.startswith(prefix + "/"):
            return _parse_path(address.removeprefix(prefix))
        if address.startswith(prefix):
            return Destination.parse(address)
    if address.startswith("/"):
        return _parse_path(address)
    is_topic = not _TOPIC_CAPABILITIES.isdisjoint(capabilities)
    return Destination.parse(TOPIC_PREFIX + address if is_topic else address)


def path_of(*segments: str) -> str:
    return "".join("/" + urllib.parse.quote(segment, safe="") for segment in segments)


def address_of_terminus(terminus: Terminus) -> str:
    return path_of("queues", terminus.queue) if terminus.queue else terminus.address


def segments_of(path: str) -> list[str]:
    try:
        return [urllib.parse.unquote(part, errors="strict") for part in path.split("/")[1:]]
    except UnicodeDecodeError:
        raise PreconditionFailed(f"{path!r} is not percent-encoded UTF-8") from None


def _parse_path(path: str) -> Node:
    match segments_of(path):
        case ["queues", name] | ["amq", "queue", name] if name:
            return ExistingQueue(name)
        case ["exchanges", exchange] if exchange:
            return ExchangeKey(exchange, "")
        case ["exchanges" | "exchange", exchange, key]:
            return ExchangeKey(exchange, key)
        case ["exchange", exchange]:
            return ExchangeKey(exchange, None)
        case ["topic", key]:
            return ExchangeKey(TOPIC_EXCHANGE, key)
        case ["queue", name] if name:
            return Destination(name)
        case ["queue"]:
            return ExchangeKey("", None)
    raise PreconditionFailed(
        f"the address {path!r} is not /queues/QUEUE or /exchanges/EXCHANGE/KEY;"
        " within a name, write / as %2F"
    )
