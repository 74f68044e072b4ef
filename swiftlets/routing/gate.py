"""Who may link to this router."""

from typing import Final

from parleymq.stacks.kit.routing.link import Gate
from parleymq.stacks.kit.routing.node import Node
from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.port import Login
from parleymq.stacks.model.wire import Wire
from parleymq.swiftlets.auth.logins import Authenticator
from parleymq.swiftlets.auth.users import ADMINISTRATOR
from parleymq.swiftlets.net.connection import Connection

ROUTER_TAG: Final = "router"


class UserGate(Gate):
    def __init__(self, authenticator: Authenticator, node: Node) -> None:
        self._authenticator = authenticator
        self._node = node
        authenticator.users.listeners.append(self._user_changed)

    def login(self, wire: Wire, mechanism: str) -> Login:
        return self._authenticator.login(wire, mechanism)

    def admit(self, wire: Wire) -> None:
        user = self._authenticator.users.find(wire.user, wire.loopback)
        if user is None or not {ROUTER_TAG, ADMINISTRATOR} & set(user.tags):
            raise AccessRefused(f"user {wire.user!r} needs the tag {ROUTER_TAG!r} to link")

    def _user_changed(self, name: str) -> None:
        for neighbour in self._node.neighbours.values():
            wire = neighbour.link.wire
            if wire.user == name and isinstance(wire, Connection):
                try:
                    self.admit(wire)
                except AccessRefused as error:
                    wire.fail(error)
