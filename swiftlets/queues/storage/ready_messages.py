# parleymq: compiled
"""A queue's messages that wait for a consumer, by priority, with their count and their size."""

from __future__ import annotations

from collections.abc import Iterator

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.resources import Resources

from .delivery_counts import DeliveryCounts
from .memory import Share
from .priority_level import ALL_IDS, LANE_BITS, Lane
from .uncommitted import Uncommitted


class ReadyMessages:
    def __init__(self, resources: Resources, queue_number: int) -> None:
        self.count = 0
        self.lanes: list[Lane] = []
        """The priority levels that were ever used, highest first."""
        self.share = Share(resources.memory)
        self.delivery_counts = DeliveryCounts(resources.turn, resources.store, queue_number)
        self.may_expire = False
        """Some message here has, or has had, a time to live."""
        self.uncommitted: Uncommitted | None = None
        self.hidden_from = ALL_IDS
        """No message from this id on may leave, since a transaction is not yet on disk."""
        self.revealed_from = ALL_IDS
        """Messages from this id on get their first chance of a consumer in this turn."""
        self._resources = resources
        self._queue_number = queue_number

    def recover(self, priorities: list[int], delivered_below: int) -> None:
        for priority in priorities:
            lane = self.lane(priority)
            lane.recover(delivered_below)
            self.count += lane.rest.count
            self.may_expire = True
        self.delivery_counts.recover([lane.shelf.number for lane in self.lanes])

    def lane(self, priority: int) -> Lane:
        index = 0
        for lane in self.lanes:
            if lane.priority == priority:
                return lane
            index += lane.priority > priority
        store = self._resources.store
        shelf = store.shelf(self._queue_number << LANE_BITS | priority)
        lane = Lane(store, shelf, self.share, self.delivery_counts, priority)
        self.lanes.insert(index, lane)
        return lane

    def count_in(self, message: Message) -> None:
        self.count += 1
        self.share.ready_bytes += message.hollowed_bytes + len(message.body)
        if message.expires_at_ms:
            self.may_expire = True

    def count_out(self, message: Message) -> None:
        self.count -= 1
        self.share.ready_bytes -= message.hollowed_bytes + len(message.body)

    def give_back(self, message: Message) -> None:
        self.lane(message.lane).give_back(message)
        self.count_in(message)

    def pop(self, lane: Lane, message: Message) -> None:
        """Take out the message that the level's `peek` returned, with its body."""
        if message.hollowed_bytes:
            lane.fill(message)
        lane.pop(message)
        self.count_out(message)

    def forget(self, message: Message) -> None:
        """A message that was taken out will never come back."""
        if message.deliveries:
            self.delivery_counts.forget(message)
        self.lane(message.lane).forget(message)

    def clear(self, has_unsettled: bool) -> None:
        for lane in self.lanes:
            steps: Iterator[int] | None = lane.clear(has_unsettled)
            if steps is not None:
                self._resources.chores.start(steps)
        self.delivery_counts.clear()
        if self.uncommitted is not None:
            self.uncommitted.purged()
        self.count = self.share.ready_bytes = 0

    def visible(self) -> int:
        """How many of the messages may leave."""
        return self.count if self.uncommitted is None else self.count - self.uncommitted.count

    def visible_bytes(self) -> int:
        return self.share.ready_bytes - (0 if self.uncommitted is None else self.uncommitted.size)

    def hide_from(self, id: int) -> None:
        if self.uncommitted is None:
            self.uncommitted = Uncommitted()
            self.hidden_from = id
        self.uncommitted.begin_group(id)

    def reveal(self) -> None:
        uncommitted = self.uncommitted
        assert uncommitted is not None
        if not self.visible():
            self.revealed_from = self.hidden_from
        uncommitted.end_oldest_group()
        self.hidden_from = uncommitted.first_id()
        if not self.hidden_from:
            self.uncommitted, self.hidden_from = None, ALL_IDS

    def end_first_chance(self) -> None:
        self.revealed_from = ALL_IDS
