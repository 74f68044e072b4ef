"""What one router knows of its clients' containers, across their connections."""

import collections
from collections.abc import Callable

import attrs

from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.ports.settling import SettlementQueue

from .links import Link


@attrs.frozen(cache_hash=True)
class ContainerId:
    """A container id, scoped to a user and a virtual host so that no other can steal links."""

    vhost: str
    user: str
    name: str


@attrs.frozen(cache_hash=True)
class LinkIdentity:
    """Identifies a link. A name alone may be blank or reused, so only the whole is unique.

    The fields' values, in this order, are hashed into a key in the store.
    """

    container: ContainerId
    client_receives: bool
    name: str
    source: str | None
    target: str | None


@attrs.define
class SuspendedLink:
    """The unsettled messages of a detached link, which are kept for it until they expire."""

    held: Unsettled
    settlements: SettlementQueue
    """The work of the link's last connection, which brings the messages to `held`."""
    cancel_expiry: Callable[[], None]
    is_complete: bool = False

    def complete(self) -> None:
        self.is_complete = True


@attrs.define
class ContainerRegistry:
    """Tracks the connected containers, and the links that can be resumed."""

    connected: collections.Counter[ContainerId] = attrs.field(factory=collections.Counter)
    sole: set[ContainerId] = attrs.field(factory=set)
    """The containers that asked for a sole connection, as JMS does for a client id."""
    resumable: dict[LinkIdentity, Link] = attrs.field(factory=dict)
    suspended: dict[LinkIdentity, SuspendedLink] = attrs.field(factory=dict)

    def join(self, container: ContainerId, wants_sole: bool) -> bool:
        if container in self.sole or (wants_sole and container in self.connected):
            return False
        self.connected[container] += 1
        if wants_sole:
            self.sole.add(container)
        return True

    def leave(self, container: ContainerId) -> None:
        self.sole.discard(container)
        self.connected[container] -= 1
        if not self.connected[container]:
            del self.connected[container]
