"""Users, their SCRAM verifiers and their permissions."""

import hmac
import re
from collections.abc import Callable, Mapping
from typing import Any, Final, Self

import attrs
import scramp

from parleymq.stacks.kit.scram import MECHANISM
from parleymq.stacks.model.errors import NotFound, PreconditionFailed
from parleymq.swiftlets.store.store import Store

GUEST: Final = "guest"
ADMINISTRATOR: Final = "administrator"
IMPERSONATOR: Final = "impersonator"
SCRAM: Final = scramp.ScramMechanism(MECHANISM)
_KIND: Final = "user"


@attrs.frozen(repr=False)
class Verifier:
    salt: bytes
    stored_key: bytes
    server_key: bytes
    iterations: int

    @classmethod
    def of(cls, password: str, salt: bytes | None = None, iterations: int | None = None) -> Self:
        """Slow on purpose: call it off the event loop."""
        try:
            return cls(*SCRAM.make_auth_info(password, iterations, salt))
        except scramp.ScramException as error:
            raise PreconditionFailed(f"this password cannot be used: {error}") from error

    def accepts(self, password: str) -> bool:
        try:
            tried = self.of(password, self.salt, self.iterations)
        except PreconditionFailed:
            return False
        return hmac.compare_digest(tried.stored_key, self.stored_key)


@attrs.frozen(kw_only=True)
class Permission:
    """Regular expressions for names, searched for as in RabbitMQ. An empty one allows nothing."""

    configure: str = ""
    write: str = ""
    read: str = ""

    def check(self) -> None:
        for pattern in attrs.astuple(self):
            try:
                re.compile(pattern)
            except re.error as error:
                raise PreconditionFailed(
                    f"the permission {pattern!r} is not valid: {error}"
                ) from error


EVERYTHING: Final = Permission(configure=".*", write=".*", read=".*")


@attrs.frozen(kw_only=True)
class User:
    name: str
    verifier: Verifier | None
    """None for one who logs in by certificate alone."""
    tags: tuple[str, ...] = ()
    permissions: Mapping[str, Permission] = attrs.field(factory=dict)

    def permission(self, vhost: str) -> Permission | None:
        return self.permissions.get(vhost, EVERYTHING if ADMINISTRATOR in self.tags else None)


class Users:
    def __init__(self, store: Store) -> None:
        self.listeners: list[Callable[[str], None]] = []
        """Called with a user's name when that user is changed or deleted."""
        self.real = {name: _restore(saved) for name, saved in store.all(_KIND).items()}
        self._store = store
        self._guest = User(name=GUEST, verifier=Verifier.of(GUEST), tags=(ADMINISTRATOR,))

    def find(self, name: str, loopback: bool) -> User | None:
        """The guest exists only on loopback, and only until there is a real user."""
        if not self.real:
            return self._guest if name == GUEST and loopback else None
        return self.real.get(name)

    def put(self, user: User, save: bool = True) -> None:
        if not user.name or user.name == GUEST:
            raise PreconditionFailed(f"a user cannot be named {user.name!r}")
        for permission in user.permissions.values():
            permission.check()
        self.real[user.name] = user
        if save:
            saved = self._store.get(_KIND, user.name) or {}
            self._store.put(_KIND, user.name, saved | attrs.asdict(user))
        self._changed(user.name)

    def delete(self, name: str) -> None:
        if self.real.pop(name, None) is None:
            raise NotFound(f"no user {name!r}")
        self._store.delete(_KIND, name)
        self._changed(name)

    def _changed(self, name: str) -> None:
        for listener in self.listeners:
            listener(name)


class UserRights:
    """One user's rights in one virtual host, as they were at login."""

    def __init__(self, user: User, permission: Permission) -> None:
        self.user = user
        self.permission = permission

    def allows(self, right: str, name: str) -> bool:
        pattern = getattr(self.permission, right)
        return pattern == ".*" or (bool(pattern) and re.search(pattern, name) is not None)

    def may_impersonate(self) -> bool:
        return IMPERSONATOR in self.user.tags


def _restore(saved: dict[str, Any]) -> User:
    return User(
        name=saved["name"],
        verifier=saved["verifier"] and Verifier(**saved["verifier"]),
        tags=tuple(saved["tags"]),
        permissions={vhost: Permission(**p) for vhost, p in saved["permissions"].items()},
    )
