# parleymq: compiled
"""Drives a link from blocking threads.

A thread that waits reads the socket itself, which saves a hand-over for each round trip. A keeper
thread dials, and sends heartbeats and whatever was left unsent while the application is busy.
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

from .line import TICK_SECONDS, Line
from .link import Link
from .steps import Run, Steps, Wait

T = TypeVar("T")

_READ_BYTES: Final = 256 * 1024
_LARGE_READ_BYTES: Final = 32 * 1024
_CHUNKS_AT_ONCE: Final = 64
_GATHER_SECONDS: Final = 0.002
_OWN_LOCK_SECONDS: Final = 1.0
_WOULD_BLOCK: Final = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class SocketDriver:
    """Every use of the link, and of the socket but for `poll`, is under `lock`."""

    def __init__(self, link: Link) -> None:
        self.lock: Any = threading.Lock()
        self.link = link
        self._conversation = link.conversation
        self._socket: Any = None
        self._changed = threading.Condition(self.lock)
        self._unsent: deque[Any] = deque()
        self._polling = False
        self._poller = 0
        self._followers = 0
        self._poll = select.poll()
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._last_read_bytes = 0
        self._stirred = threading.Event()
        self._closed = threading.Event()
        self._keeper_is_awake = False
        threading.Thread(target=self._keep, name="parleymq-keeper", daemon=True).start()

    def run(self, steps: Steps[T], at_once: bool = True) -> T:
        """Unless `at_once`, what it leaves unsent goes a moment later, with whatever follows."""
        run = Run(steps)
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
            if self.link.line.broken and wait.ready():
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
        line, unsent = self.link.line, self._unsent
        if line.dirty and self._is_usable():
            unsent.extend(line.take_output())
        while unsent and not line.broken:
            try:
                if len(unsent) == 1 or self.link.tls is not None:
                    sent: int = self._socket.send(unsent[0])
                else:
                    sent = self._socket.sendmsg(list(itertools.islice(unsent, _CHUNKS_AT_ONCE)))
            except _WOULD_BLOCK:
                return
            except OSError as error:
                # The router may have said why before it hung up.
                self._receive()
                line.broke(error)
                return
            while unsent and sent >= len(unsent[0]):
                sent -= len(unsent.popleft())
            if sent:
                unsent[0] = memoryview(unsent[0])[sent:]

    def close(self) -> None:
        with self.lock:
            self.link.close()
            self._hang_up()
        self._closed.set()

    def puts_off(self, close: Callable[[], None]) -> bool:
        """A signal handler that broke into a call cannot wait for it, so a thread closes."""
        if threading.current_thread() is not threading.main_thread():
            return False
        is_polling = self._polling and self._poller == threading.get_ident()
        if not is_polling and self.lock.acquire(timeout=_OWN_LOCK_SECONDS):
            self.lock.release()
            return False
        threading.Thread(target=close, name="parleymq-closer").start()
        return True

    def disown(self) -> None:
        """In a forked child, which has none of the parent's threads and must not use its socket."""
        self.lock = threading.Lock()
        self._changed = threading.Condition(self.lock)
        self._closed = threading.Event()
        self._polling, self._followers = False, 0
        self._unsent.clear()
        self.link.disown()
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _is_usable(self) -> bool:
        return self._socket is not None and not self.link.line.broken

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
        line = self.link.line
        # A TLS socket gives one record a call, and `poll` does not see what it has decrypted.
        encrypted = self.link.tls is not None
        while not line.broken:
            try:
                data = self._read()
            except _WOULD_BLOCK:
                return
            except OSError as error:
                line.broke(error)
                return
            try:
                line.received(data)
            except BaseException:
                # Ctrl-C, say. The rest of that read is lost, so nothing after it can be parsed.
                line.close("a read was interrupted")
                raise
            if not encrypted:
                return

    def _read(self) -> bytes:
        """A small read is cheaper to copy than to allocate for, and a large one the other way."""
        if self._last_read_bytes < _LARGE_READ_BYTES:
            data = bytes(self._buffer[: self._socket.recv_into(self._buffer)])
        else:
            data = self._socket.recv(_READ_BYTES)
        self._last_read_bytes = len(data)
        return data

    def _stir(self) -> None:
        if not self._keeper_is_awake:
            self._keeper_is_awake = True
            self._stirred.set()

    def _keep(self) -> None:
        link = self.link
        while link.is_alive() and not self._closed.wait(link.pause):
            line = link.line
            try:
                self._dial(line)
                self._tend(line)
            except Exception as error:
                with self.lock:
                    line.broke(error)
            with self.lock:
                self._hang_up()
                if link.is_alive():
                    link.renew()

    def _dial(self, line: Line) -> None:
        tls, timeout = self.link.tls, self.link.timeout()
        connected = socket.create_connection(line.address, timeout)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if tls is not None:
            connected = tls.wrap_socket(connected, server_hostname=line.address[0])
        connected.setblocking(False)
        with self.lock:
            self._socket = connected
            self._poll.register(connected)
            line.stir = self._stir
            self.wait(Wait(line.is_settled, timeout))
            if not line.is_settled():
                raise TimeoutError(f"no answer within {timeout:g} s")
            self.send()
            self._changed.notify_all()

    def _tend(self, line: Line) -> None:
        next_tick = time.monotonic() + TICK_SECONDS
        while not line.broken:
            if self._stirred.wait(TICK_SECONDS):
                time.sleep(_GATHER_SECONDS)
            with self.lock:
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + TICK_SECONDS
                    if not self._polling:
                        self._receive()
                    line.tick()
                self.send()
                if not self._unsent:
                    self._keeper_is_awake = False
                    self._stirred.clear()

    def _hang_up(self) -> None:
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
