"""Puts every handler under `/api`, behind a login."""

import re
from collections.abc import AsyncIterator
from typing import Final

from aiohttp import web

from parleymq.stacks.model.errors import NotFound
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import sliced
from parleymq.swiftlets.queues.swiftlet import DEFAULT_VHOST
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet
from parleymq.swiftlets.web.bodies import BodyReader
from parleymq.swiftlets.web.large_replies import LargeReplies
from parleymq.swiftlets.web.logins import Logins
from parleymq.swiftlets.web.replies import Refusal, long_reply, reply, streamed

from . import (
    connections,
    definitions,
    exchanges,
    features,
    health,
    mqtt,
    nodes,
    overview,
    parameters,
    policies,
    queues,
    shovels,
    streams,
    users,
    vhosts,
)
from .api_request import ApiRequest, Handler
from .listing import listed, narrowing
from .rates import Rates

TABLES: Final = [
    module.TABLE
    for module in (
        *(overview, nodes, health, features, vhosts, users, policies),
        *(queues, exchanges, connections, shovels, parameters, definitions, mqtt, streams),
    )
]


def routes(
    logins: Logins, bodies: BodyReader, rates: Rates, large_replies: LargeReplies
) -> list[web.RouteDef]:
    flags = {handler: names for table in TABLES for handler, names in table.flags.items()}

    def route(method: str, path: str, handler: Handler) -> web.RouteDef:
        async def answer(http: web.Request) -> web.StreamResponse:
            vhost, body = http.match_info.get("vhost", DEFAULT_VHOST), {}
            principal = await logins.check_header(http)
            if method in ("PUT", "POST"):
                body = await bodies.read(http)
                # A body may take minutes, and the user may have lost a right by its end.
                if not logins.is_current(principal):
                    principal = await logins.check_header(http)
            rates.start()
            call = logins.call(http, principal, vhost)
            request = ApiRequest(http, call, body, rates, large_replies)
            try:
                if request["vhost"]:
                    request.check_vhost()
                request.check_node()
                if method != "GET":
                    request.check_query(flags.get(handler, ()))
                result = await (handler(request) if method == "GET" else _change(handler, request))
                return await _response(request.scheduler, result, http)
            except NotFound:
                if method in ("PUT", "POST"):
                    raise
                # The path says what is missing, and clients compare the whole of this answer.
                raise Refusal(404, "Not Found") from None

        # By default aiohttp matches no name with a brace in it.
        return web.route(method, "/api" + re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", path), answer)

    # Routes with the same beginning are tried one by one, so the rare ones come last.
    entries = [entry for table in TABLES for entry in table.entries]
    entries.sort(key=lambda entry: entry[0] != "GET")
    return [
        route(method, path + slash, handler)
        for slash in ("", "/")
        for method, path, handler in entries
    ]


async def _change(handler: Handler, request: ApiRequest) -> object:
    """A change that makes the first user answers with the links that this locks out."""
    kernel = request.call.kernel
    had_users = bool(kernel.get(AuthSwiftlet).users.real)
    result = await handler(request)
    if had_users or not (warnings := kernel.get(RoutingSwiftlet).lockout_warnings()):
        return result
    # An answer with the status 204 can have no body.
    return reply({"warnings": warnings}, 201 if request.http.method == "PUT" else 200)


async def _response(scheduler: Scheduler, result: object, http: web.Request) -> web.StreamResponse:
    if isinstance(result, list):
        result = sliced(scheduler, result)
    if isinstance(result, AsyncIterator):
        return await streamed(listed(scheduler, result, http.query))
    if isinstance(result, dict):
        return await long_reply(scheduler, narrowing(http.query)(result))
    return result if isinstance(result, web.Response) else web.Response(status=204)
