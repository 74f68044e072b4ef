"""Turns a name and a password into a user who may manage."""

import asyncio
import base64
import functools
from typing import Final

from aiohttp import hdrs, web

from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.users import GUEST, User
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.mgmt.call import Call, Visit, require_manager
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
        scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        try:
            name, password = base64.b64decode(token, validate=True).decode().split(":", 1)
        except ValueError:
            scheme = ""
        if scheme.lower() != "basic":
            raise Refusal(401, "log in with HTTP Basic authentication", challenge=True)
        return self.call(request, await self.check(request, name, password), vhost)

    async def check(self, request: web.Request, name: str, password: str) -> User:
        checked: asyncio.Future[User | None] = asyncio.get_running_loop().create_future()

        def done(user: User | None) -> None:
            if not checked.done():
                checked.set_result(user)

        authenticator = self._kernel.get(AuthSwiftlet).authenticator
        authenticator.check_password(name, password, request.remote or "", is_local(request), done)
        if (user := await checked) is None:
            log.warning("%s: HTTP login refused for user %r", request.remote, name[:100])
            guest = "; guest works only from loopback, and only until a first user exists"
            raise Refusal(401, f"wrong user name or password{guest if name == GUEST else ''}")
        try:
            require_manager(user, self._kernel)
        except AccessRefused as error:
            raise refusal_for(error) from error
        require_serving(self._kernel)
        return user

    def is_current(self, user: User) -> bool:
        return self._kernel.get(AuthSwiftlet).users.find(user.name, True) is user

    def call(self, request: web.Request, user: User, vhost: str = DEFAULT_VHOST) -> Call:
        visit = Visit(peer=f"{request.remote} (HTTP)")
        return Call(kernel=self._kernel, user=user, vhost=vhost, visit=visit)
