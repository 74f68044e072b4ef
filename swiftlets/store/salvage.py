"""Writes what a survey found into a new store. Messages keep their ids, and so their order."""

import asyncio
import bisect
import collections
import functools
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.values import unpack_value
from parleymq.swiftlets.kernel.clock import LoopClock
from parleymq.swiftlets.kernel.turn import Turn

from .blocks import BlockReader
from .disk import Disk
from .errors import StoreError
from .id_set import IdSet
from .recovery import Contents
from .store import Store
from .survey import Place, Survey

_SEGMENT_BYTES: Final = 32 * 2**20
_COMMIT_BYTES: Final = 2**20
# A lost commit may have given out ids that other routers have seen.
_IDS_PASSED_OVER: Final = 2**32


async def salvage(survey: Survey, source: Disk, target: Disk) -> dict[int, int]:
    """Returns how many messages each queue index has lost."""
    contents = survey.contents
    runs = sorted(
        (first, end, queue_index)
        for queue_index, ids in contents.queue_indexes.items()
        for first, end in ids.runs(0, contents.next_id)
    )
    writer = _Writer(target, contents.next_id + _IDS_PASSED_OVER, contents.format)
    try:
        for kind, values in contents.values.items():
            for key, packed in values.items():
                writer.store.put(kind, key, unpack_value(packed))
        saved: collections.Counter[int] = collections.Counter()
        for message, queue_indexes in held_messages(survey, source, runs):
            for queue_index in queue_indexes:
                writer.store.queue_index(queue_index).add(message, True)
                saved[queue_index] += 1
            if writer.store.commit.size() >= _COMMIT_BYTES:
                await writer.sync()
        # The second commit records that the first was synced.
        await writer.sync()
        await writer.sync()
    finally:
        writer.close()
    return {
        n: ids.count - saved[n] for n, ids in contents.queue_indexes.items() if ids.count > saved[n]
    }


def held_messages(
    survey: Survey, disk: Disk, runs: list[tuple[int, int, int]]
) -> Iterator[tuple[Message, list[int]]]:
    """Each readable message, with its queue indexes. `runs` (first id, end, index) is sorted."""
    begun, holding = 0, runs[:0]
    for message in _readable(survey, disk, runs):
        reached = bisect.bisect_left(runs, (message.id + 1,), begun)
        holding = [run for run in holding + runs[begun:reached] if run[1] > message.id]
        begun = reached
        yield message, [queue_index for _, _, queue_index in holding]


def _readable(survey: Survey, disk: Disk, runs: list[tuple[int, int, int]]) -> Iterator[Message]:
    """Each wanted message that any sound block holds, once, in the order of the ids."""

    @functools.lru_cache(maxsize=4)
    def read(place: Place) -> dict[int, Message]:
        reader = BlockReader(list(place.runs), place.size)
        reader.read(disk.read(place.segment, place.offset, place.size), 0, place.size)
        return {message.id: message for message in reader.messages}

    wanted, pieces = IdSet(), []
    for first, end, _ in runs:
        wanted.add(first, end)
    for place in survey.blocks:
        for held in place.runs:
            pieces += [(first, end, place) for first, end in wanted.remove(*held)]
    for first, end, place in sorted(pieces, key=lambda piece: piece[0]):
        yield from (read(place)[id] for id in range(first, end))


class _Writer:
    def __init__(self, disk: Disk, next_id: int, format: int) -> None:
        self._turn = Turn(LoopClock(asyncio.get_running_loop()))
        self._settled = asyncio.Event()
        self._problem = ""
        empty = Contents()
        empty.next_id, empty.format = next_id, format
        self.store = Store(disk, self._turn, empty, _SEGMENT_BYTES, self._fail)
        self.store.watcher = self._watch

    async def sync(self) -> None:
        self._settled.clear()
        self.store.touch()
        self.store.after_sync(self._settled.set)
        if not self._problem:
            await self._settled.wait()
        if self._problem:
            raise StoreError(self._problem)

    def close(self) -> None:
        self._turn.closed = True
        self._turn.clock.close()
        self.store.log.close()

    def _watch(self) -> None:
        if self.store.stuck:
            self._fail(f"{self.store.disk.folder} has no room left")

    def _fail(self, problem: str) -> None:
        self._problem = problem
        self._settled.set()
