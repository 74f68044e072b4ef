# parleymq: compiled
"""How far a selective consumer or a browser has looked, so that it looks at each message once."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.port import Selector

from .lane import READ_AHEAD, Lane, Line

SLICE_MESSAGES: Final = 4096


class _Place:
    def __init__(self) -> None:
        self.returns = 0
        self.next_returned = 0
        self.next_id = 0
        self.rest_read_to = 0
        self.matches: list[Message] = []
        """Read from the rest, last first. Another consumer may have taken them since."""


class Cursor:
    def __init__(self, selector: Selector | None, browsing: bool) -> None:
        self.browsing = browsing
        self.allowance = SLICE_MESSAGES
        """How many more messages it may look at in this turn."""
        self._selector = selector
        self._places: dict[int, _Place] = {}
        self._passed_to = 0

    def next(self, lane: Lane) -> Message | None:
        """The next match. Unless this is a browser, it is taken from the lane."""
        if lane.priority not in self._places:
            self._places[lane.priority] = _Place()
        place = self._places[lane.priority]
        returned, head = lane.lines()
        if place.returns != lane.returns and not self.browsing:
            place.returns, place.next_returned = lane.returns, 0
        message = self._search(returned, place.next_returned)
        place.next_returned = self._passed_to
        if message is None:
            message = self._search(head, place.next_id)
            place.next_id = self._passed_to
        return message if message is not None else self._search_rest(lane, place)

    def _matches(self, message: Message) -> bool:
        self.allowance -= 1
        return self._selector is None or self._selector.matches(message)

    def _search(self, line: Line, first: int) -> Message | None:
        self._passed_to = first
        index = line.index_of(first)
        while self.allowance > 0:
            message = line.at(index)
            if message is None:
                break
            self._passed_to = message.id + 1
            if self._matches(message):
                if not self.browsing:
                    line.remove_at(index)
                return message
            index += 1
        return None

    def _search_rest(self, lane: Lane, place: _Place) -> Message | None:
        while self.allowance > 0:
            while place.matches:
                message = place.matches.pop()
                if message.id >= place.next_id:
                    place.next_id = message.id + 1
                    if self.browsing or lane.take_from_rest(message):
                        return message
            place.next_id = max(place.next_id, place.rest_read_to)
            messages = lane.read_rest(place.next_id, READ_AHEAD) if lane.rest.count else []
            if not messages:
                break
            place.rest_read_to = messages[-1].id + 1
            place.matches = [message for message in reversed(messages) if self._matches(message)]
        return None
