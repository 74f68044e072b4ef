# parleymq: compiled
"""Gathers changes into commits, and hands those to the log at the end of a turn, never within one.

While the log is busy, a commit takes the changes of further turns, up to its budget.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import COMMIT, Task, Turn
from parleymq.swiftlets.kernel.write_budget import COMMIT_BYTES, WriteBudget

from .blocks import Block
from .bulk_removals import BulkRemovals
from .commit import Commit
from .disk import Disk
from .layout import CommitHeader
from .log import Log
from .recovery import Contents

_WRITE_DURING_SYNC_BYTES: Final = 1024 * 1024


class Gatherer:
    """Something that gathers changes of its own, and adds them to the commit when asked."""

    def flush(self) -> None:
        raise NotImplementedError

    def apply_deferred(self) -> None:
        """Put the changes that were deferred into the commit."""
        raise NotImplementedError


class BodySharing:
    """Finds the bodies that the log has already."""

    def share(self, message: Message) -> int:
        """Return the id of the message that has this one's body, or 0 if it must be written."""
        raise NotImplementedError

    def withdraw_offers(self) -> None:
        """The turn ends. After its commit, a body that nobody shares may be gone."""
        raise NotImplementedError


class Committer(Task):
    def __init__(
        self,
        disk: Disk,
        turn: Turn,
        scheduler: Scheduler,
        budget: WriteBudget,
        contents: Contents,
        segment_bytes: int,
        failed: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.commit = Commit()
        """The commit that takes changes now."""
        self.next_id = contents.next_id
        self.oldest = contents.oldest
        self.unwritten_from = contents.next_id
        self.written_bytes = 0
        self.largest_commit_bytes = 0
        self.removed_to = 0
        """One more than the highest id that has left a queue index."""
        self.out_of_space = False
        """The last write found the disk full. Its changes wait in `commit`."""
        self.watcher: Callable[[], None] | None = None
        """Called at the end of each turn that used the store."""
        self.deferring: dict[Gatherer, None] | None = None
        """While this is set, gatherers defer their changes, and enter themselves here."""
        self.bodies: BodySharing | None = None
        """This is set only for a turn that moves large messages."""
        self.streams: Final = contents.streams
        self._disk: Final = disk
        self._turn: Final = turn
        self._budget: Final = budget
        self._catalog: Final = contents.catalog
        self._segment_bytes = segment_bytes
        # On a small disk, a segment that is far over its size could not be copied in the reserve.
        self._commit_bytes = min(COMMIT_BYTES, max(segment_bytes // 2, _WRITE_DURING_SYNC_BYTES))
        self._bulk_removals: Final = BulkRemovals(contents.catalog, scheduler)
        self._segment_to_seal = 0
        self._written_id = 0
        self._syncing_from = self._syncing_to = contents.next_id
        """The range of message ids that the latest sync covers."""
        self._closed: list[Commit] = []
        """The commits that come before `commit`. A worker may be writing the first."""
        self._closed_bytes = 0
        self._counted_bytes = 0
        self._dirty: list[Gatherer] = []
        self._needs_sync_record = bool(contents.segments)
        self.log: Final = Log(disk, turn, contents, segment_bytes, self.schedule, failed)

    def write(self, message: Message) -> None:
        if message.id != self._written_id:
            body_id = 0 if self.bodies is None else self.bodies.share(message)
            if body_id:
                self.commit.add_sharer(message, body_id)
            elif self.commit.add_message(message):
                self.schedule()
            self._written_id = message.id

    def mark_dirty(self, gatherer: Gatherer) -> None:
        self._dirty.append(gatherer)
        self.touch()

    def touch(self) -> None:
        self.commit.changed = True
        self.schedule()

    def schedule(self) -> None:
        self._turn.schedule(self, COMMIT)

    def seal_at_next_sync(self) -> None:
        self._segment_to_seal = self.log.active.number

    def flush_gatherers(self) -> None:
        dirty, self._dirty = self._dirty, []
        for gatherer in dirty:
            gatherer.flush()

    def block_with(self, id: int) -> Block | None:
        """Find the block of a message that is not yet in the log."""
        for commit in self._closed:
            if id < commit.next_id:
                return commit.block_with(id)
        return self.commit.block_with(id)

    def unwritten_bytes(self) -> int:
        return self._closed_bytes + self.commit.size()

    def is_idle(self) -> bool:
        """Return whether every change is on this instance's own disk."""
        return self.log.is_synced() and not self._closed and not self.commit.changed

    def sync_now(self) -> None:
        if self.log.takes_commits():
            self._write(False)
            self.log.sync_now()

    def tick(self) -> None:
        """Sync what nobody waits for, then write a commit that records the sync.

        With that record, recovery can tell later damage from a torn write.
        """
        if not self.log.is_synced():
            self.log.sync()
        elif self._needs_sync_record and self.is_idle():
            self._write(False)
        if self.out_of_space:
            self.schedule()

    def run(self) -> None:
        log = self.log
        if self.bodies is not None:
            self.bodies.withdraw_offers()
            self.bodies = None
        if self.commit.size() >= self._commit_bytes and not self.out_of_space:
            self._close()
        commit = self.commit
        if log.takes_commits() and (
            not log.busy or commit.urgent or self._is_worth_writing_early()
        ):
            has_changes = commit.changed or bool(self._closed)
            if has_changes:
                self._write(bool(self._closed) or not (commit.urgent or self.out_of_space))
            else:
                self._pass_waiters_to_log(commit)
            self._sync_or_seal(has_changes)
        # An urgent commit must be written before any output, and the log cannot take it yet.
        self._turn.hold_output("store", self.commit.urgent and (log.sealing or log.writing))
        size = self.unwritten_bytes()
        self._budget.memory.add(size - self._counted_bytes)
        self._counted_bytes = size
        if self.watcher is not None:
            self.watcher()

    def _sync_or_seal(self, wrote: bool) -> None:
        log = self.log
        if log.waiters and not log.busy:
            self._syncing_from, self._syncing_to = self._syncing_to, self.next_id
        outgrown = log.active.size >= self._segment_bytes or log.active.format < log.format
        outgrown = outgrown or log.active.number == self._segment_to_seal
        # Urgent commits are written during a sync, and leave only their waiters for its end.
        if (wrote or log.waiters) and outgrown and not self.out_of_space:
            log.seal()
        elif log.waiters:
            log.sync()

    def _is_worth_writing_early(self) -> bool:
        """Return whether to write a large commit during a sync, which keeps the disk busy.

        But where consumers outrun the disk, waiting saves the write altogether.
        """
        if self.log.active.size >= self._segment_bytes:
            return False
        if self._closed:
            return True
        if self.commit.size() < _WRITE_DURING_SYNC_BYTES:
            return False
        self.flush_gatherers()
        return self.removed_to <= self._syncing_from

    def _pass_waiters_to_log(self, commit: Commit) -> None:
        self.log.waiters += commit.waiters
        commit.waiters = []

    def _close(self) -> None:
        self.flush_gatherers()
        commit, self.commit = self.commit, Commit()
        commit.next_id, commit.oldest = self.next_id, self.oldest
        commit.finish()
        self.commit.urgent = commit.urgent
        self._closed.append(commit)
        self._closed_bytes += commit.size()

    def _write(self, may_offload: bool) -> None:
        """Write the first closed commit, or else the open one."""
        was_closed = bool(self._closed)
        if not was_closed:
            self._close()
        header, parts = self._closed[0].pack()
        size = header.size()
        self.largest_commit_bytes = max(self.largest_commit_bytes, size)
        if may_offload and (was_closed or self.log.is_slow_to_write(size)):
            self.log.append_on_worker(header, parts, functools.partial(self._written, header))
        elif self.log.append(header, parts):
            self._after_write(header)
        else:
            self._after_full_disk()

    def _written(self, header: CommitHeader, fitted: bool) -> None:
        self.schedule()
        if fitted:
            self._after_write(header)
            # What must precede this turn's output could not be written during a sealing.
            if not self.commit.urgent:
                self._sync_or_seal(True)
        else:
            self._after_full_disk()

    def _after_write(self, header: CommitHeader) -> None:
        commit = self._closed.pop(0)
        self._closed_bytes -= commit.size()
        self.out_of_space = False
        if not self._closed and not self.commit.changed:
            self.commit.urgent = False
        self._pass_waiters_to_log(commit)
        self.written_bytes += header.size()
        self.unwritten_from = header.next_id
        self._needs_sync_record = commit.changed
        commit.update_catalog(self._catalog, self.streams, self.log.active)
        for ids in commit.bulk_removals:
            self._bulk_removals.add(ids)

    def _after_full_disk(self) -> None:
        """Join all that is unwritten, so that what is consumed meanwhile need not be written."""
        first = self._closed[0]
        for later in [*self._closed[1:], self.commit]:
            first.merge(later)
        self.commit, self._closed, self._closed_bytes = first, [], 0
        self.out_of_space = True
        if first.urgent:
            self._disk.revoke_boot_token()
