"""Decides which users may link to this router, and ends the links of those who no longer may."""

import logging
from typing import Final

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.stacks.smqpr.engine.link import AnsweringEnd, LinkAuthenticator
from parleymq.stacks.smqpr.engine.node import Node
from parleymq.swiftlets.auth.logins import Authenticator
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.users import ADMINISTRATOR, GUEST, Users
from parleymq.swiftlets.net.connection import Connection

log = logging.getLogger("parleymq.routing")

ROUTER_TAG: Final = "router"
LOCKED_OUT: Final = (
    "it logged in as guest, which ends with the first user, so it will be refused when it next"
    f" connects; add a user with the tag {ROUTER_TAG!r}, and put it in that link's URL"
)


def is_locked_out(link: Endpoint, users: Users) -> bool:
    """Whether an accepted link is up as the guest, who has ended and was not kept as a user."""
    login = link.login if isinstance(link, AnsweringEnd) else None
    if login is None or login.user != GUEST or GUEST in users.real:
        return False
    return bool(users.real)


def lockout_warnings(node: Node, users: Users) -> list[str]:
    return [
        f"the link from {router!r} is locked out: {LOCKED_OUT}"
        for router, neighbour in node.neighbours.items()
        if is_locked_out(neighbour.link, users)
    ]


class RouterAuthenticator(LinkAuthenticator):
    def __init__(self, authenticator: Authenticator, node: Node) -> None:
        self._authenticator = authenticator
        self._node = node
        self._has_users = bool(authenticator.users.real)
        authenticator.users.add_listener(self._user_changed)

    def login(self, wire: Wire, mechanism: str) -> Login:
        return self._authenticator.login(wire, mechanism)

    def admit(self, login: Login) -> None:
        _require_router(login.principal)

    def _user_changed(self, name: str) -> None:
        users = self._authenticator.users
        if users.real and not self._has_users:
            self._has_users = True
            for warning in lockout_warnings(self._node, users):
                log.warning("%s", warning)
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
