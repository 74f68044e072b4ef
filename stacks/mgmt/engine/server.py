"""The router's end of a conversation with a tool: the login, and which frames may come when."""

import secrets
from collections.abc import Callable
from typing import Any, Final, Protocol

import attrs

from parleymq.stacks.kit.plain import PLAIN
from parleymq.stacks.kit.sasl import step_login
from parleymq.stacks.kit.scram import MECHANISM
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.model.errors import ParleyError, PreconditionFailed, ProtocolError, error_from
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire

from .sealed import IDLE_MS, SealedEnd, pack, within_limit

_WORKING_BEAT_MS: Final = 300


@attrs.frozen
class ToolRequest:
    id: int
    vhost: str
    path: str
    arguments: bytes = attrs.field(repr=False)
    """The arguments are still packed, since unpacking a large value is too much for one turn."""


class ToolHandler(Protocol):
    """The router implements this for a tool that has logged in, and answers on its `ServerEnd`."""

    def request(self, operation: str, request: ToolRequest) -> None: ...
    def watch(self, request: ToolRequest, interval_ms: int) -> None: ...
    def unwatch(self, id: int) -> None: ...
    def call(self, line: int, router: str) -> None: ...
    def relay(self, line: int, data: bytes, ttl_ms: int) -> None: ...
    def hang_up(self, line: int, error: ParleyError) -> None: ...
    def is_working(self) -> bool: ...
    def close(self) -> None: ...


@attrs.frozen(kw_only=True)
class RouterContext:
    """This holds what every `ServerEnd` needs from its router."""

    router: str
    release: int
    login: Callable[[Wire, str], Login]
    """It begins a login with the named mechanism."""
    admit: Callable[["ServerEnd", Login], tuple[ToolHandler, Verifier | None]]
    """It is called once a login succeeds, and raises AccessRefused if the user may not manage."""
    monotonic_ms: Callable[[], int]
    """This clock is monotonic, so setting the time expires no request."""


class ServerEnd(SealedEnd):
    def __init__(self, wire: Wire, stack: TableStack, context: RouterContext) -> None:
        super().__init__(wire, stack, False)
        self._context = context
        self._login: Login | None = None
        self._is_plain = False
        self._session: ToolHandler | None = None
        self._welcomed_at_ms = 0

    def handle_clear(self, name: str, fields: dict[str, Any]) -> None:
        if name != "login":
            raise ProtocolError(f"{name} came before the login had ended")
        self.transcript.append(fields["data"])
        if self._login is None:
            # The frame names no mechanism, but no SCRAM message begins as a PLAIN one does.
            self._is_plain = fields["data"].startswith(b"\0")
            self._login = self._context.login(self.wire, PLAIN if self._is_plain else MECHANISM)
        step_login(self._login, fields["data"], self._challenge, self._logged_in, self.fail)

    def handle_sealed(self, name: str, fields: dict[str, Any]) -> None:
        session = self._session
        assert session is not None
        if name in ("request", "watch"):
            try:
                self._begin(session, name, fields)
            except ParleyError as error:
                self.refuse(fields["id"], error)
        elif name == "unwatch":
            session.unwatch(fields["id"])
        elif name == "call":
            session.call(fields["line"], fields["router"])
        elif name == "relay":
            session.relay(fields["line"], fields["data"], fields["ttl_ms"])
        elif name == "hang_up":
            session.hang_up(fields["line"], error_from(fields["code"], fields["reason"]))
        elif name == "close":
            self.wire.close()
        elif name != "heartbeat":
            raise ProtocolError(f"{name} is out of place")

    def part(self, id: int, rows: list[Any]) -> None:
        self.send_sealed("part", id=id, value=pack(rows))

    def reply(self, id: int, value: bytes, unsaved: bool = False) -> None:
        self.send_sealed("reply", id=id, value=within_limit(value), unsaved=unsaved)

    def update(self, id: int, value: bytes) -> None:
        self.send_sealed("update", id=id, value=within_limit(value))

    def refuse(self, id: int, error: ParleyError) -> None:
        self.send_sealed("error", id=id, code=error.code, reason=str(error))

    def relay(self, line: int, data: bytes) -> None:
        self.send_sealed("relay", line=line, data=data)

    def hang_up(self, line: int, error: ParleyError) -> None:
        self.send_sealed("hang_up", line=line, code=error.code, reason=str(error))

    def beat(self) -> None:
        if self._session is not None and self._session.is_working():
            self.send_sealed("heartbeat")

    def fail(self, error: ParleyError) -> None:
        self.send("closed", {"code": error.code, "reason": str(error)})
        self.wire.close(str(error))

    def lost(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def _challenge(self, data: bytes) -> None:
        self.transcript.append(data)
        self.send("challenge", {"data": data})

    def _logged_in(self, login: Login) -> None:
        context = self._context
        try:
            self._session, verifier = context.admit(self, login)
        except ParleyError as error:
            self.fail(error)
            return
        # Without this, the sealed frames in a trace would let anyone test guesses of the password.
        proof = secrets.token_bytes() if self._is_plain else login.reply
        self.transcript.append(proof)
        self.send("accepted", {"proof": proof})
        self.start_sealing(None if self._is_plain else verifier)
        self.wire.established(_WORKING_BEAT_MS, IDLE_MS)
        self._welcomed_at_ms = context.monotonic_ms()
        self.send_sealed("welcome", router=context.router, release=context.release)

    def _begin(self, session: ToolHandler, name: str, fields: dict[str, Any]) -> None:
        request = ToolRequest(fields["id"], fields["vhost"], fields["path"], fields["arguments"])
        if name == "watch":
            session.watch(request, fields["interval_ms"])
        # Both ends count from the welcome, so their clocks need not agree.
        elif self._context.monotonic_ms() - self._welcomed_at_ms > fields["deadline_ms"]:
            raise PreconditionFailed("the request expired on its way, and was not carried out")
        else:
            session.request(fields["operation"], request)
