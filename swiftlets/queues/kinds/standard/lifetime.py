# parleymq: compiled
"""Deletes a queue that nobody uses: an auto-delete one at once, and one with `x-expires` later."""

from __future__ import annotations

from typing import Final

from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.queues.rules.rules import UNLIMITED

from .handle import QueueHandle

_LETTERS_POLL_MS: Final = 100


class Lifetime:
    def __init__(self, resources: Resources, handle: QueueHandle) -> None:
        self.expires_ms = UNLIMITED
        self.is_abandoned = False
        """The queue is auto-delete and has lost its last consumer."""
        self._resources = resources
        self._handle = handle
        self._used_at_ms = resources.turn.monotonic_ms()

    def touch(self) -> None:
        self._used_at_ms = self._resources.turn.monotonic_ms()

    def last_consumer_left(self) -> None:
        queue = self._handle.queue
        if queue is not None and queue.declaration.auto_delete and not queue.damage:
            self.is_abandoned = True
            self.check()

    def check(self) -> None:
        """Delete the queue if that is due. Call this only while it has no consumer."""
        queue = self._handle.queue
        if not self.is_abandoned:
            if self.expires_ms == UNLIMITED:
                return
            left_ms = self._used_at_ms + self.expires_ms - self._resources.turn.monotonic_ms()
            if queue is not None and queue.waiting_dead_letters:
                left_ms = max(left_ms, _LETTERS_POLL_MS)
            if left_ms > 0:
                self._handle.wake_within(left_ms)
                return
        if not self._resources.scheduler.has_time():
            self._handle.postpone()
        elif queue is not None:
            queue.host.delete_queue(queue)
