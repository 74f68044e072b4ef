# parleymq: compiled
"""Replays the log. Only the last segment can have a torn tail: the others were synced whole."""

from __future__ import annotations

import logging
from typing import Final

from parleymq.stacks.model.values import unpack_value

from . import layout
from .catalog import Catalog, Segment, whole_extent
from .disk import Disk
from .end_record import check_end, missing_segments
from .errors import Damage, Malformed, StoreError
from .id_set import IdSet
from .layout import CommitIndexReader
from .segments import WINDOW_BYTES, CommitReader, oldest_needed_by, open_segment, synced_past
from .streams.spans import STARTS, StreamCatalog

log: Final = logging.getLogger("parleymq.store")


class Contents:
    """What a log holds. Reading it changes nothing on disk."""

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.catalog = Catalog()
        self.streams = StreamCatalog()
        self.queue_indexes: dict[int, IdSet] = {}
        self.values: dict[str, dict[str, bytes]] = {}
        self.next_id = 1
        self.oldest = 1
        """The first segment whose index is needed."""
        self.retained: dict[int, int] = {}
        """The number and size of each earlier segment that is needed for its messages."""
        self.sharers: dict[int, int] = {}
        """How many messages share the body of each message whose body is shared."""
        self.format = layout.FORMAT
        """The format in which to create the first segment, if there is none yet."""


class Replay:
    """Replays a log's indexes. A standby does most of that ahead of time, while the log grows.

    It starts again once a segment is gone. Whoever cuts the log back must begin a new one.
    """

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._contents = Contents()
        self._by_number: dict[int, Segment] = {}
        self._offsets: dict[int, int] = {}
        """Where the first commit that is not yet replayed begins, by segment."""
        self._checkpoint = 0
        """The segments before this one need no replay, as a checkpoint has restated them."""

    def advance(self, segments: list[Segment], max_bytes: int) -> None:
        """Read about this many bytes more. Each segment's size must end at a whole commit."""
        for segment in self._adopt(segments):
            if self._offsets.get(segment.number) == segment.size:
                continue
            commits = self._reader(segment, False)
            while max_bytes > 0 and commits.next():
                self._replay_commit(segment, commits)
                max_bytes -= min(commits.header.size(), WINDOW_BYTES + len(commits.index))
            self._offsets[segment.number] = commits.offset
            if max_bytes <= 0:
                return

    def finish(self, segments: list[Segment]) -> Contents:
        """Replay the rest of these segments, which have the sizes of their files."""
        for segment in self._adopt(segments):
            last = segment.number == segments[-1].number
            if last and segment.number in self._offsets:
                self._check_replayed_blocks(segment)
            commits = self._reader(segment, last)
            try:
                while commits.next():
                    self._replay_commit(segment, commits)
            except Damage as damage:
                is_torn = last and not isinstance(damage, Malformed)
                if not is_torn or synced_past(self._disk, segment, commits.offset):
                    raise
            if last:
                _cut_tail(self._disk, segment, commits.offset)
        return self._contents

    def _check_replayed_blocks(self, segment: Segment) -> None:
        """Damage in the last segment must show now, while another instance can still serve."""
        commits = CommitReader(self._disk, segment, True)
        while commits.offset < self._offsets[segment.number] and commits.next():
            pass

    def _adopt(self, segments: list[Segment]) -> list[Segment]:
        """Bring its own segments up to date with these, and return those that are replayed."""
        replayed_from = last_gap_end([segment.number for segment in segments])
        if not self._is_continued_by(segments, replayed_from):
            self._contents, self._by_number, self._offsets = Contents(), {}, {}
        if not self._offsets:
            # The last segment is not asked, since its first commit may be torn.
            self._checkpoint = oldest_needed_by(self._disk, segments[:-1])
        replayed_from = max(replayed_from, self._checkpoint)
        for segment in segments:
            if segment.number not in self._by_number:
                own = Segment(segment.number, segment.salt, segment.format)
                self._by_number[segment.number] = own
                self._contents.segments.append(own)
            self._by_number[segment.number].size = segment.size
        return [own for own in self._contents.segments if own.number >= replayed_from]

    def _is_continued_by(self, segments: list[Segment], replayed_from: int) -> bool:
        known = self._contents.segments
        if len(segments) < len(known) or any(number < replayed_from for number in self._offsets):
            return False
        return all(
            (own.number, own.salt) == (segments[at].number, segments[at].salt)
            and self._offsets.get(own.number, 0) <= segments[at].size
            for at, own in enumerate(known)
        )

    def _reader(self, segment: Segment, check_blocks: bool) -> CommitReader:
        if segment.number not in self._offsets:
            # Only the last segment's index must be in memory.
            self._contents.streams.unsaved.clear()
        commits = CommitReader(self._disk, segment, check_blocks)
        commits.offset = self._offsets.get(segment.number, commits.offset)
        return commits

    def _replay_commit(self, segment: Segment, commits: CommitReader) -> None:
        contents = self._contents
        contents.next_id = max(contents.next_id, commits.header.next_id)
        contents.oldest = commits.header.oldest
        _replay_index(contents, self._by_number, segment, commits)


def recover(disk: Disk, begun: Replay | None = None) -> Contents:
    segments: list[Segment] = []
    opened = [open_segment(disk, number) for number in layout.segment_numbers(disk.names())]
    for segment, previous_bytes in opened:
        if segments:
            check_follows(disk, segments[-1], segment, previous_bytes)
        segments.append(segment)
    contents = (begun or Replay(disk)).finish(segments)
    if not contents.segments:
        check_end(disk, None)
    check_whole(disk, contents.segments, contents.oldest, contents.retained)
    for ids in contents.queue_indexes.values():
        _count_references(disk, contents, ids)
    for segment in contents.segments:
        _find_shared_bodies(disk, contents, segment)
    for segment in contents.segments[:-1]:
        contents.catalog.forget_unused(segment)
    unreadable = unreadable_values(contents)
    if unreadable:
        kind, key = unreadable[0]
        raise StoreError(f"{disk.folder} is damaged: the saved {kind} {key!r} cannot be read")
    _apply_stream_starts(disk, contents)
    return contents


def stream_starts(contents: Contents) -> dict[int, int]:
    """Return the first offset of each stream that exists, by its number."""
    saved = contents.values.get(STARTS, {})
    return {int(number): unpack_value(packed) for number, packed in saved.items()}


def _apply_stream_starts(disk: Disk, contents: Contents) -> None:
    starts, catalog = stream_starts(contents), contents.streams
    for number in [number for number in catalog.streams if number not in starts]:
        catalog.delete(number)
    for number, start in starts.items():
        spans = catalog.open(number)
        spans.drop_before(start)
        missing = spans.first_missing()
        if missing is not None:
            raise StoreError(f"{disk.folder} lacks offset {missing} of stream {number}")


def forget_value(values: dict[str, dict[str, bytes]], kind: str, key: str) -> bool:
    """Remove a value, or return False if there is none.

    A kind is removed with its last value, since each queue may have a kind of its own.
    """
    of_kind = values.get(kind)
    if of_kind is None or of_kind.pop(key, None) is None:
        return False
    if not of_kind:
        del values[kind]
    return True


def unreadable_values(contents: Contents) -> list[tuple[str, str]]:
    found = []
    for kind, values in contents.values.items():
        for key, packed in values.items():
            try:
                unpack_value(packed)
            except ValueError:
                found.append((kind, key))
    return found


def last_gap_end(numbers: list[int]) -> int:
    """Return the first segment after the last gap. Earlier ones only hold messages."""
    at = len(numbers) - 1
    while at > 0 and numbers[at - 1] == numbers[at] - 1:
        at -= 1
    return numbers[at] if numbers else 0


def check_follows(disk: Disk, previous: Segment, segment: Segment, previous_bytes: int) -> None:
    if segment.number == previous.number + 1:
        _check_size(disk, previous, previous_bytes)


def check_whole(disk: Disk, segments: list[Segment], oldest: int, retained: dict[int, int]) -> None:
    """Raises Damage unless the log has every segment from `oldest` on, and each retained one."""
    by_number = {segment.number: segment for segment in segments}
    expected = oldest
    for number in by_number:
        if number > expected:
            raise missing_segments(disk, expected, number - 1)
        expected = max(expected, number + 1)
    for number, size in retained.items():
        if number not in by_number:
            raise missing_segments(disk, number, number)
        _check_size(disk, by_number[number], size)


def _check_size(disk: Disk, segment: Segment, sealed_bytes: int) -> None:
    if segment.size != sealed_bytes:
        problem = f"it was sealed at {sealed_bytes} bytes, and has {segment.size}"
        raise Damage(disk.path(segment.name), min(segment.size, sealed_bytes), problem)


def _cut_tail(disk: Disk, segment: Segment, offset: int) -> None:
    tail = disk.read(segment.name, offset, segment.size - offset)
    segment.size = offset
    check_end(disk, segment)
    # With no salt in it, the rest is padding or old content, and no commit.
    if segment.salt in tail:
        path = disk.path(segment.name)
        log.warning("%s: cutting at offset %d what a crash left unfinished", path, offset)


def _replay_index(
    contents: Contents, by_number: dict[int, Segment], segment: Segment, commit: CommitReader
) -> None:
    entry, at, catalog = CommitIndexReader(commit.index), commit.blocks_at, contents.catalog
    while entry.next():
        if entry.kind == layout.BLOCK:
            catalog.add(segment, at, entry.size, entry.first, entry.end, entry.count)
            at += entry.size
        elif entry.kind == layout.STREAM_BLOCK:
            contents.streams.open(entry.stream)
            contents.streams.add_block(entry.stream, entry.span(), entry.begins_span, segment, at)
            at += entry.size
        elif entry.is_block:
            extent = whole_extent(segment, at, entry.size, entry.first, entry.end, entry.count)
            catalog.replace(extent, entry.body_id, entry.moved_runs)
            at += entry.size
        elif entry.kind == layout.KEPT_EXTENT:
            segment.has_checkpoint = True
            _keep_extent(catalog, by_number, entry)
        elif entry.kind == layout.KEPT_SPAN:
            segment.has_checkpoint = True
            if entry.place[0] in by_number:
                spans = contents.streams.open(entry.stream)
                spans.place(entry.span(), by_number[entry.place[0]], False)
        else:
            replay_change(contents, segment, entry)


def _keep_extent(catalog: Catalog, by_number: dict[int, Segment], entry: CommitIndexReader) -> None:
    """The segment may be gone by now, if its messages were consumed or copied later."""
    number, start, stop = entry.place
    segment = by_number.get(number)
    if segment is not None:
        extent = whole_extent(segment, start, entry.size, entry.first, entry.end, entry.count)
        extent.stop = stop
        catalog.replace(extent, entry.body_id, 0)


def replay_change(contents: Contents, segment: Segment, entry: CommitIndexReader) -> None:
    """Apply an index entry of any kind except those that describe a block or an extent."""
    if entry.kind == layout.ADD:
        _ids_of(contents, entry.queue_index_number).add(entry.first, entry.end)
    elif entry.kind == layout.RUNS:
        segment.has_checkpoint = True
        for first, end in entry.runs:
            _ids_of(contents, entry.queue_index_number).add(first, end)
    elif entry.kind == layout.RETAINED and entry.retained is not None:
        contents.retained = entry.retained.sizes
    elif entry.kind == layout.REMOVE and entry.queue_index_number in contents.queue_indexes:
        contents.queue_indexes[entry.queue_index_number].remove(entry.first, entry.end)
        if not contents.queue_indexes[entry.queue_index_number].count:
            del contents.queue_indexes[entry.queue_index_number]
    elif entry.kind == layout.PUT:
        contents.values.setdefault(entry.value_kind, {})[entry.key] = entry.value
        contents.catalog.place_value(segment, entry.value_kind, entry.key, entry.value)
    elif entry.kind == layout.DELETE:
        forget_value(contents.values, entry.value_kind, entry.key)
        contents.catalog.place_value(segment, entry.value_kind, entry.key, None)


def _ids_of(contents: Contents, queue_index_number: int) -> IdSet:
    if queue_index_number not in contents.queue_indexes:
        contents.queue_indexes[queue_index_number] = IdSet()
    return contents.queue_indexes[queue_index_number]


def _find_shared_bodies(disk: Disk, contents: Contents, segment: Segment) -> None:
    """Also mark the extents for measuring, since the index does not give a message's size."""
    for extent in contents.catalog.live_extents(segment):
        extent.doubt()
        body_id = extent.body_id
        if body_id:
            sharers = contents.sharers[body_id] = contents.sharers.get(body_id, 0) + 1
            if sharers == 1 and not contents.catalog.change_references(body_id, body_id + 1, 1):
                raise StoreError(f"{disk.folder} lacks the body of message {extent.first}")


def _count_references(disk: Disk, contents: Contents, ids: IdSet) -> None:
    runs = ids.runs(0, contents.next_id, 1024)
    while runs:
        for first, end in runs:
            if contents.catalog.change_references(first, end, 1) != end - first:
                raise StoreError(f"{disk.folder} lacks messages {first} to {end - 1}")
        runs = ids.runs(runs[-1][1], contents.next_id, 1024)
