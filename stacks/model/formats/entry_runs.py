"""Checks the entries of a stream's chunk, and cuts them into runs of a size that is stored."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from parleymq.stacks.model.errors import LimitExceeded, ProtocolError

from .sub_entries import SUB_ENTRY_HEADER, check_sub_entry

_RUN_BYTES: Final = 256 * 1024
_RUN_ENTRIES: Final = 4096
_SIZE_BYTES: Final = 4
_BATCH: Final = 0x80


class EntryRun(NamedTuple):
    data: bytes
    entries: int
    records: int


def entry_runs(data: bytes, max_bytes: int, skip: int = 0) -> Iterator[EntryRun]:
    """Leave out the first `skip` records. `max_bytes` limits a message or an unpacked batch."""
    start = at = entries = records = 0
    while at < len(data):
        if data[at] & _BATCH:
            check_sub_entry(data, at, max_bytes)
            _, count, _, size = SUB_ENTRY_HEADER.unpack_from(data, at)
            end = at + SUB_ENTRY_HEADER.size + size
        else:
            count, size = 1, int.from_bytes(data[at : at + _SIZE_BYTES])
            end = at + _SIZE_BYTES + size
        if end > len(data):
            raise ProtocolError("an entry of a chunk is cut short")
        if size > max_bytes:
            raise LimitExceeded(f"a message of {size} bytes is over the limit of {max_bytes}")
        if skip > 0:
            start, at, skip = end, end, skip - count
            continue
        if entries and (end - start > _RUN_BYTES or entries == _RUN_ENTRIES):
            yield EntryRun(data[start:at], entries, records)
            start, entries, records = at, 0, 0
        at, entries, records = end, entries + 1, records + count
    if entries:
        yield EntryRun(data[start:], entries, records)
