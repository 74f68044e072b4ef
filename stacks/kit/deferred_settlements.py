# parleymq: compiled
"""The deliveries that a transaction has settled, which stay unsettled until it commits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Subscription
from parleymq.stacks.model.ports.settling import SettlementQueue

from .unsettled import Action, Unsettled

NotedAction = Callable[[Message, Subscription, int, Any], None]
"""This is an `Action` that is also given the note with which the delivery was deferred."""

_AT_ONCE_COUNT: Final = 512
_AT_ONCE_BYTES: Final = 8 * 2**20


class DeferredSettlements:
    """A note is the stack's own word on how a delivery is to be settled. It must be hashable."""

    def __init__(
        self, settlements: SettlementQueue, settle: NotedAction, acked: NotedAction | None = None
    ) -> None:
        """A commit calls `settle` for all but its acknowledgements, and tells `acked` of those."""
        self.acks: Final = Unsettled(settlements)
        self.others: Final = Unsettled(settlements)
        self.changes_disk = False
        """Whether a persistent message is among the deliveries."""
        self._settlements: Final = settlements
        self._settle: Final = settle
        self._acked: Final = acked
        self._notes: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._other_bytes = 0

    def count(self) -> int:
        """Return how many deliveries wait for the commit."""
        return self.acks.count + self.others.count

    def pulled(self) -> int:
        """Return how many of those were pulled by a visit."""
        return self.acks.pulled + self.others.pulled

    def deferring(self, is_ack: bool, note: Any) -> Action:
        """Return the action for `Unsettled.settle` that brings deliveries here."""
        return functools.partial(self._hold, is_ack, note)

    def prepare(self) -> None:
        """Call this first in a commit. It ends deferring, which is rarely still going on."""
        self._settlements.finish()

    def ack_steps(self) -> Iterator[int]:
        """Acknowledge in steps, which count their own cost."""
        acked = self._acked
        action = None if acked is None else functools.partial(_ack, self._notes, acked)
        while self.acks.count and self.acks.empty_step(action):
            yield 0

    def has_many_others(self) -> bool:
        """Whether the deliveries that are not acknowledged are too much for one turn."""
        return self.others.count > _AT_ONCE_COUNT or self._other_bytes > _AT_ONCE_BYTES

    def other_steps(self) -> Iterator[int]:
        """Settle those in the steps of a large commit, unless `finish_commit` can do it at once."""
        if self.has_many_others():
            noted = functools.partial(_with_note, self._notes, self._settle)
            while self.others.empty_step(noted):
                yield 0

    def finish_commit(self) -> None:
        """Settle all that is left, in this turn's commit."""
        noted = functools.partial(_with_note, self._notes, self._settle)
        while self.others.count:
            self.others.empty_step(functools.partial(_within_commit, noted))
        self._reset()

    def roll_back(self, action: NotedAction) -> None:
        """Hand every delivery to the action."""
        if self.count() or self._settlements.is_busy:
            self._settlements.add(functools.partial(self._roll_back_step, action))

    def _roll_back_step(self, action: NotedAction) -> bool:
        unsettled = self.acks if self.acks.count else self.others
        unsettled.empty_step(functools.partial(_with_note, self._notes, action))
        if not self.count():
            self._reset()
        return self.count() > 0

    def _reset(self) -> None:
        self._notes, self._numbers = [], {}
        self.changes_disk, self._other_bytes = False, 0

    def _hold(
        self, is_ack: bool, note: Any, message: Message, subscription: Subscription, tag: int
    ) -> None:
        number = self._numbers.get(note)
        if number is None:
            number = self._numbers[note] = len(self._notes)
            self._notes.append(note)
        message.deferred_tag, message.deferred_note = tag, number
        if message.stored and message.durable:
            self.changes_disk = True
        if is_ack:
            self.acks.take_over(message, subscription)
        else:
            self._other_bytes += message.paged_out_bytes + len(message.body)
            self.others.take_over(message, subscription)


def _within_commit(action: Action, message: Message, subscription: Subscription, tag: int) -> None:
    """A dead letter of this message is then part of the commit, and waits for no later one."""
    message.uncommitted = True
    try:
        action(message, subscription, tag)
    finally:
        message.uncommitted = False


def _with_note(
    notes: list[Any], action: NotedAction, message: Message, subscription: Subscription, tag: int
) -> None:
    action(message, subscription, message.deferred_tag, notes[message.deferred_note])


def _ack(
    notes: list[Any], acked: NotedAction, message: Message, subscription: Subscription, tag: int
) -> None:
    subscription.ack(message)
    _with_note(notes, acked, message, subscription, tag)
