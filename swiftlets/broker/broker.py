"""What a stack is given: logins, and a client for each one that succeeds."""

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Broker, Client, Login
from parleymq.stacks.model.ports.commands import Limits
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.auth.logins import Authenticator, SaslLogin
from parleymq.swiftlets.auth.users import UserRights
from parleymq.swiftlets.net.connection import Connection

from .client import Visitor
from .destinations import JmsClient, Services


class RouterBroker(Broker):
    def __init__(
        self, release: int, limits: Limits, authenticator: Authenticator, services: Services
    ) -> None:
        super().__init__(services.router, release, limits)
        self._authenticator = authenticator
        self._services = services

    def mechanisms(self, wire: Wire) -> list[str]:
        return self._authenticator.mechanisms(wire)

    def login(self, wire: Wire, mechanism: str) -> Login:
        return self._authenticator.login(wire, mechanism)

    def open(self, wire: Wire, login: Login, vhost: str) -> Client:
        user = login.account if isinstance(login, SaslLogin) and login.user else None
        if user is None:
            raise AccessRefused("the login has not succeeded")
        if isinstance(wire, Connection) and wire.closed:
            raise AccessRefused("the connection has ended")
        permission = user.permission(vhost)
        if permission is None:
            raise AccessRefused(f"access to vhost {vhost!r} refused for user {user.name!r}")
        visitor = Visitor(
            user=user.name,
            rights=UserRights(user, permission),
            wire=wire,
            abort=wire.fail if isinstance(wire, Connection) else lambda e: wire.close(str(e)),
        )
        return JmsClient(self._services.queues.host(vhost), visitor, self._services)
