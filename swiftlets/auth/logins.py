"""The SASL mechanisms. A peer cannot learn whether a user exists, but for an imported one."""

import functools
import hmac
import secrets
from collections.abc import Callable
from typing import Any, Final

import attrs
import scramp

from parleymq.stacks.kit.mgmt.verifier import SCRAM, Verifier
from parleymq.stacks.kit.scram import MECHANISM
from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.port import Login
from parleymq.stacks.model.wire import Wire
from parleymq.swiftlets.logs import limited_log
from parleymq.swiftlets.turn import Turn

from .directory import Directories
from .imported_hash import ImportedHash
from .users import GUEST, User, Users

log = limited_log("auth")

_ITERATIONS: Final = 4096
_IMPORTED: Final = (
    "its password was imported from RabbitMQ; log in once with an AMQP client (PLAIN),"
    " or have an administrator set the password, and then this login works"
)


class Authenticator:
    def __init__(self, turn: Turn, users: Users, secret: bytes, directories: Directories) -> None:
        """`secret` outlasts restarts, so that an unknown user's made-up salt does too."""
        self.users = users
        self.new_nonce: Callable[[], str] = secrets.token_hex
        self._turn = turn
        self._directories = directories
        self._secret = secret
        self._process_secret = secrets.token_bytes()
        self._proven: dict[str, tuple[Verifier, bytes]] = {}

    def mechanisms(self, wire: Wire) -> list[str]:
        found = [MECHANISM, "PLAIN"]
        if self.users.find(GUEST, wire.loopback):
            found.append("ANONYMOUS")
        return [*found, "EXTERNAL"] if wire.certified_name else found

    def login(self, wire: Wire, mechanism: str) -> "SaslLogin":
        return SaslLogin(self, wire, mechanism)

    def find(self, name: str, loopback: bool) -> User | None:
        return self.users.find(name, loopback) or self._directories.find(name)

    def verifier(self, user: User | None, name: str) -> Verifier:
        if user is not None and user.verifier is not None:
            return user.verifier
        salt = hmac.digest(self._secret, name.encode(), "sha256")[:16]
        return Verifier(salt, secrets.token_bytes(32), secrets.token_bytes(32), _ITERATIONS)

    def check_password(
        self, name: str, password: str, loopback: bool, done: Callable[[User | None], None]
    ) -> None:
        """A password that was right before is known at once; any other is hashed off the loop."""
        user = self.find(name, loopback)
        if user is None and self._directories.may_know(name):
            self._ask_directories(name, password, done)
            return
        if user is not None and user.verifier is None and user.imported is not None:
            self._check_imported(user, user.imported, password, done)
            return
        verifier = self.verifier(user, name)
        digest = hmac.digest(self._process_secret, password.encode(), "sha256")
        proven = self._proven.get(name)
        if proven and proven[0] == verifier and hmac.compare_digest(proven[1], digest):
            done(user)
            return

        def checked(accepted: Any, error: Exception | None) -> None:
            if accepted:
                self._proven[name] = (verifier, digest)
            current = self.find(name, loopback)
            done(current if accepted and current and current.verifier == verifier else None)

        self._turn.offload("auth", functools.partial(verifier.accepts, password), checked)

    def _ask_directories(
        self, name: str, password: str, done: Callable[[User | None], None]
    ) -> None:
        def checked(user: Any, error: Exception | None) -> None:
            if error is not None:
                log.warning("a directory failed on user %r: %r", name[:100], error)
            done(user if isinstance(user, User) else None)

        job = functools.partial(self._directories.check_password, name, password)
        self._turn.offload("directories", job, checked)

    def _check_imported(
        self,
        user: User,
        imported: ImportedHash,
        password: str,
        done: Callable[[User | None], None],
    ) -> None:
        """The first right password replaces the hash. A wrong one takes as long as a right one."""

        def checked(verifier: Any, error: Exception | None) -> None:
            current = self.users.real.get(user.name)
            # Another login may have replaced the hash in the meantime.
            same = current and current.imported and current.imported.salt == imported.salt
            if not current or not same or not imported.accepts(password):
                done(None)
                return
            # A password that SCRAM cannot express has no verifier, and keeps its hash.
            if verifier is not None and current.verifier is None:
                current = attrs.evolve(current, verifier=verifier, imported=imported.spent())
                self.users.put(current)
            done(current)

        self._turn.offload("auth", functools.partial(Verifier.of, password), checked)


class SaslLogin(Login):
    def __init__(self, authenticator: Authenticator, wire: Wire, mechanism: str) -> None:
        super().__init__()
        self.account: User | None = None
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

        def checked(user: User | None) -> None:
            self._end(user, "wrong user name or password")
            if waited:
                self._wire.resume()
            done()

        self._authenticator.check_password(self._name, password, self._wire.loopback, checked)
        if not self.user:
            waited = True
            self._wire.pause()

    def _step_scram(self, response: bytes) -> None:
        try:
            if self._scram is None:
                nonce = self._authenticator.new_nonce()
                self._scram = SCRAM.make_server(self._look_up, s_nonce=nonce)
                self._scram.set_client_first(response.decode())
                self.reply = self._scram.get_server_first().encode()
                if self._claimed and self._claimed.imported and not self._claimed.verifier:
                    self._end(None, _IMPORTED)
            else:
                self._scram.set_client_final(response.decode())
                self.reply = self._scram.get_server_final().encode()
                current = self._authenticator.find(self._name, self._wire.loopback)
                self._end(current if current == self._claimed else None, "the user has changed")
        except (scramp.ScramException, ValueError):
            self._end(None, "wrong user name or password")

    def _look_up(self, name: str) -> tuple[Any, ...]:
        self._name = name
        self._claimed = self._authenticator.find(name, self._wire.loopback)
        return attrs.astuple(self._authenticator.verifier(self._claimed, name))

    def _end(self, user: User | None, problem: str) -> None:
        if user is not None:
            self.account = user
            self.user = self._wire.user = user.name
            return
        if self._name == GUEST and not self._authenticator.users.find(GUEST, self._wire.loopback):
            problem = "guest works only from loopback, and only until a first user exists"
        self.user = ""
        self.error = AccessRefused(f"login refused for user {self._name[:100]!r}: {problem}")
        log.warning("%s: %s (%r)", self._wire.peer, self.error, self._mechanism[:40])
