"""Users, their SCRAM verifiers and their permissions."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.kit.verifier import Verifier as Verifier
from parleymq.stacks.model.errors import AccessRefused, NotFound, PreconditionFailed
from parleymq.stacks.model.message import pack_name
from parleymq.swiftlets.kernel.patterns import check_pattern
from parleymq.swiftlets.kernel.tenant_limits import OF_A_USER, check_limits
from parleymq.swiftlets.store.store import Store

from .imported_hash import ImportedHash
from .topic_permissions import TopicPermission

GUEST: Final = "guest"
GUEST_RULE: Final = (
    "guest works only from loopback, and only until a first user exists"
    " or single sign-on is set up, unless it is created as a user"
)
ADMINISTRATOR: Final = "administrator"
IMPERSONATOR: Final = "impersonator"
_KIND: Final = "user"
_GUEST_KIND: Final = "guest"
"""The guest is saved apart, since release 0.1.0 would let a saved user in from any host."""
_STORED: Final = attrs.filters.exclude("from_directory", "tags_count")


@attrs.frozen(kw_only=True)
class Permission:
    """One regular expression for each right, which is searched for in a name, as in RabbitMQ.

    An empty expression allows nothing.
    """

    configure: str = ""
    write: str = ""
    read: str = ""

    def check(self) -> None:
        """Refuse a pattern that is malformed or too large."""
        for pattern in attrs.astuple(self):
            check_pattern(pattern, f"the permission {pattern[:255]!r}")


EVERYTHING: Final = Permission(configure=".*", write=".*", read=".*")
"""The permission to configure, write and read every name."""


@attrs.frozen(kw_only=True)
class User:
    """A user: its name, how it logs in, its tags, and its permissions by virtual host."""

    name: str
    verifier: Verifier | None
    """It is None if the user has no password, or has not yet used an imported one."""
    imported: ImportedHash | None = None
    tags: tuple[str, ...] = ()
    permissions: Mapping[str, Permission] = attrs.field(factory=dict)
    topic_permissions: Mapping[str, tuple[TopicPermission, ...]] = attrs.field(factory=dict)
    """These narrow the permissions, by vhost. An exchange that none applies to is not narrowed."""
    limits: Mapping[str, int] = attrs.field(factory=dict)
    """The keys are `max-connections` and `max-channels`."""
    from_directory: bool = False
    """The router sets it on each user that a directory or a token supplies."""
    tags_count: bool = True
    """The router clears it on the users of a directory that does not declare `grants_tags`."""

    def holds(self, *tags: str) -> bool:
        """Return whether the user has one of these tags. Every door decides by this."""
        return self.tags_count and any(tag in self.tags for tag in tags)

    def require(self, deed: str, *tags: str) -> None:
        """Raise AccessRefused unless the user holds one of the tags. `deed` says what it tried."""
        if not self.tags_count:
            raise AccessRefused(
                f"user {self.name!r} may not {deed}: it comes from a directory plugin,"
                " whose users only send and receive, whatever their tags"
            )
        if not self.holds(*tags):
            needed = (
                f"the tag {tags[0]!r}" if len(tags) == 1 else f"one of the tags {', '.join(tags)}"
            )
            raise AccessRefused(f"user {self.name!r} may not {deed}: that needs {needed}")

    def permission(self, vhost: str) -> Permission | None:
        """Return the user's permission in a virtual host, or None if it may not be opened."""
        return self.permissions.get(vhost, EVERYTHING if ADMINISTRATOR in self.tags else None)

    def topics(self, vhost: str) -> tuple[TopicPermission, ...]:
        """Return the user's topic permissions in a virtual host."""
        return self.topic_permissions.get(vhost, ())

    def narrowed_exchanges(self, vhost: str, right: str) -> list[str]:
        """Return the names of the exchanges on which the right may cover only some keys."""
        return [each.exchange for each in self.topics(vhost)]

    def with_topic_permission(
        self, vhost: str, exchange: str, permission: TopicPermission | None
    ) -> "User":
        """Return this user with the topic permission for one exchange replaced or removed."""
        kept = [each for each in self.topics(vhost) if each.exchange != exchange]
        kept = sorted([*kept, permission] if permission else kept, key=lambda each: each.exchange)
        by_vhost = {**self.topic_permissions, vhost: tuple(kept)}
        return attrs.evolve(self, topic_permissions={v: t for v, t in by_vhost.items() if t})

    def check(self) -> None:
        """Refuse a user whose name or permissions are not valid."""
        if not self.name:
            raise PreconditionFailed(f"a user cannot be named {self.name!r}")
        pack_name(self.name)
        for permission in self.permissions.values():
            permission.check()
        for topics in self.topic_permissions.values():
            for topic in topics:
                topic.check()
        check_limits(self.limits, OF_A_USER, f"user {self.name!r}")

    def has_imported_hash_only(self) -> bool:
        """Return whether the password is known only as an imported hash, which SCRAM cannot use."""
        return self.verifier is None and self.imported is not None

    is_unconverted = has_imported_hash_only
    """Plugins know `has_imported_hash_only` by this name too."""

    def can_log_in(self) -> bool:
        """Return whether the user has a password."""
        return self.verifier is not None or self.imported is not None


class Users:
    """The router's own users, from the store and from the configuration."""

    def __init__(self, store: Store, has_sign_on: bool = False) -> None:
        """Single sign-on gives the router real users, and so ends the built-in guest."""
        self._listeners: list[Callable[[str], None]] = []
        saved = store.all(_KIND) | store.all(_GUEST_KIND)
        self.real = {name: _restore(fields) for name, fields in saved.items()}
        """The users by name. The guest is among them only if it was created as a user."""
        self.configured: set[str] = set()
        """The names of the users that come from the configuration, and are not saved."""
        self.with_imported_hash_only = {
            name for name, user in self.real.items() if user.has_imported_hash_only()
        }
        """The names of the users who cannot use SCRAM until they have logged in with PLAIN."""
        self._store = store
        self._has_sign_on = has_sign_on
        self._guest = User(name=GUEST, verifier=Verifier.of(GUEST), tags=(ADMINISTRATOR,))

    def find(self, name: str, loopback: bool) -> User | None:
        """Return the named user. The guest exists only on loopback."""
        if name == GUEST and not loopback:
            return None
        return self._guest if name == GUEST and self._has_built_in() else self.real.get(name)

    def anonymous(self, loopback: bool) -> User | None:
        """Return the guest, unless it was given a password that not everybody knows."""
        guest = self.find(GUEST, loopback)
        if guest is None or guest is self._guest:
            return guest
        return guest if _accepts_default(guest.verifier or guest.imported) else None

    def is_built_in(self, user: User) -> bool:
        return user is self._guest

    def named(self, name: str) -> User:
        if name not in self.real:
            raise NotFound(f"no user {name!r}")
        return self.real[name]

    def add_listener(self, listener: Callable[[str], None]) -> None:
        """Have the listener called with a user's name when that user is changed or deleted."""
        self._listeners.append(listener)

    def put(self, user: User, save: bool = True) -> None:
        user.check()
        self.real[user.name] = user
        if not save:
            self.configured.add(user.name)
        else:
            saved = self._store.get(kind := _kind_of(user.name), user.name) or {}
            self._store.put(kind, user.name, saved | attrs.asdict(user, filter=_STORED))
        self._changed(user.name)

    def delete(self, name: str) -> None:
        del self.real[self.named(name).name]
        self._store.delete(_kind_of(name), name)
        self._changed(name)

    def forget_vhost(self, vhost: str) -> None:
        """Drop all permissions in a deleted vhost, so that they do not apply to a later one."""
        for user in list(self.real.values()):
            has_any = vhost in user.permissions or vhost in user.topic_permissions
            if has_any and user.name not in self.configured:
                kept = {name: p for name, p in user.permissions.items() if name != vhost}
                topics = {name: t for name, t in user.topic_permissions.items() if name != vhost}
                self.put(attrs.evolve(user, permissions=kept, topic_permissions=topics))

    def check_change(self, changed: Mapping[str, User | None]) -> None:
        """Refuse a change to a configured user, or one that leaves no administrator.

        A value of None stands for the deletion of that user.
        """
        for name in changed.keys() & self.configured:
            raise PreconditionFailed(f"user {name!r} is in the configuration; change it there")
        after = {**self.real, **changed}.values()
        if not any(user and ADMINISTRATOR in user.tags and user.can_log_in() for user in after):
            why = ", since guest ends with the first user"
            if self._has_sign_on:
                why = " without single sign-on"
            first = "" if self.real else f"{why}; add one first"
            raise PreconditionFailed(f"that would leave no administrator able to log in{first}")

    def _has_built_in(self) -> bool:
        return not self.real and not self._has_sign_on

    def _changed(self, name: str) -> None:
        if name in self.real and self.real[name].has_imported_hash_only():
            self.with_imported_hash_only.add(name)
        else:
            self.with_imported_hash_only.discard(name)
        for listener in self._listeners:
            listener(name)


def _kind_of(name: str) -> str:
    return _GUEST_KIND if name == GUEST else _KIND


@functools.lru_cache(4)
def _accepts_default(secret: Verifier | ImportedHash | None) -> bool:
    return secret is not None and secret.accepts(GUEST)


def _restore(saved: dict[str, Any]) -> User:
    return User(
        name=saved["name"],
        verifier=saved["verifier"] and Verifier(**saved["verifier"]),
        imported=ImportedHash(**saved["imported"]) if saved.get("imported") else None,
        tags=tuple(saved["tags"]),
        permissions={vhost: Permission(**p) for vhost, p in saved["permissions"].items()},
        topic_permissions={
            vhost: tuple(TopicPermission(**each) for each in topics)
            for vhost, topics in saved.get("topic_permissions", {}).items()
        },
        limits=saved.get("limits", {}),
    )
