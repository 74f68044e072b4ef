# parleymq: compiled
"""Validates a commit's index beyond its checksum, since a faulty program may have written it."""

from __future__ import annotations

from typing import Final

from . import layout
from .layout import CommitHeader, CommitIndexReader

_MAX_ID: Final = 1 << 53
_LONGEST_RUN: Final = 1 << 26
"""This is more messages than any commit holds."""


def is_valid_index(header: CommitHeader, index: bytes, segment_number: int, format: int) -> bool:
    if not 0 < header.next_id < _MAX_ID or header.oldest > segment_number:
        return False
    entry, blocks_bytes, past_blocks = CommitIndexReader(index), 0, False
    last_kind = layout.KEPT_SPAN if format >= layout.CHECKPOINT_FORMAT else layout.DELETE
    is_first = True
    try:
        while entry.next():
            if entry.kind > last_kind or not _is_valid_entry(entry, header.next_id):
                return False
            if entry.retained is not None and entry.kind == layout.RETAINED:
                if not is_first or entry.retained.below > header.oldest:
                    return False
            elif not entry.is_block:
                past_blocks = True
            elif past_blocks:
                return False
            else:
                blocks_bytes += entry.size
            is_first = False
    except (IndexError, ValueError):
        return False
    return blocks_bytes == header.blocks_bytes


def _is_valid_entry(entry: CommitIndexReader, next_id: int) -> bool:
    kind, span = entry.kind, entry.end - entry.first
    if kind in (layout.PUT, layout.DELETE, layout.RETAINED):
        return True
    if kind == layout.RUNS:
        return all(end <= next_id for _, end in entry.runs)
    if kind in (layout.STREAM_BLOCK, layout.KEPT_SPAN):
        is_in_range = entry.end < layout.STREAM_TAG and entry.time_ms <= layout.STREAM_TAG
        is_sized = 0 < span >= entry.count and entry.size > 0
        return is_in_range and is_sized and 0 < entry.stream < next_id
    if kind == layout.REMOVE:
        return span > 0
    if span <= 0 or entry.end > next_id:
        return False
    if kind in (layout.ADD, layout.SPILL):
        return span <= _LONGEST_RUN
    if entry.body_id and (entry.count != 1 or entry.body_id >= entry.first):
        return False
    if kind == layout.KEPT_EXTENT and entry.place[1] + entry.size > entry.place[2]:
        return False
    is_known = kind > 0 and (kind != layout.MOVED_BLOCK or entry.moved_runs > 0)
    return is_known and 0 < entry.count <= span and entry.count < entry.size
