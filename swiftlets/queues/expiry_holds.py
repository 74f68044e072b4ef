"""Keeps `x-expires` from deleting moved messages before their consumers have followed them."""

from collections.abc import Iterable
from typing import Final

from parleymq.swiftlets.turn import Turn

from .host import AWAITED_TRAIT, VirtualHost
from .queue import Queue
from .rules import UNLIMITED

_LEAST_MS: Final = 2500
"""A move that waits renews its hold more often than this."""


class ExpiryHolds:
    def __init__(self, turn: Turn, queues: Iterable[Queue]) -> None:
        self._turn = turn
        self._held: dict[Queue, tuple[int, int]] = {}
        """When each queue was last held, and how many messages it had delivered by then."""
        for queue in queues:
            if AWAITED_TRAIT in queue.traits:
                self.hold(queue)

    def hold(self, queue: Queue) -> None:
        """The queue does not expire until it has been consumed from, or is empty."""
        if queue.rules.expires_ms != UNLIMITED:
            queue.traits[AWAITED_TRAIT] = True
            _apply(queue)
        if AWAITED_TRAIT in queue.traits:
            self._held[queue] = self._turn.monotonic_ms(), queue.delivered

    def release_used(self) -> None:
        for queue, (held_at_ms, delivered) in list(self._held.items()):
            is_used = bool(queue.consumers.takers) or queue.delivered != delivered
            if queue.deleted:
                del self._held[queue]
            elif (
                is_used or not queue.ready
            ) and self._turn.monotonic_ms() - held_at_ms > _LEAST_MS:
                del self._held[queue], queue.traits[AWAITED_TRAIT]
                queue.touch()
                _apply(queue)


def _apply(queue: Queue) -> None:
    assert isinstance(queue.host, VirtualHost)
    queue.host.apply_rules(queue)
    if queue.durable:
        queue.host.save_queue(queue)
