# parleymq: compiled
"""Decides when a connection is read and when it is written, so that none starves the others."""

from __future__ import annotations

import functools
from collections.abc import Callable
from time import monotonic_ns
from typing import Final

from parleymq.swiftlets.kernel.turn import OUTPUT, ReadDelay, Task, Turn

from .busy_poll import BusyPoll
from .handshake_limiter import HandshakeLimiter
from .transport import Transport
from .write_share import WriteShare

_FULL_READ_BYTES: Final = 200_000
_FULL_READS_A_ROUND: Final = 4
_NS_A_MS: Final = 1_000_000
_POSTPONE_BELOW_BYTES: Final = 16 * 1024


class ReadPacer:
    """Stops and resumes the reading of one transport."""

    def __init__(
        self, turn: Turn, busy_poll: BusyPoll, limiter: HandshakeLimiter, transport: Transport
    ) -> None:
        self.transport = transport
        self.pauses = 0
        """The number of calls of `pause` that have not been undone."""
        self.queued = b""
        """The input that waits for the handshake limiter."""
        self.delay = ReadDelay()
        self._clock = turn.clock
        self._busy_poll = busy_poll
        self._limiter = limiter
        self._full_reads = 0

    def pause(self) -> None:
        self.pauses += 1
        self.transport.pause_reading()

    def unpause(self) -> None:
        """Undo one `pause`. Reading goes on only with `read_on`."""
        self.pauses -= 1

    def read_on(self) -> None:
        if not self.pauses:
            self.transport.resume_reading()

    def read_handshake(self, data: bytes, read: Callable[[bytes], None]) -> None:
        """Pass the data to `read` now, or in a later round if many handshakes are under way."""
        if self.queued:
            self.queued += data
        elif self._limiter.admits():
            read(data)
        else:
            self.queued = data
            self.transport.pause_reading()
            self._limiter.wait(functools.partial(self._admitted, read))

    def after_read(self, size: int) -> None:
        """Yield to other sockets after a run of full reads, or if a Swiftlet asked for a delay.

        uvloop would read 8 MB from this socket before any other, acknowledgements included.
        """
        self._busy_poll.after_read(size)
        self._full_reads = self._full_reads + 1 if size >= _FULL_READ_BYTES else 0
        if self._full_reads >= _FULL_READS_A_ROUND or self.delay.owed_ns >= _NS_A_MS:
            delay_ms, self.delay.owed_ns = divmod(self.delay.owed_ns, _NS_A_MS)
            self._full_reads = 0
            self.transport.pause_reading()
            self._clock.call_later(delay_ms, self.read_on)

    def _admitted(self, read: Callable[[bytes], None]) -> None:
        data, self.queued = self.queued, b""
        self.read_on()
        read(data)


class WritePacer:
    """Postpones small writes to a peer that only listens, so that several become one."""

    def __init__(self, turn: Turn, busy_poll: BusyPoll, share: WriteShare, flush: Task) -> None:
        self._turn = turn
        self._share = share
        self._busy_poll = busy_poll
        self._flush = flush
        self._written_at_ns = 0
        """The time of the last write, or 0 if the peer may be waiting for an answer."""
        self._peer_has_sent = False
        self._is_postponed = False

    def note_read(self) -> None:
        self._written_at_ns = 0
        self._peer_has_sent = True

    def note_write(self) -> None:
        self._written_at_ns = 0 if self._peer_has_sent else monotonic_ns()
        self._peer_has_sent = False

    def postpones(self, size: int) -> bool:
        """Whether a write of this size should wait. If so, another flush is scheduled."""
        written_at_ns = self._written_at_ns
        if not written_at_ns or size >= _POSTPONE_BELOW_BYTES:
            return False
        if not self._busy_poll.may_postpone(written_at_ns):
            return False
        if not self._is_postponed:
            self._is_postponed = True
            self._busy_poll.postpone(self._flush_now, written_at_ns)
        return True

    def retry_in(self, delay_ms: int) -> None:
        if not self._is_postponed:
            self._is_postponed = True
            self._turn.call_later(delay_ms, self._flush_now)

    def wait_for_share(self) -> None:
        if not self._is_postponed:
            self._is_postponed = True
            self._share.wait(self._flush_now)

    def _flush_now(self) -> None:
        self._is_postponed = False
        self._written_at_ns = 0
        self._turn.schedule(self._flush, OUTPUT)
