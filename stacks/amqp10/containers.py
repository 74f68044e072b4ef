"""What one router knows of its clients' containers, across their connections."""

import collections
from collections.abc import Callable

import attrs

from .ledger import Held
from .links import Link


@attrs.frozen(cache_hash=True)
class Container:
    """A container id counts within one user's connections, so nobody can take another's links."""

    vhost: str
    user: str
    name: str


@attrs.frozen(cache_hash=True)
class LinkName:
    """A name may be blank, or used twice: only the whole of this must be unique."""

    container: Container
    client_receives: bool
    name: str
    source: str | None
    target: str | None


@attrs.frozen
class Suspended:
    held: list[Held]
    cancel_expiry: Callable[[], None]


@attrs.define
class Containers:
    connected: collections.Counter[Container] = attrs.field(factory=collections.Counter)
    sole: set[Container] = attrs.field(factory=set)
    """Those that asked to have one connection only, as JMS does for a client id."""
    resumable: dict[LinkName, Link] = attrs.field(factory=dict)
    suspended: dict[LinkName, Suspended] = attrs.field(factory=dict)

    def join(self, container: Container, alone: bool) -> bool:
        if container in self.sole or (alone and container in self.connected):
            return False
        self.connected[container] += 1
        if alone:
            self.sole.add(container)
        return True

    def leave(self, container: Container) -> None:
        self.sole.discard(container)
        self.connected[container] -= 1
        if not self.connected[container]:
            del self.connected[container]
