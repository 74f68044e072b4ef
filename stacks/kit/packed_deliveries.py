# parleymq: compiled
"""Old deliveries by tag. One whose message is paged out is no object, but a few bytes."""

from __future__ import annotations

import struct
from typing import Final

from parleymq.stacks.model.message import NOWHERE, Message
from parleymq.stacks.model.packed_map import PackedMap
from parleymq.stacks.model.ports.consuming import Subscription
from parleymq.stacks.model.ports.settling import SettlementQueue

_ROW: Final = struct.Struct(">qqqqqIIIIH?")
"""The holder's number comes first, then what settling a message needs of it."""
_HOLDER: Final = struct.Struct(f">q{_ROW.size - 8}x")


class _Holder:
    """A subscription, and how many of the deliveries are its own."""

    def __init__(self, subscription: Subscription, number: int) -> None:
        self.subscription: Final = subscription
        self.number: Final = number
        self.count = 0
        self.row: Final[bytes] = _HOLDER.pack(number)
        """The row of each of its deliveries that stays an object."""


class PackedDeliveries:
    def __init__(self, settlements: SettlementQueue) -> None:
        self.tags: Final = PackedMap(settlements.pages, _ROW.size)
        self._settlements: Final = settlements
        self._in_memory: Final[dict[int, Message]] = {}
        self._holders: Final[dict[Subscription, _Holder]] = {}
        self._by_number: Final[dict[int, _Holder]] = {}
        self._next_number = 0

    def put(self, tag: int, message: Message, subscription: Subscription) -> None:
        holder = self._holders.get(subscription)
        if holder is None:
            holder = _Holder(subscription, self._next_number)
            self._holders[subscription] = self._by_number[holder.number] = holder
            self._next_number += 1
        holder.count += 1
        if message.is_paged_out:
            self.tags.put(tag, _pack(holder.number, message))
            self._settlements.count_packed(message)
        else:
            self.tags.put(tag, holder.row)
            self._in_memory[tag] = message

    def subscription_of(self, tag: int) -> Subscription | None:
        row = self.tags.get(tag)
        return None if row is None else self._by_number[_HOLDER.unpack(row)[0]].subscription

    def take(self, tag: int) -> tuple[Message, Subscription]:
        """Remove a delivery that is here."""
        row = self.tags.pop(tag)
        assert row is not None
        holder = self._by_number[_HOLDER.unpack(row)[0]]
        holder.count -= 1
        if not holder.count:
            del self._holders[holder.subscription], self._by_number[holder.number]
        message = self._in_memory.pop(tag, None)
        if message is None:
            message = _unpack(row)
            self._settlements.count_unpacked(message)
        return message, holder.subscription


def _pack(holder: int, message: Message) -> bytes:
    return _ROW.pack(
        holder,
        message.id,
        message.arrived_at_ms,
        message.given_at_second,
        message.deferred_tag,
        message.deferred_note,
        message.paged_out_bytes,
        message.deliveries,
        message.failures,
        message.level,
        message.durable,
    )


def _unpack(row: bytes) -> Message:
    message = Message(0, b"", b"", NOWHERE)
    message.stored = message.is_paged_out = True
    (
        _,
        message.id,
        message.arrived_at_ms,
        message.given_at_second,
        message.deferred_tag,
        message.deferred_note,
        message.paged_out_bytes,
        message.deliveries,
        message.failures,
        message.level,
        message.durable,
    ) = _ROW.unpack(row)
    return message
