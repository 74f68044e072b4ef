"""The Net Swiftlet listens, dials, and runs the timeouts of every connection."""

import asyncio
import contextlib
import resource
import socket
import ssl
from collections.abc import Callable, Sequence
from typing import Any, Final, cast

import attrs

from parleymq.negotiation import Stack, hookimpl
from parleymq.stacks.kit.identity import AGENT
from parleymq.stacks.kit.urls import host_and_port
from parleymq.stacks.model.errors import ConnectionForced
from parleymq.swiftlets.kernel.container import cpu_limit_cores
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, Swiftlet
from parleymq.swiftlets.kernel.reloader import Watched
from parleymq.swiftlets.kernel.settings import setting

from .budgets import ConnectionBudgets
from .busy_poll import BusyPoll
from .connection import TICK_MS, Connection
from .greeting import Acceptor, Caller, Greeter, Offers
from .handshake_limiter import HandshakeLimiter
from .listener import Listener, bind, is_loopback
from .proxy_protocol import TrustedProxies
from .tcp import protocol_for
from .tls import ExpiryWarnings, Tls, watch_server
from .websocket import WebSocketTransport

_FILES_KEPT_FREE: Final = 64
_CLOSE_WAIT_SECONDS: Final = 0.2
_CORES_TO_POLL: Final = 2


@attrs.frozen(kw_only=True)
class NetSettings:
    bind: str = setting("127.0.0.1", "The address to listen on; 0.0.0.0 is all.", flag="bind")
    port: int = setting(
        5672, "The port of every stack. 0 picks a free one.", flag="port", most=65535
    )
    extra_ports: tuple[int, ...] = setting(
        (), "A further port that serves every stack.", flag="extra-port", most=65535
    )
    max_connections: int = setting(
        100_000, "The most connections at once; fewer where open files are limited.", least=1
    )
    handshake_ms: int = setting(10_000, "How long a hello and login may take.", least=TICK_MS)
    heartbeat_ms: int = setting(
        60_000, "The heartbeat that the router proposes. Twice this in silence ends a connection."
    )
    max_message_bytes: int = setting(64 * 2**20, "The largest message.", least=1, most=2**29)
    spin_us: int = setting(
        200,
        "While reads come closer together than this, poll if that speeds clients up. 0 is never.",
        most=10_000,
    )
    tls_certificate: str = setting("", "A PEM file with the certificate chain. It turns TLS on.")
    tls_key: str = setting("", "A PEM file with the private key, if that file lacks it.")
    tls_client_ca: str = setting("", "A PEM file of authorities whose client certificates count.")
    allow_plain: bool = setting(False, "With TLS on, also accept plain connections from elsewhere.")
    trusted_proxies: tuple[str, ...] = setting(
        (),
        "The address or network of a load balancer that names its clients by the PROXY protocol.",
        flag="trusted-proxy",
    )


class NetSwiftlet(Swiftlet[NetSettings]):
    name = "net"
    settings_class = NetSettings

    def __init__(self, kernel: Kernel, settings: NetSettings) -> None:
        super().__init__(kernel, settings)
        self.offers = Offers(kernel.registry, AGENT)
        self.connections: dict[Connection, None] = {}
        # Polling takes a whole core. With less than another to spare, the quota would stall it all.
        cores = cpu_limit_cores()
        has_spare_core = cores is None or cores >= _CORES_TO_POLL
        self._busy_poll = BusyPoll(kernel.turn, settings.spin_us if has_spare_core else 0)
        self._handshake_limiter = HandshakeLimiter(kernel.turn.clock)
        self.budgets = ConnectionBudgets(
            kernel.turn, kernel.budgets.memory, settings.max_message_bytes
        )
        self._splitters = {
            stack.name: stack.split_text
            for stack in kernel.registry.all_stacks()
            if stack.split_text is not None
        }
        self._on_stopped: list[Callable[[], None]] = []
        self._on_connection: list[Callable[[Connection], None]] = []
        try:
            self.proxies = TrustedProxies(settings.trusted_proxies)
        except ValueError as error:
            raise StartError(f"net.trusted_proxies cannot be used: {error}") from error
        self.tls = self._watch_tls()
        kernel.reloader.after_poll.append(ExpiryWarnings(kernel.reloader).check)

    def when_stopped(self, callback: Callable[[], None]) -> None:
        """Call back when the Swiftlet stops, once every connection has ended."""
        self._on_stopped.append(callback)

    def add_connection_listener(self, listener: Callable[[Connection], None]) -> None:
        """The listener is told of each new connection, before it reads or writes anything."""
        self._on_connection.append(listener)

    def serve(self, family: str, acceptor: Acceptor) -> None:
        """Serve this family on every port. Call it from a Swiftlet that starts before this one."""
        self.offers.acceptors[family] = acceptor

    def bind(self) -> list[socket.socket]:
        """Return a listening socket for each port, the main one first. The caller closes them."""
        kernel, host = self.kernel, self.settings.bind
        with contextlib.ExitStack() as on_failure:
            sockets = [on_failure.enter_context(bind(kernel, host, self.settings.port, "--port"))]
            for index, port in enumerate(self.settings.extra_ports):
                listening = bind(kernel, host, port, "--extra-port", index)
                sockets.append(on_failure.enter_context(listening))
            on_failure.pop_all()
        self.bound: list[tuple[str, int]] = [each.getsockname()[:2] for each in sockets]
        """The host and port of each socket."""
        self.address = self.bound[0]
        return sockets

    async def start(self) -> None:
        settings = self.settings
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # The HTTP port may take a sixteenth, and the store needs some.
        self._max_connections = min(
            settings.max_connections, files - files // 16 - _FILES_KEPT_FREE
        )
        self._listener = Listener(
            self.bind(),
            self._accept,
            self.refusal,
            self.tls,
            self.proxies,
            settings.allow_plain,
            settings.handshake_ms / 1000,
        )
        self._ticker = self.kernel.turn.every(TICK_MS, self._tick)

    async def stop(self) -> None:
        await self._listener.close()
        self._ticker.cancel()
        for connection in list(self.connections):
            connection.fail(ConnectionForced(self.kernel.failure or "the router is stopping"))
        for _ in range(int(_CLOSE_WAIT_SECONDS * 100)):
            if self.connections:
                await asyncio.sleep(0.01)
        for connection in list(self.connections):
            connection.abort()
        await asyncio.sleep(0)
        for stopped in self._on_stopped:
            stopped()

    def addresses(self) -> list[str]:
        return self._urls(self.address)

    def extra_addresses(self) -> list[str]:
        return [url for address in self.bound[1:] for url in self._urls(address)]

    async def dial(
        self,
        host: str,
        port: int,
        tls: ssl.SSLContext | None,
        start: Callable[[Connection], None],
        server_name: str | None = None,
    ) -> Connection:
        """Open a connection. `start` sets its `endpoint` before anything is read."""
        connection = self._socket_connection(
            host_and_port((host, port)), False, start, dialled=True
        )
        protocol = protocol_for(connection)
        async with asyncio.timeout(self.settings.handshake_ms / 1000):
            loop = asyncio.get_running_loop()
            transport, _ = await loop.create_connection(
                lambda: protocol, host, port, ssl=tls, server_hostname=server_name if tls else None
            )
        connection.loopback = is_loopback(transport.get_extra_info("peername")[0])
        return connection

    async def dial_native(
        self,
        host: str,
        port: int,
        tls: ssl.SSLContext | None,
        offered: Sequence[Stack],
        make: Acceptor,
    ) -> Connection:
        """Dial, say hello, and return once `make` has made the chosen stack's end."""
        answered: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

        def done(error: Exception | None) -> None:
            if not answered.done():
                answered.set_result(error)

        def start(connection: Connection) -> None:
            connection.endpoint = Caller(connection, self.offers, offered, make, done)

        connection = await self.dial(host, port, tls, start)
        if (error := await answered) is not None:
            raise error
        return connection

    def accept_websocket(self, stream: asyncio.Transport, peer: str, loopback: bool) -> None:
        """Serve every stack on a socket whose WebSocket handshake is done."""
        transport = WebSocketTransport(self._accept(peer, loopback), self._splitters)
        stream.set_protocol(cast(asyncio.Protocol, transport))
        stream.resume_reading()
        transport.connection_made(stream)

    def new_connection(self, peer: str, loopback: bool) -> Connection:
        """Make a connection, which the caller must open at once with a transport of its own."""
        connection = self._make_connection(peer, loopback)
        self._announce(connection)
        return connection

    def _socket_connection(
        self, peer: str, loopback: bool, start: Callable[[Connection], None], dialled: bool
    ) -> Connection:
        """A dial or a TLS handshake may fail, so the listeners are told only once it is open."""

        def opened(connection: Connection) -> None:
            self._announce(connection)
            start(connection)

        connection = self._make_connection(peer, loopback)
        connection.start_when_open(opened, dialled)
        return connection

    def _make_connection(self, peer: str, loopback: bool) -> Connection:
        return Connection(
            self.kernel.turn,
            self._busy_poll,
            self._handshake_limiter,
            self.budgets,
            peer,
            loopback,
            self.settings.handshake_ms,
            self.connections,
        )

    def _announce(self, connection: Connection) -> None:
        for listener in self._on_connection:
            listener(connection)

    def _urls(self, address: tuple[str, int]) -> list[str]:
        schemes = ["smqp"] if self.tls is None else ["smqps", "smqp"]
        return [f"{scheme}://{host_and_port(address)}" for scheme in schemes]

    def _accept(self, peer: str, loopback: bool) -> Connection:
        return self._socket_connection(peer, loopback, self._greet, dialled=False)

    def _greet(self, connection: Connection) -> None:
        connection.endpoint = Greeter(connection, self.offers)

    def refusal(self, opening: int) -> str:
        """Say why a new connection would be refused, with this many still opening."""
        full = len(self.connections) + opening >= self._max_connections
        return f"the limit of {self._max_connections} connections is reached" if full else ""

    def _tick(self) -> None:
        for connection in list(self.connections):
            connection.tick()
        self.budgets.output.account.wake_waiters()

    def _watch_tls(self) -> Watched[Tls] | None:
        settings = self.settings
        if not settings.tls_certificate:
            if settings.tls_key or settings.tls_client_ca:
                raise StartError("TLS needs net.tls_certificate too")
            return None
        files = (settings.tls_certificate, settings.tls_key, settings.tls_client_ca)
        try:
            return watch_server(self.kernel.reloader, *files)
        except ValueError as error:
            raise StartError(str(error)) from error


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [NetSwiftlet]
