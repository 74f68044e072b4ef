"""Binds ports and accepts sockets. The first byte tells TLS from plain, so a port does both."""

import asyncio
import errno
import ipaddress
import socket
from collections.abc import Callable, Sequence
from typing import Any, Final

import attrs

from parleymq.stacks.kit.urls import host_and_port
from parleymq.swiftlets.kernel.kernel import Kernel, StartError
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.reloader import Watched

from .connection import Connection
from .proxy_protocol import UNLISTED, TrustedProxies, begins_with_header, peek, read_client
from .tcp import protocol_for
from .tls import Tls

log = limited_log("net")

_BACKLOG: Final = 4096
_ACCEPTS_A_ROUND: Final = 64
_TLS_STARTS_A_ROUND: Final = 8
_OPENING_BYTES: Final = 8
_TLS_HANDSHAKE: Final = b"\x16"


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@attrs.frozen
class Origin:
    """Where a connection's client is, and whether that counts as this machine."""

    address: tuple[Any, ...]
    loopback: bool


async def origin_of(
    accepted: socket.socket, address: tuple[Any, ...], proxies: TrustedProxies, seconds: float
) -> Origin:
    """Ask a listed proxy whom it carries. Raises OSError, also after that many seconds.

    A proxy that names nobody may be carrying anybody, and another machine's loopback is not ours.
    """
    if not proxies.include(address[0]):
        return Origin(address, is_loopback(address[0]))
    async with asyncio.timeout(seconds):
        client = await read_client(accepted)
    if client is None:
        return Origin(address, False)
    return Origin(client, is_loopback(client[0]) and is_loopback(address[0]))


def bind(kernel: Kernel, host: str, port: int, option: str, index: int = 0) -> socket.socket:
    """Return a listening socket, for the caller to close. The port stays bound across restarts.

    `option` is the command-line option that chose the port, and `index` counts its repetitions.
    """
    if (option, index) not in kernel.sockets:
        kernel.sockets[option, index] = _bind(host, port, option)
    return kernel.sockets[option, index].dup()


def _bind(host: str, port: int, option: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        where = host_and_port((host, port))
        if error.errno == errno.EADDRINUSE:
            raise StartError(f"{where} is already in use; choose another with {option}") from error
        raise StartError(f"cannot listen on {where}: {error.strerror}") from error
    listening.setblocking(False)
    return listening


class Listener:
    """Accepts connections on the router's ports, which share their limits and TLS settings."""

    def __init__(
        self,
        sockets: Sequence[socket.socket],
        make: Callable[[str, bool], Connection],
        refusal: Callable[[int], str],
        tls: Watched[Tls] | None,
        proxies: TrustedProxies,
        plain_from_anywhere: bool,
        handshake_seconds: float,
    ) -> None:
        """`make` builds a connection from the peer's address and whether that is loopback.

        `refusal` is given the number of sockets being opened, and returns any reason to refuse one.
        """
        self._sockets = sockets
        self._make = make
        self._refusal = refusal
        self._tls = tls
        self._proxies = proxies
        self._plain_from_anywhere = plain_from_anywhere
        self._handshake_seconds = handshake_seconds
        self._loop = asyncio.get_running_loop()
        self._opening: set[asyncio.Task[None]] = set()
        self._tls_starts = asyncio.Semaphore(_TLS_STARTS_A_ROUND)
        for listening in sockets:
            self._listen(listening)

    async def close(self) -> None:
        for listening in self._sockets:
            self._loop.remove_reader(listening.fileno())
            listening.close()
        for task in self._opening:
            task.cancel()
        await asyncio.gather(*self._opening, return_exceptions=True)

    def _listen(self, listening: socket.socket) -> None:
        if listening.fileno() >= 0:
            self._loop.add_reader(listening.fileno(), self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        for _ in range(_ACCEPTS_A_ROUND):
            try:
                accepted, address = listening.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                log.error("cannot accept connections: %s", error)
                self._loop.remove_reader(listening.fileno())
                self._loop.call_later(0.5, self._listen, listening)
                return
            if refusal := self._refusal(len(self._opening)):
                log.warning("%s: refused: %s", host_and_port(address), refusal)
                accepted.close()
            else:
                task = self._loop.create_task(self._open(accepted, address))
                self._opening.add(task)
                task.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket, address: tuple[Any, ...]) -> None:
        peer = host_and_port(address)
        try:
            accepted.setblocking(False)
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            origin = await origin_of(accepted, address, self._proxies, self._handshake_seconds)
            peer, loopback = host_and_port(origin.address), origin.loopback
            options = {} if self._tls is None else await self._tls_options(accepted, loopback)
            await self._loop.connect_accepted_socket(
                lambda: protocol_for(self._make(peer, loopback)), accepted, **options
            )
        except OSError as error:
            log.warning("%s: refused: %r", peer, str(error) or "the handshake took too long")
            accepted.close()
        except asyncio.CancelledError:
            accepted.close()
            raise

    async def _tls_options(self, accepted: socket.socket, loopback: bool) -> dict[str, Any]:
        async with asyncio.timeout(self._handshake_seconds):
            first = await peek(accepted, _OPENING_BYTES)
        if first.startswith(_TLS_HANDSHAKE):
            # Each costs a signature, so only a few begin in each round of the loop.
            async with self._tls_starts:
                await asyncio.sleep(0)
            assert self._tls is not None
            return {
                "ssl": self._tls.value.context,
                "ssl_handshake_timeout": self._handshake_seconds,
            }
        if begins_with_header(first):
            raise ConnectionRefusedError(UNLISTED)
        if first and not loopback and not self._plain_from_anywhere:
            raise ConnectionRefusedError("it does not use TLS, and net.allow_plain is not set")
        return {}
