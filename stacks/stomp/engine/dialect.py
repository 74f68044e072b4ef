"""What differs between the versions of STOMP.

Every version may use NACK and heartbeats, and may leave out a subscription's id, as in RabbitMQ.
"""

from typing import Final

import attrs

FAMILY: Final = "stomp"


@attrs.frozen(kw_only=True)
class Dialect:
    version: int
    """The two digits of the version: 12 is STOMP 1.2."""
    escapes: dict[str, str]
    """How a header spells each character that would otherwise end it."""
    trims_headers: bool
    has_ack_header: bool


def dotted(version: int) -> str:
    return f"{version // 10}.{version % 10}"
