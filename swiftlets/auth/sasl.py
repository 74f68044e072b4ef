"""What a SASL mechanism implements, and the login that runs one for a connection."""

from collections.abc import Callable
from typing import Any, ClassVar

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.kernel.logs import limited_log

from .expiries import Expiries
from .login_counts import LoginCounts
from .principal import Principal
from .users import GUEST, GUEST_RULE, Users

log = limited_log("auth")


class Mechanism:
    """One way to prove who a client is. One instance serves all connections."""

    name: ClassVar[str]
    """The name by which clients choose it."""
    implied_user: ClassVar[str] = ""
    """The user that a refusal names, if the mechanism has only one."""

    def is_offered(self, wire: Wire) -> bool:
        """Return whether this connection may use it. A client that insists is refused."""
        return True

    def respond(self, login: "SaslLogin", response: bytes) -> None:
        """Answer a client's response with the login's `challenge`, `accept` or `refuse`.

        This runs on the event loop. A mechanism that has to wait answers in a later turn, and the
        connection reads nothing until then.
        """
        raise NotImplementedError


class SaslLogin(Login):
    """One connection's login. Stacks call `step`, and the mechanism calls the other methods."""

    def __init__(
        self,
        wire: Wire,
        name: str,
        mechanism: Mechanism | None,
        users: Users,
        expiries: Expiries,
        counts: LoginCounts,
    ) -> None:
        super().__init__()
        self.wire = wire
        self.claimed_name = "" if mechanism is None else mechanism.implied_user
        """The user that the client says it is. A refusal names it."""
        self.state: Any = None
        """What the mechanism keeps between one response and the next."""
        self._mechanism_name = name
        self._mechanism = mechanism
        self._users = users
        self._expiries = expiries
        self._counts = counts
        self._done: Callable[[], None] | None = None
        self._has_paused = False

    def step(self, response: bytes, done: Callable[[], None]) -> None:
        self._done = done
        if self.user or self.error:
            self.refuse("the login had already ended")
        elif self._mechanism is None:
            self.refuse("the mechanism is unknown")
        elif not self._mechanism.is_offered(self.wire):
            self.refuse("the mechanism is not offered on this connection")
        else:
            self._mechanism.respond(self, response)
        if self._done is not None:
            self._has_paused = True
            self.wire.pause()

    def challenge(self, data: bytes) -> None:
        self.reply = data
        self._answer()

    def accept(self, principal: Principal, data: bytes = b"") -> None:
        """End the login with success. The data goes to the client with the outcome."""
        if self._expiries.has_expired(principal):
            self.refuse("its credentials have expired")
            return
        self._expiries.watch(self.wire, principal)
        self.principal, self.reply, self.state = principal, data, None
        self.user = self.wire.user = principal.name
        self.wire.negotiated.setdefault("mechanism", self._mechanism_name)
        self._counts.add(self.wire.stack.partition(" ")[0], True)
        self._answer()

    def refuse(self, reason: str) -> None:
        """End the login with a refusal. The client is told the reason, and it is logged."""
        name = self.claimed_name
        if name == GUEST and not self._users.find(GUEST, self.wire.loopback):
            reason = GUEST_RULE
        self.user, self.principal, self.state = "", None, None
        self.error = AccessRefused(f"login refused for user {name[:100]!r}: {reason}")
        log.warning("%s: %s (%r)", self.wire.peer, self.error, self._mechanism_name[:40])
        self._counts.add(self.wire.stack.partition(" ")[0], False)
        self._answer()

    def _answer(self) -> None:
        # The callback is dropped, since it refers to the stack that holds this login.
        done, self._done = self._done, None
        if self._has_paused:
            self._has_paused = False
            self.wire.resume()
        if done is not None:
            done()
