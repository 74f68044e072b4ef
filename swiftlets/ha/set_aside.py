"""Saves the end of a log, which is about to be dropped, in a file of its own.

The file is a series of checksummed entries, each a msgpack map. One with `definitions` lists the
kind, key and packed value of those that the dropped commits changed. One with `messages` has a
block of messages that were still queued, and lists under `queue_indexes` those that held
them, each with its priority level under `level`. A stream's messages have their offsets as ids.
The last entry has `unreadable`.
"""

import bisect
import collections
import contextlib
import itertools
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final

import attrs

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.values import pack_value, unpack_value
from parleymq.swiftlets.queues.hosts.repair import is_well_formed
from parleymq.swiftlets.queues.storage.owners import KEYS_OWNER, MESSAGE_OWNER
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.store import layout
from parleymq.swiftlets.store.blocks import Block, BlockWriter, block_end
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.errors import Damage, StoreError
from parleymq.swiftlets.store.id_set import IdSet
from parleymq.swiftlets.store.layout import BLOCK_HEADER_BYTES, CommitIndexReader
from parleymq.swiftlets.store.log import position_of
from parleymq.swiftlets.store.recovery import stream_starts
from parleymq.swiftlets.store.salvage import queued_messages
from parleymq.swiftlets.store.scan import LogScan
from parleymq.swiftlets.store.segments import CommitReader, open_segment
from parleymq.swiftlets.store.streams.entries import messages_of

_PREFIX: Final = "set-aside-"
_UNFINISHED: Final = "set-aside.new"
_MAGIC: Final = b"PMQASIDE"
_ENTRY_BYTES: Final = 2**20
ENTRY_ITEMS: Final = 512
_STREAM_LEVEL: Final = 1
"""A stream has no queue index of this level, so its offsets are never taken for message ids."""
_BOOKKEEPING: Final = (
    *("stream", "stream-offset", "stream-sequence"),
    *("amended", "brought_back", "clock", "delivered", "delivery", "failures", "import", "memo"),
    *("reconnect", "routing.bound", "routing.met", "routing.notice", "routing.router"),
    *("routing.taken", "shovel-moved", "shovel-position", "stack"),
)
"""The first words of the kinds of value that are the router's own state, and no definitions."""

Run = tuple[int, int, int]
"""A first id, an end, and the number of the queue index that holds those messages."""


@attrs.frozen
class SetAside:
    name: str
    messages: int
    definitions: int


def set_aside_files(disk: Disk) -> tuple[str, ...]:
    return tuple(sorted(name for name in disk.names() if name.startswith(_PREFIX)))


def set_aside(disk: Disk, position: int, is_damaged: bool) -> SetAside | None:
    """Save what the log holds from a position on. None if there is nothing to lose."""
    added, changed = _changes_from(disk, position)
    if not added and not changed and not (is_damaged and _has_commits_from(disk, position)):
        return None
    scan, first_id = LogScan(disk), _first_id_from(disk, position)
    contents = scan.contents
    wanted = _joined_late(disk, position, first_id)
    wanted += [(first_id, contents.next_id, number) for number in contents.queue_indexes]
    owners = contents.values.get(MESSAGE_OWNER, {})
    of_keys = {int(key) for key in owners if unpack_value(owners[key])["name"] == KEYS_OWNER}
    runs = sorted(
        (first, end, number)
        for low, high, number in wanted
        if number >> LEVEL_BITS not in of_keys
        for first, end in contents.queue_indexes.get(number, IdSet()).runs(low, high)
    )
    appended = _appended_from(scan, disk, position)
    if not runs and not appended and not changed and not scan.lost_commits:
        return None
    name = _PREFIX + secrets.token_hex(4)
    _write(disk, name, _entries(scan, disk, runs, appended, sorted(changed)))
    return SetAside(name, _count(runs + appended), len(changed))


def read_entries(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise StoreError(f"{path} is not a file that an HA instance has set aside")
        entry: dict[str, Any] = {}
        while "unreadable" not in entry:
            offset, data = file.tell(), file.read(BLOCK_HEADER_BYTES)
            data += file.read(min(int.from_bytes(data[:4]), path.stat().st_size))
            if block_end(data, 0) < 0:
                raise Damage(str(path), offset, "an entry is cut short or fails its checksum")
            yield (entry := unpack_value(data[BLOCK_HEADER_BYTES:]))


def _commits(disk: Disk, number: int) -> Iterator[tuple[int, CommitReader]]:
    """Each readable commit of a segment, with the position at which it ends."""
    with contextlib.suppress(Damage):
        commits = CommitReader(disk, open_segment(disk, number)[0], False)
        while commits.next():
            yield position_of(number, commits.offset), commits


def _numbers_from(disk: Disk, position: int) -> list[int]:
    return [number for number in layout.segment_numbers(disk.names()) if number >= position >> 32]


def _changes_from(disk: Disk, position: int) -> tuple[bool, set[tuple[str, str]]]:
    """Whether persistent messages were added, and the kind and key of each changed definition."""
    added, changed = False, set()
    for number in _numbers_from(disk, position):
        for end, commit in _commits(disk, number):
            entry = CommitIndexReader(commit.index)
            while end > position and entry.next():
                added |= entry.kind in (layout.ADD, layout.STREAM_BLOCK)
                is_value = entry.kind in (layout.PUT, layout.DELETE)
                if is_value and entry.value_kind.split(" ")[0] not in _BOOKKEEPING:
                    changed.add((entry.value_kind, entry.key))
    return added, changed


def _joined_late(disk: Disk, position: int, first_id: int) -> list[Run]:
    """Return the runs of a large transaction that was written before the position, and ends after.

    Format 1 also repeats the runs of what the cleaner copies, beside the copied block.
    """
    late: dict[int, IdSet] = {}
    for number in _numbers_from(disk, position):
        for end, commit in _commits(disk, number):
            entry, copied = CommitIndexReader(commit.index), IdSet()
            while end > position and entry.next():
                is_old = entry.kind == layout.ADD and entry.first < first_id
                if entry.kind == layout.MOVED_BLOCK:
                    copied.add(entry.first, entry.end)
                elif is_old and copied.next_from(entry.first) != entry.first:
                    ids = late.setdefault(entry.queue_index_number, IdSet())
                    ids.add(entry.first, min(entry.end, first_id))
    return [(*run, number) for number, ids in late.items() for run in ids.runs(0, first_id)]


def _appended_from(scan: LogScan, disk: Disk, position: int) -> list[Run]:
    """Return the offsets that each stream gave out after the position, with the stream's number.

    Blocks with lower ones are the cleaner's copies.
    """
    firsts = collections.Counter(stream_starts(scan.contents))
    streams = sorted(firsts)
    for number in layout.segment_numbers(disk.names()) if streams else ():
        for end, commit in _commits(disk, number):
            entry = CommitIndexReader(commit.index)
            while end <= position and entry.next():
                if entry.kind in (layout.STREAM_BLOCK, layout.KEPT_SPAN):
                    firsts[entry.stream] = max(firsts[entry.stream], entry.end)
    ends = scan.streams.ends
    return [(firsts[each], ends[each], each) for each in streams if firsts[each] < ends[each]]


def _count(runs: list[Run]) -> int:
    return sum(end - first for first, end, _ in runs)


def _has_commits_from(disk: Disk, position: int) -> bool:
    """Look for commits by their salt, since damage can hide them from a `CommitReader`."""
    for number in _numbers_from(disk, position):
        try:
            segment = open_segment(disk, number)[0]
        except Damage:
            return True
        offset = max(position - position_of(number, 0), layout.SEGMENT_HEADER_BYTES)
        if segment.salt in disk.read(segment.name, offset, max(0, segment.size - offset)):
            return True
    return False


def _first_id_from(disk: Disk, position: int) -> int:
    """Return the first message id that was given out after the position.

    Messages with lower ids were written before it, though the cleaner may have moved some past it.
    """
    numbers = layout.segment_numbers(disk.names())
    for number in reversed(numbers[: bisect.bisect_right(numbers, position >> 32)]):
        ids = [commit.header.next_id for end, commit in _commits(disk, number) if end <= position]
        if ids:
            return ids[-1]
    return 0


def _entries(
    scan: LogScan, disk: Disk, runs: list[Run], appended: list[Run], changed: list[tuple[str, str]]
) -> Iterator[dict[str, Any]]:
    values = scan.contents.values
    for at in range(0, len(changed), ENTRY_ITEMS):
        some = changed[at : at + ENTRY_ITEMS]
        yield {"definitions": [(kind, key, values.get(kind, {}).get(key)) for kind, key in some]}
    owners = {
        saved["number"]: {"kind": kind, "definition": saved}
        for kind in ("queue", "exchange")
        for saved in map(unpack_value, values.get(kind, {}).values())
        if is_well_formed(kind, saved)
    }
    for key, packed in values.get(MESSAGE_OWNER, {}).items():
        owners[int(key)] = {"owner": unpack_value(packed)}
    unreadable = _count(runs + appended)
    sources = [queued_messages(scan, disk, runs)]
    sources += [_streamed_messages(scan, disk, stream, first) for first, _, stream in appended]
    for block, ids in itertools.chain.from_iterable(map(_blocks, sources)):
        unreadable -= sum(held.count for held in ids.values())
        queue_indexes = [
            owners.get(number >> LEVEL_BITS, {})
            | {"level": number % (1 << LEVEL_BITS), "runs": held.runs(block.first, block.end)}
            for number, held in ids.items()
        ]
        yield {
            "messages": _bytes_of(block),
            "queue_indexes": queue_indexes,
            "sound": not scan.problems,
        }
    yield {"unreadable": unreadable, "lost_commits": scan.lost_commits}


def _streamed_messages(
    scan: LogScan, disk: Disk, stream: int, first: int
) -> Iterator[tuple[Message, list[int]]]:
    for reader in scan.streams.read(disk, stream, first):
        for message in messages_of(reader.chunk()):
            yield message, [stream << LEVEL_BITS | _STREAM_LEVEL]


def _blocks(
    messages: Iterable[tuple[Message, list[int]]],
) -> Iterator[tuple[Block, dict[int, IdSet]]]:
    """Each block, with the ids that each queue index holds of it."""
    writer = BlockWriter()
    ids: dict[int, IdSet] = {}
    for message, numbers in messages:
        writer.add(message)
        for number in numbers:
            ids.setdefault(number, IdSet()).append(message.id)
        if writer.count == ENTRY_ITEMS or writer.size() >= _ENTRY_BYTES:
            yield writer.close(), ids
            ids = {}
    if ids:
        yield writer.close(), ids


def _bytes_of(block: Block) -> bytes:
    return b"".join([block.header(), *block.parts])


def _write(disk: Disk, name: str, entries: Iterable[dict[str, Any]]) -> None:
    """The file appears whole or not at all."""
    disk.create(_UNFINISHED, _MAGIC)
    file, offset = disk.open(_UNFINISHED), len(_MAGIC)
    try:
        for entry in entries:
            data = _bytes_of(Block(0, 0, 0, [pack_value(entry)]))
            disk.write(file, data, offset)
            offset += len(data)
        disk.sync(file)
    except OSError:
        disk.remove(_UNFINISHED)
        raise
    finally:
        disk.close(file)
    disk.rename(_UNFINISHED, name)
