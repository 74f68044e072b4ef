"""Finds the sizes of the messages from before a restart, which the log's index does not give."""

from collections.abc import Iterable
from typing import Final

from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.queues.queue import DELAYED, Queue
from parleymq.swiftlets.queues.rules.rules import UNLIMITED

_PAUSE_MS: Final = 10


class SizeAccounting:
    """Each queue's messages are read once, with pauses, since its consumers need the disk too."""

    def __init__(self, scheduler: Scheduler, queues: Iterable[Queue]) -> None:
        """A queue with a limit on its bytes is counted at once, before anyone can publish."""
        self._scheduler = scheduler
        self._queues = [queue for queue in queues if queue.ready or queue.held_count(DELAYED)]
        for queue in self._queues:
            while queue.rules.max_bytes != UNLIMITED and queue.count_sizes(False):
                pass
        self._plan()

    def _plan(self) -> None:
        if self._queues:
            self._scheduler.add_slice(self._count_sizes, _PAUSE_MS)

    def _count_sizes(self) -> None:
        while self._queues and self._scheduler.has_time():
            if not self._queues[-1].count_sizes(True):
                self._queues.pop()
                self._scheduler.spend(1)
        self._plan()
