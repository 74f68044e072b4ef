# parleymq: compiled
"""Chooses which of a queue's consumers gets the next message."""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter
from typing import Final

from parleymq.stacks.model.commands import Consume
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.port import Subscription

from .cursor import Cursor

_CROWD: Final = 16
"""Among more consumers than this, one that has no room is not asked again until it has."""

_serial_of: Final = attrgetter("serial")


class Taker(Subscription):
    """A subscription as its queue sees it."""

    def __init__(self, queue_name: str, options: Consume, cursor: Cursor | None) -> None:
        super().__init__(queue_name, options)
        self.cursor = cursor
        self.priority = options.priority
        self.serial = 0
        self.starved = False
        """Its cursor has found nothing in this round."""
        self.resting = False
        """It is passed over until `Consumers.rouse`."""

    def willing(self) -> bool:
        raise NotImplementedError

    def give(self, message: Message) -> None:
        raise NotImplementedError

    def ran_dry(self) -> None:
        raise NotImplementedError

    def end(self, error: ParleyError) -> None:
        raise NotImplementedError


class _Tier:
    """The consumers of one priority."""

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.members = 0
        self.takers: list[Taker] = []
        """Those that do not rest, oldest first."""
        self.turn = 0

    def enter(self, taker: Taker) -> None:
        index = _index_of(self.takers, taker)
        self.takers.insert(index, taker)
        self.turn += index < self.turn

    def leave(self, index: int) -> None:
        del self.takers[index]
        self.turn -= index < self.turn

    def next_willing(self) -> Taker | None:
        takers = self.takers
        for _ in range(len(takers)):
            if self.turn >= len(takers):
                self.turn = 0
            taker = takers[self.turn]
            self.turn += 1
            if taker.starved:
                continue
            if taker.willing():
                return taker
            if self.members > _CROWD:
                taker.resting = True
                self.leave(self.turn - 1)
        return None


class Consumers:
    """In turns among those of the highest priority that can take a message."""

    def __init__(self) -> None:
        self.takers: list[Taker] = []
        """Oldest first."""
        self.browsers: list[Taker] = []
        self.selective = 0
        self.single_active = False
        self._active: Taker | None = None
        self._tiers: list[_Tier] = []

    def add(self, taker: Taker) -> None:
        if taker.options.browse:
            self.browsers.append(taker)
            return
        taker.serial = self.takers[-1].serial + 1 if self.takers else 0
        self.takers.append(taker)
        self.selective += taker.cursor is not None
        tier = self._tier_of(taker)
        tier.members += 1
        tier.enter(taker)

    def remove(self, taker: Taker) -> None:
        if taker.options.browse:
            self.browsers.remove(taker)
            return
        del self.takers[_index_of(self.takers, taker)]
        self.selective -= taker.cursor is not None
        if taker is self._active:
            self._active = None
        tier = self._tier_of(taker)
        if not taker.resting:
            tier.leave(_index_of(tier.takers, taker))
        taker.resting = False
        tier.members -= 1
        if not tier.members:
            self._tiers.remove(tier)

    def rouse(self, taker: Taker) -> None:
        taker.resting = False
        self._tier_of(taker).enter(taker)

    def cursors(self) -> list[tuple[Taker, Cursor]]:
        if not self.selective and not self.browsers:
            return []
        return [(t, t.cursor) for t in self.takers + self.browsers if t.cursor is not None]

    def active(self) -> Taker:
        """The single active one. It gives way to a higher priority once it has settled all."""
        if self._active is None or not self._active.unsettled:
            self._active = self._tiers[0].takers[0]
        return self._active

    def is_changing_over(self) -> bool:
        return self.active().priority < self._tiers[0].priority

    def next_willing(self) -> Taker | None:
        if len(self.takers) == 1 and not self.single_active:
            taker = self.takers[0]
            return taker if not taker.starved and taker.willing() else None
        if self.single_active and self.takers:
            taker = self.active()
            is_free = not taker.starved and not self.is_changing_over()
            return taker if is_free and taker.willing() else None
        for tier in self._tiers:
            found = tier.next_willing()
            if found is not None:
                return found
        return None

    def _tier_of(self, taker: Taker) -> _Tier:
        higher = len([tier for tier in self._tiers if tier.priority > taker.priority])
        if higher == len(self._tiers) or self._tiers[higher].priority != taker.priority:
            self._tiers.insert(higher, _Tier(taker.priority))
        return self._tiers[higher]


def _index_of(takers: list[Taker], taker: Taker) -> int:
    return bisect_left(takers, taker.serial, key=_serial_of)
