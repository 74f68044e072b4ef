# parleymq: compiled
"""Settling many deliveries takes several turns, so that other clients are served in between."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.packed_map import PageCache

Step = Callable[[], bool]
"""A step settles a few dozen deliveries, and returns whether it is to be called again."""


class SettlementQueue:
    """Does one client's settling in the order in which it was asked for.

    What does not fit in this turn goes on in later ones. Until then none of the client's frames is
    read, and `Client.when_safe` waits.
    """

    def __init__(self, pages: PageCache) -> None:
        self.pages: Final = pages
        self.is_busy = False

    def add(self, step: Step) -> None:
        """Call `step` until it returns False: at once, as far as this turn has time."""
        raise NotImplementedError

    def then(self, callback: Callable[[], None]) -> None:
        """Call back once all that was added so far is done: now, if it is."""
        if self.is_busy:
            self.add(functools.partial(_call_once, callback))
        else:
            callback()

    def advance(self) -> None:
        """Do one step now, for someone else who waits for this client's work."""
        raise NotImplementedError

    def finish(self) -> None:
        """Do all the steps now, however long that takes."""
        raise NotImplementedError

    def spend(self, cost: int) -> bool:
        """Count work of about this many microseconds. Return whether the turn has time left."""
        raise NotImplementedError

    def count_packed(self, message: Message) -> None:
        """Note that a paged-out message is no longer an object."""
        raise NotImplementedError

    def count_unpacked(self, message: Message) -> None:
        """Note that a paged-out message is an object again."""
        raise NotImplementedError


def _call_once(callback: Callable[[], None]) -> bool:
    callback()
    return False
