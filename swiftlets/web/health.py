"""Checks for load balancers and supervisors. They need no login, and say nothing else."""

import time
from typing import Final

from aiohttp import web

from parleymq.swiftlets.ha.swiftlet import HaSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.net import tls

PATHS: Final = ("/health/live", "/health/ready", "/health/in-sync", "/health/certificates")


def routes(kernel: Kernel) -> list[web.RouteDef]:
    def role() -> str:
        return "active" if kernel.is_serving() else "standby" if kernel.standing_by else "changing"

    async def live(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(request: web.Request) -> web.Response:
        return web.json_response({"status": role()}, status=200 if kernel.is_serving() else 503)

    async def in_sync(request: web.Request) -> web.Response:
        is_in_sync = kernel.get(HaSwiftlet).is_in_sync()
        answer = {"status": role(), "in_sync": is_in_sync}
        return web.json_response(answer, status=200 if is_in_sync else 503)

    async def certificates(request: web.Request) -> web.Response:
        now, in_use = time.time(), tls.certificates(kernel.reloader)
        if any(each.expires_soon(now) for each in in_use):
            status = "expired" if in_use[0].ends < now else "expiring"
        else:
            status = "unusable" if any(each.problem for each in kernel.reloader.all()) else "ok"
        return web.json_response({"status": status}, status=200 if status == "ok" else 503)

    return list(map(web.get, PATHS, (live, ready, in_sync, certificates)))
