"""The principals of the users that the router knows: its own, the guest, and a directory's."""

import attrs

from .principal import Principal
from .users import GUEST, User, Users


@attrs.frozen
class _OwnUser(Principal):
    """A user of the store or the configuration follows each change that is made to it."""

    _users: Users

    def current(self) -> Principal | None:
        user = self._users.real.get(self.name)
        return None if user is None else _OwnUser(user, self._users)

    def may_log_in(self, loopback: bool) -> bool:
        return loopback or self.name != GUEST


@attrs.frozen
class _Guest(Principal):
    """The built-in guest's connections outlast the first user, so a script can add several."""

    _users: Users

    def may_log_in(self, loopback: bool) -> bool:
        return self._users.find(GUEST, loopback) is self.user


@attrs.frozen
class _DirectoryUser(Principal):
    """A directory's user keeps its rights, until one of the router's own users takes its name."""

    _users: Users

    def current(self) -> Principal | None:
        return None if self.name in self._users.real else self


def principal_for(user: User, users: Users) -> Principal:
    if user.from_directory:
        return _DirectoryUser(user, users)
    return _Guest(user, users) if users.is_built_in(user) else _OwnUser(user, users)
