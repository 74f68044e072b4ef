# parleymq: compiled
"""Reads stored messages back, from the log or from a commit that is not yet written."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.turn import Turn

from .blocks import BLOCK_BYTES, BlockReader, arrival_in
from .catalog import Catalog, Extent
from .commit import read_block
from .committer import Committer
from .disk import Disk
from .errors import Damage, StoreError
from .id_set import NONE, IdSet
from .prefetcher import PREFETCH_BYTES, Prefetcher, stored_copy
from .segments import read_extent

_CACHE_BYTES: Final = 16 * 2**20
_CACHE_TICKS: Final = 10


class MessageReader:
    """Large messages that several queues hold are kept for a moment, and so are read only once."""

    def __init__(self, disk: Disk, turn: Turn, catalog: Catalog, committer: Committer) -> None:
        self.prefetcher: Final = Prefetcher(disk, turn)
        self._disk: Final = disk
        self._catalog: Final = catalog
        self._committer: Final = committer
        self._cache: dict[int, Message] = {}
        self._cached_bytes = 0
        self._unused_ticks = 0

    def read(self, ids: IdSet, first: int, limit: int) -> list[Message]:
        first = ids.next_from(first)
        return [] if first == NONE else self._read(ids, first, limit, False)

    def prefetch(self, id: int) -> bool:
        if id in self._cache:
            return True
        extent = self._catalog.find(id)
        if extent is not None and extent.stop - extent.start >= PREFETCH_BYTES:
            self._unused_ticks = 0
            is_ready = self.prefetcher.fetch(extent, id)
            if self.prefetcher.is_busy:
                self._make_room(0)
            return is_ready
        body_id = self.body_id_of(id) if extent is None else extent.body_id
        return not body_id or body_id == id or self.prefetch(body_id)

    def arrival_if_large(self, id: int) -> int:
        """Return when a very large message arrived, without reading its body, or else 0.

        The checksum covers the body too, so this time is unverified, and only for showing.
        """
        extent = self._catalog.find(id)
        if extent is None or not (extent.body_id or extent.stop - extent.start >= PREFETCH_BYTES):
            return 0
        try:
            front = self._disk.read(extent.segment.name, extent.start, 2 * BLOCK_BYTES)
        except OSError:
            # Reading it whole reports the damage.
            return 0
        return arrival_in(front, id)

    def body_id_of(self, id: int) -> int:
        """Return the id of the message that has this stored message's body, or 0 if none does."""
        extent = self._catalog.find(id)
        if extent is not None:
            return extent.body_id or id
        block = self._committer.block_with(id)
        return 0 if block is None else block.body_id or id

    def tick(self) -> None:
        self._unused_ticks += 1
        if self._unused_ticks == _CACHE_TICKS:
            self._cache, self._cached_bytes, self.prefetcher.messages = {}, 0, {}

    def _read(self, ids: IdSet, first: int, limit: int, is_shared: bool) -> list[Message]:
        if self._cache and first in self._cache:
            self._unused_ticks = 0
            return [stored_copy(self._cache[first])]
        extent = self._catalog.find(first)
        if extent is not None:
            runs = ids.runs(first, extent.end, limit)
            reader = BlockReader(runs, limit)
            if first in self.prefetcher.messages:
                reader.messages += self.prefetcher.take(runs, limit)
            else:
                self._read_extent(extent, reader)
            body_id, last = extent.body_id, reader.messages[-1]
            if len(last.body) >= BLOCK_BYTES and (is_shared or extent.references > extent.count):
                self._remember(last)
        else:
            block = self._committer.block_with(first)
            if block is None:
                raise StoreError(f"{self._disk.folder} lacks message {first}")
            reader = BlockReader(ids.runs(first, block.end, limit), limit)
            read_block(block, reader)
            body_id = block.body_id
        if body_id:
            wanted = IdSet()
            wanted.append(body_id)
            reader.messages[0].body = self._read(wanted, body_id, 1, True)[0].body
        return reader.messages

    def _read_extent(self, extent: Extent, reader: BlockReader) -> None:
        try:
            read_extent(self._disk, extent, reader)
        except Damage as damage:
            mirror = self._committer.log.mirror
            if mirror is not None:
                mirror.damaged(damage)
            raise
        except OSError as error:
            path = self._disk.path(extent.segment.name)
            raise Damage(path, extent.start, str(error.strerror)) from error

    def _remember(self, message: Message) -> None:
        if message.id not in self._cache:
            self._make_room(len(message.body))
            self._cache[message.id] = message.copy()
            self._cached_bytes += len(message.body)
        self._unused_ticks = 0

    def _make_room(self, size: int) -> None:
        """One message may be larger than the whole cache, until another is read."""
        while self._cache and self._cached_bytes + size > _CACHE_BYTES:
            self._cached_bytes -= len(self._cache.pop(next(iter(self._cache))).body)
