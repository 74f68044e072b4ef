# parleymq: compiled
"""Does a client connection's I/O and waiting for blocking threads.

A thread that waits reads the socket itself, which saves a hand-over for each round trip. Other
waiting threads follow that leader. A background thread dials, and sends heartbeats and whatever
was left unsent while the application is busy.
"""

from __future__ import annotations

import itertools
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Final, TypeVar

from .failover import Failover
from .steps import RunningOperation, Steps, Wait
from .wire import TICK_SECONDS, RouterWire

T = TypeVar("T")

_READ_BYTES: Final = 256 * 1024
_LARGE_READ_BYTES: Final = 32 * 1024
_CHUNKS_AT_ONCE: Final = 64
_GATHER_SECONDS: Final = 0.002
_OWN_LOCK_SECONDS: Final = 1.0
_WOULD_BLOCK: Final = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class SocketDriver:
    """`lock` guards every use of the connection's state and of the socket, except `poll`."""

    def __init__(self, failover: Failover) -> None:
        self.lock: Any = threading.Lock()
        self.failover = failover
        self._conversation = failover.conversation
        self._socket: Any = None
        self._changed = threading.Condition(self.lock)
        self._unsent: deque[Any] = deque()
        self._polling = False
        self._poller = 0
        self._followers = 0
        self._poll = select.poll()
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._last_read_bytes = 0
        self._background_wakeup = threading.Event()
        self._closed = threading.Event()
        self._background_is_awake = False
        threading.Thread(target=self._stay_connected, name="parleymq-keeper", daemon=True).start()

    def run(self, steps: Steps[T], at_once: bool = True) -> T:
        """Run an operation to its end.

        Unless `at_once`, its last output is sent a moment later, together with whatever follows.
        """
        run = RunningOperation(steps)
        with self.lock:
            while (wait := run.next_wait()) is not None:
                try:
                    self.wait(wait)
                except BaseException:
                    steps.close()
                    raise
            if at_once:
                self.send()
            return run.result

    def wait(self, wait: Wait) -> None:
        timeout = wait.timeout
        deadline = 0.0 if timeout is None else time.monotonic() + timeout
        looked = False
        while not wait.ready():
            self.send()
            if self.failover.wire.broken and wait.ready():
                return
            self._conversation.check_open()
            left = TICK_SECONDS if timeout is None else deadline - time.monotonic()
            if left <= 0 and looked:
                return
            looked = True
            left = min(max(left, 0.0), TICK_SECONDS)
            if self._polling or not self._is_usable():
                self._follow(min(left, _GATHER_SECONDS) if self._unsent else left)
            else:
                self._lead(left)

    def send(self) -> None:
        """Send as much as the socket takes without waiting."""
        wire, unsent = self.failover.wire, self._unsent
        if wire.dirty and self._is_usable():
            unsent.extend(wire.take_output())
        while unsent and not wire.broken:
            try:
                if len(unsent) == 1 or self.failover.tls is not None:
                    sent: int = self._socket.send(unsent[0])
                else:
                    sent = self._socket.sendmsg(list(itertools.islice(unsent, _CHUNKS_AT_ONCE)))
            except _WOULD_BLOCK:
                return
            except OSError as error:
                # The router may have said why before it hung up.
                self._receive()
                wire.broke(error)
                return
            while unsent and sent >= len(unsent[0]):
                sent -= len(unsent.popleft())
            if sent:
                unsent[0] = memoryview(unsent[0])[sent:]

    def wake(self) -> None:
        """Have the threads that follow look again at what they wait for."""
        self._changed.notify_all()

    def close(self) -> None:
        with self.lock:
            self.failover.close()
            self._close_socket()
        self._closed.set()

    def defer_close(self, close: Callable[[], None]) -> bool:
        """Run `close` on a new thread, and return True, if this is a signal handler.

        A handler that has interrupted a call of the client cannot wait for that call to end.
        """
        if threading.current_thread() is not threading.main_thread():
            return False
        is_polling = self._polling and self._poller == threading.get_ident()
        if not is_polling and self.lock.acquire(timeout=_OWN_LOCK_SECONDS):
            self.lock.release()
            return False
        threading.Thread(target=close, name="parleymq-closer").start()
        return True

    def disown(self) -> None:
        """Drop the socket in a forked child, which has none of the parent's threads."""
        self.lock = threading.Lock()
        self._changed = threading.Condition(self.lock)
        self._closed = threading.Event()
        self._polling, self._followers = False, 0
        self._unsent.clear()
        self.failover.disown()
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _is_usable(self) -> bool:
        return self._socket is not None and not self.failover.wire.broken

    def _lead(self, seconds: float) -> None:
        self._poll.register(self._socket, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        self._polling = True
        self._poller = threading.get_ident()
        self.lock.release()
        try:
            events = self._poll.poll(seconds * 1000)
        finally:
            self.lock.acquire()
            self._polling = False
            if self._followers:
                self._changed.notify_all()
        if events:
            self._receive()

    def _follow(self, seconds: float) -> None:
        self._followers += 1
        try:
            self._changed.wait(seconds)
        finally:
            self._followers -= 1

    def _receive(self) -> None:
        wire = self.failover.wire
        # A TLS socket gives one record a call, and `poll` does not see what it has decrypted.
        encrypted = self.failover.tls is not None
        while not wire.broken:
            try:
                data = self._read()
            except _WOULD_BLOCK:
                return
            except OSError as error:
                wire.broke(error)
                return
            try:
                wire.received(data)
            except BaseException:
                # Ctrl-C, say. The rest of that read is lost, so nothing after it can be parsed.
                wire.close("a read was interrupted")
                raise
            if not encrypted:
                return

    def _read(self) -> bytes:
        """Read once. Small reads are copied from a reused buffer; large ones allocate instead."""
        if self._last_read_bytes < _LARGE_READ_BYTES:
            data = bytes(self._buffer[: self._socket.recv_into(self._buffer)])
        else:
            data = self._socket.recv(_READ_BYTES)
        self._last_read_bytes = len(data)
        return data

    def _wake_background(self) -> None:
        if not self._background_is_awake:
            self._background_is_awake = True
            self._background_wakeup.set()

    def _stay_connected(self) -> None:
        failover = self.failover
        while failover.is_alive() and not self._closed.wait(failover.pause):
            wire = failover.wire
            try:
                self._dial(wire)
                self._tick_until_broken(wire)
            except Exception as error:
                with self.lock:
                    wire.broke(error)
            with self.lock:
                self._close_socket()
                if failover.is_alive():
                    failover.renew()

    def _dial(self, wire: RouterWire) -> None:
        wire.use_token(self.failover.options.url.fresh_token())
        tls, timeout = self.failover.tls, self.failover.timeout()
        connected = socket.create_connection(wire.address, timeout)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if tls is not None:
            connected = tls.wrap_socket(connected, server_hostname=wire.address[0])
        connected.setblocking(False)
        with self.lock:
            self._socket = connected
            self._poll.register(connected)
            wire.on_change = self._wake_background
            self.wait(Wait(wire.is_login_over, timeout))
            if not wire.is_login_over():
                raise TimeoutError(f"no answer within {timeout:g} s")
            self.send()
            self._changed.notify_all()

    def _tick_until_broken(self, wire: RouterWire) -> None:
        next_tick = time.monotonic() + TICK_SECONDS
        while not wire.broken:
            if self._background_wakeup.wait(TICK_SECONDS):
                time.sleep(_GATHER_SECONDS)
            with self.lock:
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + TICK_SECONDS
                    if not self._polling:
                        self._receive()
                    wire.tick()
                self.send()
                if not self._unsent:
                    self._background_is_awake = False
                    self._background_wakeup.clear()

    def _close_socket(self) -> None:
        connected, self._socket = self._socket, None
        self._unsent.clear()
        if connected is not None:
            try:
                connected.shutdown(socket.SHUT_RDWR)
            except OSError:
                # The peer has reset it already.
                pass
            while self._polling:
                self._follow(TICK_SECONDS)
            self._poll.unregister(connected)
            connected.close()
        self._changed.notify_all()
