"""Checks what another broker delivers, as a stack checks what a client publishes."""

from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.formats.conversion import describe, format_of
from parleymq.stacks.model.message import Message


class Validator:
    def __init__(self, max_bytes: int, trust_user_id: bool) -> None:
        self._max_bytes = max_bytes
        self._trust_user_id = trust_user_id
        self._given: bytes | None = None
        self._validated = b""

    def validate(self, message: Message) -> None:
        """Check a message, and remove a user id that is not trusted.

        This raises a ParleyError for a message that this router could not keep or convert.
        """
        size = len(message.body) + len(message.properties)
        if size > self._max_bytes:
            raise LimitExceeded(f"a message of {size} bytes is over the limit of {self._max_bytes}")
        given = message.properties
        if given != self._given:
            if describe(message).user_id is not None and not self._trust_user_id:
                format_of(message).clear_user_id(message)
            self._given, self._validated = given, message.properties
        message.properties = self._validated


def delivery_count_of(message: Message) -> int:
    """Return how often a message was given back to its queue, if that queue counts."""
    count = (describe(message).properties or {}).get("x-delivery-count")
    return count if isinstance(count, int) else 0
