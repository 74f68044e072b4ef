"""Opens and deletes the store's streams, and runs their upkeep."""

from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.kernel.budgets import MemoryBudget
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.store.layout import STREAM_FORMAT
from parleymq.swiftlets.store.store import Store

from .cursor import CursorContext
from .fan_out import FanOut
from .index_files import IndexFiles
from .named_numbers import OFFSETS, SEQUENCES, NamedNumbers
from .stream_log import StreamLog

_TICK_MS: Final = 1000
_CHECK_COST: Final = 2


class Streams:
    def __init__(self, store: Store, scheduler: Scheduler, memory: MemoryBudget) -> None:
        self.context = CursorContext(store, memory, IndexFiles(store, memory.indexes))
        self.fan_out = FanOut()
        self._store = store
        self._scheduler = scheduler
        self._open: dict[int, StreamLog] = {}
        self._unopened = set(store.committer.streams.streams)
        self._is_checking = False
        self._ticker = store.turn.every(_TICK_MS, self._tick)
        if self._unopened:
            # By then the queues have claimed theirs.
            scheduler.later(self._delete_unopened)
        self._delete_leftover_names()

    def check_format(self, owner: str) -> None:
        format = self._store.log.active.format
        if format < STREAM_FORMAT:
            raise PreconditionFailed(
                f"cannot declare {owner}: a stream needs store format {STREAM_FORMAT}, and the"
                f' data folder has {format}; run: parleymq admin -c "raise_format /store"'
            )

    def open(self, number: int) -> StreamLog:
        self._unopened.discard(number)
        stream = self._open[number] = StreamLog(self._store, number)
        return stream

    def delete(self, stream: StreamLog) -> None:
        """Its queue's definition may take a job to delete, and must be gone before the rest."""
        del self._open[stream.number]
        stream.close()
        scheduler = self._scheduler

        def forget() -> None:
            scheduler.start(stream.delete())

        scheduler.later(lambda: scheduler.after_jobs(forget))

    def _delete_unopened(self) -> None:
        """A crash may have come between the deletion of a stream's queue and that of the rest."""
        for number in list(self._unopened):
            self.delete(self.open(number))

    def _tick(self) -> None:
        if self._store.log.broken:
            self._ticker.cancel()
            return
        self.context.indexes.tick()
        if self._open and not self._is_checking:
            self._is_checking = True
            self._scheduler.start(self._check())

    def _check(self) -> Iterator[int]:
        for cursor in list(self.context.cursors):
            cursor.tick()
            yield _CHECK_COST
        for stream in list(self._open.values()):
            if stream.number in self._open:
                stream.apply_retention()
            yield _CHECK_COST
        self._is_checking = False

    def _delete_leftover_names(self) -> None:
        """A crash may have come while a deleted stream's offsets and sequences were removed."""
        for saved in self._store.kinds():
            kind, _, number = saved.partition(" ")
            if (
                kind in (OFFSETS, SEQUENCES)
                and int(number) not in self._store.committer.streams.streams
            ):
                self._scheduler.start(NamedNumbers(self._store, kind, int(number)).clear())
