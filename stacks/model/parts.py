# parleymq: compiled
"""A frame or a body that arrives in parts. A router may move them to disk until all have come."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64, mypyc_attr

PART_OVERHEAD_BYTES: Final = 64
_TINY_BYTES: Final = 256


@mypyc_attr(allow_interpreted_subclasses=True)
class InputMemory:
    """Counts the input that one connection holds. This base class keeps it all in memory."""

    def __init__(self) -> None:
        self.gathered_bytes: i64 = 0
        """The memory of all `Parts`."""
        self.parked_bytes: i64 = 0
        """The memory of the sends that wait for a block to end."""
        self.gathering: Final[dict[Parts, None]] = {}
        self.publishes = False
        """Whether the connection is a client's, whose large messages wait during a block."""

    def fetch(self, parts: Parts, then: Callable[[], None] | None) -> None:
        raise NotImplementedError

    def remove_file(self, parts: Parts) -> None:
        raise NotImplementedError


class Parts:
    """Gathers a body within the budget for input. Once `file` is set, `fetch` before `take`."""

    def __init__(self, memory: InputMemory) -> None:
        self.size: i64 = 0
        self.chunks: list[bytes | memoryview] = []
        """The bytes that are in memory, which follow those in the file."""
        self.memory_bytes: i64 = 0
        self.file: i64 = 0
        """The number of the scratch file that has the first bytes, or 0."""
        self._memory: Final = memory

    def add(self, data: bytes, start: i64, end: i64) -> None:
        """Add the bytes of `data` from `start` to `end`."""
        chunks, size = self.chunks, end - start
        if size < _TINY_BYTES and chunks and len(chunks[-1]) < _TINY_BYTES:
            # Tiny parts are joined, since each would take many times its size in memory.
            chunks[-1] = bytes(chunks[-1]) + data[start:end]
            self.count(size)
        elif size:
            # A view keeps the whole read alive, so only a large share of one is not copied.
            is_copied = size < _TINY_BYTES or 4 * size <= len(data) or size == len(data)
            chunks.append(data[start:end] if is_copied else memoryview(data)[start:end])
            self.count(size + PART_OVERHEAD_BYTES)
        if size and not self.size:
            self._memory.gathering[self] = None
        self.size += size

    def count(self, memory_bytes: i64) -> None:
        """Count more memory, or less, for these parts."""
        self.memory_bytes += memory_bytes
        self._memory.gathered_bytes += memory_bytes

    def fetch(self, then: Callable[[], None] | None = None) -> None:
        """Read back what is in a `file`. The wire is paused until then.

        `then` is called before any further frame is parsed, unless the parts were dropped.
        """
        self._memory.fetch(self, then)

    def take(self) -> list[bytes | memoryview]:
        """Return the bytes, none of which may be in a `file`, and be empty again."""
        chunks = self.chunks
        self.drop()
        return chunks

    def drop(self) -> None:
        """Forget what was gathered. Call this when the connection is lost."""
        if self.size:
            if self.file:
                self._memory.remove_file(self)
            del self._memory.gathering[self]
            self.count(-self.memory_bytes)
            self.chunks = []
            self.size = 0
