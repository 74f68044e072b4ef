# parleymq: compiled
"""Chooses which of a queue's consumers gets the next message."""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter
from typing import Final

from parleymq.stacks.model.errors import ParleyError

from .cursor import Cursor
from .subscription import QueueSubscription

_PARK_ABOVE: Final = 16
"""In a group of more consumers than this, one that has no room is parked until it has some."""

_serial_of: Final = attrgetter("serial")


class _PriorityGroup:
    """The consumers of one priority."""

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.members = 0
        self.subscriptions: list[QueueSubscription] = []
        """The subscriptions that are not parked, oldest first."""
        self.next_index = 0
        """The index of the subscription that is asked next."""

    def insert(self, subscription: QueueSubscription) -> None:
        index = _index_of(self.subscriptions, subscription)
        self.subscriptions.insert(index, subscription)
        self.next_index += index < self.next_index

    def remove_at(self, index: int) -> None:
        del self.subscriptions[index]
        self.next_index -= index < self.next_index

    def next_with_room(self) -> QueueSubscription | None:
        subscriptions = self.subscriptions
        for _ in range(len(subscriptions)):
            if self.next_index >= len(subscriptions):
                self.next_index = 0
            subscription = subscriptions[self.next_index]
            self.next_index += 1
            if subscription.found_nothing:
                continue
            if subscription.has_room():
                return subscription
            if self.members > _PARK_ABOVE:
                subscription.parked = True
                self.remove_at(self.next_index - 1)
        return None


class Consumers:
    """Messages go round-robin to the consumers of the highest priority that can take one."""

    def __init__(self) -> None:
        self.subscriptions: list[QueueSubscription] = []
        """The consumers, oldest first. Browsers are not among them."""
        self.browsers: list[QueueSubscription] = []
        self.selective = 0
        """How many of the consumers have a selector."""
        self.single_active = False
        self._active: QueueSubscription | None = None
        self._groups: list[_PriorityGroup] = []

    def add(self, subscription: QueueSubscription) -> None:
        if subscription.options.browse:
            self.browsers.append(subscription)
            return
        subscription.serial = self.subscriptions[-1].serial + 1 if self.subscriptions else 0
        self.subscriptions.append(subscription)
        self.selective += subscription.cursor is not None
        group = self._group_of(subscription)
        group.members += 1
        group.insert(subscription)

    def remove(self, subscription: QueueSubscription) -> None:
        if subscription.options.browse:
            self.browsers.remove(subscription)
            return
        del self.subscriptions[_index_of(self.subscriptions, subscription)]
        self.selective -= subscription.cursor is not None
        if subscription is self._active:
            self._active = None
        group = self._group_of(subscription)
        if not subscription.parked:
            group.remove_at(_index_of(group.subscriptions, subscription))
        subscription.parked = False
        group.members -= 1
        if not group.members:
            self._groups.remove(group)

    def unpark(self, subscription: QueueSubscription) -> None:
        subscription.parked = False
        self._group_of(subscription).insert(subscription)

    def cursors(self) -> list[tuple[QueueSubscription, Cursor]]:
        if not self.selective and not self.browsers:
            return []
        return [(s, s.cursor) for s in self.subscriptions + self.browsers if s.cursor is not None]

    def active(self) -> QueueSubscription:
        """The single active consumer. It yields to a higher priority once it has settled all."""
        if self._active is None or not self._active.unsettled:
            self._active = self._groups[0].subscriptions[0]
        return self._active

    def is_changing_over(self) -> bool:
        """Whether a consumer of a higher priority waits to become the active one."""
        return self.active().priority < self._groups[0].priority

    def next_with_room(self) -> QueueSubscription | None:
        if len(self.subscriptions) == 1 and not self.single_active:
            subscription = self.subscriptions[0]
            return (
                subscription if not subscription.found_nothing and subscription.has_room() else None
            )
        if self.single_active and self.subscriptions:
            subscription = self.active()
            is_free = not subscription.found_nothing and not self.is_changing_over()
            return subscription if is_free and subscription.has_room() else None
        for group in self._groups:
            found = group.next_with_room()
            if found is not None:
                return found
        return None

    def any_has_room(self) -> bool:
        return any(subscription.has_room() for subscription in self.subscriptions)

    def end_all(self, error: ParleyError) -> None:
        for subscription in self.subscriptions + self.browsers:
            subscription.end(error)

    def _group_of(self, subscription: QueueSubscription) -> _PriorityGroup:
        higher = len([group for group in self._groups if group.priority > subscription.priority])
        if higher == len(self._groups) or self._groups[higher].priority != subscription.priority:
            self._groups.insert(higher, _PriorityGroup(subscription.priority))
        return self._groups[higher]


def _index_of(subscriptions: list[QueueSubscription], subscription: QueueSubscription) -> int:
    return bisect_left(subscriptions, subscription.serial, key=_serial_of)
