"""The connection to the entry router, through which all the others are reached."""

import time
from collections.abc import Callable
from typing import Final, Self

import attrs

from parleymq.client.failures import DialFailures
from parleymq.negotiation import NegotiationError, Pins, Registry
from parleymq.plugins import checked_pins, family_registry
from parleymq.stacks.kit.urls import Token, Url, host_and_port
from parleymq.stacks.mgmt.engine.client import Pending
from parleymq.stacks.mgmt.engine.features import FAMILY, ManagementStack
from parleymq.stacks.model.errors import ConnectionLost, NotFound, ParleyError

from .connection import AdminConnection, AdminOptions, DirectConnection, NoAnswer, RelayedConnection
from .results import Progress, RouterInfo
from .router import ManagedRouter

_WAIT_STEP_SECONDS: Final = 0.05


class Admin(ManagedRouter):
    """Manages the entry router, and gives access to the others. Use it from one thread at a time.

    `version` pins the management protocol. A router that is silent for `timeout` seconds raises
    an error that is both a ConnectionLost and a TimeoutError. `token` is an access token, or a
    function that returns a fresh one for each login. `progress` is called now and then during
    a move, an import or a backup.
    """

    def __init__(
        self,
        url: str | Url | None = None,
        *,
        version: int | None = None,
        timeout: float = 10,
        token: Token | None = None,
        pins: Pins | None = None,
        registry: Registry | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self._url = (url if isinstance(url, Url) else Url.parse(url)).for_login(token)
        installed = (registry or family_registry(FAMILY)).stacks(FAMILY, ManagementStack)
        offered = checked_pins(pins).offered(FAMILY, installed, version)
        self._options = AdminOptions(
            user=self._url.user,
            password=self._url.password,
            installed=installed,
            offered=offered,
            timeout=timeout,
        )
        self._closed = False
        self._relayed: dict[str, RelayedConnection] = {}
        self._logins: dict[str, AdminOptions] = {}
        self._entry = self._dial("")
        name = self._entry.logged_in().router
        super().__init__(name, self._url.vhost, self._connection_to, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._entry.close()

    def router(self, name: str, vhost: str | None = None) -> ManagedRouter:
        """Any router of the network. It is first contacted when it is first used."""
        vhost = self.vhost if vhost is None else vhost
        if vhost.startswith("/vhosts/"):
            vhost = self._names.name(vhost, "vhosts")
        return ManagedRouter(_router_name(name), vhost, self._connection_to, self._progress)

    def login(self, router: str, user: str, password: str) -> None:
        """Use other credentials than the URL's for one router."""
        router = _router_name(router)
        self._logins[router] = attrs.evolve(self._options, user=user, password=password, plain=None)
        if (known := self._entry if router == self.name else self._relayed.get(router)) is not None:
            known.close()

    def router_names(self) -> list[str]:
        """The entry router, and all to which it has a route."""
        return sorted({self.name, *self._read("routers", "/").value})

    def routers_away(self) -> list[str]:
        """The routers that the entry router knows of, but has no route to."""
        return [row["name"] for row in self.list("/routers", ["reachable"]) if not row["reachable"]]

    def routers(self) -> list[RouterInfo]:
        """Ask all routers at once, so that dead ones together cost only one timeout."""
        connections = {name: self._connection_to(name) for name in self.router_names()}
        # A connection that was opened earlier must show that its router is still there.
        asked = {n: c.ask("routers", "", "/", {}) for n, c in connections.items() if c.is_open()}
        return [self._info(name, each, asked.get(name)) for name, each in connections.items()]

    def wait_for(self, router: str, timeout: float = 60) -> ManagedRouter:
        """Wait until a router answers."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                self.router(router).describe()
            except (NotFound, ConnectionLost) as error:
                if time.monotonic() >= deadline:
                    problem = f"router {router!r} was not there within {timeout:g} s: {error}"
                    raise NoAnswer(problem) from error
                time.sleep(_WAIT_STEP_SECONDS)
            else:
                return self.router(router)

    def _info(self, name: str, connection: AdminConnection, asked: Pending | None) -> RouterInfo:
        try:
            if asked is not None:
                connection.answer(asked)
            end = connection.logged_in()
        except (ParleyError, NegotiationError) as error:
            if asked is not None and type(error) is ConnectionLost:
                return self._info(name, self._connection_to(name), None)
            return RouterInfo(name=name, problem=str(error))
        return RouterInfo(name=name, release=end.release, version=end.stack.version)

    def _connection_to(self, router: str) -> AdminConnection:
        if self._closed:
            raise ConnectionLost("this Admin is closed")
        if self._entry.error() is not None:
            self._entry.close()
            self._entry = self._dial(self.name)
        if router == self.name:
            return self._entry
        known = self._relayed.get(router)
        if known is None or known.error() is not None:
            if known is not None:
                known.close()
            options = self._logins.get(router, self._options)
            known = self._relayed[router] = RelayedConnection(self._entry, router, options)
        return known

    def _dial(self, expected_router: str) -> DirectConnection:
        failures = DialFailures()
        if expected_router not in self._logins:
            plain = self._url.plain_caller(self._url.fresh_token())
            self._options = attrs.evolve(self._options, plain=plain)
        options = self._logins.get(expected_router, self._options)
        for host, port in self._url.hosts:
            entry = None
            try:
                entry = DirectConnection(self._url, host, port, expected_router, options)
                entry.logged_in()
            except BaseException as error:
                if entry is not None:
                    entry.close()
                if not isinstance(error, OSError):
                    raise
                has_answered = entry is not None and entry.has_answered()
                failures.add(host_and_port((host, port)), error, has_answered)
            else:
                return entry
        raise ConnectionLost(f"cannot connect to {failures.describe()}")


def _router_name(text: str) -> str:
    """No router's name has a slash."""
    return text.removeprefix("/routers/")
