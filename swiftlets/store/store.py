# parleymq: compiled
"""What the rest of the router sees of the store: queue indexes, values, and `after_sync`.

Changes gather in memory and are written as one commit at the end of a turn, never within one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.values import pack_value, unpack_value
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import COMMIT, Task, Turn

from . import layout
from .blocks import BlockReader
from .bulk_removals import BulkRemovals
from .commit import Commit, read_block
from .disk import Disk
from .errors import Damage, StoreError
from .id_set import NONE, IdSet
from .log import Log
from .recovery import Contents, forget_value
from .segments import read_extent

_WRITE_DURING_SYNC_BYTES: Final = 1024 * 1024
_AWAIT_CONSUMERS_BYTES: Final = 16 * 1024 * 1024
_BACKED_UP_VALUES: Final = 2048
_BULK_REMOVAL_IDS: Final = 4096


class QueueIndex:
    """The ids of the stored messages of one queue at one priority, delivered or not.

    It has nothing to do with a commit's index, which lists what the commit changes.
    """

    def __init__(self, store: Store, number: int, ids: IdSet) -> None:
        self.number = number
        self._store: Final = store
        self._ids: Final = ids
        self._dirty = False
        # Consecutive ids gather in these two runs, each of which becomes one entry of the commit.
        self._add_first = 0
        self._add_end = 0
        self._add_durable = False
        self._remove_first = 0
        self._remove_end = 0

    def add(self, message: Message, durable: bool) -> None:
        """Add a message. Ids must rise. A message for several queues is written once."""
        self._store.write(message)
        message.stored = True
        if message.id != self._add_end or durable != self._add_durable:
            self._flush_added()
            self._add_first = message.id
            self._add_durable = durable
        self._add_end = message.id + 1
        if not self._dirty:
            self._mark_dirty()

    def remove(self, first: int, end: int) -> None:
        if first != self._remove_end:
            self._flush_removed()
            self._remove_first = first
        self._remove_end = end
        if not self._dirty:
            self._mark_dirty()

    def ids(self) -> IdSet:
        self._flush_removed()
        return self._ids

    def flush(self) -> None:
        """Put the additions and removals that have gathered into the commit."""
        self._dirty = False
        self._flush_removed()

    def _mark_dirty(self) -> None:
        self._dirty = True
        self._store.mark_dirty(self)

    def _flush_added(self) -> None:
        first, end = self._add_first, self._add_end
        if end > first:
            self._add_first = end
            self._ids.add(first, end)
            kind = layout.ADD if self._add_durable else layout.SPILL
            self._store.commit.add_run(kind, self.number, first, end, 1)

    def _flush_removed(self) -> None:
        self._flush_added()
        store, first, end = self._store, self._remove_first, self._remove_end
        self._remove_first = end
        if end - first > _BULK_REMOVAL_IDS and self._ids.count > _BULK_REMOVAL_IDS:
            store.commit.add_run(layout.REMOVE, self.number, first, end, 0)
            store.commit.bulk_removals.append(self._ids.cut(first, end))
        elif end > first:
            for gone_first, gone_end in self._ids.remove(first, end):
                store.commit.add_run(layout.REMOVE, self.number, gone_first, gone_end, -1)
                store.removed_to = max(store.removed_to, gone_end)


class Store(Task):
    def __init__(
        self,
        disk: Disk,
        turn: Turn,
        scheduler: Scheduler,
        contents: Contents,
        segment_bytes: int,
        failed: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.disk: Final = disk
        self.turn: Final = turn
        self.catalog = contents.catalog
        self.oldest = contents.oldest
        self.segment_bytes = segment_bytes
        self.commit = Commit()
        self.written_bytes = 0
        self.largest_commit_bytes = 0
        self.removed_to = 0
        """One more than the highest id that has left a queue index."""
        self.out_of_space = False
        """The last write found the disk full. Its changes wait in `commit`."""
        self.watcher: Callable[[], None] | None = None
        """Called at the end of each turn that used the store."""
        self._bulk_removals: Final = BulkRemovals(self.catalog, scheduler)
        self._next_id = contents.next_id
        self._written_id = 0
        self._unwritten_from = contents.next_id
        self._last_moved_id = -1
        self._syncing_from = self._syncing_to = contents.next_id
        """The range of message ids that the latest sync covers."""
        self._values = contents.values
        self._being_written: Commit | None = None
        """A large commit while a worker writes it. The next one gathers meanwhile."""
        self._dirty: list[QueueIndex] = []
        self._needs_sync_record = bool(contents.segments)
        self.log: Final = Log(disk, turn, contents, segment_bytes, self._schedule, failed)
        self.queue_indexes: dict[int, QueueIndex] = {}
        for number, ids in contents.queue_indexes.items():
            self.queue_indexes[number] = QueueIndex(self, number, ids)

    def new_id(self) -> int:
        id = self._next_id
        self._next_id = id + 1
        return id

    def next_id(self) -> int:
        return self._next_id

    def queue_index(self, number: int) -> QueueIndex:
        if number not in self.queue_indexes:
            self.queue_indexes[number] = QueueIndex(self, number, IdSet())
        return self.queue_indexes[number]

    def drop(self, queue_index: QueueIndex) -> None:
        if queue_index.ids().count:
            queue_index.remove(0, self._next_id)
        self.queue_indexes.pop(queue_index.number, None)

    def write(self, message: Message) -> None:
        if message.id != self._written_id:
            if self.commit.add_message(message):
                self._schedule()
            self._written_id = message.id

    def note_move(self, id: int) -> None:
        """Note that a stored message has moved to another queue, where it has this id."""
        self._last_moved_id = id

    def before_delivery(self, id: int) -> None:
        """Have a message's move to another queue written before the message is delivered.

        Otherwise a kill could undo the move. It would be made again, and the message would not be
        flagged as redelivered.
        """
        if id <= self._last_moved_id and id >= self._unwritten_from:
            self.write_before_output()

    def write_before_output(self) -> None:
        """Write this turn's commit before any client hears of the turn, even during a sync."""
        self.commit.urgent = True
        self.touch()

    def mark_dirty(self, queue_index: QueueIndex) -> None:
        self._dirty.append(queue_index)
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
            block = None if self._being_written is None else self._being_written.block_with(first)
            block = block or self.commit.block_with(first)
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
        self.commit.values[kind, key] = self._values.get(kind, {}).get(key)
        self.touch()

    def touch(self) -> None:
        """Have a commit written, even if it would be empty."""
        self.commit.changed = True
        self._schedule()

    def after_sync(self, callback: Callable[[], None]) -> None:
        """Call back, in a later step and in order, once every change made so far is on disk."""
        self.commit.waiters.append(callback)
        self._schedule()

    def sync_now(self) -> None:
        """Write and sync at once. This blocks the event loop, so it is only for start-up."""
        if self.log.takes_commits():
            self._write(False)
            self.log.sync_now()

    def tick(self) -> None:
        """Sync what nobody waits for, then write a commit that records the sync.

        With that record, recovery can tell later damage from a torn write.
        """
        if not self.log.is_synced():
            self.log.sync()
        elif self._needs_sync_record and not self.commit.changed:
            self._write(False)
        if self.out_of_space:
            self._schedule()

    def is_backed_up(self) -> bool:
        """Return whether so many values await a slow sync that more would make a long turn."""
        return len(self.commit.values) > _BACKED_UP_VALUES and self.log.busy

    def unwritten_bytes(self) -> int:
        return self.commit.size() + (
            0 if self._being_written is None else self._being_written.size()
        )

    def run(self) -> None:
        log, commit = self.log, self.commit
        if log.takes_commits() and (
            not log.busy or commit.urgent or self._is_worth_writing_early()
        ):
            if commit.changed:
                self._write(not commit.urgent and not self.out_of_space)
            else:
                self._pass_waiters_to_log(commit)
            self._sync_or_seal(commit.changed)
        # An urgent commit must be written before any output, and the log cannot take it yet.
        self.turn.hold_output("store", self.commit.urgent and (log.sealing or log.writing))
        if self.watcher is not None:
            self.watcher()

    def _sync_or_seal(self, wrote: bool) -> None:
        log = self.log
        if log.waiters and not log.busy:
            self._syncing_from, self._syncing_to = self._syncing_to, self._next_id
        outgrown = log.active.size >= self.segment_bytes or log.active.format < log.format
        # Urgent commits are written during a sync, and leave only their waiters for its end.
        if (wrote or log.waiters) and outgrown and not self.out_of_space:
            log.seal()
        elif log.waiters:
            log.sync()

    def _is_worth_writing_early(self) -> bool:
        """Return whether to write a large commit during a sync, which keeps the disk busy.

        But where consumers outrun the disk, waiting saves the write altogether.
        """
        size = self.commit.size()
        if size < _WRITE_DURING_SYNC_BYTES or self.log.active.size >= self.segment_bytes:
            return False
        self._flush_queue_indexes()
        return size >= _AWAIT_CONSUMERS_BYTES or self.removed_to <= self._syncing_from

    def _flush_queue_indexes(self) -> None:
        dirty, self._dirty = self._dirty, []
        for queue_index in dirty:
            queue_index.flush()

    def _schedule(self) -> None:
        self.turn.schedule(self, COMMIT)

    def _pass_waiters_to_log(self, commit: Commit) -> None:
        self.log.waiters += commit.waiters
        commit.waiters = []

    def _write(self, may_offload: bool) -> None:
        self._flush_queue_indexes()
        commit = self.commit
        header, parts = commit.pack()
        header.next_id = self._next_id
        header.oldest = self.oldest
        size = header.size()
        self.largest_commit_bytes = max(self.largest_commit_bytes, size)
        if may_offload and self.log.is_slow_to_write(size):
            self._being_written, self.commit = commit, Commit()
            done = functools.partial(self._written, commit, header)
            self.log.append_on_worker(header, parts, done)
        elif self.log.append(header, parts):
            self.commit = Commit()
            self._after_write(commit, header)
        else:
            self.out_of_space = True
            if commit.urgent:
                self.disk.revoke_boot_token()

    def _written(self, commit: Commit, header: layout.CommitHeader, fitted: bool) -> None:
        self._being_written = None
        self._schedule()
        if fitted:
            self._after_write(commit, header)
            # What must precede this turn's output could not be written during a sealing.
            if not self.commit.urgent:
                self._sync_or_seal(True)
        else:
            commit.merge(self.commit)
            self.commit, self.out_of_space = commit, True

    def _after_write(self, commit: Commit, header: layout.CommitHeader) -> None:
        self.out_of_space = False
        self._pass_waiters_to_log(commit)
        self.written_bytes += header.size()
        self._unwritten_from = header.next_id
        self._needs_sync_record = commit.changed
        commit.update_catalog(self.catalog, self.log.active)
        for ids in commit.bulk_removals:
            self._bulk_removals.add(ids)
