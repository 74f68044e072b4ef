# parleymq: compiled
"""Passes a message's CC and BCC keys on to the queues whose messages another router routes."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.queues.bcc_keys import envelope
from parleymq.swiftlets.queues.queue import Queue

FURTHER_KEYS: Final = "routing.keys"
"""The field of `Message.extra` with the CC and BCC keys, in a queue that routes again."""


def split_by_further_keys(
    queues: list[Queue], message: Message, keys: list[str]
) -> list[tuple[list[Queue], Message]]:
    """Queues whose messages are routed again get a copy that holds these keys, listed last."""
    onward = [queue for queue in queues if queue.routes_again] if keys else []
    if not onward:
        return [(queues, message)]
    copy = message.copy()
    copy.extra = pack_value(envelope(copy) | {FURTHER_KEYS: keys})
    return [([queue for queue in queues if not queue.routes_again], message), (onward, copy)]
