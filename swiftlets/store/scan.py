"""Reads a whole log and goes on past damage, where recovery would stop."""

import errno
import itertools
from pathlib import Path
from typing import Final

import attrs
from zlib_ng.zlib_ng import crc32

from . import layout
from .blocks import BlockReader, is_block_of
from .catalog import Segment
from .disk import Disk
from .end_record import check_end, missing_segments
from .errors import Damage, StoreError
from .id_set import IdSet
from .index_validation import is_valid_index
from .layout import (
    COMMIT_HEADER_BYTES,
    SALT_BYTES,
    SEGMENT_HEADER_BYTES,
    CommitHeader,
    CommitIndexReader,
)
from .recovery import Contents, last_gap_end, recover, replay_change, unreadable_values
from .segments import MALFORMED_BLOCK, MALFORMED_INDEX, newest_format, open_segment, synced_past
from .streams.salvage import FoundStreams

_PAGE_BYTES: Final = 4096
_RUN_KINDS: Final = (layout.ADD, layout.RUNS, layout.REMOVE)


class FailingDisk(Disk):
    """Reads zeros in place of bad sectors, so that they cost only what they hold."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.bad_pages: set[tuple[str, int]] = set()

    def read(self, name: str, offset: int, size: int) -> bytes:
        try:
            return super().read(name, offset, size)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EBADMSG):
                raise
        middle = (offset + size // 2 + _PAGE_BYTES - 1) // _PAGE_BYTES * _PAGE_BYTES
        if middle >= offset + size:
            middle -= _PAGE_BYTES
        if middle > offset:
            return self.read(name, offset, middle - offset) + self.read(
                name, middle, offset + size - middle
            )
        self.bad_pages.add((name, offset // _PAGE_BYTES * _PAGE_BYTES))
        return bytes(min(size, self.size(name) - offset))

    def problems(self) -> list[str]:
        places = sorted(self.bad_pages)
        return [str(Damage(self.path(name), at, "the disk cannot read it")) for name, at in places]


@attrs.frozen
class BlockLocation:
    """Where an intact block is, and the runs of ids that it holds."""

    segment: str
    offset: int
    size: int
    runs: tuple[tuple[int, int], ...]
    body_id: int
    """The id of the message that has the body of the block's one message, or 0."""


class LogScan:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        numbers = layout.segment_numbers(disk.names())
        if not numbers:
            check_end(disk, None)
            raise StoreError(f"{disk.folder} holds no store")
        self._read_all(numbers, last_gap_end(numbers), False)
        oldest = self.contents.oldest
        if oldest < last_gap_end(numbers) or (self._lost_checkpoint and numbers[0] < oldest):
            self._read_all(numbers, oldest, self._lost_checkpoint)
        for kind, key in unreadable_values(self.contents):
            del self.contents.values[kind][key]
            self.problems.append(f"the saved {kind} {key!r} cannot be read")
        if self.lost_commits:
            self.streams.restore_starts(self.contents.values)
        if not self.problems:
            self._try_recovery()

    def _read_all(self, numbers: list[int], replayed_from: int, replays_all_runs: bool) -> None:
        """Segments before `replayed_from` give only their messages.

        If part of the checkpoint that replaced their indexes may be lost, they also put those
        messages back in their queues, though some were acknowledged.
        """
        self.contents = Contents()
        """The log's queue indexes and values, as the readable commits leave them."""
        self.blocks: list[BlockLocation] = []
        self.streams = FoundStreams()
        self.problems: list[str] = []
        self.lost_commits = False
        """Whole commits were lost, so acknowledgements and definitions may be missing too."""
        self._replayed_from, self._replays_all_runs = replayed_from, replays_all_runs
        self._lost_in: set[int] = set()
        segments: list[Segment] = []
        for number in numbers:
            previous = segments[-1] if segments else None
            segments.append(self._read_segment(number, previous, number == numbers[-1]))
        self.contents.format = segments[-1].format
        self._note_missing_segments(numbers)
        checkpoint = {self.contents.oldest, *(s.number for s in segments if s.has_checkpoint)}
        self._lost_checkpoint = self.contents.format >= layout.CHECKPOINT_FORMAT and any(
            number in checkpoint and number >= self.contents.oldest for number in self._lost_in
        )

    def _note_missing_segments(self, numbers: list[int]) -> None:
        oldest = self.contents.oldest
        for before, after in itertools.pairwise([oldest - 1, *(n for n in numbers if n >= oldest)]):
            if after > before + 1:
                self._lost_in.add(before + 1)
                self._note_lost_commits(str(missing_segments(self._disk, before + 1, after - 1)))
        for number in sorted(self.contents.retained.keys() - numbers):
            self.problems.append(str(missing_segments(self._disk, number, number)))

    def _note_lost_end(self, last: Segment) -> None:
        try:
            check_end(self._disk, last)
        except Damage as damage:
            self._note_lost_commits(str(damage))

    def _try_recovery(self) -> None:
        try:
            recover(self._disk)
        except StoreError as error:
            self.problems.append(str(error))

    def _note_lost_commits(self, problem: str) -> None:
        self.lost_commits = True
        self.problems.append(problem)

    def _note_lost_commit(self, segment: Segment, offset: int, problem: str) -> None:
        self._lost_in.add(segment.number)
        self._note_lost_commits(self._damage(segment, offset, problem))

    def _damage(self, segment: Segment, offset: int, problem: str) -> str:
        return str(Damage(self._disk.path(segment.name), offset, problem))

    def _read_segment(self, number: int, previous: Segment | None, last: bool) -> Segment:
        name = layout.segment_name(number)
        data = self._disk.read(name, 0, self._disk.size(name))
        try:
            segment, sealed_at = open_segment(self._disk, number)
            if previous and previous.number == number - 1 and previous.size != sealed_at:
                at = min(previous.size, sealed_at)
                self._note_lost_commit(previous, at, f"it was {sealed_at} bytes long")
        except Damage as damage:
            self.problems.append(str(damage))
            segment = Segment(number, _find_salt(data), newest_format(self._disk))
            segment.size = len(data)
        at = SEGMENT_HEADER_BYTES
        while at < len(data):
            if (
                last
                and _is_torn(data, at, segment.salt)
                and not synced_past(self._disk, segment, at)
            ):
                segment.size = at
                break
            at = self._read_commit(segment, data, at)
        if last:
            self._note_lost_end(segment)
        return segment

    def _read_commit(self, segment: Segment, data: bytes, at: int) -> int:
        """Read one commit, and return the offset at which the next may begin."""
        header = layout.unpack_commit_header(data, at, segment.salt)
        if header is None:
            self._note_lost_commit(segment, at, "a commit's header is wrong")
            following = data.find(segment.salt, at + 1)
            return len(data) if following < 0 else following
        index = _index(data, at, header)
        if crc32(index) != header.index_crc:
            self._note_lost_commit(segment, at, "a commit's index fails its checksum")
        elif not is_valid_index(header, index, segment.number, layout.FORMAT):
            self._note_lost_commit(segment, at, MALFORMED_INDEX)
        else:
            self.contents.next_id = max(self.contents.next_id, header.next_id)
            self.contents.oldest = header.oldest
            entry, offset = CommitIndexReader(index), at + COMMIT_HEADER_BYTES + len(index)
            while entry.next():
                self.streams.note_entry(entry)
                if entry.is_block:
                    self._read_block(segment, data, offset, entry)
                    offset += entry.size
                elif segment.number >= self._replayed_from or (
                    self._replays_all_runs and entry.kind in _RUN_KINDS
                ):
                    replay_change(self.contents, segment, entry)
        return at + header.size()

    def _read_block(self, segment: Segment, data: bytes, at: int, entry: CommitIndexReader) -> None:
        if not is_block_of(entry, data, at):
            self.problems.append(self._damage(segment, at, "a block fails its checksum"))
        elif entry.kind == layout.STREAM_BLOCK:
            if not self.streams.add(entry, segment, data, at):
                self.problems.append(self._damage(segment, at, MALFORMED_BLOCK))
        elif runs := _runs_in(data, at, entry):
            self.blocks.append(BlockLocation(segment.name, at, entry.size, runs, entry.body_id))
        else:
            self.problems.append(self._damage(segment, at, MALFORMED_BLOCK))


def _index(data: bytes, at: int, header: CommitHeader) -> bytes:
    return data[at + COMMIT_HEADER_BYTES : at + COMMIT_HEADER_BYTES + header.index_bytes]


def _runs_in(data: bytes, at: int, entry: CommitIndexReader) -> tuple[tuple[int, int], ...]:
    """Return the runs of ids in a block, or none if its messages do not match its entry."""
    reader, ids = BlockReader([(0, 2**64)], entry.size), IdSet()
    try:
        reader.read(data, at, at + entry.size)
    except (IndexError, ValueError):
        return ()
    if len(reader.messages) != entry.count or reader.messages[-1].id >= entry.end:
        return ()
    for message in reader.messages:
        ids.append(message.id)
    return tuple(ids.runs(entry.first, entry.end))


def _is_torn(data: bytes, at: int, salt: bytes) -> bool:
    """Whether a checksum of this commit fails, as it may after a crash."""
    header = layout.unpack_commit_header(data, at, salt)
    if header is None or crc32(index := _index(data, at, header)) != header.index_crc:
        return True
    if not is_valid_index(header, index, 2**32, layout.FORMAT):
        return False
    entry, offset = CommitIndexReader(index), at + COMMIT_HEADER_BYTES + len(index)
    while entry.next_block():
        if not is_block_of(entry, data, offset):
            return True
        offset += entry.size
    return False


def _find_salt(data: bytes) -> bytes:
    """Find the salt of a segment whose header is lost. Every commit begins with it too."""
    for at in range(SEGMENT_HEADER_BYTES, len(data)):
        salt = data[at : at + SALT_BYTES]
        if layout.unpack_commit_header(data, at, salt) is not None:
            return salt
    return data[SEGMENT_HEADER_BYTES:][:SALT_BYTES]
