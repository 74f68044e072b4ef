# parleymq: compiled
"""A session's flow control (2.5.6): transfer ids, windows, and cutting payloads into frames."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.ports.wire import Wire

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
        if self.is_sending(handle):
            self._unfinished = None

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
        out = self.wire.out
        while rest is not None and self.window > 0:
            start, end = rest.sent, min(rest.size, rest.sent + self._max_payload_bytes)
            flags = rest.flags | MORE if end < rest.size else rest.flags
            write_transfer(
                out.writer, self.number, rest.handle, rest.delivery_id, rest.tag, flags, end - start
            )
            rest.sent = end
            for piece in rest.pieces:
                if start < len(piece) and end > 0:
                    out.add_part(piece, max(start, 0), min(end, len(piece)))
                start -= len(piece)
                end -= len(piece)
            self.window -= 1
            self._next_outgoing += 1
            self.wire.wrote()
            if rest.sent == rest.size:
                rest = self._unfinished = None
