# parleymq: compiled
"""Hides the messages of transactions from consumers until their commit is on disk."""

from __future__ import annotations

import functools
from collections import deque
from typing import Final

from parleymq.swiftlets.kernel.turn import CallbackTask, Turn
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.store.store import Store


class TransactionGroup:
    """The transactions of one turn, or one large transaction, on their way to the disk."""

    def __init__(self, first_id: int) -> None:
        self.first_id = first_id
        self.queues: dict[Queue, None] = {}
        self.is_synced = False


class UnsyncedTransactions:
    def __init__(self, turn: Turn, store: Store) -> None:
        self.groups: Final[list[TransactionGroup]] = []
        """The groups that are not yet synced, oldest first."""
        self.applying: TransactionGroup | None = None
        """The group of the large transaction, while one of its steps runs."""
        self._turn: Final = turn
        self._store: Final = store
        self._hidden: dict[Queue, deque[TransactionGroup]] = {}
        self._of_this_turn: TransactionGroup | None = None
        self._end_turn: Final = CallbackTask(self._close_group)

    def current(self, id: int) -> TransactionGroup:
        """Return the group to which the uncommitted message with this id belongs."""
        if self.applying is not None:
            return self.applying
        group = self._of_this_turn
        if group is None:
            group = self._of_this_turn = self.begin(id)
            self.reveal_after_sync(group)
            self._turn.schedule(self._end_turn)
        return group

    def begin(self, first_id: int) -> TransactionGroup:
        group = TransactionGroup(first_id)
        self.groups.append(group)
        return group

    def hide(self, queue: Queue, id: int) -> None:
        group = self.current(id)
        if queue not in group.queues:
            group.queues[queue] = None
            self._hidden.setdefault(queue, deque()).append(group)
            queue.hide_from(id)

    def reveal_after_sync(self, group: TransactionGroup) -> None:
        self._store.after_sync(functools.partial(self._synced, group))

    def _close_group(self) -> None:
        self._of_this_turn = None

    def _synced(self, group: TransactionGroup) -> None:
        """A queue reveals its messages in order, so a group may wait for a large one before it."""
        group.is_synced = True
        self.groups.remove(group)
        for queue in group.queues:
            hidden = self._hidden[queue]
            while hidden and hidden[0].is_synced:
                hidden.popleft()
                queue.reveal()
            if not hidden:
                del self._hidden[queue]
