"""Reads a whole log and goes on past damage, where recovery would stop."""

import attrs
from zlib_ng.zlib_ng import crc32

from . import layout
from .blocks import is_block_of
from .catalog import Segment
from .disk import Disk
from .errors import Damage, StoreError
from .layout import COMMIT_HEADER_BYTES, SALT_BYTES, SEGMENT_HEADER_BYTES, IndexReader
from .recovery import Contents, replay_change
from .segments import open_segment, synced_past


@attrs.frozen
class Place:
    """A sound block, and the range of ids that it may hold."""

    segment: str
    offset: int
    size: int
    first: int
    end: int


class Survey:
    def __init__(self, disk: Disk) -> None:
        self.contents = Contents()
        """Its shelves and values, as the readable commits leave them."""
        self.blocks: list[Place] = []
        self.problems: list[str] = []
        self._disk = disk
        numbers = layout.segment_numbers(disk.names())
        if not numbers:
            raise StoreError(f"{disk.folder} holds no store")
        previous = None
        for number in numbers:
            previous = self._read_segment(number, previous, number == numbers[-1])
            self.contents.format = previous.format
        for number in sorted(set(range(self.contents.oldest, numbers[-1])) - set(numbers)):
            self.problems.append(f"{disk.path(layout.segment_name(number))} is missing")

    def _note(self, segment: Segment, offset: int, problem: str) -> None:
        self.problems.append(str(Damage(self._disk.path(segment.name), offset, problem)))

    def _read_segment(self, number: int, previous: Segment | None, last: bool) -> Segment:
        name = layout.segment_name(number)
        data = self._disk.read(name, 0, self._disk.size(name))
        try:
            segment, sealed_at = open_segment(self._disk, number)
            if previous and previous.number == number - 1 and previous.size != sealed_at:
                self._note(
                    previous, min(previous.size, sealed_at), f"it was {sealed_at} bytes long"
                )
        except Damage as damage:
            self.problems.append(str(damage))
            # Every commit begins with the salt too.
            segment = Segment(
                number, data[SEGMENT_HEADER_BYTES:][:SALT_BYTES], previous.format if previous else 1
            )
            segment.size = len(data)
        at = SEGMENT_HEADER_BYTES
        while at < len(data):
            faults, following = _check_commit(data, at, segment.salt)
            if faults and last and not synced_past(self._disk, segment, at):
                break
            for offset, problem in faults:
                self._note(segment, offset, problem)
            if not faults or faults[0][0] != at:
                self._replay(segment, data, at, {offset for offset, _ in faults})
            at = following
        return segment

    def _replay(self, segment: Segment, data: bytes, at: int, bad_blocks: set[int]) -> None:
        header = layout.unpack_commit_header(data, at, segment.salt)
        assert header is not None
        self.contents.next_id, self.contents.oldest = header.next_id, header.oldest
        offset = at + COMMIT_HEADER_BYTES + header.index_bytes
        entry = IndexReader(data[at + COMMIT_HEADER_BYTES : offset])
        while entry.next():
            if entry.kind > layout.MOVED_BLOCK:
                replay_change(self.contents, segment, entry)
                continue
            if offset not in bad_blocks:
                self.blocks.append(Place(segment.name, offset, entry.size, entry.first, entry.end))
            offset += entry.size


def _check_commit(data: bytes, at: int, salt: bytes) -> tuple[list[tuple[int, str]], int]:
    """Its faults by offset, and where the next commit may begin."""
    header = layout.unpack_commit_header(data, at, salt)
    if header is None:
        following = data.find(salt, at + 1)
        return [(at, "a commit's header is wrong")], len(data) if following < 0 else following
    offset = at + COMMIT_HEADER_BYTES + header.index_bytes
    index = data[at + COMMIT_HEADER_BYTES : offset]
    if crc32(index) != header.index_crc:
        return [(at, "a commit's index fails its checksum")], at + header.size()
    faults, entry = [], IndexReader(index)
    while entry.next() and entry.kind <= layout.MOVED_BLOCK:
        if not is_block_of(entry, data, offset):
            faults.append((offset, "a block fails its checksum"))
        offset += entry.size
    return faults, at + header.size()
