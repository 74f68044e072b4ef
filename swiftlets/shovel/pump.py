"""The messages on their way. Each is acknowledged at its source only once it is confirmed."""

import collections
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.message import Message

from .ends import Destination, Source

_MAX_HELD_BYTES: Final = 32 * 2**20

Parcel = tuple[Source, Any, Message]
"""With the receipt that its source knows it by."""


class Pump:
    def __init__(self, admit: Callable[[Message], bool] | None) -> None:
        """A message that `admit` turns away waits, and so do those behind it."""
        self._admit = admit
        self.moved = 0
        self.refused: list[Parcel] = []
        self._waiting: collections.deque[Parcel] = collections.deque()
        self._sent: dict[int, Parcel] = {}
        self._held_bytes = 0
        self._suspects = 0
        """So many go one at a time, to find the one that the destination hung up over."""

    def count(self) -> int:
        return len(self._waiting) + len(self._sent) + len(self.refused)

    def awaits_confirms(self) -> bool:
        return bool(self._sent)

    def has_waiting(self) -> bool:
        return bool(self._waiting or self.refused)

    def is_full(self) -> bool:
        return self._held_bytes > _MAX_HELD_BYTES

    def add(self, parcel: Parcel) -> None:
        self._waiting.append(parcel)
        self._held_bytes += _size(parcel)

    def send(self, destination: Destination) -> None:
        waiting = self._waiting
        try:
            while waiting and destination.can_publish() and not (self._suspects and self._sent):
                if self._admit is not None and not self._admit(waiting[0][2]):
                    break
                number = destination.publish(waiting[0][2])
                self._sent[number] = waiting.popleft()
        finally:
            destination.flush()

    def confirm(self, first: int, last: int, accepted: bool) -> None:
        for number in range(first, last + 1):
            parcel = source, receipt, _ = self._sent.pop(number)
            self.moved += accepted
            if self._suspects:
                self._suspects -= 1
            if source.is_open and not accepted:
                self.refused.append(parcel)
                continue
            self._held_bytes -= _size(parcel)
            if source.is_open:
                source.ack(receipt)

    def retry_refused(self) -> None:
        self._waiting.extendleft(reversed(self.refused))
        self.refused = []

    def find_culprit(self) -> Parcel | None:
        """The destination hung up over a message. One that was sent alone is given up."""
        if self._suspects and len(self._sent) == 1:
            self._suspects -= 1
            return self._sent.popitem()[1]
        self._suspects = len(self._sent)
        return None

    def destination_lost(self) -> None:
        """They are sent again from here, so that the source counts no further deliveries."""
        self._waiting.extendleft(reversed(self._sent.values()))
        self._sent = {}
        self.drop_orphans()

    def drop_orphans(self) -> None:
        """A source that has closed will deliver its messages again."""
        self.retry_refused()
        self._waiting = collections.deque(parcel for parcel in self._waiting if parcel[0].is_open)
        self._held_bytes = sum(map(_size, [*self._waiting, *self._sent.values()]))


def _size(parcel: Parcel) -> int:
    return len(parcel[2].body) + len(parcel[2].properties)
