"""Who asks something of the tree, and what that user's tags allow. The tags are RabbitMQ's."""

import contextlib
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.principal import Rights
from parleymq.swiftlets.auth.users import ADMINISTRATOR, EVERYTHING, Permission, User
from parleymq.swiftlets.broker.permissions import also_needed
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
    """The rule of every tool: the admin tool, near or routed, the HTTP API and the Explorer."""
    user.require(f"manage router {kernel.settings.name}", *MANAGING_TAGS)


@attrs.frozen(kw_only=True)
class ToolVisit:
    """What lasts as long as one tool's conversation."""

    peer: str
    stack: str = ""
    routed: bool = False
    kept: dict[str, Any] = attrs.field(factory=dict)
    """For a command that takes several requests."""
    cleanup: contextlib.ExitStack = attrs.field(factory=contextlib.ExitStack)


@attrs.frozen(kw_only=True)
class Call:
    kernel: Kernel
    user: User
    vhost: str
    visit: ToolVisit

    @property
    def host(self) -> VirtualHost:
        return self.kernel.get(QueuesSwiftlet).host(self.vhost)

    def has_tag(self, *tags: str) -> bool:
        """An administrator has every right."""
        return self.user.holds(ADMINISTRATOR, *tags)

    def rights(self) -> Rights:
        permission = EVERYTHING if self.has_tag() else self.user.permission(self.vhost)
        return Rights(self.user, permission or Permission())

    def require(self, right: str, kind: str, name: str) -> None:
        """Refuse unless the user's permission in the vhost covers the name."""
        if not self.rights().allows(right, name):
            label = self.host.label(kind, name)
            raise AccessRefused(f"{right} access to {label} refused for user {self.user.name!r}")
        if exchange := also_needed(right, kind, name):
            self.require(right, "exchange", exchange)

    def require_tag(self, deed: str, *tags: str) -> None:
        if not self.has_tag(*tags):
            needed = " or ".join((ADMINISTRATOR, *tags))
            raise AccessRefused(
                f"user {self.user.name!r} may not {deed}: that needs the tag {needed}"
            )
