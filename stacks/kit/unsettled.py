# parleymq: compiled
"""Deliveries that wait to be settled, by consecutive tags."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Subscription

_COMPACT_AFTER: Final = 256
_RELEASED_AT_ONCE: Final = 2048
_TAGS_PER_STEP: Final = 64


class Unsettled:
    """Holds unsettled deliveries in lists indexed by tag, since most are settled in order.

    Stragglers, which stay unsettled long after their neighbours, move to a dict.
    """

    def __init__(self, first_tag: int = 1) -> None:
        self.next_tag = first_tag
        self.count = 0
        self.subscription: Subscription | None = None
        """The subscription of the message that `take` returned last, until `tidy`."""
        self._base = first_tag
        self._start = 0
        self._messages: list[Message | None] = []
        self._subscriptions: list[Subscription | None] = []
        self._stragglers: dict[int, tuple[Message, Subscription]] = {}

    def add(self, message: Message, subscription: Subscription) -> int:
        """Give a delivery its tag, and hold it if it is to be acknowledged."""
        tag = self.next_tag
        self.next_tag = tag + 1
        if subscription.acknowledged:
            self.count += 1
            self._messages.append(message)
            self._subscriptions.append(subscription)
        elif self._messages:
            self._messages.append(None)
            self._subscriptions.append(None)
            self.tidy()
        else:
            self._base = tag + 1
        return tag

    def holds(self, tag: int) -> bool:
        index = tag - self._base
        if 0 <= index < len(self._messages):
            return self._messages[index] is not None
        return tag in self._stragglers

    def take(self, tag: int) -> Message | None:
        """Remove one delivery. Call `tidy` after one or many."""
        index = tag - self._base
        message: Message | None = None
        if 0 <= index < len(self._messages):
            message = self._messages[index]
            self.subscription = self._subscriptions[index]
            self._messages[index] = None
        elif tag in self._stragglers:
            message, self.subscription = self._stragglers.pop(tag)
        if message is not None:
            self.count -= 1
        return message

    def take_range(self, first: int, last: int) -> list[tuple[Message, Subscription]]:
        """Remove and return the deliveries from one tag to another, both included, in order."""
        return list(self.take_by_tag(first, last).values())

    def release_all(self, why_oldest: int, why: int) -> None:
        """Return every delivery to its queue, in order, with its own reason for the oldest.

        A large number leave this object at once, but reach their queues over several turns.
        """
        oldest = self._oldest_tag()
        message = self.take(oldest)
        subscription = self.subscription
        if message is None or subscription is None:
            return
        subscription.release(message, why_oldest)
        if self.count <= _RELEASED_AT_ONCE:
            _release(self.take_range(oldest, self.next_tag), why)
            return
        rest = Unsettled(self.next_tag)
        rest.count, rest._base, rest._start = self.count, self._base, self._start
        rest._messages, rest._subscriptions = self._messages, self._subscriptions
        rest._stragglers = self._stragglers
        self.count, self._base, self._start = 0, self.next_tag, 0
        self._messages, self._subscriptions, self._stragglers = [], [], {}
        subscription.gradually(_GradualRelease(rest, oldest, why).step)

    def take_by_tag(self, first: int, last: int) -> dict[int, tuple[Message, Subscription]]:
        taken = self._take_stragglers(first, last)
        for tag in range(max(first, self._base + self._start), min(last + 1, self.next_tag)):
            message = self.take(tag)
            if message is not None and self.subscription is not None:
                taken[tag] = (message, self.subscription)
        self.tidy()
        return taken

    def put_back(self, taken: dict[int, tuple[Message, Subscription]]) -> None:
        """Hold again, under their tags, deliveries that `take_by_tag` returned."""
        if taken:
            everything = self.take_by_tag(0, self.next_tag) | taken
            self._stragglers = {tag: everything[tag] for tag in sorted(everything)}
            self.count = len(everything)

    def ack_range(self, first: int, last: int) -> int:
        """Acknowledge what `take_range` would return, without building it. Returns how many."""
        before = self.count
        if self._stragglers:
            for straggler, holder in self._take_stragglers(first, last).values():
                holder.ack(straggler)
        messages = self._messages
        base = self._base
        for index in range(max(first - base, self._start), min(last + 1 - base, len(messages))):
            message = messages[index]
            subscription = self._subscriptions[index]
            if message is not None and subscription is not None:
                messages[index] = None
                self.count -= 1
                subscription.ack(message)
        self.tidy()
        return before - self.count

    def tidy(self) -> None:
        """Drop settled entries from the front of the lists, and move stragglers to the dict."""
        self.subscription = None
        messages = self._messages
        start = self._start
        while start < len(messages) and messages[start] is None:
            start += 1
        if len(messages) - start > 4 * self.count + _COMPACT_AFTER:
            for index in range(start, len(messages)):
                message, subscription = messages[index], self._subscriptions[index]
                if message is not None and subscription is not None:
                    self._stragglers[self._base + index] = (message, subscription)
            start = len(messages)
        if start == len(messages) or (start > _COMPACT_AFTER and 2 * start > len(messages)):
            self._messages = messages[start:]
            self._subscriptions = self._subscriptions[start:]
            self._base += start
            start = 0
        self._start = start

    def _oldest_tag(self) -> int:
        self.tidy()
        return next(iter(self._stragglers)) if self._stragglers else self._base + self._start

    def _take_stragglers(self, first: int, last: int) -> dict[int, tuple[Message, Subscription]]:
        stragglers = self._stragglers
        if not stragglers or first >= self._base:
            return {}
        if last - first < len(stragglers):
            tags = [tag for tag in range(first, last + 1) if tag in stragglers]
        else:
            tags = [tag for tag in stragglers if first <= tag <= last]
        self.count -= len(tags)
        return {tag: stragglers.pop(tag) for tag in tags}


class _GradualRelease:
    def __init__(self, unsettled: Unsettled, first_tag: int, why: int) -> None:
        self._unsettled = unsettled
        self._tag = first_tag
        self._why = why

    def step(self) -> bool:
        first, self._tag = self._tag, self._tag + _TAGS_PER_STEP
        _release(self._unsettled.take_range(first, self._tag - 1), self._why)
        return self._unsettled.count > 0


def _release(held: list[tuple[Message, Subscription]], why: int) -> None:
    for message, subscription in held:
        subscription.release(message, why)
