"""Puts every handler under `/api`, behind a login."""

import re
from typing import Final

import attrs
from aiohttp import web

from parleymq.swiftlets.web.logins import Logins
from parleymq.swiftlets.web.replies import encoded_reply, read_object, reply

from . import access, connections, exchanges, overview, parameters, queues
from .asking import Ask, Handler
from .listing import listed, narrowed
from .rates import Rates

TABLES: Final = [m.TABLE for m in (overview, access, queues, exchanges, connections, parameters)]


def routes(logins: Logins, rates: Rates) -> list[web.RouteDef]:
    def route(method: str, path: str, handler: Handler) -> web.RouteDef:
        async def answer(request: web.Request) -> web.StreamResponse:
            call = await logins.basic(request)
            call = attrs.evolve(call, vhost=request.match_info.get("vhost", call.vhost))
            body = await read_object(request) if method in ("PUT", "POST") else {}
            ask = Ask(request, call, body, rates)
            if ask["vhost"]:
                ask.check_vhost()
            return await _response(await handler(ask), request)

        # By default aiohttp matches no name with a brace in it.
        return web.route(method, "/api" + re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", path), answer)

    return [
        route(method, path + slash, handler)
        for table in TABLES
        for method, path, handler in table.entries
        for slash in ("", "/")
    ]


async def _response(result: object, request: web.Request) -> web.StreamResponse:
    if isinstance(result, list):
        return encoded_reply(await listed(result, request.query))
    if isinstance(result, dict):
        return reply(narrowed(result, request.query))
    return result if isinstance(result, web.Response) else web.Response(status=204)
