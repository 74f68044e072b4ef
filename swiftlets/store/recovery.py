# parleymq: compiled
"""Replays the log. Only the last segment can have a torn tail: the others were synced whole."""

from __future__ import annotations

import logging
from typing import Final

from parleymq.stacks.model.values import unpack_value

from . import layout
from .catalog import Catalog, Segment
from .disk import Disk
from .end_record import check_end, missing_segments
from .errors import Damage, Malformed, StoreError
from .id_set import IdSet
from .layout import CommitIndexReader
from .segments import CommitReader, open_segment, synced_past

log: Final = logging.getLogger("parleymq.store")


class Contents:
    """What a log holds. Reading it changes nothing on disk."""

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.catalog = Catalog()
        self.queue_indexes: dict[int, IdSet] = {}
        self.values: dict[str, dict[str, bytes]] = {}
        self.next_id = 1
        self.oldest = 1
        self.format = layout.FORMAT
        """The format in which to create the first segment, if there is none yet."""


def recover(disk: Disk) -> Contents:
    contents = Contents()
    opened = [open_segment(disk, number) for number in layout.segment_numbers(disk.names())]
    for segment, previous_bytes in opened:
        if contents.segments:
            _check_follows(disk, contents.segments[-1], segment, previous_bytes)
        contents.segments.append(segment)
    for segment in contents.segments:
        _replay_segment(disk, contents, segment, segment is contents.segments[-1])
    if not contents.segments:
        check_end(disk, None)
    elif contents.segments[0].number > contents.oldest:
        raise missing_segments(disk, contents.oldest, contents.segments[0].number - 1)
    for ids in contents.queue_indexes.values():
        _count_references(disk, contents, ids)
    unreadable = unreadable_values(contents)
    if unreadable:
        kind, key = unreadable[0]
        raise StoreError(f"{disk.folder} is damaged: the saved {kind} {key!r} cannot be read")
    return contents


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


def _check_follows(disk: Disk, previous: Segment, segment: Segment, previous_bytes: int) -> None:
    if segment.number != previous.number + 1:
        raise missing_segments(disk, previous.number + 1, segment.number - 1)
    if previous.size != previous_bytes:
        problem = f"it was sealed at {previous_bytes} bytes, and has {previous.size}"
        raise Damage(disk.path(previous.name), min(previous.size, previous_bytes), problem)


def _replay_segment(disk: Disk, contents: Contents, segment: Segment, last: bool) -> None:
    commits = CommitReader(disk, segment, last)
    try:
        while commits.next():
            contents.next_id = max(contents.next_id, commits.header.next_id)
            contents.oldest = commits.header.oldest
            _replay_index(contents, segment, commits.index, commits.blocks_at)
    except Damage as damage:
        if not last or isinstance(damage, Malformed) or synced_past(disk, segment, commits.offset):
            raise
    if last:
        _cut_tail(disk, segment, commits.offset)


def _cut_tail(disk: Disk, segment: Segment, offset: int) -> None:
    tail = disk.read(segment.name, offset, segment.size - offset)
    segment.size = offset
    check_end(disk, segment)
    # With no salt in it, the rest is padding or old content, and no commit.
    if segment.salt in tail:
        path = disk.path(segment.name)
        log.warning("%s: cutting at offset %d what a crash left unfinished", path, offset)


def _replay_index(contents: Contents, segment: Segment, index: bytes, at: int) -> None:
    entry = CommitIndexReader(index)
    while entry.next():
        if entry.kind == layout.BLOCK:
            contents.catalog.add(segment, at, entry.size, entry.first, entry.end, entry.count)
            at += entry.size
        elif entry.kind == layout.MOVED_BLOCK:
            contents.catalog.move(
                segment, at, entry.size, entry.first, entry.end, entry.count, entry.moved_runs
            )
            at += entry.size
        else:
            replay_change(contents, segment, entry)


def replay_change(contents: Contents, segment: Segment, entry: CommitIndexReader) -> None:
    """Apply an index entry of any kind except those that describe a block."""
    if entry.kind == layout.ADD:
        if entry.queue_index_number not in contents.queue_indexes:
            contents.queue_indexes[entry.queue_index_number] = IdSet()
        contents.queue_indexes[entry.queue_index_number].add(entry.first, entry.end)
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


def _count_references(disk: Disk, contents: Contents, ids: IdSet) -> None:
    runs = ids.runs(0, contents.next_id, 1024)
    while runs:
        for first, end in runs:
            if contents.catalog.change_references(first, end, 1) != end - first:
                raise StoreError(f"{disk.folder} lacks messages {first} to {end - 1}")
        runs = ids.runs(runs[-1][1], contents.next_id, 1024)
