# parleymq: compiled
"""Chooses which of a queue's consumers gets the next message."""

from __future__ import annotations

from parleymq.stacks.model.commands import Consume
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.port import Subscription

from .cursor import Cursor


class Taker(Subscription):
    """A subscription as its queue sees it."""

    def __init__(self, queue_name: str, options: Consume, cursor: Cursor | None) -> None:
        super().__init__(queue_name, options)
        self.cursor = cursor
        self.priority = options.priority
        self.starved = False
        """Its cursor has found nothing in this round."""

    def willing(self) -> bool:
        raise NotImplementedError

    def give(self, message: Message) -> None:
        raise NotImplementedError

    def ran_dry(self) -> None:
        raise NotImplementedError

    def end(self, error: ParleyError) -> None:
        raise NotImplementedError


class _Tier:
    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.takers: list[Taker] = []
        self.turn = 0


class Consumers:
    """In turns among those of the highest priority that can take a message."""

    def __init__(self) -> None:
        self.takers: list[Taker] = []
        """Oldest first."""
        self.browsers: list[Taker] = []
        self.selective = 0
        self.single_active = False
        self._tiers: list[_Tier] = []

    def add(self, taker: Taker) -> None:
        if taker.options.browse:
            self.browsers.append(taker)
            return
        self.takers.append(taker)
        self.selective += taker.cursor is not None
        self._tier_of(taker).takers.append(taker)

    def remove(self, taker: Taker) -> None:
        if taker.options.browse:
            self.browsers.remove(taker)
            return
        self.takers.remove(taker)
        self.selective -= taker.cursor is not None
        self._tier_of(taker).takers.remove(taker)
        self._tiers = [tier for tier in self._tiers if tier.takers]

    def cursors(self) -> list[tuple[Taker, Cursor]]:
        if not self.selective and not self.browsers:
            return []
        return [(t, t.cursor) for t in self.takers + self.browsers if t.cursor is not None]

    def next_willing(self) -> Taker | None:
        if len(self.takers) == 1 or (self.single_active and self.takers):
            taker = self.takers[0]
            return taker if not taker.starved and taker.willing() else None
        for tier in self._tiers:
            takers = tier.takers
            for _ in range(len(takers)):
                if tier.turn >= len(takers):
                    tier.turn = 0
                taker = takers[tier.turn]
                tier.turn += 1
                if not taker.starved and taker.willing():
                    return taker
        return None

    def _tier_of(self, taker: Taker) -> _Tier:
        higher = len([tier for tier in self._tiers if tier.priority > taker.priority])
        if higher == len(self._tiers) or self._tiers[higher].priority != taker.priority:
            self._tiers.insert(higher, _Tier(taker.priority))
        return self._tiers[higher]
