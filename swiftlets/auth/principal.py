"""What a login gives: a name, rights and an expiry. The rest of the router sees nothing else."""

from collections.abc import Callable

import attrs

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Login
from parleymq.swiftlets.kernel.patterns import is_found

from .topic_permissions import TopicPermission, key_patterns
from .users import EVERYTHING, IMPERSONATOR, Permission, User


@attrs.frozen
class Rights:
    """What a user may do in one virtual host."""

    user: User
    permission: Permission
    vhost: str = "/"
    topics: tuple[TopicPermission, ...] = ()

    def allows(self, right: str, name: str) -> bool:
        pattern = getattr(self.permission, right)
        return pattern == ".*" or (bool(pattern) and is_found(pattern, name))

    def key_patterns(self, right: str, exchange: str) -> tuple[str, ...] | None:
        """Return the patterns that limit the keys on a topic exchange, or None if none do."""
        variables = {"username": self.user.name, "vhost": self.vhost}
        return key_patterns(self.topics, right, exchange, variables) if self.topics else None

    def include(self, other: "Rights") -> bool:
        """Return whether all that was checked and cached under the other rights still holds.

        A target keeps its limit on keys, so even fewer topic permissions are a change.
        """
        return (
            self.permission in (other.permission, EVERYTHING)
            and self.topics == other.topics
            and self.may_impersonate() >= other.may_impersonate()
        )

    def may_impersonate(self) -> bool:
        return IMPERSONATOR in self.user.tags


@attrs.frozen
class Principal:
    """Who has logged in. A subclass overrides `current` if the rights can change afterwards."""

    user: User
    """The name, the tags and the permissions. The router need not have stored this user."""
    expires_at_ms: int | None = attrs.field(default=None, kw_only=True)
    """At this time on the wall clock, the router ends the connection that logged in."""

    @property
    def name(self) -> str:
        return self.user.name

    def rights(self, vhost: str) -> Rights:
        """Return the rights in a virtual host, or raise AccessRefused if it may not be opened."""
        permission = self.user.permission(vhost)
        if permission is None:
            raise AccessRefused(f"access to vhost {vhost!r} refused for user {self.name!r}")
        return Rights(self.user, permission, vhost, self.user.topics(vhost))

    def current(self) -> "Principal | None":
        """Return this principal with the rights that it has now, or None if it was revoked."""
        return self

    def has_credentials_of(self, other: "Principal") -> bool:
        """Return whether what proved the other principal would still prove this one."""
        ours, theirs = self.user, other.user
        # An imported hash proves nothing once a verifier has replaced it.
        return ours.verifier == theirs.verifier and (
            ours.verifier is not None or ours.imported == theirs.imported
        )

    def may_log_in(self, loopback: bool) -> bool:
        """Return whether a new login would be accepted. Open connections do not depend on it."""
        return True


Checked = Callable[[Principal | None, str], None]
"""This is given the principal that a secret proves, or else None and the reason."""


def principal_of(login: Login) -> Principal:
    """Return a login's principal as it is now, since a user may change while a client connects."""
    principal: Principal | None = login.principal and login.principal.current()
    if principal is None:
        raise AccessRefused("the login has not succeeded")
    return principal
