# parleymq: compiled
"""Lets queues take turns at a prefetch limit that a channel's consumers share.

Waking them in order would not do: a publish or a requeue wakes its own queue first.
"""

from __future__ import annotations

from parleymq.stacks.model.ports.consuming import Subscription


class WaitingQueues:
    """The queues that had a message but no prefetch room, by name, longest waiting first."""

    def __init__(self) -> None:
        self._waiting: dict[str, Subscription] = {}

    def is_empty(self) -> bool:
        return not self._waiting

    def admits(self, subscription: Subscription, has_room: bool) -> bool:
        """Return whether this queue may deliver now. If it may not, it starts to wait."""
        name = subscription.queue_name
        if has_room and (not self._waiting or next(iter(self._waiting)) == name):
            return True
        self._waiting[name] = subscription
        return False

    def served(self, subscription: Subscription) -> None:
        if self._waiting.pop(subscription.queue_name, None) is not None:
            self.wake_first()

    def wake_first(self) -> None:
        if self._waiting:
            next(iter(self._waiting.values())).wake()

    def skip_first(self) -> None:
        if self._waiting:
            del self._waiting[next(iter(self._waiting))]
