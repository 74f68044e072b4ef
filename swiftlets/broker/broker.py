"""The `Broker` port that a stack is given: logins, and a client for each one that succeeds."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from parleymq.stacks.model.errors import AccessRefused, LimitExceeded, ParleyError
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import ConnectionLimits
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.auth.principal import principal_of
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.net.connection import Connection, fail_wire
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .client import BrokerClient
from .renewal import renew

if TYPE_CHECKING:
    from .swiftlet import BrokerSwiftlet


class RouterBroker(Broker):
    def __init__(self, swiftlet: "BrokerSwiftlet", limits: ConnectionLimits) -> None:
        kernel = swiftlet.kernel
        super().__init__(kernel.settings.name, kernel.release, limits)
        self._swiftlet = swiftlet
        self._authenticator = kernel.get(AuthSwiftlet).authenticator
        self._queues = kernel.get(QueuesSwiftlet)

    def cluster_name(self) -> str:
        return self._swiftlet.global_parameters.cluster_name()

    def has_vhost(self, name: str) -> bool:
        return name in self._queues.hosts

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
        host = self._queues.host(vhost)
        try:
            self._swiftlet.usage.check_connection(host, principal.user)
        except LimitExceeded:
            if not self._replaces_another(wire, vhost, principal.name):
                raise
        wire.input.publishes = True
        abort = wire.fail if isinstance(wire, Connection) else functools.partial(fail_wire, wire)
        return self._swiftlet.open_client(host, principal, abort, wire)

    def renew(
        self, wire: Wire, client: Client, secret: bytes, done: Callable[[ParleyError | None], None]
    ) -> None:
        assert isinstance(client, BrokerClient)
        renew(self._authenticator, wire, client, secret, done)

    def _replaces_another(self, wire: Wire, vhost: str, user: str) -> bool:
        """A client may come back before the router has noticed that its connection was lost."""
        return bool(wire.resume_id) and any(
            (each.wire.resume_id, each.vhost, each.user) == (wire.resume_id, vhost, user)
            for each in self._swiftlet.clients
            if each.wire is not None
        )
