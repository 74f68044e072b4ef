# parleymq: compiled
"""Matches a queue's ready messages with its consumers and browsers."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.bcc_keys import may_have_bcc_keys, take_bcc_keys
from parleymq.swiftlets.queues.consumers.cursor import (
    NO_END,
    SLICE_MESSAGES,
    Cursor,
    Gate,
    share_slice,
)
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Source
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.limits import Limits
from parleymq.swiftlets.queues.storage.priority_level import READ_AHEAD, PriorityLevel
from parleymq.swiftlets.queues.storage.ready_messages import ReadyMessages
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.id_set import NONE

from .deliveries import Deliveries
from .eviction import Eviction
from .groups import Groups
from .handle import QueueHandle
from .lifetime import Lifetime

_MOST_LOOKS: Final = 3 * SLICE_MESSAGES


class Dispatcher(Source):
    def __init__(
        self,
        queue: Queue,
        handle: QueueHandle,
        limits: Limits,
        ready: ReadyMessages,
        groups: Groups,
        eviction: Eviction,
        deliveries: Deliveries,
        lifetime: Lifetime,
    ) -> None:
        self._consumers: Final = queue.consumers
        self._counters: Final = queue.counters
        self._handle: Final = handle
        self._limits: Final = limits
        self._ready: Final = ready
        self._groups: Final = groups
        self._store: Final = queue.resources.store
        self._eviction: Final = eviction
        self._deliveries: Final = deliveries
        self._lifetime: Final = lifetime
        self._draining = False
        """A consumer waits to hear that nothing is left."""
        self._allowance = 0
        """How many more messages may be delivered in this turn."""
        self._looks = 0
        """How many more the consumers' cursors may look at together. The others come next turn."""

    def attach(self, subscription: QueueSubscription) -> None:
        self._consumers.add(subscription)
        self._groups.note_consumers_changed()
        if self._consumers.subscriptions:
            self._ready.memory.has_consumers = True
            self._lifetime.is_abandoned = False

    def detach(self, subscription: QueueSubscription) -> None:
        self._consumers.remove(subscription)
        self._groups.note_consumers_changed()
        self._ready.memory.has_consumers = bool(self._consumers.subscriptions)
        self._lifetime.touch()
        self._handle.wake()
        if not self._consumers.subscriptions and not subscription.options.browse:
            self._lifetime.last_consumer_left()

    def has_room_again(self, subscription: QueueSubscription) -> None:
        if subscription.parked:
            self._consumers.unpark(subscription)
        if self._ready.count:
            self._handle.wake()

    def drain(self) -> None:
        self._draining = True
        self._handle.wake()

    def waiting(self) -> int:
        return self._ready.count

    def pull(self, subscription: QueueSubscription) -> bool:
        """A client waits for the answer, so the turn's limits on work do not apply."""
        queue, eviction = self._handle.queue, self._eviction
        if queue is None:
            return False
        self._lifetime.touch()
        self._allowance, eviction.is_interrupted, eviction.is_urgent = NO_END, False, True
        (subscription.cursor or self._groups.cursor).allowance = NO_END
        try:
            delivered = self._serve(subscription)
        except StoreError as error:
            raise self._handle.stop(error) from error
        finally:
            eviction.is_urgent = False
        self._ready.unload()
        # The next message may expire sooner, and a delayed one may have room now.
        if self._ready.may_expire or self._limits.refuses_overflow:
            self._handle.wake()
        return delivered

    def drop_expired(self) -> bool:
        if self._handle.queue is None:
            return True
        self._eviction.is_interrupted = False
        if not self._ready.may_expire and not self._groups.count():
            return not self._ready.count or self._may_pull()
        try:
            if self._groups.count():
                return self._pass_waiting_messages()
            for level in self._ready.levels:
                if self._eviction.first_unexpired(level, READ_AHEAD) is not None:
                    break
        except StoreError as error:
            raise self._handle.stop(error) from error
        return not self._eviction.is_interrupted

    def deliver_directly(self, message: Message) -> bool:
        """Give a new message straight to a waiting consumer. False if none takes it."""
        if self._consumers.selective or 0 < message.expires_at_ms < message.arrived_at_ms:
            return False
        subscription = self._consumers.next_with_room()
        if subscription is None:
            return False
        if self._groups.is_on:
            if self._groups.is_full() or not self._groups.admits(message):
                return False
            self._ready.level(message.level).note_overtaking(message)
            return self._deliver_in_group(subscription, message)
        self._deliveries.deliver(subscription, message)
        return True

    def dispatch(self) -> bool:
        """Deliver one turn's worth. True if there is more to deliver, or to look at.

        Raises StoreError where a message cannot be read.
        """
        self._allowance = SLICE_MESSAGES
        self._eviction.is_interrupted = False
        consumers = self._consumers
        cursors = consumers.cursors()
        if cursors:
            share_slice([cursor for _, cursor in cursors])
        groups = self._groups
        groups.cursor.allowance = SLICE_MESSAGES
        groups.resume_paused()
        self._looks = _MOST_LOOKS
        while self._ready.visible() > groups.waiting and self._may_go_on() and self._looks > 0:
            chosen = consumers.next_with_room()
            if chosen is None:
                break
            if not self._serve(chosen):
                if chosen.cursor is not None:
                    chosen.found_nothing = True
                elif groups.is_on:
                    # The others that have no selector would find the same.
                    break
        if groups.waiting and groups.waiting == self._ready.count:
            for level in self._ready.levels:
                groups.cursor.skip_to(level, self._store.next_id())
        unfinished = self._allowance <= 0 or groups.cursor.allowance <= 0 or self._looks <= 0
        for subscription, cursor in cursors:
            while cursor.browsing and subscription.has_room() and not subscription.found_nothing:
                subscription.found_nothing = not self._serve(subscription)
            if cursor.allowance <= 0:
                unfinished = True
            elif subscription.found_nothing and self._may_go_on():
                subscription.end_drain()
            subscription.found_nothing = False
        if self._draining:
            self._end_drains()
        # A selector may lag for ever, so only other deliveries put off expiry and the limits.
        if self._may_go_on():
            self._ready.clear_revealed()
        return unfinished

    def _may_pull(self) -> bool:
        for level in self._ready.levels:
            if level.first() is not None:
                break
            if level.tail.count:
                return self._eviction.may_load(level)
        return self._eviction.may_read()

    def _end_drains(self) -> None:
        consumers = self._consumers
        if self._ready.visible() == self._groups.waiting:
            self._draining = False
            for subscription in list(consumers.subscriptions):
                subscription.end_drain()
        elif consumers.single_active and consumers.subscriptions:
            active = consumers.active()
            for subscription in list(consumers.subscriptions):
                if subscription is not active or consumers.is_changing_over():
                    subscription.end_drain()

    def _may_go_on(self) -> bool:
        return self._allowance > 0 and not self._eviction.is_interrupted

    def _serve(self, subscription: QueueSubscription) -> bool:
        cursor, levels = subscription.cursor, self._ready.levels
        is_browser = cursor is not None and cursor.browsing
        if self._limits.has_two_priorities and self._favours_normal() and not is_browser:
            levels = levels[::-1]
        if self._groups.is_on and not is_browser:
            return self._serve_in_groups(subscription, levels)
        for level in levels:
            message = self._next(level) if cursor is None else self._next_match(level, cursor, None)
            if message is not None:
                if is_browser:
                    subscription.deliver(_as_browsed(message))
                else:
                    self._deliveries.deliver(subscription, message)
                return True
            if not self._may_go_on() or (cursor is not None and cursor.allowance <= 0):
                break
        return False

    def _serve_in_groups(
        self, subscription: QueueSubscription, levels: list[PriorityLevel]
    ) -> bool:
        gate = None if subscription.ignores_groups else self._groups
        while True:
            message = self._next_in_groups(subscription.cursor, levels, gate)
            if message is None:
                return False
            if self._deliver_in_group(subscription, message):
                return True
            self._ready.requeue(message)
            if not self._may_go_on():
                return False

    def _deliver_in_group(self, chosen: QueueSubscription, message: Message) -> bool:
        subscription = self._groups.hand_out(message, chosen)
        if subscription is not None:
            self._deliveries.deliver(subscription, message)
        return subscription is not None

    def _next_in_groups(
        self, own: Cursor | None, levels: list[PriorityLevel], gate: Gate | None
    ) -> Message | None:
        cursor = self._groups.cursor if own is None else own
        for level in levels:
            if own is None:
                message = self._next_admitted(level)
            else:
                message = self._next_match(level, own, gate)
            if message is not None or not self._may_go_on() or cursor.allowance <= 0:
                return message
        return None

    def _next_admitted(self, level: PriorityLevel) -> Message | None:
        """The cursor is slower, and is needed only if the level's first message has to wait."""
        groups, envelope = self._groups, level.first_envelope()
        only_current = groups.waiting > 0 or groups.is_full()
        if only_current and envelope is not None and not groups.is_current(envelope):
            # Memory had no room for it, and reading it again might leave the cursor no time.
            return self._next_match(level, groups.cursor, groups)
        first = self._eviction.first_unexpired(level, READ_AHEAD)
        if first is None:
            return None
        if not (groups.is_current(first) if only_current else groups.admits(first)):
            return self._next_match(level, groups.cursor, groups)
        self._allowance -= 1
        self._ready.pop(level, first)
        return first

    def _pass_waiting_messages(self) -> bool:
        """Look for the next message of a `pull` for one turn. False if the search must go on."""
        self._allowance = self._groups.cursor.allowance = SLICE_MESSAGES
        message = self._next_in_groups(None, self._ready.levels, self._groups)
        if message is not None:
            self._ready.requeue(message)
        return message is not None or (self._may_go_on() and self._groups.cursor.allowance > 0)

    def _favours_normal(self) -> bool:
        """Every third delivery of a quorum queue is its oldest message, whatever its priority."""
        levels, counters = self._ready.levels, self._counters
        if len(levels) < 2 or (counters.delivered - counters.redelivered) % 3 != 2:
            return False
        return NONE < levels[1].first_id() < levels[0].first_id()

    def _next(self, level: PriorityLevel) -> Message | None:
        message = self._eviction.first_unexpired(level, READ_AHEAD)
        if message is not None:
            self._allowance -= 1
            self._ready.pop(level, message)
        return message

    def _next_match(
        self, level: PriorityLevel, cursor: Cursor, gate: Gate | None
    ) -> Message | None:
        below_id = self._ready.hidden_from
        if gate is not None and self._groups.is_full():
            self._groups.await_room()
            below_id = 0
        while not level.tail.count or self._eviction.may_read():
            allowance = cursor.allowance
            message = cursor.next(level, below_id, gate)
            self._looks -= allowance - cursor.allowance
            if message is None:
                return None
            if not cursor.browsing:
                self._ready.count_out(message)
            if not self._eviction.has_expired(message):
                return message
            if not cursor.browsing:
                self._eviction.discard(message, "expired", "")
                if not self._eviction.has_time():
                    break
        return None


def _as_browsed(message: Message) -> Message:
    if not may_have_bcc_keys(message):
        return message
    shown = message.copy()
    shown.deliveries = message.deliveries
    take_bcc_keys(shown)
    return shown
