"""Where every login begins, whether it is a SASL exchange or an HTTP request's password."""

from collections.abc import Callable

from parleymq.negotiation import PluginError
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.kernel.turn import Turn

from .directory import Directories
from .expiries import Expiries
from .login_counts import LoginCounts
from .mechanisms import Anonymous, External, Plain, Scram
from .passwords import Attempt, Passwords
from .principal import Principal
from .sasl import Mechanism, SaslLogin
from .user_principals import principal_for
from .users import User, Users


class Authenticator:
    """Holds the registered SASL mechanisms, and starts logins with them."""

    def __init__(self, turn: Turn, users: Users, secret: bytes, directories: Directories) -> None:
        self.users = users
        self.counts = LoginCounts()
        self._passwords = Passwords(turn, users, secret, directories)
        self._expiries = Expiries(turn)
        self._mechanisms: dict[str, Mechanism] = {}
        self.scram = Scram(users, self._passwords)
        self.add_mechanism(self.scram)
        for built_in in (Plain, Anonymous, External):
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

    def check_password(
        self,
        name: str,
        password: str,
        source: str,
        loopback: bool,
        done: Callable[[Principal | None], None],
    ) -> None:
        """Call `done` with the principal, or with None if the name or the password is wrong."""

        def checked(user: User | None) -> None:
            done(None if user is None else principal_for(user, self.users))

        self._passwords.check(Attempt(name, password, source, loopback, checked))
