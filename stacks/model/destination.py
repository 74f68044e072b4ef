"""Native addresses: `orders`, `orders@router2`, `topic:prices.eu` and `stream:events?from=1h`."""

import re
from typing import Final, Self

import attrs

from .errors import PreconditionFailed
from .message import Address, address_of

TOPIC_EXCHANGE: Final = "amq.topic"
TOPIC_PREFIX: Final = "topic:"
QUEUE_PREFIX: Final = "queue:"
STREAM_PREFIX: Final = "stream:"


@attrs.frozen
class Destination:
    """A queue, a topic or a stream. `router` is empty unless a queue is on a named router."""

    name: str
    topic: bool = False
    router: str = ""
    stream: bool = False
    query: str = ""
    """What follows the last `?` in a stream's address, which says how to read it."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse an address. `@@` is a literal `@`, and `queue:` escapes a name like `topic:x`."""
        if text.startswith(TOPIC_PREFIX):
            destination = cls(text.removeprefix(TOPIC_PREFIX), topic=True)
        elif text.startswith(STREAM_PREFIX):
            place, _, query = (text if "?" in text else f"{text}?").rpartition("?")
            name, router = _name_and_router(place.removeprefix(STREAM_PREFIX), text)
            destination = cls(name, router=router, stream=True, query=query)
        else:
            name, router = _name_and_router(text.removeprefix(QUEUE_PREFIX), text)
            destination = cls(name, router=router)
        if not destination.name:
            raise PreconditionFailed(f"the destination {text!r} has no name")
        return destination

    @classmethod
    def of(cls, address: Address) -> Self:
        """Return the queue or topic that a message was sent to."""
        return cls(address.key, topic=address.exchange == TOPIC_EXCHANGE)

    def address(self) -> Address:
        """Return the exchange and the routing key that stand for it."""
        return address_of(TOPIC_EXCHANGE if self.topic else "", self.name)

    def __str__(self) -> str:
        if self.topic:
            return TOPIC_PREFIX + self.name
        place = self.name.replace("@", "@@") + (f"@{self.router}" if self.router else "")
        if self.stream:
            return STREAM_PREFIX + place + (f"?{self.query}" if self.query or "?" in place else "")
        is_escaped = place.startswith((TOPIC_PREFIX, QUEUE_PREFIX, STREAM_PREFIX))
        return QUEUE_PREFIX + place if is_escaped else place


def _name_and_router(place: str, text: str) -> tuple[str, str]:
    if not (parts := re.fullmatch(r"((?:[^@]|@@)*+)(?:@([^@]+))?", place)):
        raise PreconditionFailed(f"{text!r} is not NAME or NAME@ROUTER; a literal @ is @@")
    return parts[1].replace("@@", "@"), parts[2] or ""
