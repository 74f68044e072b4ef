"""The admin API's connections: a socket to the entry router, and those relayed over it."""

import select
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any, Final

import attrs

from parleymq.negotiation import NegotiationError
from parleymq.negotiation.hello import OutgoingHello
from parleymq.stacks.kit.identity import AGENT
from parleymq.stacks.kit.plain import PlainCaller
from parleymq.stacks.kit.urls import Url, host_and_port
from parleymq.stacks.mgmt.engine.client import ClientEnd, Pending
from parleymq.stacks.mgmt.engine.features import FAMILY, NOT_RELAYED, ManagementStack
from parleymq.stacks.mgmt.engine.sealed import IDLE_MS
from parleymq.stacks.model.errors import AccessRefused, ConnectionLost
from parleymq.stacks.model.ports.wire import Wire

_READ_BYTES: Final = 256 * 1024
_REDIAL_SECONDS: Final = 0.5
_BEAT_SECONDS: Final = IDLE_MS / 10_000


class NoAnswer(ConnectionLost, TimeoutError):
    """A router did not answer in time."""


@attrs.frozen(kw_only=True)
class AdminOptions:
    """The credentials, stacks and timeout with which a connection is opened."""

    user: str
    password: str = attrs.field(repr=False)
    plain: PlainCaller | None = attrs.field(default=None, repr=False)
    """A login with a token or with the password itself, in place of SCRAM."""
    installed: list[ManagementStack]
    offered: list[ManagementStack]
    timeout: float


class AdminConnection(Wire):
    """A management connection to one router: the hello, then the stack that it selects.

    A subclass supplies the transport, in `transmit`, `listen` and `close`.
    """

    def __init__(self, peer: str, expected_router: str, options: AdminOptions) -> None:
        super().__init__(peer, False)
        self.options = options
        self._end: ClientEnd | None = None
        self._expected_router = expected_router
        self._failure: Exception | None = None
        self._active_at = self._sent_at = time.monotonic()
        self._hello = OutgoingHello(FAMILY, options.offered, AGENT)
        self.out.add(self._hello.encode())

    def logged_in(self) -> ClientEnd:
        """Wait until the login has ended."""
        self.wait(lambda: self._end is not None and bool(self._end.router))
        assert self._end is not None
        return self._end

    def error(self) -> Exception | None:
        """Return the error that ended the connection, if it has ended."""
        return (self._end.error if self._end is not None else None) or self._failure

    def wait(self, ready: Callable[[], bool], extra_seconds: float = 0) -> None:
        """Wait until ready, or until the router is silent for the timeout and `extra_seconds`."""
        while not ready():
            self.flush()
            if (error := self.error()) is not None:
                raise error
            left = self._active_at + extra_seconds + self.options.timeout - time.monotonic()
            heard = self.listen(min(max(left, 0), _BEAT_SECONDS))
            if left <= 0 and not heard:
                self.broke(
                    NoAnswer(f"{self.peer} did not answer within {self.options.timeout:g} s")
                )
                self.close()
            self.keep_alive()

    def ask(self, operation: str, vhost: str, path: str, arguments: Mapping[str, Any]) -> Pending:
        """Send a request. `answer` waits for it."""
        timeout_ms = int(self.options.timeout * 1000)
        pending = self.logged_in().request(operation, vhost, path, arguments, timeout_ms)
        self.flush()
        self.restart_timeout()
        return pending

    def answer(
        self, pending: Pending, meanwhile: Callable[[Pending], None] | None = None
    ) -> Pending:
        """`meanwhile` is called whenever the router is heard from, until the answer is there."""

        def is_done() -> bool:
            if meanwhile is not None:
                meanwhile(pending)
            return pending.done

        self.wait(is_done)
        if pending.error is not None:
            raise pending.error
        return pending

    def has_answered(self) -> bool:
        return self._hello.has_received()

    def is_open(self) -> bool:
        return self._end is not None and bool(self._end.router) and self.error() is None

    def restart_timeout(self) -> None:
        """Count the router's silence from now."""
        self._active_at = time.monotonic()

    def keep_alive(self) -> None:
        quiet = time.monotonic() - self._sent_at > _BEAT_SECONDS
        if quiet and self.is_open():
            self.logged_in().beat()

    def flush(self) -> None:
        if self.out.size() and self.error() is None:
            self._sent_at = time.monotonic()
            self.transmit(b"".join(self.out.take()))

    def transmit(self, data: bytes) -> None:
        raise NotImplementedError

    def listen(self, seconds: float) -> bool:
        """Read for up to `seconds`. Returns False if nothing came for this connection."""
        raise NotImplementedError

    def received(self, data: bytes) -> None:
        self._active_at = time.monotonic()
        if self._end is not None:
            self._end.feed(data)
        else:
            self._greet(data)
        self.flush()

    def broke(self, error: Exception) -> None:
        self._failure = self._failure or error

    def now_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def wrote(self) -> None:
        """Output waits for `flush`."""

    def _greet(self, data: bytes) -> None:
        options = self.options
        try:
            if (agreement := self._hello.receive(data)) is not None:
                stack = agreement.stack
                self._end = ClientEnd(
                    self,
                    stack,
                    options.user,
                    options.password,
                    self._expected_router,
                    options.plain,
                )
        except NegotiationError as error:
            self.broke(error)


class DirectConnection(AdminConnection):
    """A connection over a socket of its own, to the entry router."""

    def __init__(
        self, url: Url, host: str, port: int, expected_router: str, options: AdminOptions
    ) -> None:
        super().__init__(host_and_port((host, port)), expected_router, options)
        context = url.tls_context()
        connected = socket.create_connection((host, port), options.timeout)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket = (
            connected if context is None else context.wrap_socket(connected, server_hostname=host)
        )
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def transmit(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            self._lost(error)

    def listen(self, seconds: float) -> bool:
        if self.error() is not None or not self._poll.poll(seconds * 1000):
            return False
        self._socket.setblocking(False)
        try:
            data = self._socket.recv(_READ_BYTES)
        except (BlockingIOError, ssl.SSLWantReadError):
            return False
        except OSError as error:
            self._lost(error)
            return False
        finally:
            self._socket.settimeout(self.options.timeout)
        if data:
            self.received(data)
        else:
            self.broke(ConnectionLost(f"{self.peer} closed the connection"))
        return True

    def close(self, problem: str = "") -> None:
        if self.is_open():
            self.logged_in().send_sealed("close")
            self.flush()
        self.broke(ConnectionLost("the connection is closed"))
        self._socket.close()

    def _lost(self, error: OSError) -> None:
        self.broke(ConnectionLost(f"the connection to {self.peer} failed: {error}"))


class RelayedConnection(AdminConnection):
    """A connection to another router, whose bytes the entry router relays."""

    def __init__(self, entry: DirectConnection, router: str, options: AdminOptions) -> None:
        super().__init__(f"router {router}", router, options)
        self._entry = entry
        self._entry_end = entry.logged_in()
        self._line = self._entry_end.call(router, self)
        self._redial_seconds = _REDIAL_SECONDS
        if options.plain is not None:
            self.broke(AccessRefused(f"{NOT_RELAYED}: connect to {router} itself, or log in to it"))
        self.flush()

    def error(self) -> Exception | None:
        return super().error() or self._entry.error()

    def transmit(self, data: bytes) -> None:
        self._entry_end.relay(self._line, data, int(self.options.timeout * 1000))
        self._entry.flush()

    def listen(self, seconds: float) -> bool:
        before = self._active_at
        self._entry.listen(seconds if self._hello.has_received() else min(seconds, _REDIAL_SECONDS))
        self._entry.keep_alive()
        is_overdue = time.monotonic() - self._sent_at > self._redial_seconds
        if is_overdue and not self._hello.has_received():
            # Just after a link has come up, the router may not yet have had a route back.
            self._redial_seconds *= 2
            self._entry_end.hang_up(self._line)
            self._line = self._entry_end.call(self._expected_router, self)
            self.out.add(self._hello.encode())
        return self._active_at != before

    def close(self, problem: str = "") -> None:
        self.broke(ConnectionLost("the conversation is closed"))
        self._entry_end.hang_up(self._line)
        self._entry.flush()
