# parleymq: compiled
"""Counts the bytes of messages in memory. Past its budget, new messages go to disk instead."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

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
        self.used_bytes: i64 = 0
        self._shared: dict[int, _SharedBody] = {}

    def begin_sharing(self, message: Message) -> None:
        """Copies of the message will go to several queues. Call `end_sharing` once they have."""
        self.used_bytes += len(message.body)
        if len(message.body) >= _WORTH_SHARING_BYTES:
            self._shared[message.id] = _SharedBody(message.body)
            self.add_holder(message)

    def end_sharing(self, message: Message) -> None:
        self.used_bytes -= len(message.body)
        self.remove_holder(message)

    def add_holder(self, message: Message) -> None:
        """The caller has counted the body. That is taken back if another holder has too."""
        shared = self._shared_by(message)
        if shared is not None:
            shared.holders += 1
            if shared.holders > 1:
                self.used_bytes -= len(message.body)

    def remove_holder(self, message: Message) -> None:
        """The caller has uncounted the body. That is taken back if another holder remains."""
        shared = self._shared_by(message)
        if shared is not None:
            shared.holders -= 1
            if shared.holders:
                self.used_bytes += len(message.body)
            else:
                del self._shared[message.id]

    def _shared_by(self, message: Message) -> _SharedBody | None:
        if not self._shared:
            return None
        shared = self._shared.get(message.id)
        # A queue that read it back from the disk has a body of its own.
        return shared if shared is not None and shared.body is message.body else None


class QueueMemory:
    """One queue's part of the memory: its waiting and its unsettled messages.

    Here a shared body counts in full, since a queue that lags ends up as its only holder.
    """

    def __init__(self, memory: Memory) -> None:
        self.used_bytes: i64 = 0
        self.ready_bytes: i64 = 0
        """The bytes of the ready bodies, in memory or not."""
        self.has_consumers = False
        self._memory: Final = memory

    def hold(self, message: Message) -> None:
        """Count a message. Its body and properties must not change until it is released."""
        size: i64 = len(message.properties) + len(message.body) + _MESSAGE_OVERHEAD_BYTES
        self.used_bytes += size
        self._memory.used_bytes += size
        if len(message.body) >= _WORTH_SHARING_BYTES:
            self._memory.add_holder(message)

    def release(self, message: Message) -> None:
        size: i64 = len(message.properties) + len(message.body) + _MESSAGE_OVERHEAD_BYTES
        self.used_bytes -= size
        self._memory.used_bytes -= size
        if len(message.body) >= _WORTH_SHARING_BYTES:
            self._memory.remove_holder(message)

    def is_far_behind(self) -> bool:
        return self.has_consumers and self.ready_bytes > _FAR_BEHIND_BYTES

    def has_room(self) -> bool:
        if self._memory.used_bytes >= self._memory.budget_bytes:
            # Stalled queues that have used up the budget must not slow a flowing one.
            return self.has_consumers and self.used_bytes < _ALWAYS_ALLOWED_BYTES
        most = self._memory.budget_bytes // 2 if self.has_consumers else _UNCONSUMED_QUEUE_BYTES
        return self.used_bytes < most
