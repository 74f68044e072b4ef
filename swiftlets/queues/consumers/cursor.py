# parleymq: compiled
"""How far a selective consumer or a browser has looked, so that it looks at each message once."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.broker import Selector
from parleymq.swiftlets.queues.storage.priority_level import READ_AHEAD, PriorityLevel
from parleymq.swiftlets.store.id_set import IdSet

SLICE_MESSAGES: Final = 4096
_LEAST_SLICE: Final = 16
_BYTES_A_LOOK: Final = 4096


class _Place:
    def __init__(self, returns: int) -> None:
        self.next_id = 0
        """It has looked at everything below this, except `again`."""
        self.again = IdSet()
        """Given back since it passed them."""
        self.returns = returns
        self.ahead: list[Message] = []
        """Read from the rest, last first. Another consumer may have taken them since."""


class Cursor:
    def __init__(self, selector: Selector | None, browsing: bool) -> None:
        self.browsing = browsing
        self.allowance = SLICE_MESSAGES
        """How many more messages it may look at in this turn. A costly one counts as several."""
        self._selector = selector
        self._places: dict[int, _Place] = {}

    def next(self, level: PriorityLevel, below_id: int) -> Message | None:
        """The next match with a lower id. Unless this is a browser, it is taken from the level."""
        place = self._places.get(level.priority)
        if place is None:
            place = self._places[level.priority] = _Place(level.returns)
        if place.returns != level.returns and not self.browsing:
            for id in level.returned_since(place.returns):
                if id < place.next_id:
                    place.again.add(id, id + 1)
            place.returns = level.returns
        message = self._look_again(level, place)
        return message if message is not None else self._look_on(level, place, below_id)

    def _matches(self, message: Message) -> bool:
        selector = self._selector
        if selector is None:
            self.allowance -= 1
            return True
        matches = selector.matches(message)
        self.allowance -= selector.cost
        return matches

    def _look_again(self, level: PriorityLevel, place: _Place) -> Message | None:
        while place.again.count and self.allowance > 0:
            id = place.again.next_from(0)
            place.again.remove(id, id + 1)
            index = level.returned.index_of(id)
            message = level.returned.at(index)
            if message is None or message.id != id:
                self.allowance -= 1
            elif self._matches(message):
                level.take_at(level.returned, index, message)
                return message
        return None

    def _look_on(self, level: PriorityLevel, place: _Place, below_id: int) -> Message | None:
        """Goes by id through the head and then the rest, with the returned ones in their places."""
        returned, head = level.returned, level.head
        in_returned, in_head = returned.index_of(place.next_id), head.index_of(place.next_id)
        while self.allowance > 0:
            buffer, index = head, in_head
            message = head.at(in_head)
            in_memory = message is not None
            if not in_memory:
                message = self._next_in_rest(level, place)
            given_back = returned.at(in_returned)
            if given_back is not None and (message is None or given_back.id <= message.id):
                message, buffer, index, in_memory = given_back, returned, in_returned, True
                in_returned += 1
            elif in_memory:
                in_head += 1
            if message is None or message.id >= below_id:
                break
            place.next_id = message.id + 1
            if not self._matches(message):
                continue
            if in_memory:
                if not self.browsing:
                    level.take_at(buffer, index, message)
                return message
            if level.is_in_rest(message) if self.browsing else level.take_from_rest(message):
                return message
        return None

    def _next_in_rest(self, level: PriorityLevel, place: _Place) -> Message | None:
        ahead = place.ahead
        while ahead and ahead[-1].id < place.next_id:
            ahead.pop()
        if not ahead and level.rest.count:
            ahead = place.ahead = level.read_rest(place.next_id, READ_AHEAD)
            ahead.reverse()
            self.allowance -= sum([len(message.body) for message in ahead]) // _BYTES_A_LOOK
        return ahead[-1] if ahead else None


def share_slice(cursors: list[Cursor]) -> None:
    """Those that had more to look at in the last turn share one slice, and all share another."""
    behind = len([cursor for cursor in cursors if cursor.allowance <= 0])
    for cursor in cursors:
        sharers = behind if cursor.allowance <= 0 else len(cursors)
        cursor.allowance = max(SLICE_MESSAGES // sharers, _LEAST_SLICE)
