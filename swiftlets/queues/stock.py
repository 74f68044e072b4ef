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
from .failures import Failures
from .lane import LANE_BITS, Lane
from .memory import Memory, Share
from .rules import UNLIMITED, Rules


class Stock(Task):
    def __init__(
        self, turn: Turn, store: Store, chores: Chores, memory: Memory, number: int, rules: Rules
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
        self._failures = Failures(turn, store, number)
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

    def refuses(self, count: int, size: int) -> bool:
        """Whether it would turn away this many more messages, of this many bytes in all."""
        return self._refuses_overflow and self._is_over(count, size)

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
        self._failures.recover([lane.shelf.number for lane in self.lanes])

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
        lane = Lane(self._store, shelf, self._share, self._failures, priority)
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
        self._failures.clear()
        self.ready = self._share.ready_bytes = 0

    def _deadline_ms(self, message: Message) -> int:
        if self._ttl_ms == UNLIMITED:
            return message.expires_at_ms
        by_queue = message.arrived_at_ms + self._ttl_ms
        return min(by_queue, message.expires_at_ms) if message.expires_at_ms else by_queue

    def _has_expired(self, message: Message) -> bool:
        return 0 < self._deadline_ms(message) <= self._turn.now_ms()

    def _is_over(self, count: int, size: int) -> bool:
        too_long = UNLIMITED < self._max_length < self.ready + count
        return too_long or UNLIMITED < self._max_bytes < self._share.ready_bytes + size
