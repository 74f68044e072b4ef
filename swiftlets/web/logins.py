"""Turns a name and a password, or a token, into a principal who may manage."""

import asyncio
import base64
import functools
from typing import Final

from aiohttp import hdrs, web

from parleymq.stacks.kit.plain import is_token
from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.users import GUEST, GUEST_RULE
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.mgmt.call import Call, ToolVisit, require_manager
from parleymq.swiftlets.net.listener import is_loopback
from parleymq.swiftlets.queues.swiftlet import DEFAULT_VHOST

from .guard import require_serving
from .replies import Refusal, refusal_for

log = limited_log("web")

_FORWARDING: Final = (hdrs.FORWARDED, hdrs.X_FORWARDED_FOR, "X-Real-IP")
_is_loopback: Final = functools.lru_cache(64)(is_loopback)


def is_local(request: web.Request) -> bool:
    """A proxy on this machine does not make its clients local."""
    forwarded = any(map(request.headers.__contains__, _FORWARDING))
    return request.remote is not None and _is_loopback(request.remote) and not forwarded


class Logins:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    async def basic(self, request: web.Request, vhost: str = DEFAULT_VHOST) -> Call:
        return self.call(request, await self.check_header(request), vhost)

    async def check_header(self, request: web.Request) -> Principal:
        """Check the request's Basic password or bearer token."""
        scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        if scheme.lower() == "bearer":
            return await self.check_token(request, given.strip())
        try:
            name, password = base64.b64decode(given, validate=True).decode().split(":", 1)
        except ValueError:
            scheme = ""
        if scheme.lower() != "basic":
            raise Refusal(401, "log in with HTTP Basic authentication", challenge=True)
        return await self.check(request, name, password)

    async def check_token(self, request: web.Request, token: str) -> Principal:
        if not is_token(token):
            self._kernel.get(AuthSwiftlet).authenticator.counts.add("http", False)
            raise Refusal(401, "the access token is not a JSON Web Token")
        return await self.check(request, "", token)

    async def check(self, request: web.Request, name: str, password: str) -> Principal:
        checked: asyncio.Future[tuple[Principal | None, str]] = asyncio.Future()

        def done(principal: Principal | None, reason: str) -> None:
            if not checked.done():
                checked.set_result((principal, reason))

        authenticator = self._kernel.get(AuthSwiftlet).authenticator
        credentials = authenticator.credentials
        name = "" if credentials.takes_as_token(password) else name
        credentials.check(name, password, request.remote or "", is_local(request), done)
        principal, reason = await checked
        authenticator.counts.add("http", principal is not None)
        if principal is None:
            log.warning(
                "%s: HTTP login refused for user %r: %s", request.remote, name[:100], reason
            )
            raise Refusal(401, f"{reason}; {GUEST_RULE}" if name == GUEST else reason)
        try:
            require_manager(principal.user, self._kernel)
        except AccessRefused as error:
            raise refusal_for(error) from error
        require_serving(self._kernel)
        return principal

    def is_current(self, principal: Principal) -> bool:
        """Return whether the user is unchanged, and could still log in."""
        return principal.current() == principal and principal.may_log_in(loopback=True)

    def call(self, request: web.Request, principal: Principal, vhost: str = DEFAULT_VHOST) -> Call:
        visit = ToolVisit(peer=f"{request.remote} (HTTP)")
        return Call(kernel=self._kernel, user=principal.user, vhost=vhost, visit=visit)
