# parleymq: compiled
"""What a queue holds: its ready messages by priority, their counts, and the limits on them.

A queue is one object in three layers, since a call between objects would cost every message:
`Stock` holds messages, `Dispatcher` hands them out, and `Queue` takes them in and settles them.
"""

from __future__ import annotations

from collections.abc import Iterator

from parleymq.stacks.model.message import NO_PRIORITY, Message
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.turn import Task, Turn

from .chores import Chores
from .clock_steps import ClockSteps
from .delivery_counts import DeliveryCounts
from .lane import ALL_IDS, LANE_BITS, Lane
from .memory import Memory, Share
from .rules import UNLIMITED, Rules
from .uncommitted import Uncommitted


class Stock(Task):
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
        super().__init__()
        self.number = number
        self.rules = rules
        self.ready = 0
        self.unsettled = 0
        self.lanes: list[Lane] = []
        """Highest priority first. Only those that were ever used."""
        self._turn = turn
        self._store = store
        self._chores = chores
        self._share = Share(memory)
        self._counts = DeliveryCounts(turn, store, number)
        self._clock_steps = clock_steps
        self._uncommitted: Uncommitted | None = None
        self._hidden_from = ALL_IDS
        """No message from this id on may leave, since a transaction is not yet on disk."""
        self._revealed_from = ALL_IDS
        """Messages from this id on get their first chance of a consumer in this turn."""
        self._may_expire = False
        # The rules that every message meets, out of their interpreted class.
        self._ttl_ms = UNLIMITED
        self._max_length = UNLIMITED
        self._max_bytes = UNLIMITED
        self._bounded = False
        self._refuses_overflow = False
        self._max_priority = 0
        self._is_quorum = False
        self._default_priority = 0

    @property
    def ready_bytes(self) -> int:
        """Of bodies. Those from before a restart count once they are weighed."""
        return self._share.ready_bytes

    def is_bounded(self) -> bool:
        return self._bounded

    def hides_messages(self) -> bool:
        return self._uncommitted is not None

    def hide_from(self, id: int) -> None:
        """Deliver nothing from this id on, until the matching call of `reveal`."""
        if self._uncommitted is None:
            self._uncommitted = Uncommitted()
            self._hidden_from = id
        self._uncommitted.begin_group(id)

    def reveal(self) -> None:
        uncommitted = self._uncommitted
        assert uncommitted is not None
        if not self._visible():
            self._revealed_from = self._hidden_from
        uncommitted.end_oldest_group()
        self._hidden_from = uncommitted.first_id()
        if not self._hidden_from:
            self._uncommitted, self._hidden_from = None, ALL_IDS
        self.wake()

    def wake(self) -> None:
        self._turn.schedule(self)

    def _set_rules(self, rules: Rules) -> None:
        self.rules = rules
        self._ttl_ms = rules.message_ttl_ms
        self._max_length, self._max_bytes = rules.max_length, rules.max_bytes
        self._bounded = rules.max_length != UNLIMITED or rules.max_bytes != UNLIMITED
        self._refuses_overflow = rules.overflow != "drop-head"
        self._max_priority, self._default_priority = rules.max_priority, rules.default_priority
        self._is_quorum = rules.quorum
        self._may_expire = self._may_expire or self._ttl_ms != UNLIMITED

    def _recover_lanes(self, priorities: list[int], delivered_below: int) -> None:
        for priority in priorities:
            lane = self._lane(priority)
            lane.recover(delivered_below)
            self.ready += lane.rest.count
            self._may_expire = True
        self._counts.recover([lane.shelf.number for lane in self.lanes])

    def _priority_of(self, message: Message) -> int:
        priority = self._default_priority if message.priority == NO_PRIORITY else message.priority
        return int(priority > 4) if self._is_quorum else min(priority, self._max_priority)

    def _lane(self, priority: int) -> Lane:
        index = 0
        for lane in self.lanes:
            if lane.priority == priority:
                return lane
            index += lane.priority > priority
        shelf = self._store.shelf(self.number << LANE_BITS | priority)
        lane = Lane(self._store, shelf, self._share, self._counts, priority)
        self.lanes.insert(index, lane)
        return lane

    def _count_in(self, message: Message) -> None:
        self.ready += 1
        self._share.ready_bytes += message.hollowed_bytes + len(message.body)
        if message.expires_at_ms:
            self._may_expire = True
        if not self.scheduled:
            self.wake()

    def _count_out(self, message: Message) -> None:
        self.ready -= 1
        self._share.ready_bytes -= message.hollowed_bytes + len(message.body)

    def _give_back(self, message: Message) -> None:
        self._lane(message.lane).give_back(message)
        self._count_in(message)

    def _pop(self, lane: Lane, message: Message) -> None:
        if message.hollowed_bytes:
            lane.fill(message)
        lane.pop(message)
        self._count_out(message)

    def _clear(self) -> None:
        for lane in self.lanes:
            steps: Iterator[int] | None = lane.clear(self.unsettled > 0)
            if steps is not None:
                self._chores.start(steps)
        self._counts.clear()
        if self._uncommitted is not None:
            self._uncommitted.purged()
        self.ready = self._share.ready_bytes = 0

    def _visible(self) -> int:
        """How many ready messages may leave."""
        return self.ready if self._uncommitted is None else self.ready - self._uncommitted.count

    def _deadline_ms(self, message: Message) -> int:
        if self._clock_steps.has_stepped:
            self._clock_steps.adjust(message)
        if self._ttl_ms == UNLIMITED:
            return message.expires_at_ms
        by_queue = message.arrived_at_ms + self._ttl_ms
        return min(by_queue, message.expires_at_ms) if message.expires_at_ms else by_queue

    def _has_expired(self, message: Message) -> bool:
        # The clock comes first, since reading it is what finds a step.
        now_ms = self._turn.now_ms()
        deadline_ms = self._deadline_ms(message)
        if message.id >= self._revealed_from:
            # The wait for the disk does not count, or a time to live of 0 would reach nobody.
            return 0 < deadline_ms < message.arrived_at_ms
        return 0 < deadline_ms <= now_ms

    def _is_over(self, count: int, size: int) -> bool:
        too_long = UNLIMITED < self._max_length < self.ready + count
        return too_long or UNLIMITED < self._max_bytes < self._share.ready_bytes + size
