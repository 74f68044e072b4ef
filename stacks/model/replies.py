"""Converts between a destination and the queue name in a message's `reply_to`.

A message's `reply_to` is a queue's literal name, as AMQP needs it. Any other destination is encoded
as a name under the reserved prefix, and a temporary one has its router in its name.
"""

from typing import Final

from .destination import Destination
from .errors import PreconditionFailed

SPELLED_PREFIX: Final = "amq.to."
TEMPORARY_PREFIX: Final = "amq.temporary."
DIRECT_REPLY_TO: Final = "amq.rabbitmq.reply-to"
NAMING_QUEUE: Final = "amq.jndi"
"""The queue for JNDI requests.

It takes them even while publishers are blocked, since a consumer must look up its connection
factory before it can drain a queue.
"""


def spell(destination: Destination) -> str:
    is_plain = destination == Destination(destination.name)
    return destination.name if is_plain else f"{SPELLED_PREFIX}{destination}"


def read(reply_to: str) -> Destination:
    if reply_to.startswith(SPELLED_PREFIX):
        try:
            return Destination.parse(reply_to.removeprefix(SPELLED_PREFIX))
        except PreconditionFailed:
            # A sender may write anything. It is taken as a literal name, so a reply is refused.
            return Destination(reply_to)
    return Destination(reply_to)


def temporary_name(router: str, token: str) -> str:
    return f"{TEMPORARY_PREFIX}{router}.{token}"


def home_of(name: str) -> str:
    """Return the router that owns a temporary destination, or "" for any other name."""
    is_temporary = name.startswith(TEMPORARY_PREFIX)
    return name.removeprefix(TEMPORARY_PREFIX).rpartition(".")[0] if is_temporary else ""
