# parleymq: compiled
"""Whether an index with a good checksum makes sense. A faulty program may have written it."""

from __future__ import annotations

from typing import Final

from . import layout
from .layout import CommitHeader, IndexReader

_MOST_IDS: Final = 1 << 53
_LONGEST_RUN: Final = 1 << 26
"""More messages than any commit holds."""


def index_makes_sense(header: CommitHeader, index: bytes, segment_number: int) -> bool:
    if not 0 < header.next_id < _MOST_IDS or header.oldest > segment_number:
        return False
    entry, blocks_bytes, past_blocks = IndexReader(index), 0, False
    try:
        while entry.next():
            if not _entry_makes_sense(entry, header.next_id):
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


def _entry_makes_sense(entry: IndexReader, next_id: int) -> bool:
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
