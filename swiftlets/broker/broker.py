"""What a stack is given: logins, and a client for each one that succeeds."""

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Broker, Client, Login
from parleymq.stacks.model.ports.commands import Limits
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.auth.logins import Authenticator
from parleymq.swiftlets.auth.principal import principal_of
from parleymq.swiftlets.net.connection import Connection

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
        principal = principal_of(login)
        if isinstance(wire, Connection) and wire.closed:
            raise AccessRefused("the connection has ended")
        # The rights come first, so that a refusal does not tell which virtual hosts exist.
        principal.rights(vhost)
        abort = wire.fail if isinstance(wire, Connection) else lambda error: wire.close(str(error))
        return JmsClient(self._services.queues.host(vhost), principal, self._services, abort, wire)
