# parleymq: compiled
"""A queue's messages that wait for a consumer, by priority, with their count and their size."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.store.id_set import ALL_IDS

from .delivery_counts import DeliveryCounts
from .memory import QueueMemory
from .priority_level import LEVEL_BITS, PriorityLevel
from .uncommitted import Uncommitted

_QUEUE_BYTES: Final = 3584
_LEVEL_BYTES: Final = 2560


class ReadyMessages:
    def __init__(self, resources: Resources, queue_number: int) -> None:
        self.count: i64 = 0
        self.levels: list[PriorityLevel] = []
        """The priority levels that were ever used, highest first."""
        self.memory: Final = QueueMemory(resources.memory)
        self.delivery_counts: Final = DeliveryCounts(
            resources.turn, resources.store, resources.memory.pages, queue_number
        )
        self.may_expire = False
        """Some message here has, or has had, a time to live."""
        self.uncommitted: Uncommitted | None = None
        self.hidden_from = ALL_IDS
        """No message from this id on may leave, since a transaction is not yet on disk."""
        self.revealed_from = ALL_IDS
        """Messages from this id on were just revealed. They meet the consumers before any limit."""
        self._resources: Final = resources
        self._queue_number = queue_number
        self._is_closed = False
        resources.memory.budget.queues.add(_QUEUE_BYTES)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            size = _QUEUE_BYTES + _LEVEL_BYTES * len(self.levels)
            self._resources.memory.budget.queues.remove(size)

    def recover(self, priorities: list[int], delivered_below: int) -> None:
        for priority in priorities:
            level = self.level(priority)
            level.recover(delivered_below)
            self.count += level.tail.count
            self.may_expire = True
        self.delivery_counts.recover([level.queue_index for level in self.levels])

    def withdraw(self, priority: int, first: int, end: int) -> list[tuple[int, int]]:
        runs = self.level(priority).withdraw(first, end)
        self.count -= sum([run_end - run_first for run_first, run_end in runs])
        return runs

    def awaits_commit(self) -> bool:
        """Whether a large transaction has settled messages here, and may still be undone."""
        return any(level.queue_index.defers_removals() for level in self.levels)

    def level(self, priority: int) -> PriorityLevel:
        for level in self.levels:
            if level.priority == priority:
                return level
        return self._add_level(priority)

    def _add_level(self, priority: int) -> PriorityLevel:
        index = len([level for level in self.levels if level.priority > priority])
        store, reads = self._resources.store, self._resources.reads
        queue_index = store.queue_index(self._queue_number << LEVEL_BITS | priority)
        level = PriorityLevel(
            store, reads, queue_index, self.memory, self.delivery_counts, priority
        )
        self.levels.insert(index, level)
        if not self._is_closed:
            self._resources.memory.budget.queues.add(_LEVEL_BYTES)
        return level

    def count_in(self, message: Message) -> None:
        self.count += 1
        self.memory.ready_bytes += message.paged_out_bytes + len(message.body)
        if message.expires_at_ms:
            self.may_expire = True

    def count_out(self, message: Message) -> None:
        self.count -= 1
        self.memory.ready_bytes -= len(message.body)

    def requeue(self, message: Message) -> None:
        self.level(message.level).requeue(message)
        self.count_in(message)

    def pop(self, level: PriorityLevel, message: Message) -> None:
        """Take out the level's first message."""
        level.pop(message)
        self.count_out(message)

    def forget(self, message: Message) -> None:
        """Remove for good a message that was taken out."""
        if message.deliveries:
            self.delivery_counts.forget(message)
        self.level(message.level).forget(message)

    def clear(self, has_unsettled: bool) -> None:
        scheduler, counts = self._resources.scheduler, self.delivery_counts
        for level in self.levels:
            scheduler.start(level.clear(has_unsettled))
        counts.most_returns = 0
        if not counts.is_empty():
            scheduler.start(counts.prune([level.queue_index for level in self.levels]))
        if self.uncommitted is not None:
            self.uncommitted.purged()
        self.count = self.memory.ready_bytes = 0

    def unload(self) -> None:
        """Put back on disk what was read only to be looked at, where memory has no room for it."""
        for level in self.levels:
            level.unload()

    def visible(self) -> int:
        """How many of the messages may leave."""
        return self.count if self.uncommitted is None else self.count - self.uncommitted.count

    def visible_bytes(self) -> int:
        return self.memory.ready_bytes - (0 if self.uncommitted is None else self.uncommitted.size)

    def hide_from(self, id: int) -> None:
        if self.uncommitted is None:
            self.uncommitted = Uncommitted()
            self.hidden_from = id
        self.uncommitted.begin_group(id)

    def reveal(self) -> None:
        uncommitted = self.uncommitted
        assert uncommitted is not None
        if not self.visible():
            self.revealed_from = self.hidden_from
        uncommitted.end_oldest_group()
        self.hidden_from = uncommitted.first_id()
        if not self.hidden_from:
            self.uncommitted, self.hidden_from = None, ALL_IDS

    def clear_revealed(self) -> None:
        self.revealed_from = ALL_IDS
