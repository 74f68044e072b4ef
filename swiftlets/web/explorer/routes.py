"""The Explorer's files, and the few requests that its page makes."""

import asyncio
import contextlib
import importlib.resources
import secrets
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.kit.plain import MAX_TOKEN_BYTES
from parleymq.stacks.kit.verifier import MAX_PASSWORD_LENGTH, Verifier
from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.stacks.model.errors import AccessRefused, ConnectionLost, ParleyError
from parleymq.swiftlets.auth.oauth.swiftlet import OAuthSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.mgmt.call import Call, may_manage
from parleymq.swiftlets.mgmt.definitions import Item
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.web import reading
from parleymq.swiftlets.web.bodies import BodyReader
from parleymq.swiftlets.web.logins import Logins, is_local
from parleymq.swiftlets.web.replies import Refusal, long_reply, refusal_for, reply
from parleymq.swiftlets.web.swiftlet import WebSwiftlet

from .paging import page_of
from .sessions import ExplorerSession, ExplorerSessions
from .sign_on import SignOn

_PROOF_HEADER: Final = "X-Explorer-Proof"
_MAX_LOGIN_BYTES: Final = MAX_TOKEN_BYTES + 4096
_REFRESH_BEFORE_MS: Final = 5000
_SWEEP_MS: Final = 30_000
_TYPES: Final = {
    "html": "text/html",
    "js": "text/javascript",
    "css": "text/css",
    "svg": "image/svg+xml",
}


class Explorer:
    def __init__(self, kernel: Kernel, logins: Logins, bodies: BodyReader, session_ms: int) -> None:
        self._kernel = kernel
        self._logins = logins
        self._bodies = bodies
        self._sessions = ExplorerSessions(session_ms)
        self._run = secrets.token_hex(8)
        """By this the page tells a restart from a login that has expired."""
        self._ticker = kernel.turn.every(_SWEEP_MS, self._sessions.sweep)
        oauth = kernel.get(OAuthSwiftlet)
        self._sign_on = SignOn(oauth) if oauth.settings.client_id else None
        folder = importlib.resources.files(__package__) / "static"
        self._files = {file.name: file.read_bytes() for file in folder.iterdir()}
        # Cookies ignore ports and routers may share a host, so the name includes the port.
        self._cookie = f"parleymq-{kernel.get(WebSwiftlet).address[1]}"

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._file),
            web.get("/static/{name}", self._file),
            web.post("/explorer/login", self._log_in),
            web.post("/explorer/sign-on", self._sign_on_step),
            web.post("/explorer/logout", self._log_out),
            web.post("/explorer/ask", self._ask),
        ]

    def close(self) -> None:
        self._ticker.cancel()

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in self._files:
            raise web.HTTPNotFound
        kind = _TYPES[name.rpartition(".")[2]]
        return web.Response(body=self._files[name], content_type=kind, charset="utf-8")

    async def _log_in(self, request: web.Request) -> web.Response:
        given = Item(await self._bodies.read(request, _MAX_LOGIN_BYTES))
        name, password = given.take("user", str), given.take("password", str)
        try:
            principal = await self._logins.check(request, name, password)
        except Refusal as refusal:
            return _refused(refusal)
        # Without a verifier here, it is a token or a directory's password. Even a SCRAM login
        # would let the routers on the way test guesses of it.
        kept = password if principal.user.can_log_in() else ""
        return self._logged_in(request, *self._sessions.begin(principal, kept))

    async def _sign_on_step(self, request: web.Request) -> web.Response:
        """Begin a login at the provider, or finish it with the code that the browser brings."""
        given = Item(await self._bodies.read(request, _MAX_LOGIN_BYTES))
        page, code = given.take("page", str), given.take("code", str, "")
        try:
            if self._sign_on is None:
                raise AccessRefused("single sign-on is off, since oauth.client_id is not set")
            if not code:
                return reply({"result": await self._sign_on.begin(page)})
            issued = await self._sign_on.redeem(code, given.take("verifier", str), page)
            principal = await self._logins.check_token(request, issued.access_token)
        except ParleyError as error:
            return _refused(refusal_for(error))
        except Refusal as refusal:
            return _refused(refusal)
        key, session = self._sessions.begin(principal, "")
        session.refresh_token = issued.refresh_token
        return self._logged_in(request, key, session)

    def _logged_in(self, request: web.Request, key: str, session: ExplorerSession) -> web.Response:
        response = reply({"result": session.proof})
        secure = request.secure or request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(self._cookie, key, httponly=True, samesite="Strict", secure=secure)
        return response

    async def _log_out(self, request: web.Request) -> web.Response:
        if self._session(request) is not None:
            self._sessions.end(request.cookies[self._cookie])
        response = reply({"result": None})
        response.del_cookie(self._cookie)
        return response

    def _found_session(self, request: web.Request) -> ExplorerSession | None:
        key = request.cookies.get(self._cookie, "")
        return self._sessions.find(key, request.headers.get(_PROOF_HEADER, ""))

    async def _refresh(self, request: web.Request) -> None:
        """Get a new token for the request's session, if its token is about to expire."""
        if self._sign_on is None or (session := self._found_session(request)) is None:
            return
        async with session.refreshing:
            left_ms = (session.principal.expires_at_ms or 0) - self._kernel.turn.now_ms()
            if not session.refresh_token or left_ms > _REFRESH_BEFORE_MS:
                return
            refresh_token, session.refresh_token = session.refresh_token, ""
            # After a failure, the session ends with its token.
            with contextlib.suppress(ParleyError, Refusal):
                issued = await self._sign_on.refresh(refresh_token)
                principal = await self._logins.check_token(request, issued.access_token)
                if principal.name == session.principal.name:
                    session.principal, session.refresh_token = principal, issued.refresh_token

    def _session(self, request: web.Request) -> ExplorerSession | None:
        """Return the request's session with the user's current rights. A new password ends it."""
        if session := self._found_session(request):
            current = session.principal.current()
            if (
                current is not None
                and current.may_log_in(is_local(request))
                and current.has_credentials_of(session.principal)
                and may_manage(current.user)
            ):
                session.principal = current
                return session
            self._sessions.end(request.cookies[self._cookie])
        return None

    async def _ask(self, request: web.Request) -> web.Response:
        """Answer the page's request. Refusals get status 200, since browsers log every error."""
        await self._refresh(request)
        # A body may take minutes, so the session is looked up again at its end.
        asked = Item(await self._bodies.read(request) if self._session(request) else {})
        if (session := self._session(request)) is None:
            about = {"sign_on": bool(self._sign_on), "run": self._run}
            return reply({"reason": "log in first", "logged_out": True, **about})
        call = self._logins.call(request, session.principal, asked.take("vhost", str, "/"))
        try:
            return await long_reply(
                self._kernel.scheduler,
                {"result": await self._answer(session, call, asked, is_local(request))},
            )
        except ParleyError as error:
            return _refused(refusal_for(hints.respell(error, hints.in_the_explorer)))
        except Refusal as refusal:
            return _refused(refusal)

    async def _answer(self, session: ExplorerSession, call: Call, asked: Item, local: bool) -> Any:
        here, operation = self._kernel.settings.name, asked.take("operation", str)
        router, values = asked.take("router", str, here), asked.take("values", dict, {})
        reachable = self._kernel.get(ManagementSwiftlet).relay.routers()
        if operation == "session":
            vhosts = [each.vhost for each in reading.in_each_vhost(call)]
            about = {"user": call.user.name, "tags": list(call.user.tags), "vhosts": vhosts}
            return about | {"router": here, "routers": sorted({here, *reachable}), "run": self._run}
        if operation == "verifier":
            password = Item(values).take("password", str)
            return (await asyncio.to_thread(Verifier.of, password)).text()
        if router != here and router not in reachable:
            session.disconnect(router)
            raise ConnectionLost(f"there is no route to router {router!r}")
        if operation == "login":
            login = Item(values).take("user", str), Item(values).take("password", str)
            if max(map(len, login)) > MAX_PASSWORD_LENGTH:
                raise AccessRefused("wrong user name or password")
            session.logins[router] = login
            session.disconnect(router)
            operation, values = "describe", {}
        path = Path.parse(asked.take("path", str, "/"))
        remote = None if router == here else session.remote(self._kernel, router, local)
        if operation == "list":
            return await page_of(call, remote, path, Item(values))
        if remote is None:
            return _with_base64_flags(await reading.request(call, operation, path, values))
        answer = await remote.ask(operation, call.vhost, str(path), values)
        if answer.unsaved:
            raise Refusal(507, reading.UNSAVED)
        return _with_base64_flags(answer.value)


def _refused(refusal: Refusal) -> web.Response:
    return reply({"reason": str(refusal), "status": refusal.status})


def _with_base64_flags(result: Any) -> Any:
    """JSON gives bytes in base64, so the page must be told which bodies are bytes."""
    for row in result if isinstance(result, list) else ():
        if isinstance(row, dict) and isinstance(row.get("body"), bytes):
            row["is_base64"] = True
    return result
