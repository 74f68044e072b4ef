"""RabbitMQ's destinations, such as `/queue/orders` and `/exchange/logs/error`."""

import enum
import string
import urllib.parse
from typing import Final

import attrs

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import QUEUE_PREFIX, TOPIC_EXCHANGE, Destination
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import Address, pack_name

ROUTERS_PREFIX: Final = "amq."
"""Only the router gives a queue such a name."""
_UNESCAPED: Final = string.punctuation.replace("/", "").replace("%", "") + " "


class Kind(enum.Enum):
    QUEUE = "/queue/"
    TOPIC = "/topic/"
    EXCHANGE = "/exchange/"
    EXISTING_QUEUE = "/amq/queue/"
    REPLY_QUEUE = "/reply-queue/"
    TEMPORARY_QUEUE = "/temp-queue/"


@attrs.frozen
class StompDestination:
    kind: Kind
    name: str
    key: str = ""
    """The routing key or pattern, at an exchange."""

    def native(self) -> Destination:
        """Only under `/queue/` does an `@` name a router."""
        if self.kind is Kind.QUEUE:
            return Destination.parse(QUEUE_PREFIX + self.name)
        return Destination(self.name, topic=self.kind is Kind.TOPIC)


def parse(text: str) -> StompDestination:
    """As in RabbitMQ, `%2F` is a slash, and no other escape is decoded."""
    kind = _kind_of(text)
    if kind is None:
        kinds = "/queue/NAME, /topic/KEY, /exchange/NAME/KEY or /amq/queue/NAME"
        raise PreconditionFailed(f"the destination {text[:100]!r} is none of {kinds}")
    name, key = text.removeprefix(kind.value), ""
    if kind is Kind.EXCHANGE:
        name, _, key = name.partition("/")
    name, key = name.replace("%2F", "/"), key.replace("%2F", "/")
    if not name:
        raise PreconditionFailed(f"the destination {text[:100]!r} has no name")
    pack_name(name)
    pack_name(key)
    return StompDestination(kind, name, key)


def origin_of(address: Address) -> str:
    """Return the `destination` of a MESSAGE, which tells where it was published."""
    exchange, key = (urllib.parse.quote(x, _UNESCAPED) for x in (address.exchange, address.key))
    if not exchange:
        return Kind.QUEUE.value + key
    if exchange == TOPIC_EXCHANGE:
        return Kind.TOPIC.value + key
    return Kind.EXCHANGE.value + exchange + (f"/{key}" if key else "")


def reply_to_property(header: str) -> str:
    """Return the name to which a client of any protocol can reply, if the header has one."""
    if _kind_of(header) in (None, Kind.EXCHANGE):
        return header
    return replies.spell(parse(header).native())


def reply_to_header(reply_to: str) -> str:
    if _kind_of(reply_to) is not None:
        return reply_to
    destination = replies.read(reply_to)
    if destination.topic:
        kind, name = Kind.TOPIC, destination.name
    elif destination.name.startswith(ROUTERS_PREFIX):
        kind, name = Kind.REPLY_QUEUE, reply_to
    else:
        kind, name = Kind.QUEUE, str(destination).removeprefix(QUEUE_PREFIX)
    return kind.value + name.replace("/", "%2F")


def _kind_of(text: str) -> Kind | None:
    return next((kind for kind in Kind if text.startswith(kind.value)), None)
