"""Who may link to this router."""

from typing import Final

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqpr.engine.link import Gate
from parleymq.stacks.smqpr.engine.node import Node
from parleymq.swiftlets.auth.logins import Authenticator, SaslLogin
from parleymq.swiftlets.auth.users import ADMINISTRATOR, User
from parleymq.swiftlets.net.connection import Connection

ROUTER_TAG: Final = "router"


class UserGate(Gate):
    def __init__(self, authenticator: Authenticator, node: Node) -> None:
        self._authenticator = authenticator
        self._node = node
        authenticator.users.listeners.append(self._user_changed)

    def login(self, wire: Wire, mechanism: str) -> Login:
        return self._authenticator.login(wire, mechanism)

    def admit(self, login: Login) -> None:
        assert isinstance(login, SaslLogin)
        _require_router(login.user, login.account)

    def _user_changed(self, name: str) -> None:
        for neighbour in self._node.neighbours.values():
            wire = neighbour.link.wire
            if wire.user == name and isinstance(wire, Connection):
                try:
                    _require_router(name, self._authenticator.users.find(name, wire.loopback))
                except AccessRefused as error:
                    wire.fail(error)


def _require_router(name: str, user: User | None) -> None:
    if user is None:
        raise AccessRefused(f"user {name!r} was deleted")
    if not user.holds(ADMINISTRATOR):
        user.require("link", ROUTER_TAG)
