"""The HTTP server itself."""

import socket
import ssl

from aiohttp import web

from parleymq.swiftlets.kernel import Kernel

from . import health


async def serve(
    kernel: Kernel, listening: socket.socket, tls: ssl.SSLContext | None
) -> web.AppRunner:
    application = web.Application()
    application.add_routes(health.routes(kernel))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, listening, ssl_context=tls).start()
    return runner
