# parleymq: compiled
"""Counts the bytes of messages in memory. Past its budget, messages go to disk instead."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.packed_map import PageCache
from parleymq.swiftlets.kernel.budgets import MemoryBudget

_MESSAGE_OVERHEAD_BYTES: Final = 320
_UNCONSUMED_QUEUE_BYTES: Final = 256 * 1024
_ALWAYS_ALLOWED_BYTES: Final = 16 * 1024
_OVERDRAFT_FRACTION: Final = 16
_FAR_BEHIND_BYTES: Final = 12 * 2**20
_WORTH_SHARING_BYTES: Final = 256
_READ_AHEADS_KEPT: Final = 64


class _SharedBody:
    def __init__(self, body: bytes) -> None:
        self.body = body
        self.holders = 0


class Memory:
    """The memory of all queues together. A body that several of them hold counts once."""

    def __init__(self, budget: MemoryBudget) -> None:
        self.budget: Final = budget
        self.account: Final = budget.messages
        self.pages: Final = PageCache(budget.deliveries)
        self._pinned_bytes: i64 = 0
        self._shared: dict[int, _SharedBody] = {}
        self._read_aheads: list[list[Message]] = []

    def begin_sharing(self, message: Message) -> None:
        """Copies of the message will go to several queues. Call `end_sharing` once they have."""
        self.account.add(len(message.body))
        if len(message.body) >= _WORTH_SHARING_BYTES:
            self._shared[message.id] = _SharedBody(message.body)
            self.add_holder(message)

    def end_sharing(self, message: Message) -> None:
        self.account.remove(len(message.body))
        self.remove_holder(message)

    def add_holder(self, message: Message) -> None:
        """The caller has counted the body. That is taken back if another holder has too."""
        shared = self._shared_by(message)
        if shared is not None:
            shared.holders += 1
            if shared.holders > 1:
                self.account.remove(len(message.body))

    def remove_holder(self, message: Message) -> None:
        """The caller has uncounted the body. That is taken back if another holder remains."""
        shared = self._shared_by(message)
        if shared is not None:
            shared.holders -= 1
            if shared.holders:
                self.account.add(len(message.body))
            else:
                del self._shared[message.id]

    def pin(self, size: i64) -> None:
        """Count what deliveries leave in memory, and what cannot go to disk as it is."""
        self._pinned_bytes += size
        self.budget.deliveries.add(size)

    def unpin(self, size: i64) -> None:
        self.pin(-size)

    def hold_paged_out(self, message: Message) -> None:
        self.pin(len(message.properties) + _MESSAGE_OVERHEAD_BYTES)

    def release_paged_out(self, message: Message) -> None:
        self.unpin(len(message.properties) + _MESSAGE_OVERHEAD_BYTES)

    def needs_packing(self) -> bool:
        """Whether every paged-out delivery should be packed at once."""
        return 4 * self._pinned_bytes > self.budget.deliveries.limit_bytes

    def is_full_of_deliveries(self) -> bool:
        """Whether what is pinned, with the messages in memory, has taken the whole budget."""
        return self._pinned_bytes + self.account.used_bytes > self.budget.total.limit_bytes

    def keep_read_ahead(self, messages: list[Message]) -> None:
        """Let a cursor keep a few small messages. The list is emptied once others need the room."""
        self._read_aheads.append(messages)
        if len(self._read_aheads) > _READ_AHEADS_KEPT:
            self._read_aheads.pop(0).clear()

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
        self.of_all: Final = memory
        self._account: Final = memory.account

    def hold(self, message: Message) -> None:
        """Count a message. Its body and properties must not change until it is released."""
        size = size_in_memory(message)
        self.used_bytes += size
        self._account.add(size)
        if len(message.body) >= _WORTH_SHARING_BYTES:
            self.of_all.add_holder(message)

    def release(self, message: Message) -> None:
        if message.is_paged_out:
            self.of_all.release_paged_out(message)
            return
        size = size_in_memory(message)
        self.used_bytes -= size
        self._account.remove(size)
        if len(message.body) >= _WORTH_SHARING_BYTES:
            self.of_all.remove_holder(message)

    def page_out(self, message: Message) -> None:
        """Let go of the body of a message that is in the store."""
        self.release(message)
        message.is_paged_out, message.paged_out_bytes, message.body = True, len(message.body), b""
        self.of_all.hold_paged_out(message)

    def is_far_behind(self) -> bool:
        return self.has_consumers and self.ready_bytes > _FAR_BEHIND_BYTES

    def may_read_ahead(self, size: i64) -> bool:
        """Small messages that lie together are read once, even by a queue that has its share."""
        account = self._account
        is_spare = size < _ALWAYS_ALLOWED_BYTES and account.used_bytes + size < account.limit_bytes
        return is_spare or self.has_room(size)

    def has_room(self, size: i64) -> bool:
        """A queue may take as much as it leaves free, so that a few stalled ones never take all."""
        account = self._account
        used, all_used = self.used_bytes + size, account.used_bytes
        if not self.has_consumers:
            is_spare = 2 * (all_used + size) < account.limit_bytes and account.has_room(size)
            return is_spare and self.used_bytes < _UNCONSUMED_QUEUE_BYTES
        if used < account.limit_bytes - all_used and account.has_room(size):
            return True
        # A queue whose consumers keep up must not be slowed by the others.
        most = account.limit_bytes + account.limit_bytes // _OVERDRAFT_FRACTION
        return used < _ALWAYS_ALLOWED_BYTES and all_used + size < most


def size_in_memory(message: Message) -> i64:
    # Each length is made a machine integer first, or their sum would be checked for overflow.
    properties: i64 = len(message.properties)
    body: i64 = len(message.body)
    return properties + body + _MESSAGE_OVERHEAD_BYTES
