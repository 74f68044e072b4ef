# parleymq: compiled
"""Counts the bytes of messages in memory. Past its budget, new messages go to disk instead."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message

_MESSAGE_OVERHEAD_BYTES: Final = 320
_UNCONSUMED_QUEUE_BYTES: Final = 256 * 1024
_ALWAYS_ALLOWED_BYTES: Final = 16 * 1024


def weight(message: Message) -> int:
    return len(message.body) + len(message.properties) + _MESSAGE_OVERHEAD_BYTES


class Memory:
    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.used_bytes = 0


class Share:
    """One queue's part of the memory: its waiting and its unsettled messages."""

    def __init__(self, memory: Memory) -> None:
        self.used_bytes = 0
        self.consumed = False
        self._memory = memory

    def add(self, size: int) -> None:
        self.used_bytes += size
        self._memory.used_bytes += size

    def has_room(self) -> bool:
        if self._memory.used_bytes >= self._memory.budget_bytes:
            # So that stalled queues, which have used the budget up, do not slow a flowing one.
            return self.consumed and self.used_bytes < _ALWAYS_ALLOWED_BYTES
        most = self._memory.budget_bytes // 2 if self.consumed else _UNCONSUMED_QUEUE_BYTES
        return self.used_bytes < most
