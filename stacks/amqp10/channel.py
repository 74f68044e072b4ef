# parleymq: compiled
"""A session's flow control (2.5.6): transfer ids, windows, and cutting payloads into frames."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.ports.wire import HeldOutput, Wire

from .frames import (
    MORE,
    SERIAL,
    TRANSFER_OVERHEAD_BYTES,
    WINDOW,
    write_disposition,
    write_flow,
    write_transfer,
)

_HALF_SERIAL: Final = 1 << 31
_HELD_FROM_BYTES: Final = 32 * 1024


def remaining(granted: int, sent: int, seen: int) -> int:
    """Return what is left of a window or credit, given the peer's count of what was sent."""
    granted = min(granted, SERIAL)
    in_flight = (sent - seen) & SERIAL
    return max(0, granted - in_flight) if in_flight < _HALF_SERIAL else granted


class _UnfinishedDelivery:
    """A delivery that takes several frames, and how far it has come."""

    def __init__(
        self, handle: int, delivery_id: int, tag: bytes, flags: int, pieces: list[bytes]
    ) -> None:
        self.handle = handle
        self.delivery_id = delivery_id
        self.tag = tag
        self.flags = flags
        self.pieces = pieces
        self.size = sum([len(piece) for piece in pieces])
        self.sent = 0
        self.held: HeldOutput | None = None
        """The wire has the rest in place of `pieces`, once the window has closed on a large one."""
        self.window = 0
        """The session's window while the rest is held, which no other delivery may use."""


class OutgoingChannel:
    """Writes one session's transfers, flows and dispositions.

    A caller may begin a transfer only while `window` is above 0, so at most one delivery is ever
    unfinished.
    """

    def __init__(self, wire: Wire, number: int, frame_bytes: int) -> None:
        self.wire = wire
        self.number = number
        self.frame_bytes = frame_bytes
        self.window = 0
        """The remote-incoming-window: how many more transfer frames the peer accepts."""
        self.next_incoming = 0
        self.on_reopened: Callable[[], None] | None = None
        """This is called when a held delivery has ended, and others can use the window."""
        self._refresh_at = WINDOW // 2
        self._next_outgoing = 0
        self._max_payload_bytes = frame_bytes - TRANSFER_OVERHEAD_BYTES
        self._unfinished: _UnfinishedDelivery | None = None

    def begin(self, next_incoming: int, window: int) -> None:
        self.next_incoming = next_incoming
        self._refresh_at = next_incoming + WINDOW // 2
        self.window = window

    def count_incoming(self) -> None:
        self.next_incoming += 1
        if self.next_incoming >= self._refresh_at:
            self.flow([], False)

    def expect_incoming(self, next_incoming: int) -> None:
        """Take next-incoming-id from the next-outgoing-id of the peer's flow (2.5.6)."""
        self._refresh_at += next_incoming - self.next_incoming
        self.next_incoming = next_incoming

    def update_window(self, seen: int, window: int) -> bool:
        """Apply the peer's incoming-window. Return True if that reopens a closed window."""
        was_closed = not self.window
        self.window = remaining(window, self._next_outgoing, seen)
        self._send_unfinished()
        return was_closed and self.window > 0

    def transfer(
        self, handle: int, delivery_id: int, tag: bytes, flags: int, head: bytes, body: bytes
    ) -> None:
        delivery_id &= SERIAL
        size = len(head) + len(body)
        if size > self._max_payload_bytes:
            self._unfinished = _UnfinishedDelivery(handle, delivery_id, tag, flags, [head, body])
            self._send_unfinished()
            return
        out = self.wire.out
        write_transfer(out.writer, self.number, handle, delivery_id, tag, flags, size)
        out.add(head)
        out.add(body)
        self.window -= 1
        self._next_outgoing += 1
        self.wire.wrote()

    def is_sending(self, handle: int) -> bool:
        return self._unfinished is not None and self._unfinished.handle == handle

    def stop_sending(self, handle: int) -> None:
        rest = self._unfinished
        if rest is not None and rest.handle == handle:
            self._end_unfinished(rest)
            if self.window > 0:
                self.wire.call_later(0, self._reopen)

    def send_held(self) -> None:
        """Go on with a held delivery, now that the disk or the socket allows it."""
        rest = self._unfinished
        if rest is not None and rest.held is not None:
            self._send_held(rest, rest.held)
            self._reopen()

    def flow(self, link: list[int], drain: bool) -> None:
        self._refresh_at = self.next_incoming + WINDOW // 2
        numbers = [self.next_incoming & SERIAL, WINDOW, self._next_outgoing & SERIAL, WINDOW]
        write_flow(self.wire.out, self.number, numbers + link, drain)
        self.wire.wrote()

    def send_disposition(
        self, receiver: bool, first: int, last: int, settled: bool, state: bytes
    ) -> None:
        write_disposition(self.wire.out, self.number, receiver, first, last, settled, state)
        self.wire.wrote()

    def _send_unfinished(self) -> None:
        rest = self._unfinished
        if rest is None:
            return
        if rest.held is not None:
            rest.window, self.window = self.window, 0
            self._send_held(rest, rest.held)
            return
        while self.window > 0 and rest.sent < rest.size:
            start, end = rest.sent, min(rest.size, rest.sent + self._max_payload_bytes)
            self._begin_frame(rest, end - start)
            for part in _parts(rest.pieces, start, end):
                self.wire.out.refer(part, len(part))
            self.window -= 1
            self.wire.wrote()
        if rest.sent == rest.size:
            self._unfinished = None
        elif rest.size >= _HELD_FROM_BYTES:
            rest.held = self.wire.hold_output(self.send_held)
            if rest.held is not None:
                rest.held.add(_parts(rest.pieces, rest.sent, rest.size), rest.size - rest.sent)
                rest.pieces = []

    def _send_held(self, rest: _UnfinishedDelivery, held: HeldOutput) -> None:
        while rest.window > 0 and rest.sent < rest.size and not self.wire.congested:
            payload = held.take(self._max_payload_bytes)
            if not payload:
                return
            self._begin_frame(rest, len(payload))
            self.wire.out.add(payload)
            rest.window -= 1
            self.wire.wrote()
        if rest.sent == rest.size:
            self._end_unfinished(rest)

    def _begin_frame(self, rest: _UnfinishedDelivery, size: int) -> None:
        rest.sent += size
        flags = rest.flags | MORE if rest.sent < rest.size else rest.flags
        writer = self.wire.out.writer
        write_transfer(writer, self.number, rest.handle, rest.delivery_id, rest.tag, flags, size)
        self._next_outgoing += 1

    def _end_unfinished(self, rest: _UnfinishedDelivery) -> None:
        self._unfinished = None
        if rest.held is not None:
            rest.held.close()
            self.window = rest.window

    def _reopen(self) -> None:
        if self._unfinished is None and self.on_reopened is not None:
            self.on_reopened()


def _parts(pieces: list[bytes], start: int, end: int) -> list[bytes | memoryview]:
    """Return views of a range of the pieces, which count as one run of bytes."""
    parts: list[bytes | memoryview] = []
    for piece in pieces:
        if start < len(piece) and end > 0:
            parts.append(memoryview(piece)[max(start, 0) : min(end, len(piece))])
        start -= len(piece)
        end -= len(piece)
    return parts
