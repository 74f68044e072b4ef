# parleymq: compiled
"""Sends retained messages to new subscriptions, as fast as the subscriber takes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.mqtt.engine.conversion import Grant

from .context import Context
from .retained import RetainedMessages
from .subscriber import Subscriber
from .subscriptions import Subscription

_IDS_AT_ONCE: Final = 512
"""Messages are read in the order of their ids, since neighbours share a read."""
_SEARCH_COST: Final = 8


class TopicSearch:
    """Goes through the topics that a filter matches. Topics may come and go between its steps."""

    def __init__(self, retained: RetainedMessages, subscription: Subscription) -> None:
        filter = subscription.filter
        self.is_done = False
        self.cost = 0
        """The cost of the last step."""
        self._topics: Final = retained.topics
        self._filter: Final = filter
        self._prefix: Final = filter.prefix().encode()
        self.next = self._prefix
        """The lowest topic that the next step may find."""
        self.resumed_end = b""
        """The end of a batch that a restart interrupted, until it has been found again."""
        self._sent_id = 0
        if subscription.retained_progress is not None:
            self.next, self.resumed_end, self._sent_id = subscription.retained_progress

    def step(self) -> list[int]:
        """Return the message ids of the next few topics. There may be none."""
        filter, self.cost = self._filter, _SEARCH_COST
        if not filter.has_wildcards:
            self.is_done, self.resumed_end = True, b""
            id = self._topics.get(self._prefix)
            return [id] if id > self._sent_id else []
        entries, end, sent_id = self._topics.following(self.next), self.resumed_end, self._sent_id
        self.cost += len(entries)
        self.is_done = not entries or not entries[-1][0].startswith(self._prefix)
        if entries:
            self.next = entries[-1][0] + b"\1"
        if end and (self.is_done or self.next >= end):
            entries = [entry for entry in entries if entry[0] < end]
            self.is_done, self.next, self.resumed_end, self._sent_id = False, end, b"", 0
        return [id for name, id in entries if id > sent_id and filter.matches(name.decode())]


class RetainedScan:
    """A session has one while any of its subscriptions awaits retained messages."""

    def __init__(
        self,
        context: Context,
        retained: RetainedMessages,
        subscriber: Subscriber,
        save: Callable[[Subscription], None],
    ) -> None:
        """`save` is called in each turn that sends any, so that a crash repeats none."""
        self._context: Final = context
        self._retained: Final = retained
        self._subscriber: Final = subscriber
        self._save: Final = save
        self._due: Final[dict[str, Subscription]] = {}
        self._current: Subscription | None = None
        self._search: TopicSearch | None = None
        self._batch_start = b""
        self._ids: list[int] = []
        self._messages: list[Message] = []
        """Like the ids, these are kept with the next one last."""
        self._is_planned = False

    def is_done(self) -> bool:
        return self._current is None and not self._due

    def add(self, subscription: Subscription) -> None:
        if subscription is not self._current:
            self._due[subscription.filter.text] = subscription

    def remove(self, subscription: Subscription) -> None:
        self._due.pop(subscription.filter.text, None)
        if subscription is self._current:
            self._current, self._search, self._ids, self._messages = None, None, [], []

    def run(self) -> None:
        if self._is_planned or self._subscriber.client is None:
            return
        if not self._retained.is_loaded:
            self._is_planned = True
            self._retained.when_loaded(self._resume)
            return
        try:
            while self._step():
                pass
        except ParleyError as error:
            self._subscriber.fail(error)

    def _resume(self) -> None:
        self._is_planned = False
        self._context.reads.is_waived = True
        try:
            self.run()
        finally:
            self._context.reads.is_waived = False

    def _step(self) -> bool:
        context, subscription, search = self._context, self._current, self._search
        if self.is_done():
            return False
        # Each subscriber that has room again begins a turn, but all share one round's reads.
        if not context.scheduler.has_time() or not context.reads.is_left():
            self._is_planned = True
            context.scheduler.later(self._resume)
            return False
        if subscription is None or search is None:
            self._current = self._due.pop(next(iter(self._due)))
            self._search = TopicSearch(self._retained, self._current)
            self._batch_start = self._search.next
        elif search.resumed_end:
            self._ids = sorted(self._ids + search.step(), reverse=True)
            context.reads.spend(search.cost)
        elif self._messages or self._ids:
            return self._send(subscription, search)
        elif search.is_done:
            self._current = self._search = None
            subscription.awaits_retained, subscription.retained_progress = False, None
            self._save(subscription)
        else:
            self._batch_start = search.next
            while not search.is_done and len(self._ids) < _IDS_AT_ONCE:
                self._ids += search.step()
                context.reads.spend(search.cost)
                if not context.scheduler.has_time():
                    break
            self._ids.sort(reverse=True)
        return True

    def _send(self, subscription: Subscription, search: TopicSearch) -> bool:
        context, subscriber, granted = self._context, self._subscriber, subscription.grant
        grant = Grant(granted.qos, True, granted.identifiers)
        if not self._messages and subscriber.is_ready(grant.qos):
            self._messages = self._retained.read(self._ids)[::-1]
            if not self._messages:
                return True
        sent_id = 0
        while self._messages and subscriber.is_ready(grant.qos):
            context.reads.spend(2)
            message = self._messages.pop()
            sent_id = message.id
            if context.publication.read(message):
                subscriber.take(grant)
        if sent_id:
            subscription.retained_progress = [self._batch_start, search.next, sent_id]
            self._save(subscription)
            if not self._messages:
                return True
        # They are read again later, by when some may have been replaced.
        self._ids += [message.id for message in self._messages]
        self._messages = []
        subscriber.when_ready(self.run)
        return False
