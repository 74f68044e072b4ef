"""The HTTP server itself."""

import logging
import socket
from typing import Final

from aiohttp import web
from aiohttp.http import HttpProcessingError

from parleymq.stacks.kit.plain import MAX_TOKEN_BYTES
from parleymq.swiftlets.auth.oauth.swiftlet import OAuthSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.net.swiftlet import NetSwiftlet

from . import guard, health, websocket
from .bodies import BodyReader
from .connection_limiter import ConnectionLimiter
from .explorer.routes import Explorer
from .large_replies import LargeReplies
from .logins import Logins
from .metrics.routes import Metrics
from .rabbitmq import routes as rabbitmq
from .rabbitmq.rates import Rates
from .swiftlet import WebSettings

_FIELD_BYTES: Final = 8190
_TOKEN_FIELD_BYTES: Final = MAX_TOKEN_BYTES * 3 // 2
"""A token is a third longer as a Basic password."""


async def serve(kernel: Kernel, settings: WebSettings, listening: socket.socket) -> None:
    """Serve HTTP on the listening socket until cancelled."""
    net = kernel.get(NetSwiftlet)
    limiter = ConnectionLimiter(settings.max_connections, net)
    logins, bodies, rates = (
        Logins(kernel),
        BodyReader(kernel.scheduler, kernel.budgets.memory.input, net.settings.handshake_ms),
        Rates(kernel),
    )
    explorer = Explorer(kernel, logins, bodies, settings.session_ms)
    application = web.Application()
    application.add_routes(health.routes(kernel))
    application.add_routes(websocket.routes(net, limiter))
    application.add_routes(Metrics(kernel, logins, settings).routes())
    large_replies = LargeReplies(kernel.budgets.memory.output)
    application.add_routes(rabbitmq.routes(logins, bodies, rates, large_replies))
    application.add_routes(explorer.routes())
    takes_tokens = bool(kernel.get(OAuthSwiftlet).settings.issuer)
    log = limited_log("web.http")
    log.addFilter(_without_request)
    runner = web.AppRunner(
        application,
        access_log=None,
        logger=log,
        shutdown_timeout=0.1,
        keepalive_timeout=75,
        max_headers=64,
        max_field_size=_TOKEN_FIELD_BYTES if takes_tokens else _FIELD_BYTES,
        read_bufsize=2**16,
        auto_decompress=False,
    )
    await runner.setup()
    try:
        server = runner.server
        assert server is not None
        server.request_handler = guard.guarded(kernel, settings, limiter, server.request_handler)
        await limiter.admit(listening, server)
    finally:
        rates.close()
        explorer.close()
        await runner.cleanup()


def _without_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with a traceback, and quotes headers that may be secret."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.exc_info = f"{record.msg}: {type(error).__name__}", None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True
