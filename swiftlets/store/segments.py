# parleymq: compiled
"""Reads segment files, and checks all that it reads."""

from __future__ import annotations

from typing import Final

from librt.strings import read_u32_be
from zlib_ng.zlib_ng import crc32

from .blocks import (
    BLOCK_BYTES,
    BlockReader,
    block_end,
    is_block_of,
    is_stream_block,
    is_valid_block,
    last_body_at,
)
from .catalog import Extent, Segment
from .disk import Disk
from .errors import Damage, Malformed, StoreError
from .index_validation import is_valid_index
from .layout import (
    CHECKPOINT_FORMAT,
    COMMIT_HEADER_BYTES,
    FORMAT,
    SALT_BYTES,
    SEGMENT_FIELDS,
    SEGMENT_HEADER_BYTES,
    SEGMENT_MAGIC,
    CommitHeader,
    CommitIndexReader,
    segment_name,
    segment_numbers,
    unpack_commit_header,
)

MALFORMED_INDEX: Final = "a commit's index is malformed"
MALFORMED_BLOCK: Final = "a block's messages are malformed"
WINDOW_BYTES: Final = 32 * 1024
_SEPARATE_BODY_BYTES: Final = 128 * 1024


def open_segment(disk: Disk, number: int) -> tuple[Segment, int]:
    """Return the segment, and the size that its header records for the previous segment."""
    name = segment_name(number)
    data = disk.read(name, 0, SEGMENT_HEADER_BYTES)
    if len(data) < SEGMENT_HEADER_BYTES or not data.startswith(SEGMENT_MAGIC):
        raise Damage(disk.path(name), 0, "it does not begin as a segment does")
    fields = data[: SEGMENT_FIELDS.size]
    _, format, named, previous_bytes, salt = SEGMENT_FIELDS.unpack(fields)
    if crc32(fields) != read_u32_be(data, len(fields)) or named != number:
        raise Damage(disk.path(name), 0, "its header is wrong")
    if format > FORMAT:
        raise StoreError(
            f"{disk.path(name)} has store format {format}, and this release reads up to {FORMAT};"
            " install the release that wrote it"
        )
    segment = Segment(number, salt.to_bytes(SALT_BYTES, "big"), format)
    segment.size = disk.size(name)
    return segment, previous_bytes


def newest_format(disk: Disk) -> int:
    """Return the format of the last segment whose header can be read, or else 1."""
    for number in reversed(segment_numbers(disk.names())):
        try:
            return open_segment(disk, number)[0].format
        except Damage:
            continue
    return 1


class CommitReader:
    """Steps through a segment's commits, and reads their blocks only if asked to check them."""

    def __init__(self, disk: Disk, segment: Segment, check_blocks: bool) -> None:
        self._disk = disk
        self._segment = segment
        self._check_blocks = check_blocks
        self._window = b""
        self._window_at = 0
        self.offset = SEGMENT_HEADER_BYTES
        """Where the next commit begins."""
        self.header = CommitHeader(0, 0, 0)
        self.index = b""
        self.blocks_at = 0

    def next(self) -> bool:
        """Read the next commit, or return False at the end.

        At a bad commit it raises Damage, and `offset` stays at that commit.
        """
        offset = self.offset
        if offset == self._segment.size:
            return False
        at = self._buffer(offset, COMMIT_HEADER_BYTES)
        header = unpack_commit_header(self._window, at, self._segment.salt)
        if header is None:
            raise self._damage(offset, "a commit's header is wrong")
        if offset + header.size() > self._segment.size:
            raise self._damage(offset, "a commit is cut short")
        at = self._buffer(offset + COMMIT_HEADER_BYTES, header.index_bytes)
        self.index = self._window[at : at + header.index_bytes]
        if crc32(self.index) != header.index_crc:
            raise self._damage(offset, "a commit's index fails its checksum")
        segment = self._segment
        if not is_valid_index(header, self.index, segment.number, segment.format):
            raise Malformed(self._disk.path(segment.name), offset, MALFORMED_INDEX)
        self.blocks_at = offset + COMMIT_HEADER_BYTES + header.index_bytes
        if self._check_blocks:
            self._check(header.blocks_bytes)
        self.header = header
        self.offset = offset + header.size()
        return True

    def _check(self, size: int) -> None:
        at = self._buffer(self.blocks_at, size)
        entry = CommitIndexReader(self.index)
        while entry.next_block():
            if not is_block_of(entry, self._window, at):
                raise self._damage(self._window_at + at, "a block fails its checksum")
            at += entry.size

    def _buffer(self, offset: int, size: int) -> int:
        """Read these bytes into the window if they are not there, and return their offset in it."""
        if offset + size > self._window_at + len(self._window):
            self._window = self._disk.read(self._segment.name, offset, max(size, WINDOW_BYTES))
            self._window_at = offset
        return offset - self._window_at

    def _damage(self, offset: int, problem: str) -> Damage:
        return Damage(self._disk.path(self._segment.name), offset, problem)


def verified_commit(data: bytes, at: int, salt: bytes) -> CommitHeader | None:
    """Return the header of the commit at `at`, if all of it is there and passes its checksums."""
    header = unpack_commit_header(data, at, salt)
    if header is None:
        return None
    index_at = at + COMMIT_HEADER_BYTES
    position = index_at + header.index_bytes
    if position > len(data) or crc32(data[index_at:position]) != header.index_crc:
        return None
    while 0 <= position < at + header.size():
        position = block_end(data, position)
    return header if position == at + header.size() else None


def oldest_needed_by(disk: Disk, sealed: list[Segment]) -> int:
    """Return the first segment whose index was needed when the last of these began, or 0."""
    for segment in reversed(sealed):
        data = disk.read(segment.name, SEGMENT_HEADER_BYTES, COMMIT_HEADER_BYTES)
        header = unpack_commit_header(data, 0, segment.salt)
        if header is not None:
            has_checkpoints = segment.format >= CHECKPOINT_FORMAT
            return min(header.oldest, segment.number) if has_checkpoints else 0
    return 0


def synced_past(disk: Disk, segment: Segment, offset: int) -> bool:
    """Whether a later commit proves that the one at this offset was once on disk."""
    data = disk.read(segment.name, offset, segment.size - offset)
    at = data.find(segment.salt, 1)
    while at >= 0:
        header = unpack_commit_header(data, at, segment.salt)
        if header is not None and header.synced > offset:
            return True
        at = data.find(segment.salt, at + 1)
    return False


def read_extent(disk: Disk, extent: Extent, reader: BlockReader) -> None:
    try:
        _read_blocks(disk, extent, reader)
    except (IndexError, ValueError) as error:
        raise Malformed(disk.path(extent.segment.name), extent.start, MALFORMED_BLOCK) from error
    if not reader.messages:
        raise Malformed(disk.path(extent.segment.name), extent.start, MALFORMED_BLOCK)


def _read_blocks(disk: Disk, extent: Extent, reader: BlockReader) -> None:
    segment = extent.segment
    size = extent.stop - extent.start
    if size >= _SEPARATE_BODY_BYTES and _read_body_separately(disk, extent, reader):
        return
    data = disk.read(segment.name, extent.start, size)
    at = 0
    while at < size:
        header = unpack_commit_header(data, at, segment.salt)
        if header is not None:
            at += COMMIT_HEADER_BYTES + header.index_bytes
            continue
        end = block_end(data, at)
        if end < 0:
            raise Damage(disk.path(segment.name), extent.start + at, "a block fails its checksum")
        if not is_stream_block(data, at):
            reader.read(data, at, end)
        at = end


def _read_body_separately(disk: Disk, extent: Extent, reader: BlockReader) -> bool:
    """Read a large extent, which is always one block, without copying its last body.

    Returns False if the block is corrupt, or if its size is not due to its last body.
    """
    name, size = extent.segment.name, extent.stop - extent.start
    front = disk.read(name, extent.start, 2 * BLOCK_BYTES)
    body_at = last_body_at(front, size)
    if body_at < 0:
        return False
    front, body = front[:body_at], disk.read(name, extent.start + body_at, size - body_at)
    if not is_valid_block(front, body):
        return False
    reader.read(front, 0, body_at, body)
    return True
