# parleymq: compiled
"""Deliveries that wait to be settled, by consecutive tags."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Final

from mypy_extensions import i64

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.packed_map import NO_KEY
from parleymq.stacks.model.ports.consuming import Subscription
from parleymq.stacks.model.ports.settling import SettlementQueue, Step

from .packed_deliveries import PackedDeliveries

Action = Callable[[Message, Subscription, int], None]
"""An action settles one delivery, of which it is also given the tag."""

_COMPACT_AFTER: Final = 256
_PACKED_PER_TIDY: Final = 1024
_ACKS_PER_STEP: Final = 256
_ACKS_PER_COST: Final = 4
_TAGS_PER_STEP: Final = 64
_DELIVERY_COST: Final = 2


class Unsettled:
    """Holds unsettled deliveries in lists indexed by tag, since most are settled in order.

    Older ones are packed: when they stay long after their neighbours, or when memory is short.
    Ranges include both ends, and are settled through the client's `SettlementQueue`.
    """

    def __init__(self, settlements: SettlementQueue, first_tag: int = 1) -> None:
        self.next_tag = first_tag
        self.count = 0
        self.pulled = 0
        """How many of the deliveries were pulled by a visit."""
        self._settlements: Final = settlements
        self._base = first_tag
        self._start = 0
        self._messages: list[Message | None] = []
        self._subscriptions: list[Subscription | None] = []
        self._packed: PackedDeliveries | None = None
        """The deliveries whose tags are below `_base + _start`, if there are any."""

    def add(self, message: Message, subscription: Subscription) -> int:
        """Give a delivery its tag, and hold it if it is to be acknowledged."""
        tag = self.next_tag
        self.next_tag = tag + 1
        if subscription.acknowledged:
            self.count += 1
            if subscription.is_visit:
                self.pulled += 1
            self._messages.append(message)
            self._subscriptions.append(subscription)
        elif self._messages:
            self._messages.append(None)
            self._subscriptions.append(None)
            self._tidy()
        else:
            self._base = tag + 1
        return tag

    def take_over(self, message: Message, subscription: Subscription, tag: int = 0) -> None:
        """This action holds a delivery that was made earlier, under a new tag."""
        self.add(message, subscription)
        if message.is_paged_out:
            self.pack(_TAGS_PER_STEP)

    def put_back(self, message: Message, subscription: Subscription, tag: int) -> None:
        """This action holds a delivery again, under the tag that it had here."""
        self.count += 1
        if subscription.is_visit:
            self.pulled += 1
        index = tag - self._base
        if index >= self._start:
            self._messages[index], self._subscriptions[index] = message, subscription
        else:
            self._put_packed(tag, message, subscription)

    def pack(self, count: int) -> bool:
        """Pack this many of the oldest deliveries. See `Consumer.pack`."""
        self._pack_oldest(count)
        self._tidy()
        return True

    def holds(self, tag: int) -> bool:
        """Return whether the delivery with this tag is unsettled."""
        index = tag - self._base
        if index >= self._start:
            return index < len(self._messages) and self._messages[index] is not None
        return self._packed is not None and self._packed.tags.next_from(tag) == tag

    def holds_any(self, first: int, last: int) -> bool:
        """Return whether any delivery in a range is unsettled."""
        if self._packed is not None and NO_KEY < self._packed.tags.next_from(first) <= last:
            return True
        messages, base = self._messages, self._base
        for index in range(max(first - base, self._start), min(last + 1 - base, len(messages))):
            if messages[index] is not None:
                return True
        return False

    def ack(self, first: int, last: int) -> None:
        """Acknowledge the unsettled deliveries in a range."""
        if last >= self.next_tag:
            last = self.next_tag - 1
        if first < 0:
            first = 0
        if first > last:
            return
        # From here on both ends fit in machine integers, which makes each ack cheaper.
        low: i64 = first
        high: i64 = last
        base: i64 = self._base
        listed_from: i64 = base + self._start
        if low < listed_from and self._packed is None:
            low = listed_from
        if low >= listed_from and high - low < _ACKS_PER_STEP and not self._settlements.is_busy:
            self._ack_listed(low - base, high + 1 - base)
        else:
            self._settlements.add(_Range(self, first, last, None, None).step)

    def settle(self, first: int, last: int, action: Action) -> None:
        """Remove the deliveries in order, and call the action with each."""
        if first == last and first >= self._base + self._start and not self._settlements.is_busy:
            self._settle_one(first, action)
            self._tidy()
        elif self.count or self._settlements.is_busy:
            self._settlements.add(self.steps(first, last, action))

    def release(self, first: int, last: int, why_oldest: int, why: int) -> None:
        """Return deliveries to their queues, with its own reason for the oldest."""
        self.settle(first, last, Release(why_oldest, why).apply)

    def steps(
        self, first: int, last: int, action: Action, only: Container[Subscription] | None = None
    ) -> Step:
        """Return the step that does `settle`, for all deliveries or for `only` some holders'."""
        return _Range(self, first, min(last, self.next_tag - 1), action, only).step

    def empty_step(self, action: Action | None) -> bool:
        """This step settles the oldest deliveries, until none is left. No action is an ack."""
        self.settle_some(0, self.next_tag - 1, action, None)
        return self.count > 0

    def settle_some(
        self, first: int, last: int, action: Action | None, only: Container[Subscription] | None
    ) -> int:
        """Settle the start of a range, and return the tag to go on from. No action is an ack."""
        tag = self._next_from(first)
        if action is None and tag >= self._base + self._start:
            end = min(last + 1, tag + _ACKS_PER_STEP)
            self._ack_listed(tag - self._base, end - self._base)
            self._settlements.spend(max(0, end - tag) // _ACKS_PER_COST)
            return end
        for _ in range(_TAGS_PER_STEP):
            if tag > last:
                break
            has_time = True
            if only is None or self._subscription_of(tag) in only:
                self._settle_one(tag, action)
                has_time = self._settlements.spend(_DELIVERY_COST)
            tag = self._next_from(tag + 1)
            if not has_time:
                break
        self._settlements.spend(_TAGS_PER_STEP // _ACKS_PER_COST)
        self._tidy()
        return tag

    def _next_from(self, tag: int) -> int:
        """Return the next tag that may be held. Those in the lists are not looked at."""
        listed_from = self._base + self._start
        if tag >= listed_from:
            return tag
        found = NO_KEY if self._packed is None else self._packed.tags.next_from(tag)
        return listed_from if found == NO_KEY else found

    def _subscription_of(self, tag: int) -> Subscription | None:
        index = tag - self._base
        if index >= self._start:
            return self._subscriptions[index]
        return None if self._packed is None else self._packed.subscription_of(tag)

    def _settle_one(self, tag: int, action: Action | None) -> None:
        index, packed = tag - self._base, self._packed
        message: Message | None = None
        subscription: Subscription | None = None
        if index < self._start and packed is not None:
            message, subscription = packed.take(tag)
            if not packed.tags.count:
                self._packed = None
        elif index < len(self._messages):
            message, subscription = self._messages[index], self._subscriptions[index]
            self._messages[index] = None
        if message is None or subscription is None:
            return
        self.count -= 1
        if subscription.is_visit:
            self.pulled -= 1
        if action is None:
            subscription.ack(message)
        else:
            action(message, subscription, tag)

    def _ack_listed(self, start: i64, stop: i64) -> None:
        messages = self._messages
        for index in range(start, stop):
            message = messages[index]
            subscription = self._subscriptions[index]
            if message is not None and subscription is not None:
                messages[index] = None
                self.count -= 1
                if subscription.is_visit:
                    self.pulled -= 1
                subscription.ack(message)
        self._tidy()

    def _tidy(self) -> None:
        """Drop settled entries from the front of the lists, and pack the stragglers."""
        messages = self._messages
        start: i64 = self._start
        while start < len(messages) and messages[start] is None:
            start += 1
        self._start = start
        spare: i64 = len(messages) - start - _COMPACT_AFTER
        if spare > 0 and spare > 4 * self._listed_count():
            self._pack_oldest(_PACKED_PER_TIDY)
            start = self._start
        if start == len(messages) or (start > _COMPACT_AFTER and 2 * start > len(messages)):
            self._messages = messages[start:]
            self._subscriptions = self._subscriptions[start:]
            self._base += int(start)
            self._start = 0

    def _listed_count(self) -> int:
        return self.count if self._packed is None else self.count - self._packed.tags.count

    def _pack_oldest(self, count: int) -> None:
        messages, start = self._messages, self._start
        self._start = min(len(messages), start + count)
        for index in range(start, self._start):
            message, subscription = messages[index], self._subscriptions[index]
            if message is not None and subscription is not None:
                messages[index] = None
                self._put_packed(self._base + index, message, subscription)

    def _put_packed(self, tag: int, message: Message, subscription: Subscription) -> None:
        if self._packed is None:
            self._packed = PackedDeliveries(self._settlements)
        self._packed.put(tag, message, subscription)


class Release:
    """`apply` is an action that returns deliveries, with a reason of its own for the first."""

    def __init__(self, why_oldest: int, why: int) -> None:
        self._why_next = why_oldest
        self._why = why

    def apply(self, message: Message, subscription: Subscription, tag: int) -> None:
        why, self._why_next = self._why_next, self._why
        subscription.release(message, why)


class _Range:
    def __init__(
        self,
        unsettled: Unsettled,
        first: int,
        last: int,
        action: Action | None,
        only: Container[Subscription] | None,
    ) -> None:
        self._unsettled = unsettled
        self._next = first
        self._last = last
        self._action = action
        self._only = only

    def step(self) -> bool:
        self._next = self._unsettled.settle_some(self._next, self._last, self._action, self._only)
        return self._next <= self._last
