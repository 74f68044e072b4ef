"""The HTTP server itself."""

import socket
import ssl

from aiohttp import web

from parleymq.swiftlets.kernel import Kernel
from parleymq.swiftlets.logs import limited_log

from . import guard, health, metrics
from .explorer.routes import Explorer
from .logins import Logins
from .rabbitmq import routes as rabbitmq
from .rabbitmq.rates import Rates
from .replies import MAX_BODY_BYTES
from .swiftlet import WebSettings


async def serve(
    kernel: Kernel, settings: WebSettings, listening: socket.socket, tls: ssl.SSLContext | None
) -> web.AppRunner:
    logins, rates = Logins(kernel), Rates(kernel)
    explorer = Explorer(kernel, logins, settings.session_ms)
    application = web.Application(
        middlewares=[guard.middleware(kernel, settings.hosts)], client_max_size=MAX_BODY_BYTES
    )
    application.add_routes(health.routes(kernel))
    application.add_routes(metrics.routes(logins, settings.metrics_queues))
    application.add_routes(rabbitmq.routes(logins, rates))
    application.add_routes(explorer.routes())
    application.on_response_prepare.append(guard.add_headers)

    async def close(application: web.Application) -> None:
        rates.close()
        explorer.close()

    application.on_cleanup.append(close)
    runner = web.AppRunner(
        application,
        access_log=None,
        logger=limited_log("web"),
        shutdown_timeout=0.1,
        keepalive_timeout=75,
        auto_decompress=False,
    )
    await runner.setup()
    await web.SockSite(runner, listening, ssl_context=tls).start()
    return runner
