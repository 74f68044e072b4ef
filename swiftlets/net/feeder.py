# parleymq: compiled
"""Feeds one connection's input to its stack, a slice of time at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Final

from librt.time import time

from parleymq.stacks.model.ports.wire import Endpoint
from parleymq.swiftlets.kernel.turn import CallbackTask, Turn

from .input_budget import ConnectionInput
from .pacing import ReadPacer

if TYPE_CHECKING:
    from .connection import Connection

_BRIEF_BYTES: Final = 4096
_CLOSING_SECONDS: Final = 0.002


class Feeder:
    def __init__(self, turn: Turn, reads: ReadPacer, input: ConnectionInput) -> None:
        self.connection: Connection | None = None
        self.has_crashed = False
        """The stack has raised an error, so it is not resumed."""
        self.is_resuming = False
        """A pause has ended, and what arrived during it is yet to be handled in this turn."""
        self._turn: Final = turn
        self._time_share: Final = turn.time_share
        self._reads: Final = reads
        self._input: Final = input
        self._deferred: list[Callable[[], None]] | None = None
        self._is_feeding = False
        self._is_deferring = False
        """Deferred work is running, for which the endpoint stays suspended."""

    def feed(self, connection: Connection, data: bytes) -> None:
        """Handle a read, as a turn of its own."""
        was_waiting = connection.is_out_of_time
        self._turn.begin_read(self._reads.delay)
        began_at = self._time_share.begin(connection)
        self._is_feeding = True
        try:
            connection.endpoint.feed(data)
        except Exception as error:
            connection.crashed(error)
        self._is_feeding = False
        if connection.is_out_of_time and not was_waiting:
            self._time_share.wait(self._run_slice, self._is_brief(connection))
        self._end_turn(began_at)

    def yield_time(self, connection: Connection) -> None:
        # A stack that has suspended itself, or is paused, is not this class's to resume.
        if not connection.endpoint.suspended or self._is_deferring:
            self._wait(connection, False)

    def defer(self, connection: Connection, work: Callable[[], None]) -> None:
        if self._deferred is None:
            self._deferred = []
        self._deferred.append(work)
        self._wait(connection, False)

    def drop_deferred(self) -> None:
        self._deferred = None

    def resume(self) -> None:
        self.is_resuming = True
        self._turn.schedule(CallbackTask(self._read_on))

    def finish(self, connection: Connection) -> None:
        """The peer has left. Closing many channels takes long, and many peers may leave at once."""
        if self._time_share.is_round_over() and not self._reads.pauses:
            self._wait(connection, False)
        elif not self._turn.closed:
            self._turn.begin()
            began_at = self._time_share.begin(connection)
            connection.close_once_read()
            self._end_turn(began_at)

    def lose(self, endpoint: Endpoint) -> None:
        """Tell the stack that its connection is gone, after it has closed its many links."""
        self._close_some(endpoint, endpoint.closing_steps())

    def _read_on(self) -> None:
        """Go on after a pause. One read can hold thousands of frames that each pause briefly."""
        self.is_resuming = False
        connection = self.connection
        if connection is None or connection.closed or self._reads.pauses:
            return
        if self._time_share.is_round_over():
            self._wait(connection, self._is_brief(connection))
            return
        began_at = self._time_share.begin(connection)
        connection.guard(connection.endpoint.resume)
        self._time_share.end()
        self._time_share.charge(began_at, True)
        self._input.check()
        self._reads.read_on()
        connection.close_once_read()

    def _close_some(self, endpoint: Endpoint, steps: Iterator[None]) -> None:
        ends_at, is_done = time() + _CLOSING_SECONDS, True
        try:
            for _ in steps:
                if time() > ends_at:
                    is_done = False
                    rest = functools.partial(self._turn.call, self._close_some, endpoint, steps)
                    self._time_share.wait(rest, False)
                    break
        finally:
            if is_done:
                endpoint.lost()

    def _is_brief(self, connection: Connection) -> bool:
        return not self._deferred and connection.endpoint.held_bytes() <= _BRIEF_BYTES

    def _wait(self, connection: Connection, is_brief: bool) -> None:
        if not connection.is_out_of_time:
            connection.is_out_of_time = True
            connection.pause()
            if not self._is_feeding:
                self._time_share.wait(self._run_slice, is_brief)

    def _run_slice(self) -> None:
        connection = self.connection
        if connection is None or self._turn.closed:
            return
        self._turn.begin_read(self._reads.delay)
        began_at = self._time_share.begin(connection)
        connection.is_out_of_time, self._is_deferring = False, True
        deferred, self._deferred = self._deferred or [], None
        for work in deferred:
            if not connection.closed:
                connection.guard(work)
        self._is_deferring = False
        self._reads.unpause()
        if not self._reads.pauses and not connection.closed and not self.has_crashed:
            connection.guard(connection.endpoint.resume)
        connection.close_once_read()
        self._end_turn(began_at)
        self._reads.read_on()

    def _end_turn(self, began_at: float) -> None:
        self._time_share.end()
        self._turn.finish()
        self._time_share.charge(began_at, False)
        self._input.check()
