# parleymq: compiled
"""Message groups: only one message of a group may be away from its queue at a time.

That one is the group's current message. The others stay in their places in the queue, so limits,
expiry and browsers treat them as usual, and cursors pass over them. The group keeps their ids, and
points the cursors at the next one when its current message has gone. A group with no current
message is not known here at all.
"""

from __future__ import annotations

import heapq
import zlib
from collections import deque
from typing import Final

from mypy_extensions import i64, mypyc_attr

from parleymq.stacks.model.formats.message_keys import group_of
from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.consumers.cursor import Cursor, Gate
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription
from parleymq.swiftlets.queues.queue import BlockedGroup, Queue
from parleymq.swiftlets.queues.storage.fingerprints import fingerprint_of
from parleymq.swiftlets.store.id_set import IdSet

from .handle import QueueHandle

_LONGEST_KEY_BYTES: Final = 80
_GROUP_BYTES: Final = 320
_BLOCKED_GROUP_BYTES: Final = 1024
_WAITING_ID_BYTES: Final = 2
_ALWAYS_ALLOWED_GROUPS: Final = 1024
_ROOM_POLL_MS: Final = 1000
_RESUMED_AT_ONCE: Final = 256


@mypyc_attr(acyclic=True)
class _Group:
    def __init__(self, key: bytes, id: int, level: int) -> None:
        self.key: Final = key
        self.id = id
        """The id of the current message."""
        self.level = level
        self.is_away = False
        """The current message is with a consumer or waits for a retry, or the group is paused."""
        self.holder: QueueSubscription | None = None
        self.waiting: dict[int, IdSet] | None = None
        """The ids of the ready messages that were passed over, by level."""
        self.last_waiting_id = 0
        """No waiting message has a higher id."""

    def waiting_count(self) -> int:
        return 0 if self.waiting is None else sum([ids.count for ids in self.waiting.values()])


class Groups(Gate):
    def __init__(self, queue: Queue, handle: QueueHandle) -> None:
        self.is_on = False
        self.waiting: i64 = 0
        """How many ready messages are known to wait for another of their group."""
        self.cursor: Final = Cursor(None, False, queue.resources.memory)
        """The consumers that have no selector share this cursor."""
        self._consumers: Final = queue.consumers
        self._account: Final = queue.resources.budgets.memory.groups
        self._handle: Final = handle
        self._by_key: dict[bytes, _Group] = {}
        self._by_id: dict[int, _Group] = {}
        self._blocked: dict[_Group, None] = {}
        """The groups that have waiting messages."""
        self._lacked_room = False
        self._unacknowledging: list[QueueSubscription] | None = None
        self._paused: dict[QueueSubscription, deque[_Group]] = {}
        """The groups whose owner has no room. All their messages wait, and none is current."""

    def count(self) -> int:
        return len(self._by_key)

    def most_blocked(self, count: int) -> list[BlockedGroup]:
        return [
            BlockedGroup(group.key, group.waiting_count(), group.holder, group.is_away)
            for group in heapq.nlargest(count, self._blocked, key=_waiting_count)
        ]

    def switch(self, is_on: bool) -> None:
        if self.is_on and not is_on:
            self._forget_waiting()
            self._account.remove(_GROUP_BYTES * len(self._by_key))
            self._by_key, self._by_id, self._unacknowledging = {}, {}, None
            self._paused = {}
            for cursor in self._cursors():
                cursor.rewind()
        self.is_on = is_on

    def is_full(self) -> bool:
        """Whether the memory allows no further group, so that only current messages may go."""
        account = self._account
        is_over = account.used_bytes >= account.limit_bytes
        return is_over and len(self._by_key) >= _ALWAYS_ALLOWED_GROUPS

    def await_room(self) -> None:
        """The room may also come from another queue, which does not tell."""
        self._lacked_room = True
        self._handle.wake_within(_ROOM_POLL_MS)

    def is_current(self, message: Message) -> bool:
        return message.id in self._by_id

    def admits(self, message: Message) -> bool:
        """Make a ready message its group's current one, or else note that it waits."""
        if message.id in self._by_id:
            return True
        key = _key_of(message)
        if not len(key):
            return True
        group = self._by_key.get(key)
        if group is None:
            self._by_key[key] = self._by_id[message.id] = _Group(key, message.id, message.level)
            self._account.add(_GROUP_BYTES)
            return True
        is_ahead = message.level > group.level or (
            message.level == group.level and message.id < group.id
        )
        if group.is_away or not is_ahead:
            self._add_waiting(group, message.level, message.id)
            return False
        self._add_waiting(group, group.level, group.id)
        del self._by_id[group.id]
        self._make_current(group, message.level, message.id)
        return True

    def hand_out(self, message: Message, chosen: QueueSubscription) -> QueueSubscription | None:
        """Return the consumer that must get a message, or None if it must wait for that one."""
        group = self._by_id.get(message.id)
        if group is None:
            # An administrator may take any message.
            self._stop_waiting(message)
            return chosen
        if not chosen.acknowledged and chosen.attached and chosen.cursor is None:
            chosen = self._owner(group.key, chosen)
            if not chosen.has_room():
                self._pause(group, chosen)
                return None
        group.is_away, group.holder = True, chosen
        return chosen

    def note_return(self, message: Message, is_delayed: bool) -> None:
        group = self._by_id.get(message.id)
        if group is not None:
            group.is_away, group.holder = is_delayed, None

    def hold_for_retry(self, message: Message) -> None:
        """A start has found that this message waits for a retry."""
        if _key_of(message) not in self._by_key and self.admits(message):
            self.note_return(message, True)

    def forget(self, message: Message) -> None:
        """A message has left the queue for good. The next of its group may go."""
        group = self._by_id.pop(message.id, None)
        if group is None:
            self._stop_waiting(message)
        else:
            self._advance(group)

    def resume_paused(self) -> None:
        """Let some groups go on for each owner that has room again, or has left."""
        if not self._paused:
            return
        for owner, groups in list(self._paused.items()):
            if not owner.attached or owner.has_room():
                for _ in range(min(len(groups), _RESUMED_AT_ONCE)):
                    self._advance(groups.popleft())
                if groups:
                    self._handle.postpone()
                else:
                    del self._paused[owner]

    def note_purge(self) -> None:
        self._forget_waiting()
        for group in [group for group in self._by_key.values() if not group.is_away]:
            del self._by_key[group.key], self._by_id[group.id]
            self._account.remove(_GROUP_BYTES)

    def note_consumers_changed(self) -> None:
        self._unacknowledging = None

    def _pause(self, group: _Group, owner: QueueSubscription) -> None:
        del self._by_id[group.id]
        self._add_waiting(group, group.level, group.id)
        group.is_away, group.holder = True, owner
        if owner not in self._paused:
            self._paused[owner] = deque()
        self._paused[owner].append(group)

    def _advance(self, group: _Group) -> None:
        if group.waiting is None:
            del self._by_key[group.key]
            self._account.remove(_GROUP_BYTES)
            if self._lacked_room:
                self._lacked_room = False
                self._handle.wake()
        else:
            level = max(group.waiting)
            self._make_current(group, level, group.waiting[level].next_from(0))
            for cursor in self._cursors():
                cursor.look_again(level, group.id)
            self._handle.wake()

    def _owner(self, key: bytes, chosen: QueueSubscription) -> QueueSubscription:
        """A consumer that does not acknowledge never says when it is done, so it keeps a group."""
        if self._consumers.single_active:
            return chosen
        if self._unacknowledging is None:
            self._unacknowledging = [
                each
                for each in self._consumers.subscriptions
                if not each.acknowledged and each.cursor is None
            ]
        return self._unacknowledging[zlib.crc32(key) % len(self._unacknowledging)]

    def _cursors(self) -> list[Cursor]:
        own = [cursor for _, cursor in self._consumers.cursors() if not cursor.browsing]
        own.append(self.cursor)
        return own

    def _make_current(self, group: _Group, level: int, id: int) -> None:
        self._remove_waiting(group, level, id)
        group.id, group.level, group.is_away, group.holder = id, level, False, None
        self._by_id[id] = group

    def _add_waiting(self, group: _Group, level: int, id: int) -> None:
        if group.waiting is None:
            group.waiting = {}
            self._blocked[group] = None
            self._account.add(_BLOCKED_GROUP_BYTES)
        ids = group.waiting.get(level)
        if ids is None:
            ids = group.waiting[level] = IdSet()
        before = ids.count
        if id > group.last_waiting_id:
            group.last_waiting_id = id
            ids.append(id)
        else:
            ids.add(id, id + 1)
        if ids.count > before:
            self.waiting += 1
            self._account.add(_WAITING_ID_BYTES)

    def _stop_waiting(self, message: Message) -> None:
        if self.waiting and not message.is_paged_out:
            group = self._by_key.get(_key_of(message))
            if group is not None:
                self._remove_waiting(group, message.level, message.id)

    def _remove_waiting(self, group: _Group, level: int, id: int) -> None:
        waiting = group.waiting
        if waiting is None or level not in waiting or not waiting[level].remove(id, id + 1):
            return
        self.waiting -= 1
        self._account.remove(_WAITING_ID_BYTES)
        if not waiting[level].count:
            del waiting[level]
        if not waiting:
            group.waiting = None
            del self._blocked[group]
            self._account.remove(_BLOCKED_GROUP_BYTES)

    def _forget_waiting(self) -> None:
        self._account.remove(_BLOCKED_GROUP_BYTES * len(self._blocked))
        self._account.remove(_WAITING_ID_BYTES * self.waiting)
        for group in self._blocked:
            group.waiting = None
        self._blocked, self.waiting = {}, 0


def _key_of(message: Message) -> bytes:
    key = group_of(message)
    if len(key) <= _LONGEST_KEY_BYTES:
        return key
    return key[:_LONGEST_KEY_BYTES] + b"..." + fingerprint_of(key).hex().encode()


def _waiting_count(group: _Group) -> int:
    return group.waiting_count()
