"""Where a routed message goes that cannot go on."""

from parleymq.stacks.model.commands import DeclareQueue
from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue

from .stamps import Stamp


def dead_letter(host: VirtualHost, message: Message, reason: str) -> None:
    """Put a copy in the default dead-letter queue, as if its destination had rejected it."""
    destination = Queue(host, 0, DeclareQueue(name=message.address.key))
    destination.rules = host.shared.native_rules
    letter = message.copy()
    letter.extra = Stamp(message.extra).bare
    letter.arrived_at_ms = message.arrived_at_ms or host.turn.now_ms()
    host.dead_letter(destination, letter, "rejected", reason)
