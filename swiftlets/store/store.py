# parleymq: compiled
"""What the rest of the router sees of the store: queue indexes, values, and `after_sync`.

Changes gather in memory and are written as one commit at the end of a turn, never within one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.values import pack_value, unpack_value
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.kernel.write_budget import WriteBudget

from .blocks import BLOCK_BYTES
from .commit import Commit
from .committer import Committer
from .disk import Disk
from .id_set import IdSet
from .queue_index import NO_QUEUE, QueueIndex
from .reader import MessageReader
from .recovery import Contents, forget_value
from .shared_bodies import SharedBodies

_BACKED_UP_VALUES: Final = 2048
_MOVE_OVERHEAD_BYTES: Final = 256


class Store:
    def __init__(
        self,
        disk: Disk,
        turn: Turn,
        scheduler: Scheduler,
        writes: WriteBudget,
        contents: Contents,
        segment_bytes: int,
        failed: Callable[[str], None],
    ) -> None:
        self.disk: Final = disk
        self.turn: Final = turn
        self.writes: Final = writes
        self.stop_router: Final = failed
        """This is called with the reason why the router cannot go on safely."""
        self.catalog: Final = contents.catalog
        self.segment_bytes = segment_bytes
        self.committer: Final = Committer(
            disk, turn, scheduler, writes, contents, segment_bytes, failed
        )
        self.log: Final = self.committer.log
        self.reader: Final = MessageReader(disk, turn, contents.catalog, self.committer)
        self.bodies: Final = SharedBodies(self.committer, self.reader, contents)
        self.holders: dict[QueueIndex, None] = {}
        """The queue indexes that belong to no queue, and hold what they have adopted."""
        self._last_moved_id = -1
        self._values = contents.values
        self.queue_indexes: dict[int, QueueIndex] = {}
        for number, ids in contents.queue_indexes.items():
            self.queue_indexes[number] = QueueIndex(self.committer, number, ids)

    @property
    def commit(self) -> Commit:
        return self.committer.commit

    @property
    def out_of_space(self) -> bool:
        """Whether the last write found the disk full."""
        return self.committer.out_of_space

    @property
    def written_bytes(self) -> int:
        return self.committer.written_bytes

    def new_id(self) -> int:
        committer = self.committer
        id = committer.next_id
        committer.next_id = id + 1
        return id

    def next_id(self) -> int:
        return self.committer.next_id

    def queue_index(self, number: int) -> QueueIndex:
        if number not in self.queue_indexes:
            self.queue_indexes[number] = QueueIndex(self.committer, number, IdSet())
        return self.queue_indexes[number]

    def new_holder(self) -> QueueIndex:
        """Return a queue index with which to `adopt` messages. `drop` it afterwards."""
        holder = QueueIndex(self.committer, NO_QUEUE, IdSet())
        self.holders[holder] = None
        return holder

    def drop(self, queue_index: QueueIndex) -> None:
        if queue_index.ids().count:
            queue_index.remove(0, self.next_id())
        self.queue_indexes.pop(queue_index.number, None)
        self.holders.pop(queue_index, None)

    def charge_move(self, message: Message) -> None:
        """Count a message that the router moves itself against the budget for such writes."""
        if self.writes.spend(len(message.body) + len(message.properties) + _MOVE_OVERHEAD_BYTES):
            self.after_sync(self.writes.renew)

    def reuse_body(self, message: Message) -> None:
        """Note that a message may be stored again in this turn, so a large body need not be.

        A stored message must have been in a queue index when the turn began.
        """
        if len(message.body) >= BLOCK_BYTES:
            self.bodies.offer(message)

    def note_move(self, id: int) -> None:
        """Note that a stored message has moved to another queue, where it has this id."""
        self._last_moved_id = id

    def before_delivery(self, id: int) -> None:
        """Have a message's move to another queue written before the message is delivered.

        Otherwise a kill could undo the move. It would be made again, and the message would not be
        flagged as redelivered.
        """
        if id <= self._last_moved_id and id >= self.committer.unwritten_from:
            self.write_before_output()

    def write_before_output(self) -> None:
        """Write this turn's commit before any client hears of the turn, even during a sync."""
        self.committer.commit.urgent = True
        self.touch()

    def read(self, ids: IdSet, first: int, limit: int) -> list[Message]:
        """Read some of the set's messages, in order from the id `first`: at least one, if any."""
        return self.reader.read(ids, first, limit)

    def prefetch(self, id: int) -> bool:
        """Return whether a stored message is quick to read.

        If not, a thread reads it, and the caller asks again later.
        """
        return self.reader.prefetch(id)

    def is_prefetching(self) -> bool:
        return self.reader.prefetcher.is_busy

    def get(self, kind: str, key: str) -> Any:
        packed = self._values.get(kind, {}).get(key)
        return None if packed is None else unpack_value(packed)

    def all(self, kind: str) -> dict[str, Any]:
        return {key: unpack_value(packed) for key, packed in self._values.get(kind, {}).items()}

    def has_values(self, kind: str) -> bool:
        return bool(self._values.get(kind))

    def keys(self, kind: str) -> list[str]:
        return list(self._values.get(kind, {}))

    def kinds(self) -> list[str]:
        return list(self._values)

    def put(self, kind: str, key: str, value: object) -> None:
        """Save a definition or other small value. Kinds that nobody asks for are kept too."""
        # A key that cannot be written must fail here, and not hold up the whole commit.
        key.encode()
        self._values.setdefault(kind, {})[key] = pack_value(value)
        self.rewrite(kind, key)

    def delete(self, kind: str, key: str) -> None:
        if forget_value(self._values, kind, key):
            self.rewrite(kind, key)

    def rewrite(self, kind: str, key: str) -> None:
        """Put a value's current state, or its deletion, into the commit."""
        self.committer.commit.values[kind, key] = self._values.get(kind, {}).get(key)
        self.touch()

    def touch(self) -> None:
        """Have a commit written, even if it would be empty."""
        self.committer.touch()

    def after_sync(self, callback: Callable[[], None]) -> None:
        """Call back, in a later step and in order, once every change made so far is on disk."""
        self.committer.commit.waiters.append(callback)
        self.committer.schedule()

    def sync_now(self) -> None:
        """Write and sync at once. This blocks the event loop, so it is only for start-up."""
        self.committer.sync_now()

    def release_memory(self, size: int) -> None:
        """Take bytes out of the budget for commits, for which publishers may be waiting."""
        if self.writes.is_behind():
            self.committer.schedule()
        self.writes.memory.remove(size)

    def is_backed_up(self) -> bool:
        """Return whether so many values await a slow sync that more would make a long turn."""
        return len(self.committer.commit.values) > _BACKED_UP_VALUES and self.log.busy
