# parleymq: compiled
"""Validates a commit's index beyond its checksum, since a faulty program may have written it."""

from __future__ import annotations

from typing import Final

from . import layout
from .layout import CommitHeader, CommitIndexReader

_MAX_ID: Final = 1 << 53
_LONGEST_RUN: Final = 1 << 26
"""This is more messages than any commit holds."""


def is_valid_index(header: CommitHeader, index: bytes, segment_number: int) -> bool:
    if not 0 < header.next_id < _MAX_ID or header.oldest > segment_number:
        return False
    entry, blocks_bytes, past_blocks = CommitIndexReader(index), 0, False
    try:
        while entry.next():
            if not _is_valid_entry(entry, header.next_id):
                return False
            if entry.kind > layout.MOVED_BLOCK:
                past_blocks = True
            elif past_blocks:
                return False
            else:
                blocks_bytes += entry.size
    except (IndexError, ValueError):
        return False
    return blocks_bytes == header.blocks_bytes


def _is_valid_entry(entry: CommitIndexReader, next_id: int) -> bool:
    kind, span = entry.kind, entry.end - entry.first
    if kind in (layout.PUT, layout.DELETE):
        return True
    if kind == layout.REMOVE:
        return span > 0
    if span <= 0 or entry.end > next_id:
        return False
    if kind in (layout.ADD, layout.SPILL):
        return span <= _LONGEST_RUN
    is_block = kind == layout.BLOCK or (kind == layout.MOVED_BLOCK and entry.moved_runs > 0)
    return is_block and 0 < entry.count <= span and entry.count < entry.size
