# parleymq: compiled
"""Input and output buffers that make as few copies as `bytes` allows."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64, mypyc_attr

from .parts import InputMemory, Parts

COPY_BELOW_BYTES: Final = 2048


@mypyc_attr(acyclic=True)
class Outbox:
    """Gathers one turn's output. Small pieces are copied together; large ones are referred to."""

    def __init__(self) -> None:
        # An idle connection keeps neither.
        self._writer: BytesWriter | None = None
        self._chunks: list[bytes | memoryview] | None = None
        self._chunk_bytes: i64 = 0

    @property
    def writer(self) -> BytesWriter:
        """The buffer at the end of the output, for writing single bytes and numbers."""
        writer = self._writer
        if writer is None:
            writer = self._writer = BytesWriter()
        return writer

    def size(self) -> int:
        """Return how many bytes are gathered."""
        writer = self._writer
        return self._chunk_bytes if writer is None else self._chunk_bytes + len(writer)

    def add(self, data: bytes) -> None:
        """Append bytes. Call `Wire.wrote` to have them sent."""
        if len(data) < COPY_BELOW_BYTES:
            self.writer.write(data)
        else:
            self.refer(data, len(data))

    def add_part(self, data: bytes, start: int, end: int) -> None:
        """Append the bytes of `data` from `start` to `end`, without copying them."""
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
        chunks = self._end_chunk()
        self._writer = self._chunks = None
        self._chunk_bytes = 0
        return chunks

    def refer(self, data: bytes | memoryview, size: int) -> None:
        """Append data without copying it."""
        self._end_chunk().append(data)
        self._chunk_bytes += size

    def _end_chunk(self) -> list[bytes | memoryview]:
        """Move what the writer has to the chunks, and return those."""
        writer, chunks = self._writer, self._chunks
        if chunks is None:
            chunks = self._chunks = []
        if writer is not None and len(writer):
            self._chunk_bytes += len(writer)
            chunks.append(writer.getvalue())
            writer.truncate(0)
        return chunks


@mypyc_attr(allow_interpreted_subclasses=True)
class Reader:
    """Turns reads of any size into whole frames. Only a frame that spans reads is copied."""

    def __init__(self, memory: InputMemory | None = None) -> None:
        self.needed = 1
        """`parse` sets this to how many bytes it needs, counted from where it stopped."""
        self.suspended = False
        """The router sets this when the connection must wait, and later calls `resume`."""
        self._input_memory: Final = memory
        self._held_parts: Parts | None = None
        self._is_incomplete = False
        """The held bytes were parsed, and found to be only the start of a frame."""

    @property
    def _held(self) -> Parts:
        """It is made on first use, since an idle peer's frames seldom span reads."""
        if self._held_parts is None:
            self._held_parts = Parts(self._input_memory or InputMemory())
        return self._held_parts

    def parse(self, data: bytes, position: int) -> int:
        """Handle whole frames until none is left or `suspended` is set; return where it stopped."""
        raise NotImplementedError

    def held_bytes(self) -> int:
        """How much input has arrived that has not been handled."""
        return 0 if self._held_parts is None else self._held_parts.size

    def feed(self, data: bytes) -> None:
        """Take the bytes of one read. By default, `parse` is called once `needed` have come."""
        self._consume(data)

    def resume(self) -> None:
        """Parse the bytes that arrived while `suspended` was set."""
        self.suspended = False
        held = self._held_parts
        if held is None or not held.size or (self._is_incomplete and held.size < self.needed):
            return
        if held.file:
            held.fetch()
            return
        for chunk in held.take():
            self._consume(chunk if isinstance(chunk, bytes) else bytes(chunk))

    def _consume(self, data: bytes) -> None:
        if self._held_parts is None and not self.suspended:
            self._parse(data, 0)
            return
        position, held = 0, self._held
        while held.size and not self.suspended:
            end = position + self.needed - held.size
            if end > len(data):
                break
            if held.file:
                held.add(data, position, end)
                held.fetch()
            else:
                chunks = held.take()
                chunks.append(memoryview(data)[position:end])
                whole = b"".join(chunks)
                chunks.clear()
                self._parse(whole, 0)
            position = end
        if held.size or self.suspended:
            if not held.size:
                self._is_incomplete = False
            held.add(data, position, len(data))
        else:
            self._parse(data, position)

    def _parse(self, data: bytes, position: int) -> None:
        position = self.parse(data, position)
        if position < len(data):
            self._is_incomplete = not self.suspended
            self._held.add(data, position, len(data))
