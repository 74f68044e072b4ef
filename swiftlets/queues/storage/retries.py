# parleymq: compiled
"""The returned messages of a queue that wait before they are delivered again.

Such a message keeps its id and stays in its level's queue index, as an unsettled one does. Only its
time is saved, so a release that knows nothing of retries finds it ready.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Final

from parleymq.stacks.model.message import NOWHERE, Message
from parleymq.stacks.model.packed_map import NO_KEY, Page
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.store.id_set import IdSet

from .ready_messages import ReadyMessages
from .saved_map import SavedMap

RETRY_KIND: Final = "retry pages"
_ROW: Final = struct.Struct(">QIIIH?")
"""The id, the size of the body, the deliveries, the failures, the level and the durability."""
_SERIAL_BITS: Final = 16
_LATEST_MS: Final = 1 << 43


class Retries:
    """A row's key is its time without the clock's steps, and then a serial number."""

    def __init__(
        self, resources: Resources, ready: ReadyMessages, queue_number: int, durable: bool
    ) -> None:
        self.count = 0
        self.size = 0
        """The bytes of the bodies."""
        self._resources: Final = resources
        self._ready: Final = ready
        self._kind: Final = f"{RETRY_KIND} {queue_number}" if durable else ""
        self._saved: SavedMap | None = None
        self._in_memory: dict[int, Message] = {}
        self._serial = 0

    def recover(self) -> dict[int, IdSet]:
        """Take the waiting messages out of the ready ones, and return their ids by level."""
        found: dict[int, IdSet] = defaultdict(IdSet)
        if not self._resources.store.has_values(self._kind):
            return found
        rows = self._changing().rows
        key = rows.next_from(0)
        while key != NO_KEY:
            message = _unpack(rows.get(key) or b"")
            if self._ready.withdraw(message.level, message.id, message.id + 1):
                self.count += 1
                self.size += message.paged_out_bytes
                found[message.level].add(message.id, message.id + 1)
            else:
                # It was transient, or an earlier release has removed it since.
                rows.pop(key)
            key = rows.next_from(key + 1)
        return found

    def hold(self, message: Message, wait_ms: int) -> None:
        size = message.paged_out_bytes + len(message.body)
        rows, memory = self._changing().rows, self._ready.memory
        self._serial = (self._serial + 1) % (1 << _SERIAL_BITS)
        key = min(self._now_ms() + wait_ms, _LATEST_MS) << _SERIAL_BITS | self._serial
        while rows.get(key) is not None:
            key += 1 << _SERIAL_BITS
        counts = (message.deliveries, message.failures)
        rows.put(key, _ROW.pack(message.id, size, *counts, message.level, message.durable))
        self.count += 1
        self.size += size
        if message.is_paged_out or (message.stored and not memory.has_room(0)):
            memory.release(message)
        else:
            self._in_memory[message.id] = message

    def wait_ms(self) -> int:
        """How long it is until the first message is due. There must be one."""
        assert self._saved is not None
        return (self._saved.rows.pages[0].first >> _SERIAL_BITS) - self._now_ms()

    def take_first(self) -> Message:
        rows = self._changing().rows
        message = self._message_of(rows.pop(rows.pages[0].first) or b"", self._in_memory)
        self.count -= 1
        self.size -= message.paged_out_bytes + len(message.body)
        return message

    def clear(self, forget: Callable[[Message], None]) -> Iterator[int]:
        """Remove all the messages, and return the steps that hand each to `forget`."""
        rows, cache = self._changing().rows, self._resources.memory.pages
        packed_pages = [cache.pack(page) for page in rows.pages]
        rows.clear()
        in_memory, self._in_memory = self._in_memory, {}
        self.count = self.size = 0
        return self._forget_steps(packed_pages, in_memory, forget)

    def _forget_steps(
        self,
        packed_pages: list[bytes],
        in_memory: dict[int, Message],
        forget: Callable[[Message], None],
    ) -> Iterator[int]:
        for packed in packed_pages:
            page = Page(0, _ROW.size)
            page.packed = packed
            page.unpack()
            for row in page.rows:
                forget(self._message_of(row, in_memory))
            yield 2 * page.count

    def _message_of(self, row: bytes, in_memory: dict[int, Message]) -> Message:
        paged_out = _unpack(row)
        message = in_memory.pop(paged_out.id, paged_out)
        if message is paged_out:
            self._resources.memory.hold_paged_out(message)
        return message

    def _now_ms(self) -> int:
        return self._resources.clock_steps.steady_ms()

    def _changing(self) -> SavedMap:
        if self._saved is None:
            turn, store = self._resources.turn, self._resources.store
            self._saved = SavedMap(turn, store, self._resources.memory.pages, self._kind, _ROW.size)
        self._saved.save()
        return self._saved


def _unpack(row: bytes) -> Message:
    message = Message(0, b"", b"", NOWHERE)
    message.stored = message.is_paged_out = True
    (
        message.id,
        message.paged_out_bytes,
        message.deliveries,
        message.failures,
        message.level,
        message.durable,
    ) = _ROW.unpack(row)
    return message
