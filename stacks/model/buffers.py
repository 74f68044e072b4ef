# parleymq: compiled
"""Input and output buffers that make as few copies as `bytes` allows."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import mypyc_attr

COPY_BELOW_BYTES: Final = 2048


class Outbox:
    """Gathers one turn's output. Small pieces are copied together; large ones are referred to."""

    def __init__(self) -> None:
        self.writer = BytesWriter()
        self._chunks: list[bytes | memoryview] = []
        self._chunk_bytes = 0

    def size(self) -> int:
        return self._chunk_bytes + len(self.writer)

    def add(self, data: bytes) -> None:
        if len(data) < COPY_BELOW_BYTES:
            self.writer.write(data)
        else:
            self.refer(data, len(data))

    def add_part(self, data: bytes, start: int, end: int) -> None:
        self.refer(memoryview(data)[start:end], end - start)

    def absorb(self, other: Outbox) -> None:
        """Move all of another outbox's output to the end of this one."""
        for chunk in other.take():
            if isinstance(chunk, bytes):
                self.add(chunk)
            else:
                self.refer(chunk, len(chunk))

    def take(self) -> list[bytes | memoryview]:
        """Return the gathered output, and empty the outbox."""
        chunks = self._chunks
        if len(self.writer):
            chunks.append(self.writer.getvalue())
        # The writer is replaced so that an idle connection keeps no large buffer.
        self.writer = BytesWriter()
        self._chunks = []
        self._chunk_bytes = 0
        return chunks

    def refer(self, data: bytes | memoryview, size: int) -> None:
        """Append data without copying it."""
        writer = self.writer
        if len(writer):
            self._chunk_bytes += len(writer)
            self._chunks.append(writer.getvalue())
            writer.truncate(0)
        self._chunks.append(data)
        self._chunk_bytes += size


@mypyc_attr(allow_interpreted_subclasses=True)
class Reader:
    """Turns reads of any size into whole frames. Only a frame that spans reads is copied."""

    def __init__(self) -> None:
        self.needed = 1
        """`parse` sets this to how many bytes it needs, counted from where it stopped."""
        self.suspended = False
        self._parts: list[bytes | memoryview] = []
        self._held = 0

    def parse(self, data: bytes, position: int) -> int:
        """Handle whole frames until none is left or `suspended` is set; return where it stopped."""
        raise NotImplementedError

    def feed(self, data: bytes) -> None:
        position = 0
        while self._held and not self.suspended:
            end = position + self.needed - self._held
            if end > len(data):
                break
            self._parts.append(memoryview(data)[position:end])
            position = end
            self._parse_held()
        if not self._held and not self.suspended:
            position = self.parse(data, position)
        self._hold(data, position)

    def resume(self) -> None:
        """Parse the bytes that arrived while `suspended` was set."""
        self.suspended = False
        if self._held:
            self._parse_held()

    def _parse_held(self) -> None:
        whole = b"".join(self._parts)
        self._parts = []
        self._held = 0
        self._hold(whole, self.parse(whole, 0))

    def _hold(self, data: bytes, position: int) -> None:
        rest = len(data) - position
        if rest:
            # A view keeps the whole read alive, which is worth it only for a large remainder.
            small = rest < COPY_BELOW_BYTES
            self._parts.append(data[position:] if small else memoryview(data)[position:])
            self._held += rest
