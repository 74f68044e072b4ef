# parleymq: compiled
"""Drives a link from blocking threads.

A thread that waits reads the socket itself, which saves a hand-over for each round trip. A keeper
thread sends heartbeats, and whatever was left unsent, while the application is busy elsewhere.
"""

from __future__ import annotations

import select
import socket
import ssl
import threading
import time
from collections import deque
from typing import Any, Final, TypeVar

from .link import TICK_SECONDS, Link, Steps, Wait

T = TypeVar("T")

_READ_BYTES: Final = 256 * 1024
_GATHER_SECONDS: Final = 0.002
_WOULD_BLOCK: Final = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class SocketDriver:
    """Every use of the link, and of the socket but for `poll`, is under `lock`."""

    def __init__(self, link: Link, connected: socket.socket) -> None:
        self.lock = threading.Lock()
        self.link = link
        self._socket: Any = connected
        self._changed = threading.Condition(self.lock)
        self._unsent: deque[Any] = deque()
        self._polling = False
        self._followers = 0
        self._poll = select.poll()
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._stirred = threading.Event()
        self._keeper_is_awake = False
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        link.on_dirty = self._stir
        threading.Thread(target=self._keep, name="parleymq-keeper", daemon=True).start()

    def run(self, steps: Steps[T]) -> T:
        with self.lock:
            while True:
                try:
                    wait = next(steps)
                except StopIteration as stop:
                    self.send()
                    result: T = stop.value
                    return result
                self.wait(wait)

    def wait(self, wait: Wait) -> None:
        timeout = wait.timeout
        deadline = 0.0 if timeout is None else time.monotonic() + timeout
        looked = False
        while not wait.ready():
            self.send()
            error = self.link.error()
            if error is not None:
                raise error
            left = TICK_SECONDS if timeout is None else deadline - time.monotonic()
            if left <= 0 and looked:
                return
            looked = True
            left = min(max(left, 0.0), TICK_SECONDS)
            if self._polling:
                self._follow(min(left, _GATHER_SECONDS) if self._unsent else left)
            else:
                self._lead(left)

    def send(self) -> None:
        """Send as much as the socket takes without waiting."""
        unsent = self._unsent
        if self.link.dirty:
            unsent.extend(self.link.take_output())
        while unsent and self.link.error() is None:
            try:
                sent = self._socket.send(unsent[0])
            except _WOULD_BLOCK:
                return
            except OSError as error:
                # The router may have said why before it hung up.
                self._receive()
                self._broke(error)
                return
            chunk = unsent.popleft()
            if sent < len(chunk):
                unsent.appendleft(memoryview(chunk)[sent:])

    def close(self) -> None:
        with self.lock:
            self.link.close()
            try:
                self._socket.shutdown(socket.SHUT_RDWR)
            except OSError:
                pass
            while self._polling:
                self._follow(TICK_SECONDS)
            self._socket.close()
        self._stirred.set()

    def _lead(self, seconds: float) -> None:
        self._poll.register(self._socket, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        self._polling = True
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
        # A TLS socket gives one record a call, and `poll` does not see what it has decrypted.
        encrypted = isinstance(self._socket, ssl.SSLSocket)
        while self.link.error() is None:
            try:
                size: int = self._socket.recv_into(self._buffer)
            except _WOULD_BLOCK:
                return
            except OSError as error:
                self._broke(error)
                return
            self.link.received(bytes(self._buffer[:size]))
            if not encrypted:
                return

    def _broke(self, error: OSError) -> None:
        self.link.broke(f"the connection to {self.link.peer} failed: {error.strerror or error}")

    def _stir(self) -> None:
        if not self._keeper_is_awake:
            self._keeper_is_awake = True
            self._stirred.set()

    def _keep(self) -> None:
        next_tick = time.monotonic() + TICK_SECONDS
        while self.link.error() is None:
            if self._stirred.wait(TICK_SECONDS):
                time.sleep(_GATHER_SECONDS)
            with self.lock:
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + TICK_SECONDS
                    if not self._polling:
                        self._receive()
                    self.link.tick()
                self.send()
                if not self._unsent:
                    self._keeper_is_awake = False
                    self._stirred.clear()
