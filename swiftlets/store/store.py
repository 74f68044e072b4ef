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

from .blocks import BlockReader
from .commit import Commit, read_block
from .committer import Committer
from .disk import Disk
from .errors import Damage, StoreError
from .id_set import NONE, IdSet
from .queue_index import QueueIndex as QueueIndex
from .recovery import Contents, forget_value
from .segments import read_extent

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
        self.catalog: Final = contents.catalog
        self.segment_bytes = segment_bytes
        self.committer: Final = Committer(
            disk, turn, scheduler, writes, contents, segment_bytes, failed
        )
        self.log: Final = self.committer.log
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

    def drop(self, queue_index: QueueIndex) -> None:
        if queue_index.ids().count:
            queue_index.remove(0, self.next_id())
        self.queue_indexes.pop(queue_index.number, None)

    def charge_move(self, message: Message) -> None:
        """Count a message that the router moves itself against the budget for such writes."""
        if self.writes.spend(len(message.body) + len(message.properties) + _MOVE_OVERHEAD_BYTES):
            self.after_sync(self.writes.renew)

    def reuse_body(self, message: Message) -> None:
        """Note that a message that was just read is about to be stored again, under a new id."""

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
        first = ids.next_from(first)
        if first == NONE:
            return []
        extent = self.catalog.find(first)
        if extent is not None:
            reader = BlockReader(ids.runs(first, extent.end, limit), limit)
            try:
                read_extent(self.disk, extent, reader)
            except Damage as damage:
                if self.log.mirror is not None:
                    self.log.mirror.damaged(damage)
                raise
            except OSError as error:
                path = self.disk.path(extent.segment.name)
                raise Damage(path, extent.start, str(error.strerror)) from error
        else:
            block = self.committer.block_with(first)
            if block is None:
                raise StoreError(f"{self.disk.folder} lacks message {first}")
            reader = BlockReader(ids.runs(first, block.end, limit), limit)
            read_block(block, reader)
        return reader.messages

    def get(self, kind: str, key: str) -> Any:
        packed = self._values.get(kind, {}).get(key)
        return None if packed is None else unpack_value(packed)

    def all(self, kind: str) -> dict[str, Any]:
        return {key: unpack_value(packed) for key, packed in self._values.get(kind, {}).items()}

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
