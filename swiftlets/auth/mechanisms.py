"""The built-in SASL mechanisms. None of them lets a client learn whether a user exists."""

import secrets
from collections.abc import Callable
from typing import Any, Final

import scramp

from parleymq.stacks.kit.plain import PLAIN
from parleymq.stacks.kit.scram import MECHANISM, answer_scram
from parleymq.stacks.kit.verifier import SCRAM
from parleymq.stacks.model.ports.wire import Wire

from .credentials import WRONG_PASSWORD, Credentials
from .passwords import Passwords
from .principal import Principal
from .sasl import Mechanism, SaslLogin
from .user_principals import principal_for
from .users import GUEST, User, Users

_MAX_SCRAM_BYTES: Final = 1024
"""SASLprep of a long name is slow, and it runs on the event loop."""
_ADVICE_FOR_IMPORTED: Final = (
    "; if its password was imported from RabbitMQ, log in once with an AMQP client (PLAIN),"
    " or have an administrator set the password"
)
_ADVICE_FOR_DIRECTORY: Final = "; a user of LDAP or another directory needs ?mechanism=plain"


class _UserMechanism(Mechanism):
    """A mechanism that logs in the router's own users, the guest and the directories' users."""

    def __init__(self, users: Users, passwords: Passwords) -> None:
        self._users = users
        self._passwords = passwords

    def _accept_or_refuse(
        self, login: SaslLogin, user: User | None, reason: str, data: bytes = b""
    ) -> None:
        """Accept the user. If there is none, refuse the login with the reason."""
        if user is None:
            login.refuse(reason)
        else:
            login.accept(principal_for(user, self._users), data)


class Scram(_UserMechanism):
    """SCRAM-SHA-256 (RFC 7677), in which the password never crosses the wire."""

    name = MECHANISM

    def __init__(self, users: Users, passwords: Passwords) -> None:
        super().__init__(users, passwords)
        self.new_nonce: Callable[[], str] = secrets.token_hex

    def respond(self, login: SaslLogin, response: bytes) -> None:
        if len(response) > _MAX_SCRAM_BYTES:
            login.refuse(f"the response is over the limit of {_MAX_SCRAM_BYTES} bytes")
            return
        is_first = login.state is None
        if is_first:
            lookup = _VerifierLookup(self._passwords, login.wire.loopback)
            login.state = SCRAM.make_server(lookup, s_nonce=self.new_nonce()), lookup
        server, lookup = login.state
        try:
            reply = answer_scram(server, response, is_first)
        except (scramp.ScramException, ValueError):
            reply = None
        login.claimed_name = lookup.name
        if reply is None:
            # The advice is the same for every name, so it does not show which users exist.
            advice = _ADVICE_FOR_IMPORTED if self._users.with_imported_hash_only else ""
            advice += _ADVICE_FOR_DIRECTORY if self._passwords.some_need_plain() else ""
            login.refuse(WRONG_PASSWORD + advice)
        elif is_first:
            login.challenge(reply)
        else:
            user = self._passwords.find(lookup.name, login.wire.loopback)
            self._accept_or_refuse(
                login, user if user == lookup.user else None, "the user has changed", reply
            )


class _VerifierLookup:
    """Gives scramp a user's verifier, and remembers whose it was."""

    def __init__(self, passwords: Passwords, loopback: bool) -> None:
        self.name = ""
        self.user: User | None = None
        self._passwords = passwords
        self._loopback = loopback

    def __call__(self, name: str) -> tuple[Any, ...]:
        self.name, self.user = name, self._passwords.find(name, self._loopback)
        found = self._passwords.verifier(self.user, name)
        return found.salt, found.stored_key, found.server_key, found.iterations


class Plain(Mechanism):
    """PLAIN (RFC 4616), in which the client sends its password or a token."""

    name = PLAIN

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials

    def respond(self, login: SaslLogin, response: bytes) -> None:
        try:
            acting_as, login.claimed_name, password = response.decode().split("\0")
        except ValueError:
            acting_as = None
        if acting_as not in ("", login.claimed_name):
            login.refuse("the response is malformed")
            return

        def checked(principal: Principal | None, reason: str) -> None:
            if principal is None:
                login.refuse(reason)
            else:
                login.accept(principal)

        if self._credentials.takes_as_token(password):
            login.claimed_name = ""
        wire = login.wire
        self._credentials.check(login.claimed_name, password, host_of(wire), wire.loopback, checked)


class Anonymous(_UserMechanism):
    """ANONYMOUS (RFC 4505), which logs in the guest."""

    name = "ANONYMOUS"
    implied_user = GUEST

    def is_offered(self, wire: Wire) -> bool:
        return self._users.anonymous(wire.loopback) is not None

    def respond(self, login: SaslLogin, response: bytes) -> None:
        self._accept_or_refuse(
            login, self._users.anonymous(login.wire.loopback), "there is no such user"
        )


class External(_UserMechanism):
    """EXTERNAL (RFC 4422, appendix A), which logs in the user that a TLS certificate names."""

    name = "EXTERNAL"

    def is_offered(self, wire: Wire) -> bool:
        return bool(wire.certified_name)

    def respond(self, login: SaslLogin, response: bytes) -> None:
        login.claimed_name = login.wire.certified_name
        user = self._passwords.find(login.claimed_name, login.wire.loopback)
        self._accept_or_refuse(login, user, "there is no such user")


def host_of(wire: Wire) -> str:
    return wire.peer.rpartition(":")[0]
