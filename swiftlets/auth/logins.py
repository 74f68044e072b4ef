"""The SASL mechanisms. A peer cannot learn whether a user exists."""

import secrets
from collections.abc import Callable
from typing import Any, Final

import scramp

from parleymq.stacks.kit.scram import MECHANISM
from parleymq.stacks.kit.verifier import SCRAM
from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import Turn

from .directory import Directories
from .passwords import Attempt, Passwords
from .principal import Principal
from .user_principals import principal_for
from .users import GUEST, User, Users

log = limited_log("auth")

_MAX_SCRAM_BYTES: Final = 1024
"""Preparing a name is slow, and is done on the loop."""
_WRONG: Final = "wrong user name or password"
_IMPORTED: Final = (
    "; if its password was imported from RabbitMQ, log in once with an AMQP client (PLAIN),"
    " or have an administrator set the password"
)


class Authenticator:
    def __init__(self, turn: Turn, users: Users, secret: bytes, directories: Directories) -> None:
        self.users = users
        self.new_nonce: Callable[[], str] = secrets.token_hex
        self._passwords = Passwords(turn, users, secret, directories)
        self.find, self.verifier = self._passwords.find, self._passwords.verifier

    def mechanisms(self, wire: Wire) -> list[str]:
        found = [MECHANISM, "PLAIN"]
        if self.users.find(GUEST, wire.loopback):
            found.append("ANONYMOUS")
        return [*found, "EXTERNAL"] if wire.certified_name else found

    def login(self, wire: Wire, mechanism: str) -> "SaslLogin":
        return SaslLogin(self, wire, mechanism)

    def check_password(
        self,
        name: str,
        password: str,
        source: str,
        loopback: bool,
        done: Callable[[Principal | None], None],
    ) -> None:
        def checked(user: User | None) -> None:
            done(None if user is None else principal_for(user, self.users))

        self._passwords.check(Attempt(name, password, source, loopback, checked))


class SaslLogin(Login):
    def __init__(self, authenticator: Authenticator, wire: Wire, mechanism: str) -> None:
        super().__init__()
        self._authenticator = authenticator
        self._wire = wire
        self._mechanism = mechanism
        self._name = ""
        self._claimed: User | None = None
        self._scram: Any = None

    def step(self, response: bytes, done: Callable[[], None]) -> None:
        wire, find = self._wire, self._authenticator.find
        if self.user or self.error:
            self._end(None, "the login had already ended")
        elif self._mechanism == "PLAIN":
            self._plain(response, done)
            return
        elif self._mechanism == MECHANISM:
            self._step_scram(response)
        elif self._mechanism in ("ANONYMOUS", "EXTERNAL"):
            self._name = GUEST if self._mechanism == "ANONYMOUS" else wire.certified_name
            self._end(find(self._name, wire.loopback), "there is no such user")
        else:
            self._end(None, "the mechanism is unknown")
        done()

    def _plain(self, response: bytes, done: Callable[[], None]) -> None:
        try:
            acting_as, self._name, password = response.decode().split("\0")
        except ValueError:
            acting_as = None
        if acting_as not in ("", self._name):
            self._end(None, "the response is malformed")
            done()
            return
        waited = False

        def checked(principal: Principal | None) -> None:
            self._end(principal.user if principal else None, _WRONG)
            if waited:
                self._wire.resume()
            done()

        host, loopback = self._wire.peer.rpartition(":")[0], self._wire.loopback
        self._authenticator.check_password(self._name, password, host, loopback, checked)
        if not self.user:
            waited = True
            self._wire.pause()

    def _step_scram(self, response: bytes) -> None:
        try:
            if len(response) > _MAX_SCRAM_BYTES:
                self._end(None, f"the response is over the limit of {_MAX_SCRAM_BYTES} bytes")
            elif self._scram is None:
                nonce = self._authenticator.new_nonce()
                self._scram = SCRAM.make_server(self._look_up, s_nonce=nonce)
                self._scram.set_client_first(response.decode())
                self.reply = self._scram.get_server_first().encode()
            else:
                self._scram.set_client_final(response.decode())
                self.reply = self._scram.get_server_final().encode()
                current = self._authenticator.find(self._name, self._wire.loopback)
                self._end(current if current == self._claimed else None, "the user has changed")
        except (scramp.ScramException, ValueError):
            # The advice is the same for every name, so it tells of none.
            self._end(None, _WRONG + (_IMPORTED if self._authenticator.users.unconverted else ""))

    def _look_up(self, name: str) -> tuple[Any, ...]:
        self._name = name
        self._claimed = self._authenticator.find(name, self._wire.loopback)
        found = self._authenticator.verifier(self._claimed, name)
        return found.salt, found.stored_key, found.server_key, found.iterations

    def _end(self, user: User | None, problem: str) -> None:
        if user is not None:
            self.principal = principal_for(user, self._authenticator.users)
            self.user = self._wire.user = user.name
            return
        if self._name == GUEST and not self._authenticator.users.find(GUEST, self._wire.loopback):
            problem = "guest works only from loopback, and only until a first user exists"
        self.user = ""
        self.error = AccessRefused(f"login refused for user {self._name[:100]!r}: {problem}")
        log.warning("%s: %s (%r)", self._wire.peer, self.error, self._mechanism[:40])
