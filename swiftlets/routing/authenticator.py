"""Decides which users may link to this router, and ends the links of those who no longer may."""

from typing import Final

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqpr.engine.link import AnsweringEnd, LinkAuthenticator
from parleymq.stacks.smqpr.engine.node import Node
from parleymq.swiftlets.auth.logins import Authenticator
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.users import ADMINISTRATOR
from parleymq.swiftlets.net.connection import Connection

ROUTER_TAG: Final = "router"


class RouterAuthenticator(LinkAuthenticator):
    def __init__(self, authenticator: Authenticator, node: Node) -> None:
        self._authenticator = authenticator
        self._node = node
        authenticator.users.add_listener(self._user_changed)

    def login(self, wire: Wire, mechanism: str) -> Login:
        return self._authenticator.login(wire, mechanism)

    def admit(self, login: Login) -> None:
        _require_router(login.principal)

    def _user_changed(self, name: str) -> None:
        for neighbour in self._node.neighbours.values():
            link, wire = neighbour.link, neighbour.link.wire
            login = link.login if isinstance(link, AnsweringEnd) else None
            if login is not None and login.user == name and isinstance(wire, Connection):
                try:
                    _require_router(login.principal)
                except AccessRefused as error:
                    wire.fail(error)


def _require_router(principal: Principal) -> None:
    current = principal.current()
    if current is None:
        raise AccessRefused(f"user {principal.name!r} was deleted")
    if not current.user.holds(ADMINISTRATOR):
        current.user.require("link", ROUTER_TAG)
