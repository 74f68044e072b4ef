# parleymq: compiled
"""A queue: what enters it, how deliveries are settled, and when it ends."""

from __future__ import annotations

import functools
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.commands import DeclareQueue
from parleymq.stacks.model.errors import InternalError, ParleyError
from parleymq.stacks.model.formats import format_of
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.port import FAILED, UNSEEN, Selector
from parleymq.swiftlets.logs import limited_log
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.turn import Turn

from .alarm import Alarm
from .chores import BYTES_AN_EFFORT, Chores
from .clock_steps import ClockSteps
from .consumers import Taker
from .cursor import SLICE_MESSAGES
from .delays import Delays
from .dispatcher import Dispatcher
from .lane import ALL_IDS, LANE_BITS, READ_AHEAD
from .marks import Marks
from .memory import Memory
from .rules import NO_RULES, UNLIMITED, Rules

log: Final = limited_log("queues")

DELAYED: Final = 256
"""The lane of messages that are not yet due, or that are confirmed and wait for room."""
UNDELIVERABLE: Final = 257
"""The lane of dead letters that no queue has taken yet."""
SET_ASIDE: Final = "set_aside"
"""A rejection that every queue keeps."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Surroundings:
    """What a queue needs of its virtual host."""

    def __init__(
        self,
        name: str,
        turn: Turn,
        store: Store,
        chores: Chores,
        memory: Memory,
        marks: Marks,
        clock_steps: ClockSteps,
    ) -> None:
        self.name = name
        self.turn = turn
        self.store = store
        self.chores = chores
        self.memory = memory
        self.marks = marks
        self.clock_steps = clock_steps

    def dead_letter(self, queue: Queue, message: Message, reason: str, detail: str) -> None:
        raise NotImplementedError

    def release_held(self, queue: Queue, lane: int, message: Message) -> None:
        raise NotImplementedError

    def delete_queue(self, queue: Queue) -> None:
        raise NotImplementedError


_LARGE_BYTES: Final = 4096


class Queue(Dispatcher):
    def __init__(self, host: Surroundings, number: int, declaration: DeclareQueue) -> None:
        super().__init__(
            host.turn, host.store, host.chores, host.memory, host.clock_steps, number, NO_RULES
        )
        self.host = host
        self.name = declaration.name
        self.declaration = declaration
        self.durable = declaration.durable and not declaration.exclusive
        self.traits: dict[str, Any] = {}
        """What other Swiftlets have saved with its definition."""
        self.owner: object = None
        """The client to which it is exclusive."""
        self.excluded: object = None
        """The client whose messages it does not take."""
        self.filter: Selector | None = None
        self.routes_again = False
        """Its messages are routed once more elsewhere, so they need their further keys."""
        self.deleted = False
        self.damage = ""
        self.published = 0
        self.acknowledged = 0
        self.dropped = 0
        self.most_returns = 0
        """How often the worst message that is still here has come back."""
        self._held: dict[int, Delays] = {}
        self._alarm: Alarm | None = None
        self._used_at_ms = host.turn.monotonic_ms()
        self._expires_ms = UNLIMITED
        self._delivery_limit = UNLIMITED
        self.is_abandoned = False
        """It is auto-delete, has lost its last consumer, and waits for its turn to be deleted."""
        self._is_postponed = False
        if self.durable:
            self._mark = host.marks.of(number, self._all_settled)

    def recover(self, lanes: list[int]) -> None:
        for lane in lanes:
            if lane >= DELAYED:
                self.held(lane)
        delivered_below = 0 if self._mark is None else self._mark.below
        self._recover_lanes([lane for lane in lanes if lane < DELAYED], delivered_below)

    def weigh(self) -> bool:
        """Add a few more of the messages from before a restart to `ready_bytes`, if any is left."""
        try:
            for lane in self.lanes:
                effort = lane.weigh()
                if effort:
                    self._chores.spend(effort)
                    if self._max_bytes != UNLIMITED:
                        self.wake()
                    return True
            if DELAYED in self._held:
                return self._held[DELAYED].recover_slice()
        except StoreError as error:
            # What comes before the damage can still be delivered.
            log.error("queue %r in vhost %r is damaged: %s", self.name, self.host.name, error)
        return False

    def apply(self, rules: Rules) -> None:
        self._set_rules(rules)
        self._expires_ms, self._delivery_limit = rules.expires_ms, rules.delivery_limit
        self.consumers.single_active = rules.single_active_consumer
        self.wake()

    def held(self, lane: int) -> Delays:
        if lane not in self._held:
            release = functools.partial(self.host.release_held, self, lane)
            shelf = self.number << LANE_BITS | lane
            has_room = functools.partial(self._has_room_for_held, lane)
            self._held[lane] = Delays(
                self._turn, self._store, self._chores, self._clock_steps, shelf, has_room, release
            )
        return self._held[lane]

    def held_count(self, lane: int) -> int:
        return self._held[lane].count() if lane in self._held else 0

    def is_empty(self) -> bool:
        """Whether no message waits here: ready, delayed, or as a dead letter."""
        return not self.ready and not self.held_count(DELAYED) + self.held_count(UNDELIVERABLE)

    def reroutes_by_own_keys(self) -> bool:
        """Whether a message may be routed by its own keys again, after it has been here."""
        return self.rules.dead_letter_exchange is not None and self.rules.dead_letter_key is None

    def selects(self, message: Message, publisher: object) -> bool:
        if self.excluded is not None and self.excluded is publisher:
            return False
        return self.filter is None or self.filter.matches(message)

    def stores(self, message: Message) -> bool:
        return self.durable and (message.durable or self._is_quorum)

    def refuses(self, count: int, size: int) -> bool:
        """Whether it would turn away this many more messages, of this many bytes in all."""
        return self._refuses_overflow and self.lacks_room(count, size)

    def lacks_room(self, count: int, size: int) -> bool:
        """Whether so many more would pass its limits, with the delayed messages counted in."""
        delayed = self._held.get(DELAYED)
        if delayed is None:
            return self._is_over(count, size)
        return self._is_over(count + delayed.count(), size + delayed.size)

    def dead_letters_overflow(self) -> bool:
        rules = self.rules
        return rules.overflow == "reject-publish-dlx" and rules.dead_letter_exchange is not None

    def put(self, message: Message) -> None:
        """Only for the `Sender`, which has admitted the message and given it its id."""
        if message.deliver_at_ms > message.arrived_at_ms:
            self.held(DELAYED).hold(message, self.durable)
            return
        self.published += 1
        message.lane = self._priority_of(message)
        lane = self._lane(message.lane)
        durable = message.durable and self.durable
        if lane.rest.count or not self._share.has_room():
            lane.shelf.add(message, durable)
            lane.rest.append(message.id)
        else:
            if durable:
                lane.shelf.add(message, True)
            self._share.hold(message)
            if not self.ready and self._uncommitted is None and self._hand_on(lane, message):
                return
            lane.append(message)
        if len(message.body) >= _LARGE_BYTES and self._share.is_far_behind():
            self._turn.piled_up_bytes += len(message.body)
        self._count_in(message)
        if self._uncommitted is not None:
            self._uncommitted.add(len(message.body))
        elif self._bounded and not self._is_over(-1, -len(message.body)):
            self._make_room()

    def run(self) -> None:
        if self.deleted:
            return
        try:
            if self._dispatch():
                self._turn.call_later(0, self.wake)
            # A selector may lag for ever, and so it cannot put off expiry and the limits.
            if self._allowance > 0:
                self._revealed_from = ALL_IDS
            while self._overflows() and self._may_drop() and self._drop_oldest():
                pass
            if self._may_expire and self.ready and not self.damage:
                deadline_ms = self._expire()
                if deadline_ms:
                    self._wake_within(deadline_ms - self._turn.now_ms())
        except StoreError as error:
            self._report(error)
            return
        if self._is_interrupted:
            self._postpone()
        if DELAYED in self._held:
            self._held[DELAYED].resume()
        if not self.consumers.takers:
            self._watch_use()

    def pull(self, taker: Taker) -> bool:
        self.touch()
        try:
            delivered = self._pull(taker)
        except StoreError as error:
            raise self._report(error) from error
        if self._may_expire or DELAYED in self._held:
            self.wake()
        return delivered

    def drop_expired(self) -> bool:
        """False if the turn had no time for all."""
        if not self._may_expire:
            return True
        self._is_interrupted = False
        try:
            for lane in self.lanes:
                if self._first_unexpired(lane, READ_AHEAD) is not None:
                    break
        except StoreError as error:
            raise self._report(error) from error
        return not self._is_interrupted

    def touch(self) -> None:
        self._used_at_ms = self._turn.monotonic_ms()

    def attach(self, taker: Taker) -> None:
        self.consumers.add(taker)
        self._share.consumed = bool(self.consumers.takers)
        self.is_abandoned = self.is_abandoned and not self._share.consumed

    def detach(self, taker: Taker) -> None:
        self.consumers.remove(taker)
        self._share.consumed = bool(self.consumers.takers)
        self.touch()
        self.wake()
        unused = not self.consumers.takers and not taker.options.browse
        if unused and self.declaration.auto_delete and not self.deleted and not self.damage:
            self.is_abandoned = True
            self._watch_use()

    def ack(self, message: Message) -> None:
        self.unsettled -= 1
        self.acknowledged += 1
        self._forget(message)

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        self._share.release(message)
        try:
            format_of(message).annotate(message, added)
        finally:
            self._share.hold(message)
        if self.durable and message.durable and not self.deleted:
            self._lane(message.lane).amendments.save(message)

    def release(self, message: Message, why: int) -> None:
        self._take_back(message)
        failed = why == FAILED or (why != UNSEEN and self._is_quorum)
        if why != UNSEEN:
            message.deliveries += 1
            self.most_returns = max(self.most_returns, message.deliveries)
            message.failures += failed
        if self.deleted or UNLIMITED < self._delivery_limit < message.failures:
            self._discard(message, "delivery_limit", "")
            return
        # The queue's mark stands for one delivery, and costs nothing for each message.
        is_counted = message.deliveries > 1 or (failed and self._delivery_limit != UNLIMITED)
        if is_counted and why != UNSEEN and self.durable and message.durable:
            self._counts.note(message)
        self._give_back(message)
        if self._overflows() and not any(taker.willing() for taker in self.consumers.takers):
            self._make_room()

    def reject(self, message: Message, detail: str) -> None:
        self._take_back(message)
        self._discard(message, "rejected", detail)

    def set_aside(self, message: Message, detail: str) -> None:
        if self.rules.dead_letter_exchange is None and not self.rules.dead_letter_queue:
            self.release(message, FAILED)
        else:
            self._take_back(message)
            self._discard(message, SET_ASIDE, detail)

    def purge(self) -> int:
        purged = self.ready + self.held_count(DELAYED)
        self._clear()
        if DELAYED in self._held:
            self._held[DELAYED].clear()
        self.most_returns = 0
        self.damage = ""
        return purged

    def close(self, error: ParleyError) -> None:
        """Only for its host, which is deleting it. It leaves no cycle for the garbage collector."""
        self.deleted = True
        self._end_consumers(error)
        self.purge()
        for lane in self.lanes:
            self._store.drop(lane.shelf)
        for delays in self._held.values():
            delays.close()
        if self._mark is not None:
            self.host.marks.forget(self._mark)
        if self._alarm is not None:
            self._alarm.close()
        self._held, self._mark, self._alarm, self.filter = {}, None, None, None

    def _all_settled(self) -> bool:
        return not self.unsettled and not any(lane.holds_redelivery() for lane in self.lanes)

    def _overflows(self) -> bool:
        if not self._bounded or self._refuses_overflow or self._revealed_from != ALL_IDS:
            return False
        hidden = self._uncommitted
        is_over = self._is_over(-hidden.count, -hidden.size) if hidden else self._is_over(0, 0)
        return is_over and not self.damage

    def _has_room_for_held(self, lane: int, size: int) -> bool:
        """A message that is over a lowered limit by itself must not wait for ever."""
        is_limited = lane == DELAYED and self._refuses_overflow and self.ready > 0
        return not is_limited or not self._is_over(1, size)

    def _make_room(self) -> None:
        """For the message that has just come. What one slice does not make, `run` does."""
        try:
            for _ in range(SLICE_MESSAGES // 16):
                if not self._overflows() or not self._drop_oldest():
                    break
        except StoreError as error:
            self._report(error)

    def _watch_use(self) -> None:
        if not self.is_abandoned:
            if self._expires_ms == UNLIMITED:
                return
            left_ms = self._used_at_ms + self._expires_ms - self._turn.monotonic_ms()
            if left_ms > 0:
                self._wake_within(left_ms)
                return
        if self._chores.has_time():
            self.host.delete_queue(self)
        else:
            self._postpone()

    def _wake_within(self, wait_ms: int) -> None:
        if self._alarm is None:
            self._alarm = Alarm(self._turn, self._postpone)
        self._alarm.ring_within(wait_ms)

    def _postpone(self) -> None:
        if not self._is_postponed:
            self._is_postponed = True
            self._chores.later(self._resume)

    def _resume(self) -> None:
        self._is_postponed = False
        self.run()

    def _discard(self, message: Message, reason: str, detail: str) -> None:
        if not self.deleted:
            if message.hollowed_bytes:
                try:
                    self._lane(message.lane).fill(message)
                except StoreError as error:
                    self._give_back(message)
                    self._report(error)
                    return
            # By size too, since a turn's dead letters are all in memory at its end.
            self._chores.spend(1 + len(message.body) // BYTES_AN_EFFORT)
            self.host.dead_letter(self, message, reason, detail)
        self._forget(message)

    def _forget(self, message: Message) -> None:
        if message.deliveries:
            self._counts.forget(message.id)
            if message.deliveries >= self.most_returns:
                self.most_returns = 0
        if self._blind_keys:
            self._blind_keys.pop(message.id, None)
        if self.deleted:
            self._share.release(message)
        else:
            self._lane(message.lane).forget(message)

    def _report(self, error: StoreError) -> ParleyError:
        """Damage is never skipped: the queue stops at it until it is repaired or purged."""
        self.damage = str(error)
        log.error("queue %r in vhost %r has stopped: %s", self.name, self.host.name, error)
        problem = InternalError(f"queue {self.name!r} has stopped: {error}")
        self._end_consumers(problem)
        return problem

    def _end_consumers(self, error: ParleyError) -> None:
        for taker in self.consumers.takers + self.consumers.browsers:
            taker.end(error)
