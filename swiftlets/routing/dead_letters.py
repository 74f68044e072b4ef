"""Dead-letters a routed message that cannot go on."""

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.hosts.host import VirtualHost

from .stamps import Stamp


def dead_letter(host: VirtualHost, message: Message, reason: str) -> None:
    """Put a copy in the default dead-letter queue, as if its destination had rejected it."""
    letter = message.copy()
    letter.extra = Stamp(message.extra).bare
    letter.arrived_at_ms = message.arrived_at_ms or host.turn.now_ms()
    host.dead_letter_unqueued(message.address.key, letter, reason)
