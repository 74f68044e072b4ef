"""Native addresses: `orders`, `orders@router2` and `topic:prices.eu`."""

import re
from typing import Final, Self

import attrs

from .errors import PreconditionFailed
from .message import Address, address_of

TOPIC_EXCHANGE: Final = "amq.topic"
TOPIC_PREFIX: Final = "topic:"
QUEUE_PREFIX: Final = "queue:"


@attrs.frozen
class Destination:
    """A queue or a topic. `router` is empty unless the queue is addressed on a named router."""

    name: str
    topic: bool = False
    router: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse an address. `@@` is a literal `@`, and `queue:` escapes a name like `topic:x`."""
        if text.startswith(TOPIC_PREFIX):
            destination = cls(text.removeprefix(TOPIC_PREFIX), topic=True)
        elif parts := re.fullmatch(
            r"((?:[^@]|@@)*+)(?:@([^@]+))?", text.removeprefix(QUEUE_PREFIX)
        ):
            destination = cls(parts[1].replace("@@", "@"), router=parts[2] or "")
        else:
            raise PreconditionFailed(f"{text!r} is not NAME or NAME@ROUTER; a literal @ is @@")
        if not destination.name:
            raise PreconditionFailed(f"the destination {text!r} has no name")
        return destination

    @classmethod
    def of(cls, address: Address) -> Self:
        return cls(address.key, topic=address.exchange == TOPIC_EXCHANGE)

    def address(self) -> Address:
        return address_of(TOPIC_EXCHANGE if self.topic else "", self.name)

    def __str__(self) -> str:
        if self.topic:
            return TOPIC_PREFIX + self.name
        prefix = QUEUE_PREFIX if self.name.startswith((TOPIC_PREFIX, QUEUE_PREFIX)) else ""
        return prefix + self.name.replace("@", "@@") + (f"@{self.router}" if self.router else "")
