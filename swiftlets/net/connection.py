# parleymq: compiled
"""A connection feeds its stack, writes once a turn, and pushes back if the peer falls behind."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final, Protocol

from mypy_extensions import i64

from parleymq.stacks.model.errors import InternalError, ParleyError
from parleymq.stacks.model.ports.wire import Endpoint, HeldOutput, Wire
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import (
    HOLD_CLIENTS,
    OUTPUT,
    REFUSE,
    WAIT,
    CallbackTask,
    Task,
    Turn,
)

from .budgets import ConnectionBudgets
from .busy_poll import BusyPoll
from .feeder import Feeder
from .handshake_limiter import HandshakeLimiter
from .input_budget import ConnectionInput
from .output_budget import TIGHT_BYTES
from .pacing import ReadPacer, WritePacer
from .sender import Sender
from .transport import Transport

log: Final = limited_log("net")

TICK_MS: Final = 100
_MAX_UNREAD_BYTES: Final = 8 * 1024 * 1024
_LINGER_MS: Final = 3000
_LAST_INPUT_WAIT_MS: Final = 60_000
_GATE_RETRY_MS: Final = 25
_CONNECTION_BYTES: Final = 12 * 1024
"""The memory of a connection that has nothing open."""
_NO_TRANSPORT: Final = Transport()
_NO_WIRE: Final = Wire("", False)


class TrafficObserver(Protocol):
    """Sees the bytes of a connection, as a trace does."""

    def received(self, data: bytes) -> None: ...
    def sent(self, data: bytes) -> None: ...
    def ended(self) -> None: ...


class Connection(Wire):
    """Joins a transport, which carries the bytes, to the endpoint of a stack, which parses them."""

    def __init__(
        self,
        turn: Turn,
        busy_poll: BusyPoll,
        handshake_limiter: HandshakeLimiter,
        budgets: ConnectionBudgets,
        peer: str,
        loopback: bool,
        handshake_ms: int,
        connections: dict[Connection, None],
    ) -> None:
        """The connection is listed in `connections` from when it opens until it has ended."""
        input = ConnectionInput(budgets.input)
        super().__init__(peer, loopback, input)
        # Until it opens, nothing refers back to it: a dial or a TLS handshake may yet fail.
        self.endpoint = Endpoint(_NO_WIRE)
        self.dialled = False
        """Whether this side opened the connection."""
        self._on_open: Callable[[Connection], None] | None = None
        self.opened_at_ms = turn.now_ms()
        self.encrypted = False
        self.received_bytes = 0
        self.sent_bytes = 0
        self.closed = False
        self.unread = False
        """Set while the peer does not read as fast as the router writes."""
        self.taps: tuple[TrafficObserver, ...] = ()
        self._turn = turn
        self._connections = connections
        self._transport = _NO_TRANSPORT
        self._input: Final = input
        self._sender: Final = Sender(turn, budgets.output, budgets.writes, _NO_TRANSPORT)
        self._count_output_at: i64 = TIGHT_BYTES
        self._state_account: Final = budgets.state
        self._state_bytes = 0
        self._output = _Output()
        self._reads = ReadPacer(turn, busy_poll, handshake_limiter, _NO_TRANSPORT)
        self._feeder: Final = Feeder(turn, self._reads, self._input)
        self._writes = WritePacer(turn, busy_poll, budgets.writes, self._output)
        self._is_disconnected = False
        """The transport is gone. The connection stays open while its input waits to be handled."""
        self._disconnected_for_ms = 0
        self._disconnect_reason = ""
        self._overrun = False
        """Reading is paused, because the peer sends requests and does not read the replies."""
        self._is_output_closed = False
        self._written_while_unread = 0
        self._is_established = False
        self._is_replication = False
        self._has_logged_close = False
        self._deadline_in_ms = handshake_ms
        self._beat_ms = 0
        self._silence_ms = 0
        self._since_write_ms = 0
        self._since_read_ms = 0

    def start_when_open(self, start: Callable[[Connection], None], dialled: bool) -> None:
        """`start` sets the connection's `endpoint` before anything is read."""
        self.dialled = dialled
        self._on_open = start

    # The transport calls the next five methods.

    def opened(self, transport: Transport) -> None:
        self._transport = self._reads.transport = self._sender.transport = transport
        self._connections[self] = None
        self._output.connection = self._input.connection = self._sender.connection = self
        self._feeder.connection = self
        self.encrypted = transport.encrypted
        self.certified_name = transport.certified_name
        start, self._on_open = self._on_open, None
        if start is not None:
            self._turn.call(start, self)

    def received(self, data: bytes) -> None:
        if (self._is_established and not self._reads.queued) or self.closed:
            self._read(data)
        else:
            self._reads.read_handshake(data, self._read)

    def peer_fell_behind(self) -> None:
        self._sender.is_transport_full = self.unread = self.congested = True

    def peer_caught_up(self) -> None:
        self._sender.is_transport_full = False
        self._sender.plan()

    def disconnected(self, error: Exception | None = None, last_input: bytes = b"") -> None:
        """The transport has ended. `last_input` is what it received and has not yet passed on."""
        self._is_disconnected = self.unread = self.congested = True
        self._sender.close()
        self._reads.transport = _NO_TRANSPORT
        if self.closed:
            self._release()
            return
        if self._overrun:
            self._overrun = False
            self.resume()
        if last_input:
            self.received(last_input)
        # A health check connects, says nothing and leaves.
        if self.received_bytes:
            self._disconnect_reason = str(error or "the peer left without closing")
        self._feeder.finish(self)

    def addresses(self) -> tuple[Any, Any]:
        """The socket addresses of this side and of the peer. Each is None if it is not known."""
        return self._transport.addresses()

    def now_ms(self) -> int:
        return self._turn.now_ms()

    def monotonic_ms(self) -> int:
        return self._turn.monotonic_ms()

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Callable[[], None]:
        return self._turn.call_later(delay_ms, callback).cancel

    def wrote(self) -> None:
        if not self._output.scheduled:
            self._turn.schedule(self._output, OUTPUT)
        size: i64 = self.out.size()
        if size >= self._count_output_at:
            self._count_output_at = size + TIGHT_BYTES
            if self._sender.count_gathered(size):
                self.congested = True

    def established(self, beat_ms: int, silence_ms: int) -> None:
        self._is_established = True
        self._deadline_in_ms = 0
        self._beat_ms, self._silence_ms = beat_ms, silence_ms
        log.debug("%s: open", self._label())

    def attach(self, endpoint: Endpoint) -> None:
        """Feed this endpoint from now on."""
        self.endpoint = endpoint

    def mark_as_replication(self) -> None:
        """Let this connection write while an output gate holds the clients back."""
        self._is_replication = self._sender.is_never_tight = True

    def add_tap(self, tap: TrafficObserver) -> None:
        self.taps = (*self.taps, tap)

    def remove_tap(self, tap: TrafficObserver) -> None:
        self.taps = tuple(each for each in self.taps if each is not tap)

    def pause(self) -> None:
        self.endpoint.suspended = True
        self._reads.pause()

    def resume(self) -> None:
        self._reads.unpause()
        self._feeder.resume()

    def is_paused(self) -> bool:
        return self._reads.pauses > 0

    def caught_up(self) -> None:
        """The sender has no backlog, and the transport has room."""
        self.unread = False
        self._drained()

    def hold_output(self, readable: Callable[[], None]) -> HeldOutput | None:
        return None if self._is_disconnected else self._sender.hold(readable)

    def check_time(self) -> None:
        self._turn.time_share.check()

    def yield_time(self) -> None:
        self._feeder.yield_time(self)

    def defer(self, work: Callable[[], None]) -> None:
        if not self.closed:
            self._feeder.defer(self, work)

    def note(self, problem: str) -> None:
        log.info("%s: %r", self._label(), problem)

    def closing(self, problem: str) -> None:
        self._log(problem)
        self._deadline_in_ms = _LINGER_MS

    def close(self, problem: str = "") -> None:
        if self.closed:
            return
        self._log(problem)
        self.closed = self.congested = self.endpoint.suspended = True
        self._feeder.drop_deferred()
        self._input.close()
        self._deadline_in_ms = _LINGER_MS
        # From here on only the transport decides whether to read, as part of closing.
        self._reads.transport = _NO_TRANSPORT
        self._turn.schedule(CallbackTask(functools.partial(self._feeder.lose, self.endpoint)))
        self._turn.schedule(self._output, OUTPUT)
        if self._is_disconnected:
            self._release()

    def fail(self, error: ParleyError) -> None:
        """End the connection with its stack's error frame, once the current work is done."""
        self._turn.schedule(CallbackTask(lambda: self._fail_now(error)))

    def fail_and_close(self, error: ParleyError) -> None:
        """Like `fail`, but do not wait for the peer to answer."""
        self.fail(error)
        self._turn.schedule(CallbackTask(lambda: self.close(str(error))))

    def guard(self, call: Callable[[], None]) -> None:
        """Call into the stack from another connection's turn. A failure ends only this one."""
        try:
            call()
        except Exception as error:
            self.crashed(error)

    def crashed(self, error: Exception) -> None:
        """End the connection, because its stack has raised this error."""
        self.endpoint.suspended = self._feeder.has_crashed = True
        if isinstance(error, ParleyError):
            self.fail(error)
        else:
            log.error("%s: its stack failed", self._label(), exc_info=error)
            self.fail(InternalError(f"the router failed on this connection: {error!r}"))

    def close_once_read(self) -> None:
        """If the peer has left, close as soon as its last input has been handled."""
        if not self._is_disconnected:
            return
        if not (self._reads.pauses or self._reads.queued or self._feeder.is_resuming):
            self.close(self._disconnect_reason)
        elif self._disconnected_for_ms >= _LAST_INPUT_WAIT_MS:
            self.close("the peer left while it was held back, and its last input is dropped")

    def abort(self) -> None:
        """End the connection at once, without sending what is buffered."""
        self.close()
        if not self._is_disconnected:
            self._transport.abort()

    def flush(self) -> None:
        """Write all that the stack has put out, unless the write is postponed or gated."""
        if not self.congested and self._writes.postpones(self.out.size()):
            return
        if not self.closed:
            try:
                self.endpoint.flush()
            except Exception as error:
                self.crashed(error)
        if self._is_output_closed or self._is_disconnected or self._transport.is_closing():
            self._take_output()
            return
        verdict = self._turn.output_verdict()
        if verdict == REFUSE:
            self._transport.abort()
            return
        if verdict == WAIT or (verdict == HOLD_CLIENTS and not self._is_replication):
            self._writes.retry_in(_GATE_RETRY_MS)
            return
        size = self.out.size()
        if self._sender.must_wait(size) and not self.closed and not self.unread:
            self._writes.wait_for_share()
            return
        chunks = self._take_output()
        if size:
            self._send(chunks, size)
        if self.closed:
            self._is_output_closed = True
            self._sender.finish()
        elif self.congested and not self.unread:
            self.congested = False
            self._turn.call_later(0, self._drained)

    def tick(self) -> None:
        """Check the timeouts. They count ticks, so a set clock or a stall ends no connection."""
        self._input.tick(TICK_MS)
        self._sender.tick(TICK_MS)
        if not self._since_read_ms:
            self._count_state(_CONNECTION_BYTES + self.endpoint.state_bytes())
        if self._is_disconnected:
            self._disconnected_for_ms += TICK_MS
            self.close_once_read()
            return
        if self._deadline_in_ms and (not self._reads.pauses or self.closed):
            self._deadline_in_ms -= TICK_MS
            if self._deadline_in_ms <= 0:
                self.close("" if self._is_established else "the handshake took too long")
                self.abort()
                return
        self._since_write_ms += TICK_MS
        self._since_read_ms = 0 if self._reads.pauses else self._since_read_ms + TICK_MS
        if self.closed:
            return
        if 0 < self._silence_ms < self._since_read_ms:
            problem = f"no heartbeat for {self._silence_ms} ms"
            self.guard(functools.partial(self.endpoint.fell_silent, problem))
            if not self.closed:
                self.close(problem)
                self.abort()
        elif 0 < self._beat_ms <= self._since_write_ms and not self.unread:
            self.guard(self.endpoint.beat)

    def _read(self, data: bytes) -> None:
        if self.closed:
            return
        self._since_read_ms = 0
        self._writes.note_read()
        self.received_bytes += len(data)
        for tap in self.taps:
            tap.received(data)
        self._feeder.feed(self, data)
        self._reads.after_read(len(data))

    def _take_output(self) -> list[bytes | memoryview]:
        self._count_output_at = TIGHT_BYTES
        self._sender.forget_gathered()
        return self.out.take()

    def _count_state(self, size: int) -> None:
        self._state_account.add(size - self._state_bytes)
        self._state_bytes = size

    def _send(self, chunks: list[bytes | memoryview], size: int) -> None:
        self._writes.note_write()
        self._since_write_ms = 0
        self.sent_bytes += size
        for tap in self.taps:
            tap.sent(b"".join(chunks))
        self._written_while_unread = self._written_while_unread + size if self.unread else 0
        self._sender.send(chunks, size)
        if self._sender.backlog is not None:
            self.unread = self.congested = True
        if self._written_while_unread > _MAX_UNREAD_BYTES and not self._overrun:
            # Deliveries have stopped already, so these are replies to a peer that only asks.
            self._overrun = True
            self.pause()

    def _release(self) -> None:
        """Both sides have closed. Drop the parts that refer back to this connection."""
        self._connections.pop(self, None)
        self._sender.forget_gathered()
        self._count_state(0)
        taps, self.taps = self.taps, ()
        for tap in taps:
            tap.ended()
        self._transport = _NO_TRANSPORT
        self._output.connection = self._feeder.connection = None
        self.endpoint = Endpoint(_NO_WIRE)
        self.endpoint.suspended = True

    def _drained(self) -> None:
        if self.closed or self.unread:
            return
        self.congested = False
        if self._overrun:
            self._overrun = False
            self.resume()
        self.guard(self.endpoint.drained)

    def _fail_now(self, error: ParleyError) -> None:
        if not self.closed:
            try:
                self.endpoint.fail(error)
            except Exception:
                log.exception("%s: its stack failed", self._label())
                self.close(str(error))

    def _log(self, problem: str) -> None:
        if problem and not self._has_logged_close:
            self._has_logged_close = True
            if self._is_established:
                log.warning("%s: closed: %r", self._label(), problem)
            else:
                log.warning("%s: refused: %r", self._label(), problem)

    def _label(self) -> str:
        user = f", user {self.user!r}" if self.user else ""
        return f"{self.peer} ({self.stack or 'no stack'}{user})"


class _Output(Task):
    """Flushes a connection in the output phase of a turn."""

    def __init__(self) -> None:
        super().__init__()
        self.connection: Connection | None = None

    def run(self) -> None:
        if self.connection is None:
            return
        # What the stack writes while it is flushed goes out in this same write.
        self.scheduled = True
        try:
            self.connection.flush()
        finally:
            self.scheduled = False


def fail_wire(wire: Wire, error: ParleyError) -> None:
    """End a wire because of an error. Only a `Connection` can send its stack's error frame."""
    if isinstance(wire, Connection):
        wire.fail(error)
    else:
        wire.close(str(error))
