"""Keeps `x-expires` from deleting moved messages before their consumers have followed them."""

from collections.abc import Iterable
from typing import Final

import attrs

from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.rules import UNLIMITED

_MIN_HOLD_MS: Final = 2500
"""A move that waits renews its hold more often than this."""


class ExpiryHolds:
    def __init__(self, turn: Turn, queues: Iterable[Queue]) -> None:
        self._turn = turn
        self._held: dict[Queue, tuple[int, int]] = {}
        """When each queue was last held, and how many messages it had delivered by then."""
        for queue in queues:
            if queue.metadata.awaited:
                self.hold(queue)

    def hold(self, queue: Queue) -> None:
        """The queue does not expire until it has been consumed from, or is empty."""
        if queue.rules.expires_ms != UNLIMITED:
            queue.host.change_metadata(queue, attrs.evolve(queue.metadata, awaited=True))
        if queue.metadata.awaited:
            self._held[queue] = self._turn.monotonic_ms(), queue.counters.delivered

    def release_used(self) -> None:
        for queue, (held_at_ms, delivered) in list(self._held.items()):
            is_used = bool(queue.consumers.subscriptions) or queue.counters.delivered != delivered
            is_stale = self._turn.monotonic_ms() - held_at_ms > _MIN_HOLD_MS
            if queue.deleted:
                del self._held[queue]
            elif is_stale and (is_used or not queue.ready):
                del self._held[queue]
                queue.touch()
                queue.host.change_metadata(queue, attrs.evolve(queue.metadata, awaited=False))
