# parleymq: compiled
"""The temporary queue on which a session's requests get their replies."""

from __future__ import annotations

from parleymq.stacks.model.formats.native.format import unpack_properties
from parleymq.stacks.model.message import Message

from .consumer import ConsumerCore


class Inbox:
    """Any number of requests may wait at once. A reply that nobody waits for is dropped."""

    def __init__(self, destination: str, consumer: ConsumerCore) -> None:
        self.destination = destination
        self.consumer = consumer
        self.replies: dict[str, Message | None] = {}
        """The reply to each waiting request, by correlation id. It is None until it arrives."""

    def is_broken(self) -> bool:
        return self.consumer.closed or self.consumer.receiver.error is not None

    def has(self, correlation_id: str) -> bool:
        """Collect the replies that have arrived, and tell whether this request's is among them."""
        receiver = self.consumer.receiver
        while (message := receiver.take()) is not None:
            receiver.ack(message.id)
            answered = unpack_properties(message.properties).correlation_id
            if isinstance(answered, str) and self.replies.get(answered, message) is None:
                self.replies[answered] = message
        return self.replies[correlation_id] is not None
