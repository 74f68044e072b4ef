"""Limits the number of HTTP connections. At the limit, an idle one is closed to make room."""

import asyncio
import resource
import socket
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.kit.urls import host_and_port
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.net.listener import Origin, is_loopback, origin_of
from parleymq.swiftlets.net.swiftlet import NetSwiftlet

log = limited_log("web")

_SHARE_OF_FILES: Final = 16
_GRACE_SECONDS: Final = 1
"""A connection that has been idle for less than this may be about to send a request."""
_RETRY_SECONDS: Final = 0.01


class ConnectionLimiter:
    def __init__(self, limit: int, net: NetSwiftlet) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = min(limit, files // _SHARE_OF_FILES)
        self._tls, self._proxies = net.tls, net.proxies
        self._handshake_seconds = net.settings.handshake_ms / 1000
        self._proxied: dict[web.RequestHandler, Origin] = {}
        """This maps each connection from a listed proxy to its client."""
        self._loop = asyncio.get_running_loop()
        self._opening: dict[web.RequestHandler, asyncio.Task[None]] = {}
        self._idle: dict[web.RequestHandler, float] = {}
        """This maps each idle connection to when it became idle, oldest first.

        One that does not read its response counts as idle.
        """

    def with_real_client(self, request: web.BaseRequest) -> web.BaseRequest:
        """Return the request with the `remote` that its connection's proxy has named."""
        client = self._proxied.get(request.protocol)
        if client is None:
            return request
        host = client.address[0]
        # Logins judge by the address alone, so it must not pass for this machine's.
        looks_local = is_loopback(host) and not client.loopback
        return request.clone(remote=f"{host} (proxy)" if looks_local else host)

    def peer_of(self, request: web.BaseRequest) -> str:
        """Return the host and port of the client, whose connection must be open."""
        client = self._proxied.get(request.protocol)
        address = request.get_extra_info("peername") if client is None else client.address
        return host_and_port(address)

    def mark_busy(self, protocol: web.RequestHandler) -> None:
        self._idle.pop(protocol, None)

    def mark_idle(self, protocol: web.RequestHandler) -> None:
        self._idle[protocol] = self._loop.time()

    async def admit(self, listening: socket.socket, server: web.Server) -> None:
        """Accept connections until cancelled. Those over the limit wait in the listen backlog."""
        try:
            while True:
                await self._admit_one(listening, server)
        finally:
            for task in self._opening.values():
                task.cancel()

    async def _admit_one(self, listening: socket.socket, server: web.Server) -> None:
        try:
            accepted, address = await self._loop.sock_accept(listening)
        except OSError as error:
            log.error("cannot accept HTTP connections: %s", error)
            await asyncio.sleep(_GRACE_SECONDS)
            return
        try:
            while self._is_full(server):
                await asyncio.sleep(0 if self._make_room() else _RETRY_SECONDS)
        except asyncio.CancelledError:
            accepted.close()
            raise
        protocol = server()
        self._idle[protocol] = self._loop.time()
        self._opening[protocol] = asyncio.create_task(self._open(accepted, address, protocol))

    async def _open(
        self, accepted: socket.socket, address: tuple[Any, ...], protocol: web.RequestHandler
    ) -> None:
        host, seconds = address[0], self._handshake_seconds
        try:
            if self._proxies.include(host):
                origin = await origin_of(accepted, address, self._proxies, seconds)
                host, self._proxied[protocol] = origin.address[0], origin
            tls: dict[str, Any] = {}
            if self._tls is not None:
                tls = {"ssl": self._tls.value.context, "ssl_handshake_timeout": seconds}
            await self._loop.connect_accepted_socket(lambda: protocol, accepted, **tls)
        except OSError as error:
            log.warning("%s: an HTTP connection failed its handshake: %r", host, error)
            accepted.close()
        except asyncio.CancelledError:
            # uvloop has closed the transport without telling the handler, which may have a request.
            protocol.force_close()
            accepted.close()
            raise
        finally:
            del self._opening[protocol]

    def _is_full(self, server: web.Server) -> bool:
        if len(self._idle) > 2 * self._limit:
            self._idle = {
                p: at for p, at in self._idle.items() if p.connected or p in self._opening
            }
        if len(self._proxied) > 2 * self._limit:
            self._proxied = {
                p: client
                for p, client in self._proxied.items()
                if p.connected or p in self._opening
            }
        connections = server.connections
        if len(connections) + len(self._opening) < self._limit:
            return False
        return len({*connections, *self._opening}) >= self._limit

    def _make_room(self) -> bool:
        for protocol, since in list(self._idle.items()):
            if self._loop.time() - since < _GRACE_SECONDS:
                break
            del self._idle[protocol]
            if protocol in self._opening:
                self._opening[protocol].cancel()
            elif protocol.transport is not None:
                protocol.transport.abort()
            else:
                continue
            log.warning("an idle HTTP connection was closed at the limit of %d", self._limit)
            return True
        return False
