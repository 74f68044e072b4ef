"""Carries conversations between a tool's entry router and the routers that it manages from there.

The bytes are those of a direct connection, hello included, so the entry router neither reads them
nor needs the version that they are in. Each datagram is one of the letters below, a token that
names the conversation, and a piece of it. That layout never changes.
"""

import functools
import secrets
from collections.abc import Callable
from typing import Final

from parleymq.stacks.mgmt.engine.features import FAMILY
from parleymq.stacks.mgmt.engine.sealed import MAX_VALUE_BYTES
from parleymq.stacks.mgmt.engine.server import ServerEnd
from parleymq.stacks.model.errors import ConnectionLost, LimitExceeded, NotFound, ParleyError
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqpr.engine.datagrams import Datagram
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.greeting import Acceptor, Greeter
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.net.transport import Transport
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet

OPEN, ASK, LEAVE, ANSWER, CLOSE = (letter.encode() for letter in "OQLAC")

TOKEN_BYTES: Final = 16
_PIECE_BYTES: Final = 256 * 1024
_ANSWER_TTL_MS: Final = 60_000
_MAX_LINES: Final = 1024
_MAX_CARRIED_PER_ORIGIN: Final = 256


class Relay:
    """Sends and receives the datagrams, and serves the conversations that reach this router."""

    def __init__(self, kernel: Kernel, accept: Acceptor) -> None:
        self.listeners: dict[tuple[str, bytes], Callable[[bytes, bytes], None]] = {}
        """The functions that wait for answers, by router and token."""
        self._kernel = kernel
        self._net = kernel.get(NetSwiftlet)
        self._routing = kernel.get(RoutingSwiftlet)
        self._routing.datagrams.serve(FAMILY, self._received)
        self.send_datagram = self._routing.datagrams.send
        self._carried: dict[str, dict[bytes, Connection]] = {}
        # No other family may be reached this way.
        self._offers = self._net.offers.only(FAMILY, accept)

    def listen(self, key: tuple[str, bytes], listener: Callable[[bytes, bytes], None]) -> None:
        """Give the listener the answers that come from one router with one token."""
        self.listeners[key] = listener

    def stop_listening(self, key: tuple[str, bytes]) -> None:
        del self.listeners[key]

    def routers(self) -> list[str]:
        return [router.name for router in self._routing.routers() if router.reachable]

    def carries(self, wire: Wire) -> bool:
        return any(wire in connections.values() for connections in self._carried.values())

    def send(
        self, router: str, letter: bytes, token: bytes, data: bytes, ttl_ms: int, loopback: bool
    ) -> None:
        for start in range(0, len(data) or 1, _PIECE_BYTES):
            payload = letter + token + data[start : start + _PIECE_BYTES]
            self.send_datagram(router, FAMILY, payload, ttl_ms, loopback)
            letter = ASK if letter == OPEN else letter

    def answer(self, origin: str, letter: bytes, token: bytes, data: bytes) -> bool:
        """Send to a router, and return whether there is a route to it."""
        try:
            self.send(origin, letter, token, data, _ANSWER_TTL_MS, False)
        except NotFound:
            return False
        return True

    def forget(self, origin: str, token: bytes) -> None:
        """Drop a conversation whose transport has closed, and tell its connection."""
        connection = self._carried[origin].pop(token)
        if not self._carried[origin]:
            del self._carried[origin]
        self._kernel.turn.clock.call_later(0, connection.disconnected)

    def _received(self, datagram: Datagram) -> None:
        origin, payload, loopback = datagram.origin, datagram.payload, datagram.loopback
        letter, token = payload[:1], payload[1 : 1 + TOKEN_BYTES]
        data = payload[1 + TOKEN_BYTES :]
        if letter not in (ANSWER, CLOSE):
            # A connection runs each read as a turn of its own.
            ask = functools.partial(self._asked, origin, letter, token, data, loopback)
            self._kernel.turn.clock.call_later(0, ask)
        elif (origin, token) in self.listeners:
            self.listeners[origin, token](letter, data)

    def _asked(self, origin: str, letter: bytes, token: bytes, data: bytes, loopback: bool) -> None:
        carried = self._carried.get(origin, {})
        connection = carried.get(token)
        if connection is None and letter == OPEN and len(carried) < _MAX_CARRIED_PER_ORIGIN:
            connection = self._open(origin, token, loopback)
        if connection is None:
            if letter != LEAVE:
                self.answer(origin, CLOSE, token, b"")
        elif letter == LEAVE or (connection.loopback and not loopback):
            connection.close()
        else:
            connection.received(data)

    def _open(self, origin: str, token: bytes, loopback: bool) -> Connection:
        connection = self._net.new_connection(f"{token[:4].hex()}@{origin}", loopback)
        connection.attach(Greeter(connection, self._offers))
        self._carried.setdefault(origin, {})[token] = connection
        connection.opened(_RelayTransport(self, origin, token))
        return connection


class _RelayTransport(Transport):
    """Carries a connection in datagrams, to and from the router that the tool is connected to."""

    def __init__(self, relay: Relay, origin: str, token: bytes) -> None:
        super().__init__()
        self._relay = relay
        self._origin = origin
        self._token = token
        self._closed = False

    def write(self, chunks: list[bytes | memoryview]) -> None:
        if not self._relay.answer(self._origin, ANSWER, self._token, b"".join(chunks)):
            self.close()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._relay.answer(self._origin, CLOSE, self._token, b"")
            self._relay.forget(self._origin, self._token)

    def abort(self) -> None:
        self.close()

    def is_closing(self) -> bool:
        return self._closed


class RelayedLines:
    """Holds one tool's conversations with other routers. The protocol calls each a line."""

    def __init__(self, relay: Relay, end: ServerEnd) -> None:
        self._relay = relay
        self._end = end
        self._lines: dict[int, tuple[str, bytes]] = {}
        self._unopened: set[int] = set()
        self._unread_bytes = 0

    def call(self, line: int, router: str) -> None:
        if line in self._lines or len(self._lines) >= _MAX_LINES:
            raise LimitExceeded(f"a tool is limited to {_MAX_LINES} distinct lines")
        self._lines[line] = key = (router, secrets.token_bytes(TOKEN_BYTES))
        self._unopened.add(line)
        self._relay.listen(key, functools.partial(self._answered, line))

    def relay(self, line: int, data: bytes, ttl_ms: int) -> None:
        if line in self._lines:
            router, token = self._lines[line]
            letter = OPEN if line in self._unopened else ASK
            self._unopened.discard(line)
            try:
                self._relay.send(router, letter, token, data, ttl_ms, self._end.wire.loopback)
            except ParleyError as error:
                self._break(line, error)

    def hang_up(self, line: int, error: ParleyError | None = None) -> None:
        if key := self._lines.pop(line, None):
            self._unopened.discard(line)
            self._relay.stop_listening(key)
            self._relay.answer(key[0], LEAVE, key[1], b"")

    def close(self) -> None:
        for line in list(self._lines):
            self.hang_up(line)

    def _answered(self, line: int, letter: bytes, data: bytes) -> None:
        self._unread_bytes = self._unread_bytes + len(data) if self._end.wire.congested else 0
        if letter == CLOSE:
            router = self._lines[line][0]
            self._break(line, ConnectionLost(f"router {router} ended the conversation"))
        elif self._unread_bytes > 2 * MAX_VALUE_BYTES:
            self._break(line, LimitExceeded("the tool does not read what it has asked for"))
        else:
            self._end.relay(line, data)

    def _break(self, line: int, error: ParleyError) -> None:
        self.hang_up(line)
        self._end.hang_up(line, error)
