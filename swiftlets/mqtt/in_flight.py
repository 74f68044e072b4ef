# parleymq: compiled
"""The packet identifiers of the messages that a session has been sent, and has not acknowledged.

Identifiers are given in turn, so they are kept in a list, of which the front is cut off.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64, mypyc_attr

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Subscription
from parleymq.stacks.mqtt.engine.packets import MAX_PACKET_ID, PUBACK, PUBCOMP, PUBREC

_CUT_FROM: Final = 1024
_RUN_FIELDS: Final = 4


@mypyc_attr(acyclic=True)
class Delivery:
    def __init__(self, awaits: i64, message_id: i64) -> None:
        self.awaits: Final = awaits
        """The type of the packet that the client is to send."""
        self.message_id: Final = message_id
        """The id in the session's durable queue, or 0 if the message will not be sent again."""
        self.message: Message | None = None
        self.source: Subscription | None = None
        """Where the message is to be settled."""


# These serve for all deliveries of which nothing else has to be kept.
AWAITING_PUBACK: Final = Delivery(PUBACK, 0)
AWAITING_PUBREC: Final = Delivery(PUBREC, 0)
AWAITING_PUBCOMP: Final = Delivery(PUBCOMP, 0)


class InFlight:
    def __init__(self) -> None:
        self._slots: list[Delivery | None] = []
        self._first: i64 = 0
        """The identifier of the first slot, less one."""
        self._head: i64 = 0
        """The index of the oldest slot that is in use."""

    def span(self) -> i64:
        """How many identifiers are from the oldest that is in use to the newest."""
        size: i64 = len(self._slots)
        return size - self._head

    def next_id(self) -> i64:
        return self._id_at(len(self._slots))

    def add(self, delivery: Delivery) -> None:
        self._slots.append(delivery)

    def add_many(self, delivery: Delivery, count: i64) -> None:
        one: list[Delivery | None] = [delivery]
        self._slots.extend(one * int(count))

    def find(self, packet_id: i64) -> Delivery | None:
        index = self._index_of(packet_id)
        return self._slots[index] if index < len(self._slots) else None

    def replace(self, packet_id: i64, delivery: Delivery) -> None:
        self._slots[self._index_of(packet_id)] = delivery

    def remove(self, packet_id: i64) -> None:
        slots, head = self._slots, self._head
        slots[self._index_of(packet_id)] = None
        size: i64 = len(slots)
        while head < size and slots[head] is None:
            head += 1
        if head == size or (head >= _CUT_FROM and 2 * head >= size):
            self._slots, self._first, head = slots[head:], self._id_at(head) - 1, 0
        self._head = head

    def items(self) -> list[tuple[int, Delivery]]:
        """Return each identifier with its delivery, the oldest first."""
        found: list[tuple[int, Delivery]] = []
        for index in range(self._head, i64(len(self._slots))):
            delivery = self._slots[index]
            if delivery is not None:
                found.append((self._id_at(index), delivery))
        return found

    def to_saved(self) -> list[int]:
        """Return runs, each a packet identifier, what it awaits, a message id and a count."""
        runs: list[int] = []
        count: i64 = 0
        awaits: i64 = 0
        next_id: i64 = 0
        for index in range(self._head, i64(len(self._slots))):
            delivery = self._slots[index]
            if delivery is None or not (delivery.message_id or delivery.awaits == PUBCOMP):
                awaits = 0
                continue
            if delivery.awaits != awaits or delivery.message_id != next_id:
                if count:
                    runs.append(count)
                awaits, count = delivery.awaits, 0
                runs += [self._id_at(index), awaits, delivery.message_id]
            next_id = delivery.message_id + 1 if delivery.message_id else 0
            count += 1
        if count:
            runs.append(count)
        return runs

    def restore(self, runs: list[int]) -> None:
        self._first = runs[0] - 1
        for at in range(0, len(runs), _RUN_FIELDS):
            packet_id, awaits, message_id, count = runs[at : at + _RUN_FIELDS]
            while self.next_id() != packet_id:
                self._slots.append(None)
            for offset in range(count):
                self.add(Delivery(awaits, message_id + offset) if message_id else AWAITING_PUBCOMP)

    def _id_at(self, index: i64) -> i64:
        return (self._first + index) % MAX_PACKET_ID + 1

    def _index_of(self, packet_id: i64) -> i64:
        index = packet_id - 1 - self._first
        while index < self._head:
            index += MAX_PACKET_ID
        return index
