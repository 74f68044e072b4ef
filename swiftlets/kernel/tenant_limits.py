"""The limits of a virtual host or a user, by RabbitMQ's names. A negative one is no limit."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed

MAX_CONNECTIONS: Final = "max-connections"
MAX_CHANNELS: Final = "max-channels"
MAX_QUEUES: Final = "max-queues"
OF_A_VHOST: Final = (MAX_CONNECTIONS, MAX_QUEUES)
OF_A_USER: Final = (MAX_CONNECTIONS, MAX_CHANNELS)


def check_limits(limits: Mapping[str, Any], known: Sequence[str], owner: str) -> None:
    for name, value in limits.items():
        if name not in known:
            raise PreconditionFailed(f"{owner} has no limit {name!r}; it has {', '.join(known)}")
        if type(value) is not int or value.bit_length() > 63:
            raise PreconditionFailed(f"the limit {name} of {owner} must be a whole number")


def is_reached(limits: Mapping[str, int], name: str, count: int) -> bool:
    """Return whether one more than `count` would be over the limit."""
    return 0 <= limits.get(name, -1) <= count
