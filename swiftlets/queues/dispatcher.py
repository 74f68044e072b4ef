# parleymq: compiled
"""How messages leave a queue: to its consumers, or because they have expired or overflow."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.turn import Turn

from .blind_keys import may_have_blind_keys, put_blind_keys, take_blind_keys
from .chores import Chores
from .clock_steps import ClockSteps
from .consumers import Consumers, Taker
from .cursor import SLICE_MESSAGES, Cursor, share_slice
from .lane import READ_AHEAD, Lane
from .marks import Mark
from .memory import Memory
from .rules import Rules
from .stock import Stock

_NO_END: Final = 1 << 60


class Dispatcher(Stock):
    """Its methods raise StoreError where a message cannot be read."""

    def __init__(
        self,
        turn: Turn,
        store: Store,
        chores: Chores,
        memory: Memory,
        clock_steps: ClockSteps,
        number: int,
        rules: Rules,
    ) -> None:
        super().__init__(turn, store, chores, memory, clock_steps, number, rules)
        self.consumers = Consumers()
        self.draining = False
        """A consumer waits to hear that nothing is left."""
        self.delivered = 0
        self.redelivered = 0
        self._mark: Mark | None = None
        self._allowance = 0
        """How many more messages it may deliver in this turn."""
        self._is_pulled = False
        self._is_interrupted = False
        """The turn had no time left for what is to be dropped."""
        self._blind_keys: dict[int, list[str]] = {}
        """Those of unsettled messages, by id."""

    def _discard(self, message: Message, reason: str, detail: str) -> None:
        """Dead-letter a message that has left its lane."""
        raise NotImplementedError

    def _forget(self, message: Message) -> None:
        raise NotImplementedError

    def _hand_on(self, lane: Lane, message: Message) -> bool:
        """The short way, straight to a waiting consumer."""
        if self.consumers.selective or 0 < message.expires_at_ms < message.arrived_at_ms:
            return False
        taker = self.consumers.next_willing()
        if taker is None:
            return False
        self._give(lane, taker, message)
        return True

    def _dispatch(self) -> bool:
        """True if there is more to deliver, or to look at, in another turn."""
        self._allowance = SLICE_MESSAGES
        self._is_interrupted = False
        consumers = self.consumers
        cursors = consumers.cursors()
        if cursors:
            share_slice([cursor for _, cursor in cursors])
        while self._visible() and self._may_go_on():
            taker = consumers.next_willing()
            if taker is None:
                break
            if not self._serve(taker) and taker.cursor is not None:
                taker.starved = True
        unfinished = self._allowance <= 0
        for taker, cursor in cursors:
            while cursor.browsing and taker.willing() and not taker.starved:
                taker.starved = not self._serve(taker)
            if cursor.allowance <= 0:
                unfinished = True
            elif taker.starved and self._may_go_on():
                taker.ran_dry()
            taker.starved = False
        if self.draining:
            self._end_drains()
        return unfinished

    def _end_drains(self) -> None:
        consumers = self.consumers
        if not self._visible():
            self.draining = False
            for taker in list(consumers.takers):
                taker.ran_dry()
        elif consumers.single_active and consumers.takers:
            active = consumers.active()
            for taker in list(consumers.takers):
                if taker is not active or consumers.is_changing_over():
                    taker.ran_dry()

    def _may_go_on(self) -> bool:
        return self._allowance > 0 and not self._is_interrupted

    def _may_drop(self) -> bool:
        if not self._is_pulled and not self._chores.has_time():
            self._is_interrupted = True
        return not self._is_interrupted

    def _pull(self, taker: Taker) -> bool:
        """The answer is due now, however long it takes to find."""
        self._allowance, self._is_interrupted, self._is_pulled = _NO_END, False, True
        if taker.cursor is not None:
            taker.cursor.allowance = _NO_END
        try:
            return self._serve(taker)
        finally:
            self._is_pulled = False

    def _serve(self, taker: Taker) -> bool:
        cursor = taker.cursor
        lanes = self.lanes
        if self._is_quorum and self._favours_normal() and (cursor is None or not cursor.browsing):
            lanes = lanes[::-1]
        for lane in lanes:
            message = self._next(lane) if cursor is None else self._next_match(lane, cursor)
            if message is not None:
                if cursor is not None and cursor.browsing:
                    taker.give(_as_browsed(message))
                else:
                    self._give(lane, taker, message)
                return True
            if not self._may_go_on() or (cursor is not None and cursor.allowance <= 0):
                break
        return False

    def _favours_normal(self) -> bool:
        """A quorum queue's every third message is its oldest, so that high ones starve none."""
        if len(self.lanes) < 2 or (self.delivered - self.redelivered) % 3 != 2:
            return False
        high, normal = self.lanes[0].peek(READ_AHEAD), self.lanes[1].peek(READ_AHEAD)
        return high is not None and normal is not None and normal.id < high.id

    def _next(self, lane: Lane) -> Message | None:
        message = self._first_unexpired(lane, READ_AHEAD)
        if message is not None:
            self._allowance -= 1
            self._pop(lane, message)
        return message

    def _next_match(self, lane: Lane, cursor: Cursor) -> Message | None:
        while True:
            message = cursor.next(lane, self._hidden_from)
            if message is None:
                return None
            if not cursor.browsing:
                self._count_out(message)
            if not self._has_expired(message):
                if message.hollowed_bytes:
                    lane.fill(message)
                return message
            if not cursor.browsing:
                self._discard(message, "expired", "")
                if not self._may_drop():
                    return None

    def _first_unexpired(self, lane: Lane, read_ahead: int) -> Message | None:
        while True:
            message = lane.peek(read_ahead)
            if message is None or message.id >= self._hidden_from:
                return None
            if not self._may_expire or not self._has_expired(message):
                return message
            if not self._may_drop():
                return None
            self._pop(lane, message)
            self._discard(message, "expired", "")
            read_ahead = READ_AHEAD

    def _give(self, lane: Lane, taker: Taker, message: Message) -> None:
        self.delivered += 1
        if message.deliveries:
            self.redelivered += 1
        if may_have_blind_keys(message):
            self._blind_keys[message.id] = take_blind_keys(message)
        self._store.before_delivery(message.id)
        if message.stored and self._mark is not None:
            self._mark.delivered(message.id)
        taker.give(message)
        if not taker.acknowledged:
            self._forget(message)
            return
        self.unsettled += 1
        if message.stored and not self._share.has_room():
            lane.hollow_out(message)

    def _take_back(self, message: Message) -> None:
        self.unsettled -= 1
        if self._blind_keys and message.id in self._blind_keys:
            put_blind_keys(message, self._blind_keys.pop(message.id))

    def _expire(self) -> int:
        """As in RabbitMQ, a message is found to have expired when it comes first in its lane.

        Returns when the next one will, or 0.
        """
        earliest_ms = 0
        for lane in self.lanes:
            message = self._first_unexpired(lane, 1)
            deadline_ms = 0 if message is None else self._deadline_ms(message)
            if deadline_ms and (not earliest_ms or deadline_ms < earliest_ms):
                earliest_ms = deadline_ms
        return earliest_ms

    def _drop_oldest(self) -> bool:
        """One of the lowest priority. False if there is none."""
        for lane in reversed(self.lanes):
            message = lane.peek(READ_AHEAD)
            if message is not None and message.id < self._hidden_from:
                self._pop(lane, message)
                self._discard(message, "maxlen", "")
                return True
        return False


def _as_browsed(message: Message) -> Message:
    if not may_have_blind_keys(message):
        return message
    shown = message.copy()
    shown.deliveries = message.deliveries
    take_blind_keys(shown)
    return shown
