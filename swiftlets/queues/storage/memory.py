# parleymq: compiled
"""Counts the bytes of messages in memory. Past its budget, new messages go to disk instead."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message

_MESSAGE_OVERHEAD_BYTES: Final = 320
_UNCONSUMED_QUEUE_BYTES: Final = 256 * 1024
_ALWAYS_ALLOWED_BYTES: Final = 16 * 1024
_FAR_BEHIND_BYTES: Final = 12 * 2**20
_WORTH_SHARING_BYTES: Final = 256


class _SharedBody:
    def __init__(self, body: bytes) -> None:
        self.body = body
        self.holders = 0


class Memory:
    """The memory of all queues together. A body that several of them hold counts once."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.used_bytes = 0
        self._shared: dict[int, _SharedBody] = {}

    def begin_sharing(self, message: Message) -> None:
        """Copies of the message will go to several queues. Call `release_body` once they have."""
        if len(message.body) >= _WORTH_SHARING_BYTES:
            self._shared[message.id] = _SharedBody(message.body)
        self.hold_body(message)

    def hold_body(self, message: Message) -> None:
        shared = self._shared_by(message)
        if shared is not None:
            shared.holders += 1
            if shared.holders > 1:
                return
        self.used_bytes += len(message.body)

    def release_body(self, message: Message) -> None:
        shared = self._shared_by(message)
        if shared is not None:
            shared.holders -= 1
            if shared.holders:
                return
            del self._shared[message.id]
        self.used_bytes -= len(message.body)

    def _shared_by(self, message: Message) -> _SharedBody | None:
        if len(message.body) < _WORTH_SHARING_BYTES or not self._shared:
            return None
        shared = self._shared.get(message.id)
        # A queue that read it back from the disk has a body of its own.
        return shared if shared is not None and shared.body is message.body else None


class QueueMemory:
    """One queue's part of the memory: its waiting and its unsettled messages.

    Here a shared body counts in full, since a queue that lags ends up as its only holder.
    """

    def __init__(self, memory: Memory) -> None:
        self.used_bytes = 0
        self.ready_bytes = 0
        """The bytes of the ready bodies, in memory or not."""
        self.has_consumers = False
        self._memory = memory

    def hold(self, message: Message) -> None:
        """Count a message. Its body and properties must not change until it is released."""
        envelope_bytes = len(message.properties) + _MESSAGE_OVERHEAD_BYTES
        self.used_bytes += envelope_bytes + len(message.body)
        self._memory.used_bytes += envelope_bytes
        self._memory.hold_body(message)

    def release(self, message: Message) -> None:
        envelope_bytes = len(message.properties) + _MESSAGE_OVERHEAD_BYTES
        self.used_bytes -= envelope_bytes + len(message.body)
        self._memory.used_bytes -= envelope_bytes
        self._memory.release_body(message)

    def is_far_behind(self) -> bool:
        return self.has_consumers and self.ready_bytes > _FAR_BEHIND_BYTES

    def has_room(self) -> bool:
        if self._memory.used_bytes >= self._memory.budget_bytes:
            # Stalled queues that have used up the budget must not slow a flowing one.
            return self.has_consumers and self.used_bytes < _ALWAYS_ALLOWED_BYTES
        most = self._memory.budget_bytes // 2 if self.has_consumers else _UNCONSUMED_QUEUE_BYTES
        return self.used_bytes < most
