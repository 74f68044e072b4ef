"""One trace: which connections it records, the work that waits, and its file of limited size."""

import asyncio
import collections
import fnmatch
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Final

import attrs

from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.net.connection import Connection

log = logging.getLogger("parleymq.trace")

RECORDING: Final = "recording"
STOPPED: Final = "stopped"
FULL: Final = "full"
DEFAULT_BYTES: Final = 16 * 2**20
MAX_BACKLOG_BYTES: Final = 64 * 2**20
_ENTRY_BYTES: Final = 512
_SLICE_SECONDS: Final = 0.001
_PAUSE_MS: Final = 4
_PAUSE_WHEN_STOPPED_MS: Final = 1

Work = Iterator[list[bytes]]
"""A generator of records for the file, which does little between one yield and the next."""


@attrs.define(eq=False)
class Recording:
    """Decoding costs far more than routing, so it is done later, in slices between pauses.

    A thread would be worse: it would hold the interpreter's lock after each of the loop's reads.
    """

    file: Path
    connection: str = "*"
    user: str = ""
    stack: str = ""
    max_bytes: int = DEFAULT_BYTES
    state: str = STOPPED
    size: int = 0
    connections: int = 0
    _out: BinaryIO | None = attrs.field(default=None, init=False)
    _scheduler: Scheduler = attrs.field(init=False)
    _on_end: Callable[["Recording"], None] = attrs.field(init=False)
    _backlog: collections.deque[tuple[Work, int]] = attrs.field(
        factory=collections.deque, init=False
    )
    _backlog_bytes: int = attrs.field(default=0, init=False)
    _worker: asyncio.Task[None] | None = attrs.field(default=None, init=False)

    def begin(
        self, scheduler: Scheduler, header: bytes, on_end: Callable[["Recording"], None]
    ) -> None:
        """Create the file. `on_end` is called when the trace stops accepting traffic."""
        self.file.parent.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self.file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._out, self.state, self._on_end = os.fdopen(descriptor, "wb"), RECORDING, on_end
        self._scheduler = scheduler
        self.add(iter([[header]]), 0)

    def wants(self, connection: Connection) -> bool | None:
        """Return whether to record a connection, or None until its hello or login decides that."""
        peer, stack = connection.peer, connection.stack
        if peer != self.connection and not fnmatch.fnmatchcase(peer, self.connection):
            return False
        if (self.stack and not stack) or (self.user and not connection.user):
            return None
        has_stack = self.stack in ("", stack, stack.partition(" ")[0])
        return has_stack and self.user in ("", connection.user)

    def add(self, work: Work, held_bytes: int) -> None:
        if self.state != RECORDING:
            return
        self._backlog.append((work, held_bytes + _ENTRY_BYTES))
        self._backlog_bytes += held_bytes + _ENTRY_BYTES
        self._worker = self._worker or asyncio.create_task(self._work())
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._stop_accepting(FULL)

    async def finish(self) -> None:
        """Stop, and write all that was seen."""
        self._stop_accepting(STOPPED)
        if self._worker is not None:
            await asyncio.shield(self._worker)
        self.abandon(self.state)

    def abandon(self, state: str = STOPPED) -> None:
        """Stop, and forget what is not yet written."""
        self._stop_accepting(state)
        self._backlog.clear()
        out, self._out = self._out, None
        if out is not None:
            self.state = state
            log.info("trace %s: %s", self.file.stem, state)
            try:
                out.close()
            except OSError as error:
                self.state = _failed(error)

    def _stop_accepting(self, state: str) -> None:
        if self.state == RECORDING:
            self.state = state
            self._on_end(self)

    async def _work(self) -> None:
        try:
            while self._backlog:
                pause_ms = _PAUSE_MS if self.state == RECORDING else _PAUSE_WHEN_STOPPED_MS
                await self._scheduler.next_slice(pause_ms)
                self._write_slice()
        except OSError as error:
            self.abandon(_failed(error))
        finally:
            self._worker = None
        if self.state != RECORDING:
            self.abandon(self.state)

    def _write_slice(self) -> None:
        out, until = self._out, time.monotonic() + _SLICE_SECONDS
        while out is not None and self._backlog and time.monotonic() < until:
            records = next(self._backlog[0][0], None)
            if records is None:
                self._backlog_bytes -= self._backlog.popleft()[1]
            for record in records or ():
                if self.size + len(record) > self.max_bytes:
                    self.abandon(FULL)
                    return
                self.size += out.write(record)
        if out is not None:
            out.flush()


def _failed(error: OSError) -> str:
    return f"failed: {error.strerror}"
