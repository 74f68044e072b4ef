"""`/ws` and `/mqtt`: WebSocket's opening handshake (RFC 6455, section 4.2).

The socket then leaves the HTTP server and its limits, and is a connection like any other.
"""

import base64
import hashlib
import re
from typing import Final

from aiohttp import hdrs, web

from parleymq.swiftlets.net.swiftlet import NetSwiftlet

from .connection_limiter import ConnectionLimiter
from .guard import WEBSOCKET_PATHS
from .logins import is_local
from .replies import Refusal

_GUID: Final = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_KEY: Final = re.compile(r"[A-Za-z0-9+/]{22}==")
_VERSION: Final = "13"


def routes(net: NetSwiftlet, limiter: ConnectionLimiter) -> list[web.RouteDef]:
    async def upgrade(request: web.Request) -> web.Response:
        answer = _answer(request, net.offers.subprotocols())
        if refusal := net.refusal(0):
            raise Refusal(503, refusal)
        handler, stream = request.protocol, request.transport
        if stream is not None and not stream.is_closing():
            peer, loopback = limiter.peer_of(request), is_local(request)
            # aiohttp takes the client for gone, and so neither writes to the socket nor closes it.
            handler.transport = None
            handler.connection_lost(None)
            stream.write(answer)
            net.accept_websocket(stream, peer, loopback)
        return web.Response(status=101)

    return [web.get(path, upgrade, allow_head=False) for path in WEBSOCKET_PATHS]


def _answer(request: web.Request, served: list[str]) -> bytes:
    asked = {
        each.lower() for name in (hdrs.UPGRADE, hdrs.CONNECTION) for each in _list(request, name)
    }
    if not asked >= {"websocket", "upgrade"}:
        advice = "a proxy must pass on the headers Upgrade and Connection"
        raise Refusal(400, f"{request.path} takes only WebSocket connections; {advice}")
    if request.headers.get(hdrs.SEC_WEBSOCKET_VERSION) != _VERSION:
        headers = {hdrs.SEC_WEBSOCKET_VERSION: _VERSION}
        raise web.HTTPUpgradeRequired(headers=headers, text=f"WebSocket must be version {_VERSION}")
    key = request.headers.get(hdrs.SEC_WEBSOCKET_KEY, "")
    if not _KEY.fullmatch(key):
        raise Refusal(400, "Sec-WebSocket-Key must be 16 bytes in base64")
    digest = hashlib.sha1((key + _GUID).encode(), usedforsecurity=False).digest()
    lines = [
        "HTTP/1.1 101 Switching Protocols",
        "Upgrade: websocket",
        "Connection: Upgrade",
        f"Sec-WebSocket-Accept: {base64.b64encode(digest).decode()}",
    ]
    if offered := _list(request, hdrs.SEC_WEBSOCKET_PROTOCOL):
        chosen = next((each for each in offered if each in served), None)
        if chosen is None:
            raise Refusal(400, f"no offered subprotocol is served; there are {', '.join(served)}")
        lines.append(f"Sec-WebSocket-Protocol: {chosen}")
    return "\r\n".join([*lines, "", ""]).encode()


def _list(request: web.Request, name: str) -> list[str]:
    return ",".join(request.headers.getall(name, ())).replace(",", " ").split()
