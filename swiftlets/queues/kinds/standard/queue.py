# parleymq: compiled
"""The queue that hands each message to one consumer: classic, quorum, or made by its bare name.

The class joins these parts: limits, ready messages, groups, eviction, deliveries, lifetime and
dispatcher. Each knows only the ones before it, and reaches the queue through the handle.
"""

from __future__ import annotations

import functools
from typing import Final

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume, DeclareQueue
from parleymq.stacks.model.ports.consuming import Consumer, Selector
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.queues.consumers.cursor import Cursor
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Subscriptions
from parleymq.swiftlets.queues.queue import DELAYED, BlockedGroup, Queue, QueueHost
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.queues.rules.limits import Limits
from parleymq.swiftlets.queues.rules.rules import UNLIMITED, Rules
from parleymq.swiftlets.queues.storage.delays import Delays
from parleymq.swiftlets.queues.storage.duplicate_keys import KEYS_KIND, DuplicateKeys
from parleymq.swiftlets.queues.storage.memory import size_in_memory
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.queues.storage.ready_messages import ReadyMessages
from parleymq.swiftlets.store.errors import StoreError

from .deliveries import Deliveries
from .dispatcher import Dispatcher
from .eviction import Eviction
from .groups import Groups
from .handle import QueueHandle
from .lifetime import Lifetime

log: Final = limited_log("queues")

_DELAY_NS_PER_MIB: Final = 1_000_000
_LARGE_BYTES: Final = 4096


class StandardQueue(Queue):
    def __init__(
        self, host: QueueHost, resources: Resources, number: int, declaration: DeclareQueue
    ) -> None:
        super().__init__(host, resources, number, declaration)
        self._handle: Final = QueueHandle(self, resources)
        self._limits: Final = Limits()
        self._ready: Final = ReadyMessages(resources, number)
        handle, limits, ready = self._handle, self._limits, self._ready
        self._groups: Final = Groups(self, handle)
        groups = self._groups
        self._eviction: Final = Eviction(resources, handle, limits, ready, groups)
        self._deliveries: Final = Deliveries(self, handle, limits, ready, groups, self._eviction)
        self._lifetime: Final = Lifetime(resources, self._handle)
        self._dispatcher: Final = Dispatcher(
            self, handle, limits, ready, groups, self._eviction, self._deliveries, self._lifetime
        )
        self._held: dict[int, Delays] = {}

    def reroutes_by_own_keys(self) -> bool:
        return self.rules.dead_letter_exchange is not None and self.rules.dead_letter_key is None

    def lacks_room(self, count: int, size: int) -> bool:
        delayed, retries = self._held.get(DELAYED), self._deliveries.retries
        count, size = count + retries.count, size + retries.size
        if delayed is None:
            return self._is_over(count, size)
        return self._is_over(count + delayed.count(), size + delayed.size)

    def refuses(self, count: int, size: int) -> bool:
        return self._limits.refuses_overflow and self.lacks_room(count, size)

    def put(self, message: Message) -> None:
        if message.deliver_at_ms > message.arrived_at_ms:
            self.hold(DELAYED, message)
            return
        ready, size = self._ready, len(message.body)
        self.counters.published += 1
        message.level = self._limits.priority_of(message)
        level = ready.level(message.level)
        durable = message.durable and self.durable
        is_next = ready.count == self._groups.waiting and ready.uncommitted is None
        if level.tail.count or not ready.memory.has_room(size_in_memory(message)):
            level.queue_index.add(message, durable)
            if is_next:
                ready.memory.hold(message)
                if self._dispatcher.deliver_directly(message):
                    return
                ready.memory.release(message)
            level.tail.append(message.id)
        else:
            if durable:
                level.queue_index.add(message, True)
            ready.memory.hold(message)
            if is_next and self._dispatcher.deliver_directly(message):
                return
            level.append(message)
        if size >= _LARGE_BYTES and ready.memory.is_far_behind():
            # A moment's wait lets consumers catch up, which is far cheaper than paging out.
            self.resources.turn.slow_reader(size * _DELAY_NS_PER_MIB >> 20)
        ready.count_in(message)
        self._handle.wake()
        if ready.uncommitted is not None:
            ready.uncommitted.add(size)
        elif self._limits.bounded and not self._is_over(-1, -size):
            self._eviction.make_room()

    def hold(self, level: int, message: Message) -> None:
        self._delays(level).hold(message, self.durable)

    def withdraw(self, level: int, first: int, end: int) -> list[tuple[int, int]]:
        return self._ready.withdraw(level, first, end)

    def hide_from(self, id: int) -> None:
        self._ready.hide_from(id)

    def reveal(self) -> None:
        self._ready.reveal()
        self._handle.wake()

    def hides_messages(self) -> bool:
        return self._ready.uncommitted is not None

    @property
    def ready(self) -> int:
        return self._ready.count

    @property
    def ready_bytes(self) -> int:
        return self._ready.memory.ready_bytes

    @property
    def unsettled(self) -> int:
        return self._deliveries.unsettled

    @property
    def most_returns(self) -> int:
        return self._ready.delivery_counts.most_returns

    def cap_most_returns(self, most: int) -> None:
        counts = self._ready.delivery_counts
        counts.most_returns = min(counts.most_returns, most)

    def is_annotated(self, message: Message) -> bool:
        return message.id in self._ready.level(message.level).saved_annotations.ids

    def held_count(self, level: int) -> int:
        held = self._held[level].count() if level in self._held else 0
        return held + self.retrying if level == DELAYED else held

    @property
    def retrying(self) -> int:
        return self._deliveries.retries.count

    def next_retry_ms(self) -> int:
        return max(0, self._deliveries.retries.wait_ms()) if self.retrying else 0

    @property
    def busy_groups(self) -> int:
        return self._groups.count()

    @property
    def waiting_for_group(self) -> int:
        return self._groups.waiting

    def blocked_groups(self, count: int) -> list[BlockedGroup]:
        return self._groups.most_blocked(count)

    def lacks_room_for_groups(self) -> bool:
        return self._groups.is_full()

    def oldest_ms(self) -> int | None:
        steps = self.resources.clock_steps
        arrivals = [at_ms for level in self._ready.levels for at_ms in level.arrivals_ms(steps)]
        return max(0, self.resources.turn.now_ms() - min(arrivals)) if arrivals else None

    def subscribe(
        self,
        consumer: Consumer,
        options: Consume,
        selector: Selector | None,
        siblings: Subscriptions,
    ) -> QueueSubscription:
        needs_cursor = selector is not None or options.browse
        cursor = Cursor(selector, options.browse, self.resources.memory) if needs_cursor else None
        subscription = QueueSubscription(
            self.name, self._dispatcher, self._deliveries, consumer, options, cursor, siblings
        )
        subscription.counts_deliveries = self.rules.type.tells_delivery_count
        return subscription

    def purge(self) -> int:
        purged = self.ready + self.held_count(DELAYED)
        # On a full disk, a purge must bring back the space of the waiting dead letters too.
        keeps_letters = self.waiting_dead_letters > 0 and not self.resources.budgets.disk.exhausted
        self._ready.clear(self.unsettled > 0 or keeps_letters or self._ready.awaits_commit())
        self._groups.note_purge()
        self._deliveries.drop_retries()
        if DELAYED in self._held:
            self._held[DELAYED].clear()
        self.damage = ""
        return purged

    def recover(self, levels: list[int]) -> None:
        for level in levels:
            if level >= DELAYED:
                self._delays(level)
        priorities = [level for level in levels if level < DELAYED]
        self._ready.recover(priorities, self._deliveries.delivered_below())
        if self.duplicate_keys is not None:
            self.duplicate_keys.recover()
        try:
            self._deliveries.recover_retries()
        except StoreError as error:
            self._handle.stop(error)

    def count_sizes(self, may_wait: bool) -> bool:
        try:
            for level in self._ready.levels:
                cost = level.count_sizes(may_wait)
                if cost:
                    self.resources.scheduler.spend(cost)
                    if self._limits.max_bytes != UNLIMITED:
                        self._handle.wake()
                    return True
            if DELAYED in self._held:
                return self._held[DELAYED].recover_slice(may_wait)
        except StoreError as error:
            # What comes before the damage can still be delivered.
            log.error("queue %r in vhost %r is damaged: %s", self.name, self.host.name, error)
        return False

    def apply(self, rules: Rules) -> None:
        self.rules = rules
        self._limits.apply(rules)
        self.is_bounded = self._limits.bounded
        # A key that outlasted its message would have the message's next copy dropped.
        self.stores_transient = rules.type.stores_transient or rules.deduplicates
        self._groups.switch(rules.has_groups)
        self._keep_keys_for(rules.deduplication_window_ms if rules.deduplicates else 0)
        self._ready.may_expire = self._ready.may_expire or rules.message_ttl_ms != UNLIMITED
        self._lifetime.expires_ms = rules.expires_ms
        self.consumers.single_active = rules.single_active_consumer
        self._handle.wake()

    def touch(self) -> None:
        self._lifetime.touch()

    def is_abandoned(self) -> bool:
        return self._lifetime.is_abandoned

    def run(self) -> None:
        self._deliveries.requeue_due()
        try:
            if self._dispatcher.dispatch():
                self.resources.turn.call_later(
                    self.resources.scheduler.delay_ms(), self._handle.wake
                )
            self._eviction.drop_overflow()
            self._eviction.drop_expired()
        except StoreError as error:
            self._handle.stop(error)
            return
        self._ready.unload()
        if self._eviction.is_interrupted:
            self._handle.postpone()
        if DELAYED in self._held:
            self._held[DELAYED].resume()
        if not self.consumers.subscriptions and not self._eviction.is_awaiting_room:
            self._lifetime.check()

    def close(self, error: ParleyError) -> None:
        self.deleted = True
        self._handle.close()
        self.consumers.end_all(error)
        self._ready.clear(self.waiting_dead_letters > 0)
        self._ready.close()
        if not self.waiting_dead_letters:
            self.drop_stored()
        for delays in self._held.values():
            delays.close()
        self._held = {}
        self._deliveries.close()
        self._groups.switch(False)
        self._keep_keys_for(0)
        self.set_filter(None)

    def drop_stored(self) -> None:
        for level in self._ready.levels:
            self.resources.store.drop(level.queue_index)

    def _keep_keys_for(self, window_ms: int) -> None:
        keys = self.duplicate_keys
        if window_ms:
            if keys is None:
                kind = f"{KEYS_KIND} {self.number}" if self.durable else ""
                keys = DuplicateKeys(self.resources.keys, self.host.name, kind)
            keys.set_window(window_ms)
            self.duplicate_keys = keys
        elif keys is not None:
            keys.close()
            self.duplicate_keys = None

    def _is_over(self, count: int, size: int) -> bool:
        ready = self._ready
        return self._limits.are_passed_by(ready.count + count, ready.memory.ready_bytes + size)

    def _delays(self, level: int) -> Delays:
        if level not in self._held:
            has_room = functools.partial(self._has_room_for_held, level)
            release = functools.partial(self.host.release_held, self, level)
            queue_index = self.number << LEVEL_BITS | level
            self._held[level] = Delays(self.resources, queue_index, has_room, release)
        return self._held[level]

    def _has_room_for_held(self, level: int, size: int) -> bool:
        """A message that is over a lowered limit by itself must not wait for ever."""
        is_limited = level == DELAYED and self._limits.refuses_overflow and self.ready > 0
        return not is_limited or not self._is_over(1, size)
