"""Checks for load balancers and supervisors. They need no login, and say nothing else."""

from aiohttp import web

from parleymq.swiftlets.kernel.kernel import Kernel


def routes(kernel: Kernel) -> list[web.RouteDef]:
    async def live(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(request: web.Request) -> web.Response:
        role = "active" if kernel.is_serving() else "standby" if kernel.standing_by else "changing"
        return web.json_response({"status": role}, status=200 if role == "active" else 503)

    return [web.get("/health/live", live), web.get("/health/ready", ready)]
