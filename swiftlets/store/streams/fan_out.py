# parleymq: compiled
"""Each stream keeps its own copy of a message, and one commit must not have to take them all."""

from __future__ import annotations

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.write_budget import COMMIT_BYTES


class FanOut:
    def __init__(self) -> None:
        self._id = 0
        self._copied_bytes = 0

    def admits(self, message: Message) -> bool:
        """Count a copy of the latest message, and return whether it may be appended at once."""
        if message.id != self._id:
            self._id, self._copied_bytes = message.id, 0
            return True
        self._copied_bytes += len(message.body) + len(message.properties)
        return self._copied_bytes <= COMMIT_BYTES
