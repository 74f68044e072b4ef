"""Where every login begins, whether it is a SASL exchange or an HTTP request's password."""

from typing import TYPE_CHECKING

from parleymq.negotiation import PluginError
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.kernel.turn import Turn

from .credentials import Credentials
from .directory import Directories
from .expiries import Expiries
from .login_counts import LoginCounts
from .mechanisms import Anonymous, External, Plain, Scram, host_of
from .passwords import Passwords
from .principal import Checked, Principal
from .sasl import Mechanism, SaslLogin
from .users import Users

if TYPE_CHECKING:
    from .oauth.tokens import Tokens


class Authenticator:
    """Holds the registered SASL mechanisms, and starts logins with them."""

    def __init__(
        self,
        turn: Turn,
        users: Users,
        secret: bytes,
        directories: Directories,
        tokens: "Tokens | None",
    ) -> None:
        self.users = users
        self.counts = LoginCounts()
        self._passwords = Passwords(turn, users, secret, directories)
        self.credentials = Credentials(users, self._passwords, tokens)
        self._expiries = Expiries(turn)
        self._mechanisms: dict[str, Mechanism] = {}
        self.scram = Scram(users, self._passwords)
        self.add_mechanism(self.scram)
        self.add_mechanism(Plain(self.credentials))
        for built_in in (Anonymous, External):
            self.add_mechanism(built_in(users, self._passwords))

    def add_mechanism(self, mechanism: Mechanism) -> None:
        """Offer one more mechanism, after the others. A Swiftlet calls this when it starts."""
        if mechanism.name in self._mechanisms:
            raise PluginError(f"there is already a SASL mechanism named {mechanism.name!r}")
        self._mechanisms[mechanism.name] = mechanism

    def mechanisms(self, wire: Wire) -> list[str]:
        """Return the names of the mechanisms that are offered on this connection."""
        return [name for name, each in self._mechanisms.items() if each.is_offered(wire)]

    def login(self, wire: Wire, name: str) -> Login:
        """Begin a login with the named mechanism. An unknown one is refused at the first step."""
        mechanism = self._mechanisms.get(name)
        return SaslLogin(wire, name, mechanism, self.users, self._expiries, self.counts)

    def renew(self, wire: Wire, name: str, secret: str, done: Checked) -> None:
        """Check a new secret for the user of an open connection, whose expiry then follows it."""

        def checked(principal: Principal | None, reason: str) -> None:
            if principal is not None and principal.name != name:
                principal, reason = None, "it is another user's"
            if principal is not None:
                self._expiries.watch(wire, principal)
            self.counts.add(wire.stack.partition(" ")[0], principal is not None)
            done(principal, reason)

        self.credentials.check(name, secret, host_of(wire), wire.loopback, checked)
