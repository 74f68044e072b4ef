"""A `Call` says who makes a request of the tree. RabbitMQ's user tags decide what it may do."""

import contextlib
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.principal import Rights
from parleymq.swiftlets.auth.users import ADMINISTRATOR, EVERYTHING, Permission, User
from parleymq.swiftlets.broker.permissions import require
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

MONITORING: Final = "monitoring"
POLICYMAKER: Final = "policymaker"
MANAGEMENT: Final = "management"
MANAGING_TAGS: Final = (ADMINISTRATOR, MONITORING, POLICYMAKER, MANAGEMENT)


def may_manage(user: User) -> bool:
    return user.holds(*MANAGING_TAGS)


def require_manager(user: User, kernel: Kernel) -> None:
    """Refuse a user who may not manage.

    The admin tool (direct or routed), the HTTP API and the Explorer all apply this rule.
    """
    user.require(f"manage router {kernel.settings.name}", *MANAGING_TAGS)


@attrs.frozen(kw_only=True)
class ToolVisit:
    """This state lasts as long as one tool's connection, or one HTTP request."""

    peer: str
    stack: str = ""
    routed: bool = False
    kept: dict[str, Any] = attrs.field(factory=dict)
    """A command that takes several requests keeps its state here between them."""
    cleanup: contextlib.ExitStack = attrs.field(factory=contextlib.ExitStack)


@attrs.frozen(kw_only=True)
class Call:
    """One request of a tool: its router, its user and the virtual host that it has selected."""

    kernel: Kernel
    user: User
    vhost: str
    visit: ToolVisit
    progress: Callable[[str, int, int, str], None] = lambda stage, done, total, unit: None
    """A long command reports here, as in `call.progress("moving", 5, 20, "messages")`."""

    @property
    def host(self) -> VirtualHost:
        """The selected virtual host."""
        return self.kernel.get(QueuesSwiftlet).host(self.vhost)

    def in_vhost(self, vhost: str) -> "Call":
        """Return the same call in another virtual host."""
        return self if vhost == self.vhost else attrs.evolve(self, vhost=vhost)

    def has_tag(self, *tags: str) -> bool:
        """Return whether the user has one of the tags.

        An administrator counts as having them all.
        """
        return self.user.holds(ADMINISTRATOR, *tags)

    def rights(self) -> Rights:
        """Return what the user may do in the virtual host. An administrator may do anything."""
        if self.has_tag():
            return Rights(self.user, EVERYTHING, self.vhost)
        permission = self.user.permission(self.vhost) or Permission()
        return Rights(self.user, permission, self.vhost, self.user.topics(self.vhost))

    def require(self, right: str, kind: str, name: str) -> None:
        """Refuse unless the user's permission in the vhost covers the name."""
        require(self.rights(), self.host, right, kind, name)

    def require_tag(self, deed: str, *tags: str) -> None:
        """Raise AccessRefused unless the user has one of the tags. `deed` says what it tried."""
        if not self.has_tag(*tags):
            needed = " or ".join((ADMINISTRATOR, *tags))
            raise AccessRefused(
                f"user {self.user.name!r} may not {deed}: that needs the tag {needed}"
            )
