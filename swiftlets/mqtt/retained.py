# parleymq: compiled
"""The retained messages of one virtual host (section 3.3.1.3).

They are stored like a queue's messages, and only their topics and ids are in memory. After a start
that index is built again in the background. Until then new messages are only appended, empty ones
too, and the loading applies them in their turn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.errors import InternalError, LimitExceeded
from parleymq.stacks.model.message import Message
from parleymq.stacks.mqtt.engine.conversion import Template
from parleymq.stacks.mqtt.engine.topics import Topic
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.scheduler import BYTES_PER_COST
from parleymq.swiftlets.queues.storage.owners import MESSAGE_OWNER
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.id_set import IdSet
from parleymq.swiftlets.store.queue_index import QueueIndex

from .context import Context
from .topic_index import TopicIndex

log: Final = limited_log("mqtt")

OWNER_NAME: Final = "MQTT's retained messages"
_READ_AT_ONCE: Final = 256
_READ_COST: Final = 32
_INDEX_COST: Final = 8
_SWEEP_EVERY_MS: Final = 60_000


class RetainedMessages:
    def __init__(self, context: Context, vhost: str, number: int) -> None:
        """`number` is that of the stored messages, or 0 if there have never been any."""
        self.topics: Final = TopicIndex(context.memory.indexes)
        self.is_loaded = True
        self._context: Final = context
        self._vhost: Final = vhost
        self._stored: QueueIndex | None = None
        self._waiters: list[Callable[[], None]] = []
        self._next_id = 0
        """Where the loading, or a sweep for expired messages, goes on."""
        self._first_expiry_ms = 0
        self._is_sweep_planned = False
        if number:
            self._stored = context.store.queue_index(number << LEVEL_BITS)
            self.is_loaded, self._is_sweep_planned = False, True
            self._go_through()

    def when_loaded(self, callback: Callable[[], None]) -> None:
        self._waiters.append(callback)

    def check_room(self, topic: Topic, message: Message) -> None:
        """Refuse a new topic once the indexes of stored messages take half of the memory budget."""
        account = self._context.memory.indexes
        is_full = 2 * account.used_bytes > account.limit_bytes
        if is_full and message.body and not self.topics.get(topic.field[2:]):
            raise LimitExceeded("there is no memory for another retained topic")

    def retain(self, topic: Topic, message: Message) -> None:
        """Keep a copy of the message, or keep none for its topic if its body is empty."""
        context, id = self._context, 0
        if message.body or not self.is_loaded:
            copy = Message(message.format, message.properties, message.body, message.address)
            copy.durable, copy.extra = True, message.extra
            copy.arrived_at_ms, copy.expires_at_ms = context.turn.now_ms(), message.expires_at_ms
            stored = self._open()
            id = copy.id = context.store.new_id()
            stored.add(copy, True)
            self._note_expiry(copy.expires_at_ms)
        context.turn.time_share.spend(_INDEX_COST)
        if self.is_loaded:
            self._remove(self.topics.put(topic.field[2:], id))

    def delete(self, name: str) -> None:
        topic = Topic(name)
        long_topic = name if topic.is_long else ""
        self.retain(topic, Template(0, True, {}, long_topic).message(topic, b"", 0))

    def read(self, ids: list[int]) -> list[Message]:
        """Take the next few of these ids, which fall, and return the messages that are still here.

        Raises InternalError if the store is damaged.
        """
        stored, wanted = self._stored, IdSet()
        if stored is None:
            ids.clear()
            return []
        present = stored.ids()
        self._context.reads.spend(len(ids))
        for id in reversed(ids):
            if present.next_from(id) == id:
                wanted.append(id)
        try:
            messages = self._read(wanted, 0)
        except StoreError as error:
            log.error("a retained message in vhost %r cannot be read: %s", self._vhost, error)
            raise InternalError(f"a retained message cannot be read: {error}") from error
        while ids and (not messages or ids[-1] <= messages[-1].id):
            ids.pop()
        return [message for message in messages if not self._has_expired(message)]

    def drop(self) -> None:
        stored, self._stored = self._stored, None
        if stored is not None:
            self._context.store.drop(stored)
            self._context.store.delete(MESSAGE_OWNER, str(stored.number >> LEVEL_BITS))
        self.topics.clear()

    def _open(self) -> QueueIndex:
        if self._stored is None:
            store = self._context.store
            number = store.new_id()
            store.put(MESSAGE_OWNER, str(number), {"name": OWNER_NAME, "vhost": self._vhost})
            self._stored = store.queue_index(number << LEVEL_BITS)
        return self._stored

    def _read(self, ids: IdSet, first: int) -> list[Message]:
        messages = self._context.store.read(ids, first, _READ_AT_ONCE)
        size = sum([len(message.body) for message in messages])
        self._context.reads.spend(_READ_COST + len(messages) + size // BYTES_PER_COST)
        return messages

    def _remove(self, id: int) -> None:
        if id and self._stored is not None:
            self._stored.remove(id, id + 1)

    def _has_expired(self, message: Message) -> bool:
        now_ms = self._context.turn.now_ms()
        self._context.clock_steps.adjust(message)
        return 0 < message.expires_at_ms <= now_ms

    def _note_expiry(self, at_ms: int) -> None:
        if at_ms and (not self._first_expiry_ms or at_ms < self._first_expiry_ms):
            self._first_expiry_ms = at_ms
        if self._first_expiry_ms and not self._is_sweep_planned:
            self._is_sweep_planned = True
            self._context.turn.call_later(_SWEEP_EVERY_MS, self._sweep_if_due)

    def _sweep_if_due(self) -> None:
        if self._stored is None:
            return
        if self._first_expiry_ms > self._context.turn.now_ms():
            self._context.turn.call_later(_SWEEP_EVERY_MS, self._sweep_if_due)
        else:
            self._first_expiry_ms = self._next_id = 0
            self._go_through()

    def _go_through(self) -> None:
        """Read all stored messages, to index them or to remove the expired ones."""
        scheduler = self._context.scheduler
        while self._stored is not None:
            if not scheduler.has_time():
                scheduler.later(self._go_through)
                return
            ids = self._stored.ids()
            try:
                messages = self._read(ids, self._next_id)
            except StoreError as error:
                log.error("a retained message in vhost %r cannot be read: %s", self._vhost, error)
                self._next_id = ids.next_from(self._next_id) + 1
                scheduler.spend(_READ_COST)
                continue
            if not messages:
                break
            self._next_id = messages[-1].id + 1
            scheduler.spend(_INDEX_COST * len(messages))
            for message in messages:
                self._apply(message)
        self.is_loaded, self._is_sweep_planned = True, False
        self._note_expiry(0)
        waiters, self._waiters = self._waiters, []
        for callback in waiters:
            scheduler.later(callback)

    def _apply(self, message: Message) -> None:
        publication = self._context.publication
        is_kept = bool(message.body) and not self._has_expired(message)
        if is_kept:
            self._note_expiry(message.expires_at_ms)
        else:
            self._remove(message.id)
        if (not self.is_loaded or not is_kept) and publication.read(message):
            old_id = self.topics.put(publication.topic.field[2:], message.id if is_kept else 0)
            if old_id != message.id:
                self._remove(old_id)
