# parleymq: compiled
"""Reads very large messages on a thread, one at a time, so that the event loop does not wait."""

from __future__ import annotations

import functools
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.turn import Turn

from .blocks import BlockReader
from .catalog import Extent, whole_extent
from .disk import Disk
from .segments import read_extent

PREFETCH_BYTES: Final = 4 * 2**20
"""An extent of at least this size is worth a thread."""
_LEAST_RESERVED_MS: Final = 20
_MOST_RESERVED_MS: Final = 10_000


class Prefetcher:
    def __init__(self, disk: Disk, turn: Turn) -> None:
        self.messages: dict[int, Message] = {}
        """The messages of the last extent that was read, by id."""
        self.is_busy = False
        self._disk: Final = disk
        self._turn: Final = turn
        self._reserved_ms = _LEAST_RESERVED_MS
        self._reserved_until_ms = 0
        self._was_taken = False
        self._failed: Extent | None = None

    def fetch(self, extent: Extent, id: int) -> bool:
        """Return whether to read the message now. If not, the caller must ask again later."""
        if id in self.messages or extent is self._failed:
            return True
        # Whoever asked for the last extent gets a moment to take it, or nobody might ever.
        is_reserved = bool(self.messages) and self._turn.monotonic_ms() < self._reserved_until_ms
        if not self.is_busy and not is_reserved:
            if self.messages and not self._was_taken:
                # Readers that come back too late would displace each other's extents for ever.
                self._reserved_ms = min(2 * self._reserved_ms, _MOST_RESERVED_MS)
            self.is_busy, self.messages, self._was_taken = True, {}, False
            size = extent.stop - extent.start
            place = whole_extent(extent.segment, extent.start, size, extent.first, extent.end, 0)
            job = functools.partial(_read_all, self._disk, place)
            self._turn.offload("read", job, functools.partial(self._fetched, extent))
        return False

    def take(self, runs: list[tuple[int, int]], limit: int) -> list[Message]:
        """Return some of `messages`. The last is the large one: it comes alone, and ends them."""
        if not self._was_taken:
            self._was_taken = True
            self._reserved_ms = max(self._reserved_ms // 2, _LEAST_RESERVED_MS)
        messages, last_id = self.messages, next(reversed(self.messages))
        if runs[0][0] == last_id:
            self.messages = {}
            return [messages[last_id]]
        ids = [id for first, end in runs for id in range(first, min(end, last_id))]
        return [stored_copy(messages[id]) for id in ids if id in messages][:limit]

    def _fetched(
        self, extent: Extent, messages: list[Message] | None, error: Exception | None
    ) -> None:
        """After a failure the loop reads for itself. The cleaner may have moved the extent."""
        self.is_busy = False
        self._failed = None if error is None else extent
        self.messages = {message.id: message for message in messages or []}
        self._reserved_until_ms = self._turn.monotonic_ms() + self._reserved_ms


def stored_copy(message: Message) -> Message:
    copy = message.copy()
    copy.stored = True
    return copy


def _read_all(disk: Disk, extent: Extent) -> list[Message]:
    reader = BlockReader([(extent.first, extent.end)], extent.end - extent.first)
    read_extent(disk, extent, reader)
    return reader.messages
