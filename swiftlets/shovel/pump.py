"""A shovel's messages in flight. Each is acknowledged at its source only once it is confirmed."""

import collections
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.memory import MemoryAccount

from .ends import DestinationEnd, SourceEnd

_ALWAYS_ALLOWED_BYTES: Final = 256 * 1024
_MESSAGE_OVERHEAD_BYTES: Final = 400

InFlight = tuple[SourceEnd, Any, Message]
"""A message in flight, after its source and the receipt by which that source knows it."""


class Pump:
    def __init__(self, account: MemoryAccount, admit: Callable[[Message], bool] | None) -> None:
        """A message that `admit` turns away waits, and so do those behind it."""
        self._account = account
        self._admit = admit
        self.moved = 0
        self.refused: list[InFlight] = []
        self._waiting: collections.deque[InFlight] = collections.deque()
        self._sent: dict[int, InFlight] = {}
        self._held_bytes = 0
        self._suspects = 0
        """How many are sent one at a time, to find the one that made the destination disconnect."""

    def count(self) -> int:
        return len(self._waiting) + len(self._sent) + len(self.refused)

    def awaits_confirms(self) -> bool:
        return bool(self._sent)

    def has_waiting(self) -> bool:
        return bool(self._waiting or self.refused)

    def is_full(self) -> bool:
        """A shovel may take as much as it leaves free, so that stalled ones never take all."""
        held = self._held_bytes
        return held > _ALWAYS_ALLOWED_BYTES and not self._account.has_room(held)

    def add(self, entry: InFlight) -> None:
        self._waiting.append(entry)
        self._count_bytes(_size(entry))

    def send(self, destination: DestinationEnd) -> None:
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
            entry = source, receipt, _ = self._sent.pop(number)
            self.moved += accepted
            if self._suspects:
                self._suspects -= 1
            if source.is_open and not accepted:
                self.refused.append(entry)
                continue
            self._count_bytes(-_size(entry))
            if source.is_open:
                source.ack(receipt)

    def retry_refused(self) -> None:
        self._waiting.extendleft(reversed(self.refused))
        self.refused = []

    def find_culprit(self) -> InFlight | None:
        """Narrow down which message made the destination disconnect.

        If it was sent alone, it is removed and returned.
        """
        if self._suspects and len(self._sent) == 1:
            self._suspects -= 1
            return self._sent.popitem()[1]
        self._suspects = len(self._sent)
        return None

    def destination_lost(self) -> None:
        """Keep the unconfirmed messages to send again, so the source counts no more deliveries."""
        self._waiting.extendleft(reversed(self._sent.values()))
        self._sent = {}
        self.drop_orphans()

    def drop_orphans(self) -> None:
        """Drop the messages of a source that has closed, since it will deliver them again."""
        self.retry_refused()
        self._waiting = collections.deque(entry for entry in self._waiting if entry[0].is_open)
        held = sum(map(_size, [*self._waiting, *self._sent.values()]))
        self._count_bytes(held - self._held_bytes)

    def _count_bytes(self, change: int) -> None:
        self._held_bytes += change
        self._account.add(change)


def _size(entry: InFlight) -> int:
    return len(entry[2].body) + len(entry[2].properties) + _MESSAGE_OVERHEAD_BYTES
