"""Finds the sizes of the messages from before a restart, which the log's index does not give."""

from collections.abc import Iterable
from typing import Final

from parleymq.swiftlets.kernel.scheduler import Chores
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.queues.queue import DELAYED, Queue
from parleymq.swiftlets.queues.rules.rules import UNLIMITED

_PAUSE_MS: Final = 10


class Weigher:
    """It reads every backlog once, with pauses, since the consumers of a backlog need the disk."""

    def __init__(self, turn: Turn, chores: Chores, queues: Iterable[Queue]) -> None:
        """A queue with a limit on its bytes is weighed at once, before anyone can publish."""
        self._turn = turn
        self._chores = chores
        self._queues = [queue for queue in queues if queue.ready or queue.held_count(DELAYED)]
        for queue in self._queues:
            while queue.rules.max_bytes != UNLIMITED and queue.weigh():
                pass
        self._plan()

    def _plan(self) -> None:
        if self._queues:
            self._turn.call_later(_PAUSE_MS, self._weigh)

    def _weigh(self) -> None:
        while self._queues and self._chores.has_time():
            if not self._queues[-1].weigh():
                self._queues.pop()
                self._chores.spend(1)
        self._plan()
