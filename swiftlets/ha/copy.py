"""A standby's copy of the log: the active's segments, with every commit at the same offset.

Each active begins a segment of its own, with a new salt. So two segments with one number and salt
were written by one active, and the shorter is a prefix of the longer.
"""

import contextlib
import secrets
from typing import Any, Final

from parleymq.swiftlets.store import layout
from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.end_record import check_end, forget_end, missing_segments, record_end
from parleymq.swiftlets.store.errors import Damage, StoreError
from parleymq.swiftlets.store.layout import COMMIT_HEADER_BYTES, SEGMENT_HEADER_BYTES, Retained
from parleymq.swiftlets.store.log import position_of
from parleymq.swiftlets.store.recovery import Contents, Replay, check_follows, check_whole, recover
from parleymq.swiftlets.store.segment_file import SegmentFile
from parleymq.swiftlets.store.segments import (
    CommitReader,
    newest_format,
    open_segment,
    synced_past,
    verified_commit,
)
from parleymq.swiftlets.store.spares import make_spare, remove_spares, spares_in
from parleymq.swiftlets.store.streams.index import indexed_numbers, remove_index

_MAX_SPARES: Final = 2
_QUIET_MS: Final = 1000
_FOUNDING_FORMAT: Final = 1
"""Every release can join a new group. Its active raises the format if no standby needs this one."""
_PAD_BELOW_BYTES: Final = 32 * 1024
_PADDING_BYTES: Final = 512 * 1024
_REPLAY_BYTES: Final = 256 * 1024
"""A step of the replay reads this much, which takes a few milliseconds."""


class LogCopy:
    """The methods block, which suits a standby: it has nothing else to do, and TCP pushes back."""

    def __init__(self, disk: Disk) -> None:
        """Read and verify the whole log. `segments` is then the part that is intact."""
        self.segments: list[Segment] = []
        self.problem = ""
        """Why the copy may lack something that it once had."""
        self.damage = ""
        """What was found to fail its checksum, or to be missing."""
        self.is_intact = True
        """False once a sync has failed, after which the kernel may have dropped what it held."""
        self._disk = disk
        self._file: SegmentFile | None = None
        self._synced = 0
        self._oldest = 0
        self._retained = Retained(0, {}, False)
        self._quiet_ms = 0
        self._replay: Replay | None = None
        try:
            self._check()
            check_end(disk, self.segments[-1] if self.segments else None)
        except Damage as damage:
            self.problem = self.damage = str(damage)
        try:
            # A copy that was catching up lacks segments too, so this need not be damage.
            check_whole(disk, self.segments, max(self._oldest, 1), self._retained.sizes)
        except Damage as lack:
            self.problem = self.problem or str(lack)

    def is_empty(self) -> bool:
        return not layout.segment_numbers(self._disk.names())

    def end(self) -> int:
        return position_of(self.segments[-1].number, self.segments[-1].size) if self.segments else 0

    def describe(self) -> list[list[Any]]:
        return [[segment.number, segment.salt, segment.size] for segment in self.segments]

    def keep(self, position: int) -> None:
        """Drop all after a position, and make sure that the rest is on disk.

        0 drops everything, and offset 0 of a segment keeps all earlier ones whole.
        """
        self.close()
        forget_end(self._disk)
        self._replay = Replay(self._disk)
        last, size = divmod(position, 1 << 32)
        self.segments = [s for s in self.segments if position_of(s.number, 0) < position]
        kept = {segment.number for segment in self.segments}
        for number in reversed(layout.segment_numbers(self._disk.names())):
            if number not in kept:
                self._disk.remove(layout.segment_name(number))
        # A spare may be a segment that is about to be sent again, with the same salt.
        remove_spares(self._disk)
        # Only an active keeps these up to date, and it makes them again.
        for number in indexed_numbers(self._disk):
            remove_index(self._disk, number)
        self.problem, self.damage, self._oldest = "", "", 0
        self._retained = Retained(0, {}, False)
        if self.segments:
            if self.segments[-1].number == last:
                self.segments[-1].size = size
            self._trim(self._open_last(self.segments[-1].size))

    def add_segment(self, number: int, header: bytes) -> None:
        if self.segments and number <= self.segments[-1].number:
            raise StoreError(f"segment {number} does not follow {self.segments[-1].number}")
        self._seal()
        name = layout.segment_name(number)
        if spares := spares_in(self._disk):
            self._disk.reuse(spares[0], name, header)
        else:
            self._disk.create(name, header)
        try:
            segment = open_segment(self._disk, number)[0]
        except StoreError:
            self._disk.remove(name)
            raise
        file_bytes, segment.size = segment.size, SEGMENT_HEADER_BYTES
        self.segments.append(segment)
        self._open_last(file_bytes)
        self._synced = segment.size
        record_end(self._disk, self.segments, self._synced)

    def append(self, data: bytes) -> None:
        """Append whole commits. None is written unless all pass their checksums."""
        if self._file is None:
            raise StoreError("a commit came before its segment")
        segment = self.segments[-1]
        parts: list[bytes | memoryview] = []
        at = 0
        while at < len(data):
            header = verified_commit(data, at, segment.salt)
            if header is None:
                raise StoreError("the active sent a commit that fails its checksum")
            # What the active had synced proves nothing about this disk.
            header.synced = self._synced
            parts += [
                header.pack(segment.salt),
                memoryview(data)[at + COMMIT_HEADER_BYTES : at + header.size()],
            ]
            self._note_commit(header.oldest, data, at + COMMIT_HEADER_BYTES, header.index_bytes)
            at += header.size()
        if padding_bytes := self._file.padding_after(len(data)):
            parts.append(bytes(padding_bytes))
        self._file.write_parts(parts, len(data) + padding_bytes)
        segment.size += len(data)
        self._quiet_ms = 0

    def sync(self) -> None:
        if self._file is not None and self._synced < self.segments[-1].size:
            self._sync(self._file)

    def remove_before(self, oldest: int) -> None:
        """Remove the segments before `oldest`. Call this only after `sync`.

        The active has removed them already, so every member has what the cleaner copied out of
        them.
        """
        while len(self.segments) > 1 and self.segments[0].number < min(oldest, self._oldest):
            self._remove(self.segments[0])
        retained = self._retained
        if retained.is_settled:
            retained.is_settled = False
            for segment in self.segments[:-1]:
                if segment.number < retained.below and segment.number not in retained.sizes:
                    self._remove(segment)

    def tick(self, elapsed_ms: int) -> None:
        """Give back the spares and the unused end of the last file once the log is quiet."""
        was_busy, self._quiet_ms = self._quiet_ms < _QUIET_MS, self._quiet_ms + elapsed_ms
        if was_busy and self._quiet_ms >= _QUIET_MS and self._file is not None:
            # A disk that fails here fails the next write too, which reports it.
            with contextlib.suppress(OSError):
                remove_spares(self._disk)
                self._file.trim()

    def replay_some(self) -> None:
        """Replay a little more of the log, so that a failover need not wait for all of it."""
        if self._replay is not None:
            try:
                self._replay.advance(self.segments, _REPLAY_BYTES)
            except (StoreError, OSError):
                # The next start or promotion reads the log again, and reports what it finds.
                self._replay = None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            record_end(self._disk, self.segments, self._synced)
            self._file, self._synced = None, 0

    def promote(self) -> Contents:
        """Replay the log, and begin the new active's own segment."""
        self.close()
        begun, self._replay = self._replay, None
        contents = recover(self._disk, begun)
        self.segments = contents.segments
        number, previous_bytes = 1, 0
        if self.segments:
            self._trim(self._open_last(self.segments[-1].size))
            number, previous_bytes = self.segments[-1].number + 1, self.segments[-1].size
        salt = secrets.token_bytes(layout.SALT_BYTES)
        format = self.segments[-1].format if self.segments else _FOUNDING_FORMAT
        self.add_segment(number, layout.pack_segment_header(number, previous_bytes, salt, format))
        self._seal()
        return contents

    def _note_commit(self, oldest: int, data: bytes, index_at: int, index_bytes: int) -> None:
        self._oldest = oldest
        if index_bytes and data[index_at] == layout.RETAINED:
            self._retained = layout.read_retained(data[index_at : index_at + index_bytes])

    def _remove(self, segment: Segment) -> None:
        self.segments.remove(segment)
        if len(spares_in(self._disk)) < _MAX_SPARES:
            make_spare(self._disk, segment.name)
        else:
            self._disk.remove(segment.name)

    def _open_last(self, file_bytes: int) -> SegmentFile:
        last = self.segments[-1]
        self._file = SegmentFile(self._disk, last, file_bytes, _PAD_BELOW_BYTES, _PADDING_BYTES)
        return self._file

    def _seal(self) -> None:
        if self._file is not None:
            self._trim(self._file)
        self.close()

    def _trim(self, file: SegmentFile) -> None:
        file.trim()
        self._sync(file)

    def _sync(self, file: SegmentFile) -> None:
        self.is_intact = False
        file.sync()
        self.is_intact = True
        self._synced = self.segments[-1].size

    def _check(self) -> None:
        disk = self._disk
        numbers = layout.segment_numbers(disk.names())
        # An active of release 0.1.0 would overlook a gap, which no log of format 1 has.
        may_have_gaps = newest_format(disk) >= layout.CHECKPOINT_FORMAT
        for number in numbers:
            if self.segments and number != self.segments[-1].number + 1 and not may_have_gaps:
                raise missing_segments(disk, self.segments[-1].number + 1, number - 1)
            segment, previous_bytes = open_segment(disk, number)
            if self.segments:
                check_follows(disk, self.segments[-1], segment, previous_bytes)
            self.segments.append(segment)
            commits = CommitReader(disk, segment, True)
            try:
                while commits.next():
                    self._note_commit(commits.header.oldest, commits.index, 0, len(commits.index))
            except Damage as damage:
                was_synced = number != numbers[-1] or synced_past(disk, segment, commits.offset)
                if not was_synced and _was_written(disk, segment, commits.offset):
                    self.damage = f"{damage}, unless a power cut left that commit unfinished"
                segment.size = commits.offset
                if was_synced:
                    raise


def _was_written(disk: Disk, segment: Segment, offset: int) -> bool:
    """Whether a bad commit is there in full length, rather than cut short or mere padding."""
    data = disk.read(segment.name, offset, COMMIT_HEADER_BYTES)
    header = layout.unpack_commit_header(segment.salt + data[layout.SALT_BYTES :], 0, segment.salt)
    if header is None:
        return len(data) == COMMIT_HEADER_BYTES and data.startswith(segment.salt)
    return offset + header.size() <= segment.size
