# parleymq: compiled
"""How far a selective consumer or a browser has looked, so that it looks at each message once."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Selector
from parleymq.swiftlets.queues.storage.memory import Memory, size_in_memory
from parleymq.swiftlets.queues.storage.priority_level import READ_AHEAD, PriorityLevel
from parleymq.swiftlets.store.id_set import NONE, IdSet

SLICE_MESSAGES: Final = 4096
"""How many messages a queue delivers, or its cursors look at, before it yields the turn."""
NO_END: Final = 1 << 60
"""The allowance while a client waits for the answer."""
_LEAST_SLICE: Final = 16
_BYTES_PER_LOOK: Final = 4096
_READ_LOOKS: Final = 8
_MOST_AGAIN: Final = 1 << 18
_LARGE_BYTES: Final = 16 * 1024


class Gate:
    """Holds back messages for a while. Its owner calls `Cursor.look_again` when one may go."""

    def admits(self, message: Message) -> bool:
        """This is asked only of a message that is ready, and that is taken if it is admitted."""
        raise NotImplementedError


class _Position:
    """A cursor's position in one priority level."""

    def __init__(self, level: PriorityLevel) -> None:
        self.next_id = 0
        """The cursor has looked at every message below this id, except those in `again`."""
        self.again = IdSet()
        """The ids of the messages that were requeued after the cursor had passed them."""
        self.returns = level.returns
        """The value of the level's `returns` when `again` was last brought up to date."""
        self.tail_returns = level.tail_returns
        self.ahead: list[Message] = []
        """Messages read from the tail, last first. Another consumer may have taken them since."""

    def note_returns(self, level: PriorityLevel) -> None:
        ids = level.returned_since(self.returns, self.tail_returns)
        self.returns = level.returns
        if ids is None:
            self.next_id, self.again, self.ahead = 0, IdSet(), []
        for id in ids or []:
            if id < self.next_id:
                self.again.add(id, id + 1)


class Cursor:
    def __init__(self, selector: Selector | None, browsing: bool, memory: Memory) -> None:
        self.browsing = browsing
        self.allowance = SLICE_MESSAGES
        """How many more messages it may look at in this turn. A costly one counts as several."""
        self._selector = selector
        self._memory = memory
        self._positions: dict[int, _Position] = {}

    def next(self, level: PriorityLevel, below_id: int, gate: Gate | None) -> Message | None:
        """Return the next match below this id. Unless browsing, take it out of the level."""
        position = self._positions.get(level.priority)
        if position is None:
            position = self._positions[level.priority] = _Position(level)
        if position.returns != level.returns and not self.browsing:
            position.note_returns(level)
        if position.tail_returns != level.tail_returns:
            position.tail_returns, position.ahead = level.tail_returns, []
        message = self._scan_requeued(level, position, gate)
        if message is not None:
            return message
        return self._scan_forward(level, position, below_id, gate)

    def look_again(self, priority: int, id: int) -> None:
        position = self._positions.get(priority)
        if position is not None and id < position.next_id:
            position.again.add(id, id + 1)
            if position.again.count > _MOST_AGAIN:
                del self._positions[priority]

    def skip_to(self, level: PriorityLevel, id: int) -> None:
        """Pass over all of a level's messages below this id, unseen."""
        position = self._positions[level.priority] = _Position(level)
        position.next_id = id

    def rewind(self) -> None:
        self._positions = {}

    def _passes(self, message: Message, gate: Gate | None) -> bool:
        return self._matches(message) and (gate is None or gate.admits(message))

    def _matches(self, message: Message) -> bool:
        selector = self._selector
        if selector is None:
            self.allowance -= 1
            return True
        matches = selector.matches(message)
        self.allowance -= selector.cost
        return matches

    def _scan_requeued(
        self, level: PriorityLevel, position: _Position, gate: Gate | None
    ) -> Message | None:
        while position.again.count and self.allowance > 0:
            id = position.again.next_from(0)
            position.again.remove(id, id + 1)
            self.allowance -= 1
            for buffer in (level.returned, level.head):
                index = buffer.index_of(id)
                message = buffer.at(index)
                if message is not None and message.id == id and self._passes(message, gate):
                    level.take_at(buffer, index, message)
                    return message
            if level.is_in_tail(id):
                if not self._prefetch(level, id):
                    position.again.add(id, id + 1)
                    break
                message = self._read(level, id, 1)[0]
                if self._passes(message, gate) and level.take_from_tail(message):
                    return message
        return None

    def _scan_forward(
        self, level: PriorityLevel, position: _Position, below_id: int, gate: Gate | None
    ) -> Message | None:
        """Go by id through the head and then the tail, with requeued messages in their places."""
        returned, head = level.returned, level.head
        in_returned, in_head = returned.index_of(position.next_id), head.index_of(position.next_id)
        in_tail_below = 0
        while self.allowance > 0:
            buffer, index = head, in_head
            message = head.at(in_head)
            in_memory = message is not None
            if not in_memory:
                message = self._next_in_tail(level, position, below_id)
                if message is None and self.allowance <= 0:
                    break
            requeued = returned.at(in_returned)
            if requeued is not None and (message is None or requeued.id <= message.id):
                message, buffer, index, in_memory = requeued, returned, in_returned, True
                in_returned += 1
            elif in_memory:
                in_head += 1
            if message is None or message.id >= below_id:
                break
            position.next_id = message.id + 1
            if gate is not None and not in_memory and message.id >= in_tail_below:
                # A gate must not be asked about a message that has left since it was read.
                in_tail_below = level.end_of_tail_run(message.id)
                if message.id >= in_tail_below:
                    continue
            if not self._passes(message, gate):
                continue
            if in_memory:
                if not self.browsing:
                    level.take_at(buffer, index, message)
                return message
            if level.is_in_tail(message.id) if self.browsing else level.take_from_tail(message):
                return message
        return None

    def _next_in_tail(
        self, level: PriorityLevel, position: _Position, below_id: int
    ) -> Message | None:
        ahead = position.ahead
        while ahead and ahead[-1].id < position.next_id:
            ahead.pop()
        if ahead:
            return ahead[-1]
        # A read has a cost even if it finds nothing, so many cursors at the end would never rest.
        id = level.tail.next_from(position.next_id) if level.tail.count else NONE
        if id == NONE or id >= below_id or not self._prefetch(level, id):
            return None
        # With many cursors, what one has read ahead is gone again before its next turn.
        most = min(READ_AHEAD, max(self.allowance, _LEAST_SLICE))
        messages = self._read(level, position.next_id, most)
        # Only the last message of a read can be large, and it is read again when its turn comes.
        is_last_large = size_in_memory(messages[-1]) > _LARGE_BYTES
        position.ahead = messages[-2::-1] if is_last_large else messages[::-1]
        self._memory.keep_read_ahead(position.ahead)
        return messages[0]

    def _prefetch(self, level: PriorityLevel, first: int) -> bool:
        """Return whether to read on. If not, the allowance ends while a thread reads."""
        if self.allowance > SLICE_MESSAGES or level.prefetch(first):
            return True
        self.allowance = 0
        return False

    def _read(self, level: PriorityLevel, first: int, limit: int) -> list[Message]:
        messages = level.read_tail(first, limit)
        size = sum([len(message.body) + len(message.properties) for message in messages])
        self.allowance -= _READ_LOOKS + size // _BYTES_PER_LOOK
        return messages


def share_slice(cursors: list[Cursor]) -> None:
    """Give each cursor its allowance for this turn.

    The cursors that used up their last allowance divide one slice. Each other cursor gets its equal
    part of a second slice.
    """
    behind = len([cursor for cursor in cursors if cursor.allowance <= 0])
    for cursor in cursors:
        sharers = behind if cursor.allowance <= 0 else len(cursors)
        cursor.allowance = max(SLICE_MESSAGES // sharers, _LEAST_SLICE)
