"""Writes what a scan found into a new store. Messages keep their ids, and so their order."""

import asyncio
import bisect
import collections
import functools
from collections.abc import Iterator
from typing import Final

import attrs

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.values import unpack_value
from parleymq.swiftlets.kernel.budgets import LEAST_MEMORY_BYTES, Budgets
from parleymq.swiftlets.kernel.clock import LoopClock
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn

from .blocks import BLOCK_BYTES, BlockReader
from .disk import Disk
from .errors import StoreError
from .id_set import IdSet
from .recovery import Contents, stream_starts
from .scan import BlockLocation, LogScan
from .store import Store
from .streams.salvage import RepairedStream

_SEGMENT_BYTES: Final = 32 * 2**20
_COMMIT_BYTES: Final = 2**20
# A lost commit may have given out ids that other routers have seen.
_IDS_SKIPPED: Final = 2**32


@attrs.frozen
class Losses:
    """How many messages were lost, by the number of each queue index or stream that lost any."""

    of_queue_indexes: dict[int, int]
    of_streams: dict[int, int]


async def salvage(scan: LogScan, source: Disk, target: Disk) -> Losses:
    """Copy all that is readable."""
    contents = scan.contents
    runs = sorted(
        (first, end, number)
        for number, ids in contents.queue_indexes.items()
        for first, end in ids.runs(0, contents.next_id)
    )
    writer = _Writer(target, contents.next_id + _IDS_SKIPPED, contents.format)
    try:
        for kind, values in contents.values.items():
            for key, packed in values.items():
                writer.store.put(kind, key, unpack_value(packed))
        saved: collections.Counter[int] = collections.Counter()
        last_large: Message | None = None
        for message, numbers in queued_messages(scan, source, runs):
            if last_large is not None and message.body is last_large.body:
                writer.store.reuse_body(last_large)
            elif len(message.body) >= BLOCK_BYTES:
                last_large = message
            for number in numbers:
                writer.store.queue_index(number).add(message, True)
                saved[number] += 1
            if writer.store.commit.size() >= _COMMIT_BYTES:
                await writer.sync()
        of_streams = await _copy_streams(scan, source, writer)
        # The second commit records that the first was synced.
        await writer.sync()
        await writer.sync()
    finally:
        writer.close()
    lost = {n: ids.count - saved[n] for n, ids in contents.queue_indexes.items()}
    return Losses({number: count for number, count in lost.items() if count > 0}, of_streams)


async def _copy_streams(scan: LogScan, source: Disk, writer: "_Writer") -> dict[int, int]:
    lost = {}
    for number, start in stream_starts(scan.contents).items():
        stream = RepairedStream(scan.streams, number, start)
        for block in stream.blocks(source, scan.lost_commits):
            writer.store.commit.add_stream_block(block)
            if writer.store.commit.size() >= _COMMIT_BYTES:
                await writer.sync()
        if stream.lost:
            lost[number] = stream.lost
    return lost


def queued_messages(
    scan: LogScan, disk: Disk, runs: list[tuple[int, int, int]]
) -> Iterator[tuple[Message, list[int]]]:
    """Yield each readable message, with the numbers of the queue indexes that hold it.

    `runs` is sorted, and each run is a first id, an end, and a queue index number.
    """
    begun, covering = 0, runs[:0]
    for message in _readable(scan, disk, runs):
        reached = bisect.bisect_left(runs, (message.id + 1,), begun)
        covering = [run for run in covering + runs[begun:reached] if run[1] > message.id]
        begun = reached
        yield message, [number for _, _, number in covering]


def _readable(scan: LogScan, disk: Disk, runs: list[tuple[int, int, int]]) -> Iterator[Message]:
    """Each wanted message that any intact block holds, once, in the order of the ids."""

    @functools.lru_cache(maxsize=4)
    def read(location: BlockLocation) -> dict[int, Message]:
        reader = BlockReader(list(location.runs), location.size)
        reader.read(disk.read(location.segment, location.offset, location.size), 0, location.size)
        return {message.id: message for message in reader.messages}

    wanted, pieces = IdSet(), []
    for first, end, _ in runs:
        wanted.add(first, end)
    # A shared body is that of the last message of its block.
    bodies = {block.runs[-1][1] - 1: block for block in scan.blocks if block.size >= BLOCK_BYTES}
    for location in scan.blocks:
        if not location.body_id or location.body_id in bodies:
            for run in location.runs:
                pieces += [(first, end, location) for first, end in wanted.remove(*run)]
    for first, end, location in sorted(pieces, key=lambda piece: piece[0]):
        if location.body_id:
            message = read(location)[first].copy()
            message.body = read(bodies[location.body_id])[location.body_id].body
            yield message
        else:
            yield from (read(location)[id] for id in range(first, end))


class _Writer:
    def __init__(self, disk: Disk, next_id: int, format: int) -> None:
        self._turn = Turn(LoopClock(asyncio.get_running_loop()))
        self._synced_or_failed = asyncio.Event()
        self._problem = ""
        empty = Contents()
        empty.next_id, empty.format = next_id, format
        scheduler, writes = Scheduler(self._turn), Budgets(LEAST_MEMORY_BYTES).writes
        self.store = Store(disk, self._turn, scheduler, writes, empty, _SEGMENT_BYTES, self._fail)
        self.store.committer.watcher = self._watch

    async def sync(self) -> None:
        self._synced_or_failed.clear()
        self.store.touch()
        self.store.after_sync(self._synced_or_failed.set)
        if not self._problem:
            await self._synced_or_failed.wait()
        if self._problem:
            raise StoreError(self._problem)

    def close(self) -> None:
        self._turn.closed = True
        self._turn.clock.close()
        self.store.log.close()

    def _watch(self) -> None:
        if self.store.out_of_space:
            self._fail(f"{self.store.disk.folder} has no room left")

    def _fail(self, problem: str) -> None:
        self._problem = problem
        self._synced_or_failed.set()
