# parleymq: compiled
"""Chooses which of a queue's consumers gets the next message."""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter
from typing import Final

from parleymq.stacks.model.errors import ParleyError

from .cursor import Cursor
from .subscription import QueueSubscription

_CROWD: Final = 16
"""Among more consumers than this, one that has no room is not asked again until it has."""

_serial_of: Final = attrgetter("serial")


class _Tier:
    """The consumers of one priority."""

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.members = 0
        self.subscriptions: list[QueueSubscription] = []
        """Those that do not rest, oldest first."""
        self.turn = 0

    def enter(self, subscription: QueueSubscription) -> None:
        index = _index_of(self.subscriptions, subscription)
        self.subscriptions.insert(index, subscription)
        self.turn += index < self.turn

    def leave(self, index: int) -> None:
        del self.subscriptions[index]
        self.turn -= index < self.turn

    def next_willing(self) -> QueueSubscription | None:
        subscriptions = self.subscriptions
        for _ in range(len(subscriptions)):
            if self.turn >= len(subscriptions):
                self.turn = 0
            subscription = subscriptions[self.turn]
            self.turn += 1
            if subscription.starved:
                continue
            if subscription.willing():
                return subscription
            if self.members > _CROWD:
                subscription.resting = True
                self.leave(self.turn - 1)
        return None


class Consumers:
    """In turns among those of the highest priority that can take a message."""

    def __init__(self) -> None:
        self.subscriptions: list[QueueSubscription] = []
        """Oldest first."""
        self.browsers: list[QueueSubscription] = []
        self.selective = 0
        self.single_active = False
        self._active: QueueSubscription | None = None
        self._tiers: list[_Tier] = []

    def add(self, subscription: QueueSubscription) -> None:
        if subscription.options.browse:
            self.browsers.append(subscription)
            return
        subscription.serial = self.subscriptions[-1].serial + 1 if self.subscriptions else 0
        self.subscriptions.append(subscription)
        self.selective += subscription.cursor is not None
        tier = self._tier_of(subscription)
        tier.members += 1
        tier.enter(subscription)

    def remove(self, subscription: QueueSubscription) -> None:
        if subscription.options.browse:
            self.browsers.remove(subscription)
            return
        del self.subscriptions[_index_of(self.subscriptions, subscription)]
        self.selective -= subscription.cursor is not None
        if subscription is self._active:
            self._active = None
        tier = self._tier_of(subscription)
        if not subscription.resting:
            tier.leave(_index_of(tier.subscriptions, subscription))
        subscription.resting = False
        tier.members -= 1
        if not tier.members:
            self._tiers.remove(tier)

    def rouse(self, subscription: QueueSubscription) -> None:
        subscription.resting = False
        self._tier_of(subscription).enter(subscription)

    def cursors(self) -> list[tuple[QueueSubscription, Cursor]]:
        if not self.selective and not self.browsers:
            return []
        return [(t, t.cursor) for t in self.subscriptions + self.browsers if t.cursor is not None]

    def active(self) -> QueueSubscription:
        """The single active one. It gives way to a higher priority once it has settled all."""
        if self._active is None or not self._active.unsettled:
            self._active = self._tiers[0].subscriptions[0]
        return self._active

    def is_changing_over(self) -> bool:
        return self.active().priority < self._tiers[0].priority

    def next_willing(self) -> QueueSubscription | None:
        if len(self.subscriptions) == 1 and not self.single_active:
            subscription = self.subscriptions[0]
            return subscription if not subscription.starved and subscription.willing() else None
        if self.single_active and self.subscriptions:
            subscription = self.active()
            is_free = not subscription.starved and not self.is_changing_over()
            return subscription if is_free and subscription.willing() else None
        for tier in self._tiers:
            found = tier.next_willing()
            if found is not None:
                return found
        return None

    def any_willing(self) -> bool:
        return any(subscription.willing() for subscription in self.subscriptions)

    def end_all(self, error: ParleyError) -> None:
        for subscription in self.subscriptions + self.browsers:
            subscription.end(error)

    def _tier_of(self, subscription: QueueSubscription) -> _Tier:
        higher = len([tier for tier in self._tiers if tier.priority > subscription.priority])
        if higher == len(self._tiers) or self._tiers[higher].priority != subscription.priority:
            self._tiers.insert(higher, _Tier(subscription.priority))
        return self._tiers[higher]


def _index_of(subscriptions: list[QueueSubscription], subscription: QueueSubscription) -> int:
    return bisect_left(subscriptions, subscription.serial, key=_serial_of)
