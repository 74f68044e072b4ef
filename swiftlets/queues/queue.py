# parleymq: compiled
"""A queue: what enters it, in what order it leaves, and what is dropped on the way."""

from __future__ import annotations

import functools
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.commands import DeclareQueue
from parleymq.stacks.model.errors import InternalError, ParleyError
from parleymq.stacks.model.formats import format_of
from parleymq.stacks.model.message import NO_PRIORITY, Message
from parleymq.stacks.model.port import FAILED, UNSEEN, Selector
from parleymq.swiftlets.logs import limited_log
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.turn import Task, Turn

from .alarm import Alarm
from .consumers import Consumers, Taker
from .cursor import SLICE_MESSAGES, Cursor, share_slice
from .delays import Delays
from .lane import LANE_BITS, READ_AHEAD, Lane
from .marks import Marks
from .memory import Memory, Share
from .rules import UNLIMITED, Rules

log: Final = limited_log("queues")

DELAYED: Final = 256
"""The lane of messages that are not yet due."""
UNDELIVERABLE: Final = 257
"""The lane of dead letters that no queue has taken yet."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Surroundings:
    """What a queue needs of its virtual host."""

    def __init__(self, name: str, turn: Turn, store: Store, memory: Memory, marks: Marks) -> None:
        self.name = name
        self.turn = turn
        self.store = store
        self.memory = memory
        self.marks = marks

    def dead_letter(self, queue: Queue, message: Message, reason: str, detail: str) -> None:
        raise NotImplementedError

    def release_held(self, queue: Queue, lane: int, message: Message) -> None:
        raise NotImplementedError

    def delete_queue(self, queue: Queue) -> None:
        raise NotImplementedError


class Queue(Task):
    def __init__(self, host: Surroundings, number: int, declaration: DeclareQueue) -> None:
        super().__init__()
        self.host = host
        self.number = number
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
        self.consumers = Consumers()
        self.deleted = False
        self.damage = ""
        self.draining = False
        """A consumer waits to hear that nothing is left."""
        self.ready = 0
        self.ready_bytes = 0
        """Of bodies. After a restart it is exact only where there is a limit on it."""
        self.unsettled = 0
        self.published = 0
        self.delivered = 0
        self.acknowledged = 0
        self.redelivered = 0
        self.dropped = 0
        self.most_returns = 0
        """How often the worst message that is still here has come back."""
        self.rules = Rules()
        self.lanes: list[Lane] = []
        """Highest priority first. Only those that were ever used."""
        self._turn = host.turn
        self._share = Share(host.memory)
        self._mark = host.marks.of(number, self._all_settled)
        self._held: dict[int, Delays] = {}
        self._alarm: Alarm | None = None
        self._used_at_ms = host.turn.now_ms()
        self._allowance = 0
        self._bytes_known = True
        self._may_expire = False
        # The rules that every message meets, out of their interpreted class.
        self._ttl_ms = UNLIMITED
        self._max_length = UNLIMITED
        self._max_bytes = UNLIMITED
        self._bounded = False
        self._refuses_overflow = False
        self._max_priority = 0
        self._two_priorities = False
        self._default_priority = 0

    def recover(self, lanes: list[int]) -> None:
        for priority in lanes:
            if priority >= DELAYED:
                self.held(priority)
            else:
                lane = self._lane(priority)
                lane.recover()
                lane.delivered_below = self._mark.below
                self.ready += lane.rest.count
                self._bytes_known, self._may_expire = False, True
        self.apply(self.rules)

    def apply(self, rules: Rules) -> None:
        self.rules = rules
        self._ttl_ms = rules.message_ttl_ms
        self._max_length, self._max_bytes = rules.max_length, rules.max_bytes
        self._bounded = rules.max_length != UNLIMITED or rules.max_bytes != UNLIMITED
        self._refuses_overflow = rules.overflow != "drop-head"
        self._max_priority, self._default_priority = rules.max_priority, rules.default_priority
        self._two_priorities = rules.quorum
        self._may_expire = self._may_expire or self._ttl_ms != UNLIMITED
        self.consumers.single_active = rules.single_active_consumer
        if self._max_bytes != UNLIMITED and not self._bytes_known:
            self._measure()
        self.wake()

    def held(self, lane: int) -> Delays:
        if lane not in self._held:
            release = functools.partial(self.host.release_held, self, lane)
            shelf = self.number << LANE_BITS | lane
            self._held[lane] = Delays(self._turn, self.host.store, shelf, release)
        return self._held[lane]

    def held_count(self, lane: int) -> int:
        return self._held[lane].count() if lane in self._held else 0

    def refuses(self, count: int, size: int) -> bool:
        """Whether it would turn away this many more messages, of this many bytes in all."""
        return self._refuses_overflow and self._is_over(count, size)

    def put(self, message: Message) -> bool:
        """Take a message that has its id and time of arrival. False if the queue is full."""
        if self.filter is not None and not self.filter.matches(message):
            return True
        if self._bounded and self.refuses(1, len(message.body)):
            if self.rules.overflow == "reject-publish-dlx":
                self.host.dead_letter(self, message, "maxlen", "")
            return False
        if message.deliver_at_ms > message.arrived_at_ms:
            self.held(DELAYED).hold(message, self.durable)
            return True
        self.published += 1
        priority = self._default_priority if message.priority == NO_PRIORITY else message.priority
        message.lane = (
            int(priority > 4) if self._two_priorities else min(priority, self._max_priority)
        )
        lane = self._lane(message.lane)
        durable = message.durable and self.durable
        if lane.rest.count or not self._share.has_room():
            lane.shelf.add(message, durable)
            lane.rest.append(message.id)
            if message.deliveries and lane.delivered_below:
                # Resent after a restart, before which it may have been delivered.
                lane.delivered_below = message.id + 1
        else:
            if durable:
                lane.shelf.add(message, True)
            self._share.hold(message)
            if not self.ready and self._hand_on(lane, message):
                return True
            lane.append(message)
        self._count_in(message)
        if self._bounded and not self._is_over(-1, -len(message.body)):
            self._trim()
        return True

    def wake(self) -> None:
        self._turn.schedule(self)

    def run(self) -> None:
        if self.deleted:
            return
        self._allowance = SLICE_MESSAGES
        try:
            unfinished = self._dispatch()
            if self._bounded and not self._trim():
                unfinished = True
            if self._may_expire and self.ready and not self.damage:
                self._expire()
        except StoreError as error:
            self._report(error)
            return
        if unfinished or self._allowance <= 0:
            self._turn.call_later(0, self.wake)
        if not self.consumers.takers:
            self._watch_use()

    def pull(self, taker: Taker) -> bool:
        self.touch()
        self._allowance = 1 << 60
        if taker.cursor is not None:
            taker.cursor.allowance = 1 << 60
        try:
            delivered = self._serve(taker)
        except StoreError as error:
            raise self._report(error) from error
        if self._may_expire:
            self.wake()
        return delivered

    def touch(self) -> None:
        self._used_at_ms = self._turn.now_ms()

    def attach(self, taker: Taker) -> None:
        self.consumers.add(taker)
        self._share.consumed = bool(self.consumers.takers)

    def detach(self, taker: Taker) -> None:
        self.consumers.remove(taker)
        self._share.consumed = bool(self.consumers.takers)
        self.touch()
        self.wake()
        unused = not self.consumers.takers and not taker.options.browse
        if unused and self.declaration.auto_delete and not self.deleted and not self.damage:
            self.host.delete_queue(self)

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

    def release(self, message: Message, why: int) -> None:
        self.unsettled -= 1
        if why != UNSEEN:
            message.deliveries += 1
            self.most_returns = max(self.most_returns, message.deliveries)
            message.failures += why == FAILED or self.rules.quorum
        if self.deleted or UNLIMITED < self.rules.delivery_limit < message.failures:
            self._discard(message, "delivery_limit", "")
        else:
            self._lane(message.lane).give_back(message)
            self._count_in(message)

    def reject(self, message: Message, detail: str) -> None:
        self.unsettled -= 1
        self._discard(message, "rejected", detail)

    def purge(self) -> int:
        purged = self.ready
        for lane in self.lanes:
            lane.clear()
        if DELAYED in self._held:
            purged += self._held[DELAYED].count()
            self._held[DELAYED].clear()
        self.ready = self.ready_bytes = self.most_returns = 0
        self._bytes_known = True
        self.damage = ""
        return purged

    def close(self, error: ParleyError) -> None:
        """Only for its host, which is deleting it."""
        self.deleted = True
        for taker in self.consumers.takers + self.consumers.browsers:
            taker.end(error)
        self.purge()
        for lane in self.lanes:
            self.host.store.drop(lane.shelf)
        for delays in self._held.values():
            delays.close()
        self.host.marks.forget(self._mark)
        if self._alarm is not None:
            self._alarm.cancel()

    def _all_settled(self) -> bool:
        return not self.unsettled and not any(lane.holds_redelivery() for lane in self.lanes)

    def _lane(self, priority: int) -> Lane:
        index = 0
        for lane in self.lanes:
            if lane.priority == priority:
                return lane
            index += lane.priority > priority
        store = self.host.store
        lane = Lane(store, store.shelf(self.number << LANE_BITS | priority), self._share, priority)
        self.lanes.insert(index, lane)
        return lane

    def _hand_on(self, lane: Lane, message: Message) -> bool:
        """The short way, straight to a waiting consumer."""
        if self.consumers.selective or 0 < message.expires_at_ms < message.arrived_at_ms:
            return False
        taker = self.consumers.next_willing()
        if taker is None:
            return False
        self._give(lane, taker, message)
        return True

    def _count_in(self, message: Message) -> None:
        self.ready += 1
        self.ready_bytes += message.hollowed_bytes + len(message.body)
        if message.expires_at_ms:
            self._may_expire = True
        if not self.scheduled:
            self.wake()

    def _count_out(self, message: Message) -> None:
        self.ready -= 1
        self.ready_bytes = max(0, self.ready_bytes - message.hollowed_bytes - len(message.body))

    def _dispatch(self) -> bool:
        """True if a cursor has more to look at in another turn."""
        consumers = self.consumers
        cursors = consumers.cursors()
        if cursors:
            share_slice([cursor for _, cursor in cursors])
        while self.ready and self._allowance > 0:
            taker = consumers.next_willing()
            if taker is None:
                break
            if not self._serve(taker) and taker.cursor is not None:
                taker.starved = True
        unfinished = False
        for taker, cursor in cursors:
            while cursor.browsing and taker.willing() and not taker.starved:
                taker.starved = not self._serve(taker)
            if cursor.allowance <= 0:
                unfinished = True
            elif taker.starved and self._allowance > 0:
                taker.ran_dry()
            taker.starved = False
        if self.draining and consumers.single_active:
            for taker in consumers.takers[1:]:
                taker.ran_dry()
        if not self.ready and self.draining:
            self.draining = False
            for taker in list(consumers.takers):
                taker.ran_dry()
        return unfinished

    def _serve(self, taker: Taker) -> bool:
        cursor = taker.cursor
        for lane in self.lanes:
            message = self._next(lane) if cursor is None else self._next_match(lane, cursor)
            if message is not None:
                if cursor is not None and cursor.browsing:
                    taker.give(message)
                else:
                    self._give(lane, taker, message)
                return True
            if self._allowance <= 0 or (cursor is not None and cursor.allowance <= 0):
                break
        return False

    def _next(self, lane: Lane) -> Message | None:
        message = self._first_unexpired(lane, READ_AHEAD)
        if message is not None:
            self._allowance -= 1
            self._pop(lane, message)
        return message

    def _next_match(self, lane: Lane, cursor: Cursor) -> Message | None:
        while True:
            message = cursor.next(lane)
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

    def _first_unexpired(self, lane: Lane, read_ahead: int) -> Message | None:
        while self._allowance > 0:
            message = lane.peek(read_ahead)
            if message is None or not self._may_expire or not self._has_expired(message):
                return message
            self._pop(lane, message)
            self._allowance -= _effort(message)
            self._discard(message, "expired", "")
            read_ahead = READ_AHEAD
        return None

    def _pop(self, lane: Lane, message: Message) -> None:
        if message.hollowed_bytes:
            lane.fill(message)
        lane.pop(message)
        self._count_out(message)

    def _give(self, lane: Lane, taker: Taker, message: Message) -> None:
        self.delivered += 1
        if message.deliveries:
            self.redelivered += 1
        taker.give(message)
        if not taker.acknowledged:
            self._forget(message)
            return
        self.unsettled += 1
        if message.stored:
            if self.durable:
                self._mark.delivered(message.id)
            if not self._share.has_room():
                lane.hollow_out(message)

    def _deadline_ms(self, message: Message) -> int:
        if self._ttl_ms == UNLIMITED:
            return message.expires_at_ms
        by_queue = message.arrived_at_ms + self._ttl_ms
        return min(by_queue, message.expires_at_ms) if message.expires_at_ms else by_queue

    def _has_expired(self, message: Message) -> bool:
        return 0 < self._deadline_ms(message) <= self._turn.now_ms()

    def _expire(self) -> None:
        """As in RabbitMQ, a message is found to have expired when it comes first in its lane."""
        for lane in self.lanes:
            message = self._first_unexpired(lane, 1)
            if message is not None and self._deadline_ms(message):
                self._wake_by(self._deadline_ms(message))

    def _watch_use(self) -> None:
        if self.rules.expires_ms != UNLIMITED:
            if self._used_at_ms + self.rules.expires_ms <= self._turn.now_ms():
                self.host.delete_queue(self)
            else:
                self._wake_by(self._used_at_ms + self.rules.expires_ms)

    def _wake_by(self, at_ms: int) -> None:
        if self._alarm is None:
            self._alarm = Alarm(self._turn, self.wake)
        self._alarm.ring_by(at_ms)

    def _is_over(self, count: int, size: int) -> bool:
        too_long = UNLIMITED < self._max_length < self.ready + count
        return too_long or UNLIMITED < self._max_bytes < self.ready_bytes + size

    def _trim(self) -> bool:
        """False if more is left for another turn, as after a limit was lowered on a backlog."""
        if self._refuses_overflow or self.damage:
            return True
        allowance = SLICE_MESSAGES
        try:
            for lane in reversed(self.lanes):
                while self._is_over(0, 0):
                    if allowance <= 0:
                        return False
                    message = lane.peek(READ_AHEAD)
                    if message is None:
                        break
                    self._pop(lane, message)
                    allowance -= _effort(message)
                    self._discard(message, "maxlen", "")
        except StoreError as error:
            self._report(error)
        return True

    def _discard(self, message: Message, reason: str, detail: str) -> None:
        if not self.deleted:
            if message.hollowed_bytes:
                try:
                    self._lane(message.lane).fill(message)
                except StoreError as error:
                    self._lane(message.lane).give_back(message)
                    self._count_in(message)
                    self._report(error)
                    return
            self.host.dead_letter(self, message, reason, detail)
        self._forget(message)

    def _forget(self, message: Message) -> None:
        if self.most_returns and message.deliveries >= self.most_returns:
            self.most_returns = 0
        if self.deleted:
            self._share.release(message)
        else:
            self._lane(message.lane).forget(message)

    def _measure(self) -> None:
        try:
            self.ready_bytes = sum([lane.body_bytes() for lane in self.lanes])
            self._bytes_known = True
        except StoreError as error:
            self._report(error)

    def _report(self, error: StoreError) -> ParleyError:
        """Damage is never skipped: the queue stops at it until it is repaired or purged."""
        self.damage = str(error)
        log.error("queue %r in vhost %r has stopped: %s", self.name, self.host.name, error)
        problem = InternalError(f"queue {self.name!r} has stopped: {error}")
        for taker in self.consumers.takers + self.consumers.browsers:
            taker.end(problem)
        return problem


def _effort(message: Message) -> int:
    """Dropping counts by size too, since a turn's dead letters are all in memory at its end."""
    return 1 + len(message.body) // 4096
