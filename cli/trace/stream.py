"""Reassembles one direction of a TCP connection."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Final

from .capture import TcpSegment

MAX_HELD_BYTES: Final = 8 * 1024 * 1024
_SEGMENT_OVERHEAD_BYTES: Final = 512
_REORDER_SECONDS: Final = 0.5
_WRAP: Final = 1 << 32

Chunk = tuple[TcpSegment, int, bytes]
"""A segment, the number of bytes that are missing before it, and its new bytes."""


class TcpStream:
    def __init__(self) -> None:
        self.held_bytes = 0
        self._next: int | None = None
        self._held: list[tuple[int, int, TcpSegment]] = []

    def add(self, segment: TcpSegment, sequence: int) -> Iterable[Chunk]:
        if self._next is None:
            self._next = sequence
        if not self._held and sequence == self._next % _WRAP and segment.data:
            self._next += len(segment.data)
            return ((segment, 0, segment.data),)
        heapq.heappush(self._held, (self._unwrapped(sequence), segment.packet, segment))
        self.held_bytes += len(segment.data) + _SEGMENT_OVERHEAD_BYTES
        return self._release(self.held_bytes > MAX_HELD_BYTES)

    def acknowledge(self, segment: TcpSegment, is_over: bool) -> Iterator[Chunk]:
        """Skip a gap that the peer has acknowledged.

        Those bytes will not be sent again, so the capture has missed them.
        """
        position, _, first = self._held[0]
        is_received = self._unwrapped(segment.acknowledged) >= position
        is_overdue = is_over or segment.time - first.time > _REORDER_SECONDS
        return self._release(is_received and is_overdue)

    def drain(self) -> Iterator[Chunk]:
        while self._held:
            yield from self._release(True)

    def _release(self, may_skip: bool) -> Iterator[Chunk]:
        assert self._next is not None
        while self._held and (may_skip or self._held[0][0] <= self._next):
            position, _, segment = heapq.heappop(self._held)
            self.held_bytes -= len(segment.data) + _SEGMENT_OVERHEAD_BYTES
            missing = max(0, position - self._next)
            data = segment.data[max(0, self._next - position) :]
            self._next += missing + len(data)
            may_skip = False
            if missing or data:
                yield segment, missing, data

    def _unwrapped(self, sequence: int) -> int:
        assert self._next is not None
        return self._next + (sequence - self._next + _WRAP // 2) % _WRAP - _WRAP // 2
