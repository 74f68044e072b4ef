# parleymq: compiled
"""One socket: feeds its stack, writes once a turn, and pushes back when the peer falls behind."""

from __future__ import annotations

import functools
from collections.abc import Callable
from time import monotonic_ns
from typing import Any, Final

from parleymq.stacks.model.errors import InternalError, ParleyError
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import OUTPUT, Call, Task, Turn

from .busy_poll import BusyPoll
from .handshake_limiter import HandshakeLimiter
from .leftovers import read_leftovers

log: Final = limited_log("net")

TICK_MS: Final = 100
_CONGESTED_BYTES: Final = 1024 * 1024
_MAX_UNREAD_BYTES: Final = 8 * 1024 * 1024
_FULL_READ_BYTES: Final = 200_000
_FULL_READS_A_ROUND: Final = 4
_PILED_BYTES_A_MS: Final = 1024 * 1024
_POSTPONE_BELOW_BYTES: Final = 16 * 1024
_LINGER_MS: Final = 3000
_LEFTOVERS_WAIT_MS: Final = 60_000
_AWAIT_LEASE_MS: Final = 25


class Connection(Wire):
    """It is also the asyncio protocol of its transport."""

    def __init__(
        self,
        turn: Turn,
        busy_poll: BusyPoll,
        handshake_limiter: HandshakeLimiter,
        peer: str,
        loopback: bool,
        handshake_ms: int,
        everyone: dict[Connection, None],
    ) -> None:
        super().__init__(peer, loopback)
        self.endpoint = Endpoint(self)
        self.on_open: Callable[[], None] | None = None
        self.opened_at_ms = turn.now_ms()
        self.encrypted = False
        self.received_bytes = 0
        self.sent_bytes = 0
        self.closed = False
        self.unread = False
        """Set while the peer does not read as fast as the router writes."""
        self.taps: tuple[Any, ...] = ()
        """While it is traced: what has `received(bytes)`, `sent(bytes)` and `ended()`."""
        self._turn = turn
        self._busy_poll = busy_poll
        self._handshake_limiter = handshake_limiter
        self._in_line = b""
        """What it has sent of its handshake, while it waits at the handshake limiter."""
        self._everyone = everyone
        self._transport: Any = None
        self._tls: Any = None
        self._has_left = False
        """The socket is gone. The connection stays open while its input waits to be handled."""
        self._left_ms_ago = 0
        self._left_because = ""
        self._output = _Output(self)
        self._pauses = 0
        self._overrun = False
        self._written_at_ns = 0
        """Of the last write, if the peer only listens. Otherwise it may be awaiting an answer."""
        self._has_spoken = False
        self._is_postponed = False
        self._full_reads = 0
        self._piled_up_bytes = 0
        self._has_hung_up = False
        self._written_while_unread = 0
        self._is_established = False
        self._is_logged = False
        self._deadline_in_ms = handshake_ms
        self._beat_ms = 0
        self._silence_ms = 0
        self._quiet_out_ms = 0
        self._quiet_in_ms = 0

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._everyone[self] = None
        transport.set_write_buffer_limits(high=_CONGESTED_BYTES, low=_CONGESTED_BYTES // 2)
        self._tls = transport.get_extra_info("ssl_object")
        self.encrypted = self._tls is not None
        certificate = transport.get_extra_info("peercert") or {}
        names = [part for parts in certificate.get("subject", ()) for part in parts]
        self.certified_name = dict(names).get("commonName", "")
        if self.on_open is not None:
            self._turn.call(self.on_open)

    def data_received(self, data: bytes) -> None:
        if self._in_line:
            self._in_line += data
        elif self._is_established or self.closed or self._handshake_limiter.admits():
            self._read(data)
        else:
            self._in_line = data
            self._stop_listening()
            self._handshake_limiter.wait(self._admitted)

    def _admitted(self) -> None:
        data, self._in_line = self._in_line, b""
        self._listen_again()
        self._read(data)

    def _give_way(self) -> None:
        """uvloop would read 8 MB from this socket before any other, acknowledgements included.

        A moment more lets consumers catch up, which is far cheaper than a detour through the disk.
        """
        delay_ms, self._piled_up_bytes = divmod(self._piled_up_bytes, _PILED_BYTES_A_MS)
        self._full_reads = 0
        self._stop_listening()
        self._turn.clock.call_later(delay_ms, self._listen_again)

    def _stop_listening(self) -> None:
        if not self.closed and not self._has_left:
            self._transport.pause_reading()

    def _listen_again(self) -> None:
        if not self._pauses and not self.closed and not self._has_left:
            self._transport.resume_reading()

    def _read(self, data: bytes) -> None:
        if self.closed:
            return
        self._quiet_in_ms = self._written_at_ns = 0
        self._has_spoken = True
        self.received_bytes += len(data)
        for tap in self.taps:
            tap.received(data)
        turn = self._turn
        turn.begin()
        turn.piled_up_bytes = 0
        try:
            self.endpoint.feed(data)
        except Exception as error:
            self._crashed(error)
        turn.finish()
        self._busy_poll.after_read()
        self._full_reads = self._full_reads + 1 if len(data) >= _FULL_READ_BYTES else 0
        self._piled_up_bytes += turn.piled_up_bytes
        if self._full_reads >= _FULL_READS_A_ROUND or self._piled_up_bytes >= _PILED_BYTES_A_MS:
            self._give_way()

    def eof_received(self) -> bool:
        return False

    def connection_lost(self, error: Exception | None) -> None:
        self._has_left = self.unread = self.congested = True
        if self.closed:
            self._forget()
            return
        if self._overrun:
            self._overrun = False
            self.resume()
        if leftovers := read_leftovers(self._transport, self._tls, error is not None):
            self.data_received(leftovers)
        # A health check connects, says nothing and leaves.
        if self.received_bytes:
            self._left_because = str(error or "the peer left without closing")
        self._turn.call(self._close_once_read)

    def _close_once_read(self) -> None:
        if not self._pauses and not self._in_line:
            self.close(self._left_because)
        elif self._left_ms_ago >= _LEFTOVERS_WAIT_MS:
            self.close("the peer left while it was held back, and its last input is dropped")

    def _forget(self) -> None:
        self._everyone.pop(self, None)
        for tap in self.taps:
            tap.ended()

    def pause_writing(self) -> None:
        self.unread = self.congested = True

    def resume_writing(self) -> None:
        self.unread = False
        self._turn.call_later(0, self._drained)

    def ends(self) -> list[Any]:
        """The socket addresses of this side and of the peer. None for one that is gone."""
        return [self._transport.get_extra_info(name) for name in ("sockname", "peername")]

    def now_ms(self) -> int:
        return self._turn.now_ms()

    def monotonic_ms(self) -> int:
        return self._turn.monotonic_ms()

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Callable[[], None]:
        return self._turn.call_later(delay_ms, callback).cancel

    def wrote(self) -> None:
        if not self._output.scheduled:
            self._turn.schedule(self._output, OUTPUT)
        if self.out.size() >= _CONGESTED_BYTES:
            self.congested = True

    def established(self, beat_ms: int, silence_ms: int) -> None:
        self._is_established = True
        self._deadline_in_ms = 0
        self._beat_ms, self._silence_ms = beat_ms, silence_ms
        log.debug("%s: open", self._label())

    def pause(self) -> None:
        self._pauses += 1
        self.endpoint.suspended = True
        self._stop_listening()

    def resume(self) -> None:
        self._pauses -= 1
        self._turn.schedule(Call(self._read_on))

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
        self._deadline_in_ms = _LINGER_MS
        if self._has_left:
            self._forget()
        self._turn.schedule(Call(self.endpoint.lost))
        self._turn.schedule(self._output, OUTPUT)

    def fail(self, error: ParleyError) -> None:
        """End the connection in its stack's own words, once the work in hand is done."""
        self._turn.schedule(Call(lambda: self._fail_now(error)))

    def guard(self, call: Callable[[], None]) -> None:
        """Call into the stack on others' behalf. If it fails, only this connection ends."""
        try:
            call()
        except Exception as error:
            self._crashed(error)

    def abort(self) -> None:
        self.close()
        if not self._has_left:
            self._transport.abort()

    def flush(self) -> None:
        if self._written_at_ns and self._postpones():
            return
        if not self.closed:
            try:
                self.endpoint.flush()
            except Exception as error:
                self._crashed(error)
        transport = self._transport
        if self._has_hung_up or self._has_left or transport.is_closing():
            self.out.take()
            return
        if not self._turn.may_speak():
            self._await_lease()
            return
        size = self.out.size()
        chunks = self.out.take()
        if size:
            self._send(chunks, size)
        if self.closed:
            self._hang_up()
        elif self.congested and not self.unread:
            self.congested = False
            self._turn.call_later(0, self._drained)

    def tick(self) -> None:
        """Time is counted in ticks, so that neither a set clock nor a stall ends a connection."""
        if self._has_left:
            self._left_ms_ago += TICK_MS
            self._close_once_read()
            return
        if self._deadline_in_ms and (not self._pauses or self.closed):
            self._deadline_in_ms -= TICK_MS
            if self._deadline_in_ms <= 0:
                self.close("" if self._is_established else "the handshake took too long")
                self.abort()
                return
        self._quiet_out_ms += TICK_MS
        self._quiet_in_ms = 0 if self._pauses else self._quiet_in_ms + TICK_MS
        if self.closed:
            return
        if 0 < self._silence_ms < self._quiet_in_ms:
            problem = f"no heartbeat for {self._silence_ms} ms"
            self.guard(functools.partial(self.endpoint.fell_silent, problem))
            if not self.closed:
                self.close(problem)
                self.abort()
        elif 0 < self._beat_ms <= self._quiet_out_ms and not self.unread:
            self.guard(self.endpoint.beat)

    def _postpones(self) -> bool:
        is_small = self.out.size() < _POSTPONE_BELOW_BYTES and not self.congested
        if not is_small or not self._busy_poll.may_postpone(self._written_at_ns):
            return False
        if not self._is_postponed:
            self._is_postponed = True
            self._busy_poll.postpone(self._write_postponed, self._written_at_ns)
        return True

    def _await_lease(self) -> None:
        if not self._turn.speaks_until_ms:
            self._transport.abort()
        elif not self._is_postponed:
            self._is_postponed = True
            self._turn.call_later(_AWAIT_LEASE_MS, self._write_postponed)

    def _write_postponed(self) -> None:
        self._is_postponed = False
        self._written_at_ns = 0
        self.wrote()

    def _send(self, chunks: list[bytes | memoryview], size: int) -> None:
        self._written_at_ns = 0 if self._has_spoken else monotonic_ns()
        self._has_spoken = False
        self._quiet_out_ms = 0
        self.sent_bytes += size
        for tap in self.taps:
            tap.sent(b"".join(chunks))
        self._written_while_unread = self._written_while_unread + size if self.unread else 0
        if len(chunks) == 1:
            self._transport.write(chunks[0])
        else:
            self._transport.writelines(chunks)
        if self._written_while_unread > _MAX_UNREAD_BYTES and not self._overrun:
            # Deliveries have stopped already, so these are replies to a peer that only asks.
            self._overrun = True
            self.pause()

    def _hang_up(self) -> None:
        self._has_hung_up = True
        transport = self._transport
        if not transport.can_write_eof():
            transport.close()
            return
        # Closing with input unread would reset the connection, and lose the last words with it.
        transport.resume_reading()
        transport.write_eof()

    def _drained(self) -> None:
        if self.closed or self.unread:
            return
        self.congested = False
        if self._overrun:
            self._overrun = False
            self.resume()
        self.guard(self.endpoint.drained)

    def _read_on(self) -> None:
        if self._pauses or self.closed:
            return
        self._listen_again()
        self.guard(self.endpoint.resume)

    def _fail_now(self, error: ParleyError) -> None:
        if not self.closed:
            try:
                self.endpoint.fail(error)
            except Exception:
                log.exception("%s: its stack failed", self._label())
                self.close(str(error))

    def _crashed(self, error: Exception) -> None:
        self.endpoint.suspended = True
        if isinstance(error, ParleyError):
            self.fail(error)
        else:
            log.error("%s: its stack failed", self._label(), exc_info=error)
            self.fail(InternalError(f"the router failed on this connection: {error!r}"))

    def _log(self, problem: str) -> None:
        if problem and not self._is_logged:
            self._is_logged = True
            if self._is_established:
                log.warning("%s: closed: %r", self._label(), problem)
            else:
                log.warning("%s: refused: %r", self._label(), problem)

    def _label(self) -> str:
        user = f", user {self.user!r}" if self.user else ""
        return f"{self.peer} ({self.stack or 'no stack'}{user})"


class _Output(Task):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def run(self) -> None:
        # What the stack writes while it is flushed goes out in this same write.
        self.scheduled = True
        try:
            self._connection.flush()
        finally:
            self.scheduled = False
