# parleymq: compiled
"""Passes one connection's output to its transport, and counts what has not left yet."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

from parleymq.swiftlets.kernel.turn import Turn

from .output_budget import TIGHT_BYTES, Backlog, OutputBudget
from .transport import CONGESTED_BYTES, Transport
from .write_share import LARGE_WRITE_BYTES, WriteShare

if TYPE_CHECKING:
    from .connection import Connection

_COUNTED_FROM_BYTES: Final = 8 * 1024
"""Smaller writes are counted only at the next tick."""
_DIRECT_BYTES: Final = 2 * CONGESTED_BYTES + TIGHT_BYTES
_PIECE_BYTES: Final = 512 * 1024
_BYTES_A_TURN: Final = 4 * 2**20


class Sender:
    def __init__(
        self, turn: Turn, budget: OutputBudget, share: WriteShare, transport: Transport
    ) -> None:
        self.connection: Connection | None = None
        self.transport = transport
        self.is_transport_full = False
        self.is_never_tight = False
        """Replication keeps its speed, since memory is freed by it."""
        self.backlog: Backlog | None = None
        self._held: list[Backlog] | None = None
        """The output that the stack holds back."""
        self._turn: Final = turn
        self._budget: Final = budget
        self._share: Final = share
        self._is_tight = False
        self._is_stale = False
        self._is_closing = False
        self._is_planned = False
        self._gathered_bytes: i64 = 0
        self._buffered_bytes: i64 = 0

    def is_behind(self) -> bool:
        return self.is_transport_full or self.backlog is not None

    def must_wait(self, size: i64) -> bool:
        """Whether a write of this size has to leave the rest of the round to others."""
        return size >= LARGE_WRITE_BYTES and self._share.is_spent() and not self.is_never_tight

    def count_gathered(self, size: i64) -> bool:
        """Count the output of this turn so far, and return whether that is enough."""
        if self.connection is None and size:
            return True
        self._budget.count(size - self._gathered_bytes)
        self._gathered_bytes = size
        return size >= CONGESTED_BYTES or (self._budget.is_tight() and not self.is_never_tight)

    def forget_gathered(self) -> None:
        if self._gathered_bytes:
            self.count_gathered(0)

    def send(self, chunks: list[bytes | memoryview], size: i64) -> None:
        self._is_stale = True
        if size < _COUNTED_FROM_BYTES and not self.is_behind():
            self.transport.write(chunks)
            return
        self._follow_budget()
        if not self.is_behind() and size <= (2 * TIGHT_BYTES if self._is_tight else _DIRECT_BYTES):
            self._share.spend(size)
            self.transport.write(chunks)
            self._count_buffered()
        else:
            if self.backlog is None:
                self.backlog = Backlog(self._budget, self._proceed)
            self.backlog.add(chunks, size)
            self._send_backlog()
        if self._budget.account.has_waiters():
            self._turn.call_later(0, self._budget.account.wake_waiters)

    def hold(self, readable: Callable[[], None]) -> Backlog:
        held = Backlog(self._budget, functools.partial(self._held_proceeds, readable))
        if self._held is None:
            self._held = []
        self._held.append(held)
        return held

    def finish(self) -> None:
        """Close the transport once the backlog has been sent."""
        self._is_closing = True
        if self.backlog is None:
            self.transport.close()

    def plan(self) -> None:
        """Go on with the backlog in a later turn, or report that the peer has caught up."""
        if not self._is_planned:
            self._is_planned = True
            self._turn.call_later(0, self._run_planned)

    def tick(self, passed_ms: int) -> None:
        if self._is_stale or self._buffered_bytes:
            self._is_stale = False
            self._follow_budget()
            self._count_buffered()
        if self.backlog is not None:
            self._tick_backlog(self.backlog, passed_ms)
        if self._held:
            self._held = [held for held in self._held if not held.is_closed()]
            for held in self._held:
                self._tick_backlog(held, passed_ms)

    def close(self) -> None:
        """The transport has gone, and the unsent output with it."""
        self.connection, self.transport = None, Transport()
        self._count_buffered()
        self.forget_gathered()
        self._drop_backlog()
        while self._held:
            self._held.pop().close()

    def _tick_backlog(self, backlog: Backlog, passed_ms: int) -> None:
        problem = backlog.tick(passed_ms)
        if problem:
            self._proceed(problem)

    def _held_proceeds(self, readable: Callable[[], None], problem: str) -> None:
        if problem:
            self._proceed(problem)
        elif self.connection is not None:
            self.connection.guard(readable)

    def _run_planned(self) -> None:
        self._is_planned = False
        self._proceed("")

    def _proceed(self, problem: str) -> None:
        connection = self.connection
        if connection is None:
            return
        if problem:
            self._drop_backlog()
            connection.close(problem)
            connection.abort()
            return
        self._send_backlog()
        self._budget.account.wake_waiters()
        if not self.is_behind():
            connection.caught_up()

    def _send_backlog(self) -> None:
        backlog, sent = self.backlog, 0
        if backlog is None or self.transport.is_closing():
            return
        while backlog.size and not self.is_transport_full:
            if sent >= _BYTES_A_TURN:
                self.plan()
                break
            if self.must_wait(backlog.size):
                if not self._is_planned:
                    self._is_planned = True
                    self._share.wait(self._run_planned)
                break
            piece = backlog.take(TIGHT_BYTES if self._is_tight else _PIECE_BYTES)
            if not piece:
                break
            sent += len(piece)
            self._share.spend(len(piece))
            self.transport.write([piece])
            if self.transport.is_closing():
                break
        self._count_buffered()
        if not backlog.size:
            self._drop_backlog()
            if self._is_closing:
                self.transport.close()

    def _drop_backlog(self) -> None:
        if self.backlog is not None:
            self.backlog.close()
            self.backlog = None

    def _follow_budget(self) -> None:
        """The transport's buffer cannot be moved to disk, so only such buffers make it smaller."""
        account = self._budget.account
        is_tight = 2 * (account.used_bytes - account.movable_bytes) > account.limit_bytes
        is_tight = is_tight or (not account.has_room() and not account.is_overdrawn())
        is_tight = is_tight and not self.is_never_tight
        if is_tight != self._is_tight and not self.transport.is_closing():
            self._is_tight = is_tight
            self.transport.limit_buffer(TIGHT_BYTES if is_tight else CONGESTED_BYTES)

    def _count_buffered(self) -> None:
        size: i64 = 0 if self.transport.is_closing() else self.transport.buffered_bytes()
        self._budget.account.add(size - self._buffered_bytes)
        self._buffered_bytes = size
