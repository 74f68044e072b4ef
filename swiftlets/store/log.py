# parleymq: compiled
"""Appends commits and syncs them in groups: what arrives during one sync forms the next."""

from __future__ import annotations

import errno
import functools
import logging
import secrets
from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.swiftlets.kernel.turn import Turn

from .catalog import Segment
from .disk import Disk
from .end_record import record_end
from .layout import SALT_BYTES, CommitHeader, pack_segment_header, segment_name
from .recovery import Contents
from .segment_file import SegmentFile
from .spares import Spares
from .sync_times import SyncTimes

log: Final = logging.getLogger("parleymq.store")

WORKER: Final = "store"
DISK_FULL_ERRORS: Final = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_JOIN_BELOW_BYTES: Final = 32 * 1024
_WRITE_SCALE_BYTES: Final = 32 * 2**20
_PAD_BELOW_BYTES: Final = 4096


Parts = list[bytes | memoryview]


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in DISK_FULL_ERRORS


def position_of(number: int, offset: int) -> int:
    """Return a position in the log as one number, which grows along the log."""
    return number << 32 | offset


@mypyc_attr(allow_interpreted_subclasses=True)
class Mirror:
    """Keeps copies of the log elsewhere. Nothing counts as synced until the mirror says so."""

    def appended(self, position: int, commit: Parts) -> None:
        raise NotImplementedError

    def hold(self, position: int, waiters: list[Callable[[], None]]) -> None:
        """Call the waiters, in order, once the copies have everything before the position."""
        raise NotImplementedError

    def least_free_bytes(self) -> int | None:
        """Return the free space of the fullest copy once it has caught up, if any has told it."""
        raise NotImplementedError

    def is_stalled(self) -> bool:
        """Return whether too few copies are left for anything to count as synced."""
        raise NotImplementedError

    def damaged(self, error: Exception) -> None:
        """Take note that this log is damaged, since a copy may be whole."""
        raise NotImplementedError


def call_each(waiters: list[Callable[[], None]]) -> None:
    for waiter in waiters:
        try:
            waiter()
        except Exception:
            log.exception("what waited for a sync failed")


class Log:
    def __init__(
        self,
        disk: Disk,
        turn: Turn,
        contents: Contents,
        segment_bytes: int,
        on_idle: Callable[[], None],
        failed: Callable[[str], None],
    ) -> None:
        """`on_idle` is called after each job on the disk. After `failed`, nothing is confirmed."""
        self._disk = disk
        self._turn = turn
        self._on_idle = on_idle
        self._failed = failed
        self._segment_bytes = segment_bytes
        self.spares = Spares(disk, turn, functools.partial(self._fail, "remove"))
        self.segments = contents.segments or [create_segment(disk, 1, 0, contents.format, "")]
        self.active = self.segments[-1]
        self.format = self.active.format
        """The store format. Raising it seals the active segment, and the next has the new one."""
        self._padding_bytes = segment_bytes // 256 // _PAD_BELOW_BYTES * _PAD_BELOW_BYTES
        self._file = self._open(self.active, self.active.size)
        self._file.trim()
        self._file.sync()
        self._synced = self.active.size
        record_end(disk, self.segments, self._synced)
        self.waiters: list[Callable[[], None]] = []
        """These are called when the next sync to begin has ended."""
        self._syncing_waiters: list[Callable[[], None]] = []
        self._syncing_to = 0
        self.sync_times: Final = SyncTimes()
        self.mirror: Mirror | None = None
        self.busy = False
        self.sealing = False
        self.writing = False
        self.broken = False

    def end(self) -> int:
        return position_of(self.active.number, self.active.size)

    def unused_bytes(self) -> int:
        return self._file.unused_bytes()

    def is_synced(self) -> bool:
        return self._synced == self.active.size and not self.busy and self.takes_commits()

    def takes_commits(self) -> bool:
        return not self.sealing and not self.writing and not self.broken

    def append(self, header: CommitHeader, parts: Parts) -> bool:
        """Append a commit. If it cannot be written, return False and leave the log as it was."""
        header.synced = self._synced
        try:
            written = self._write_commit(header, parts)
        except OSError as problem:
            self._fail("write", problem)
            return False
        return self._note_appended(header, written)

    def is_slow_to_write(self, size: int) -> bool:
        """Return whether a commit of this size should be written on a worker thread.

        Lengthening a file costs several times as much as writing over a spare.
        """
        return size >= min(self._segment_bytes, _WRITE_SCALE_BYTES) // (
            4 if size <= self.unused_bytes() else 32
        )

    def append_on_worker(
        self, header: CommitHeader, parts: Parts, done: Callable[[bool], None]
    ) -> None:
        """Like `append`, but on a worker thread. `done` gets what `append` would return."""
        header.synced = self._synced
        self.writing = True
        job = functools.partial(self._write_commit, header, parts)
        self._turn.offload("write", job, functools.partial(self._written, header, done))

    def sync(self) -> None:
        if self.busy or self.broken:
            return
        self._begin_job()
        size = self.active.size
        if size == self._synced:
            self._end_job()
        else:
            job = functools.partial(self.sync_times.measure, self._file.sync)
            self._turn.offload(WORKER, job, functools.partial(self._synced_to, size))

    def sync_now(self) -> None:
        try:
            self._file.sync()
        except OSError as error:
            self._fail("sync", error)

    def set_mirror(self, mirror: Mirror | None) -> None:
        """Tell the mirror of each append, and let it hold back what waits for a sync."""
        self.mirror = mirror

    def seal(self) -> None:
        """Sync the active segment and begin another."""
        if self.busy or not self.takes_commits():
            return
        self._begin_job()
        self.sealing = True
        format = max(self.format, self.active.format)
        job = functools.partial(self._seal_on_worker, self.spares.take(), format, self.segments[:])
        self._turn.offload(WORKER, job, self._sealed)

    def remove(self, segment: Segment) -> None:
        self.segments.remove(segment)
        self.spares.retire(segment.name)

    def close(self) -> None:
        """Trim and close the log. Call this only once the workers have ended."""
        was_broken, self.broken = self.broken, True
        try:
            if not was_broken:
                self._trim()
                self.spares.close()
                # A sealing that was not reported may have recorded the next segment already.
                if not self.sealing:
                    record_end(self._disk, self.segments, self._synced, True)
        finally:
            self._file.close()

    def _write_commit(self, header: CommitHeader, parts: Parts) -> Parts | None:
        """Write a commit and return all its bytes, or return None if the disk is full."""
        parts, size = [header.pack(self.active.salt), *parts], header.size()
        if size >= _JOIN_BELOW_BYTES:
            return parts if self._write(b"", parts, size) else None
        joined = b"".join(parts)
        return [joined] if self._write_padded(joined) or self._write(joined, [], size) else None

    def _written(
        self,
        header: CommitHeader,
        done: Callable[[bool], None],
        written: Parts | None,
        error: Exception | None,
    ) -> None:
        self.writing = False
        if error is not None:
            self._fail("write", error)
        done(not self.broken and self._note_appended(header, written))

    def _note_appended(self, header: CommitHeader, written: Parts | None) -> bool:
        if written is None:
            return False
        position = self.end()
        self.active.size += header.size()
        if self.mirror is not None:
            self.mirror.appended(position, written)
        return True

    def _write_padded(self, commit: bytes) -> bool:
        padding_bytes = self._file.padding_after(len(commit))
        if not padding_bytes:
            return False
        padded = commit + bytes(padding_bytes)
        return self._write(padded, [], len(padded))

    def _write(self, joined: bytes, parts: Parts, size: int) -> bool:
        try:
            if joined:
                self._file.write(joined)
            else:
                self._file.write_parts(parts, size)
        except OSError as error:
            if not is_disk_full(error):
                raise
            self._trim()
            return False
        return True

    def _trim(self) -> None:
        if self.unused_bytes():
            self._file.trim()

    def _open(self, segment: Segment, file_bytes: int) -> SegmentFile:
        return SegmentFile(self._disk, segment, file_bytes, _PAD_BELOW_BYTES, self._padding_bytes)

    def _begin_job(self) -> None:
        self.busy = True
        self._syncing_to = self.end()
        self._syncing_waiters, self.waiters = self.waiters, []

    def _end_job(self) -> None:
        waiters, self._syncing_waiters = self._syncing_waiters, []
        self.busy = False
        self._on_idle()
        if self.mirror is None:
            call_each(waiters)
        elif waiters:
            self.mirror.hold(self._syncing_to, waiters)

    def _synced_to(self, size: int, result: Any, error: Exception | None) -> None:
        if error is not None:
            self._fail("sync", error)
        elif not self.broken:
            self._synced = size
            self._end_job()

    def _seal_on_worker(self, spare: str, format: int, sealed: list[Segment]) -> Segment | None:
        self._trim()
        self._file.sync()
        try:
            segment = create_segment(
                self._disk, self.active.number + 1, self.active.size, format, spare
            )
        except OSError as error:
            if not is_disk_full(error) or self._successor_exists():
                raise
            # With no room for a new file, this one goes on, so acknowledgements can make room.
            return None
        record_end(self._disk, [*sealed, segment], segment.size)
        return segment

    def _successor_exists(self) -> bool:
        return segment_name(self.active.number + 1) in self._disk.names()

    def _sealed(self, segment: Segment | None, error: Exception | None) -> None:
        self.sealing = False
        # This is called after a failure too, so that no output stays held.
        self._on_idle()
        if error is None and segment is not None and not self.broken:
            try:
                file = self._open(segment, self._disk.size(segment.name))
            except OSError as problem:
                self._fail("open", problem)
                return
            self._file.close()
            self._file = file
            self.segments.append(segment)
            self.active = segment
        self._synced_to(self.active.size, None, error)

    def _fail(self, action: str, error: Exception) -> None:
        # After a failed sync the kernel may have dropped the pages, so a retry would prove nothing.
        self.broken = True
        self._disk.revoke_boot_token()
        self._failed(f"the store cannot {action} in {self._disk.folder}: {error}")


def create_segment(
    disk: Disk, number: int, previous_bytes: int, format: int, spare: str
) -> Segment:
    segment = Segment(number, secrets.token_bytes(SALT_BYTES), format)
    header = pack_segment_header(number, previous_bytes, segment.salt, format)
    if spare:
        disk.reuse(spare, segment.name, header)
    else:
        disk.create(segment.name, header)
    return segment
