"""Directories are plugins that supply users. They are never asked for the router's own."""

from collections.abc import Iterable

import attrs

from parleymq.negotiation import PluginError
from parleymq.swiftlets.kernel.kernel import Kernel

from .users import GUEST, User, Users


class Directory:
    """A source of users. A subclass overrides either method, and the router makes one instance."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def find(self, name: str) -> User | None:
        """Return the user with its verifier, which serves every mechanism.

        This runs on the event loop, so it must not wait.
        Return an equal user for as long as that user is unchanged.
        """
        return None

    def check_password(self, name: str, password: str) -> User | None:
        """Return the user if a PLAIN password is right. This runs on a thread, and may wait."""
        return None


class Directories:
    """All the directories. They are asked in order, and the first that knows a user answers."""

    def __init__(self, kernel: Kernel, users: Users) -> None:
        self._users = users
        self._all: list[Directory] = []
        for plugin, found in kernel.registry.collect("parleymq_directories", type):
            if not issubclass(found, Directory):
                raise PluginError(f"plugin {plugin!r} is refused: make {found!r} a Directory")
            self._all.append(found(kernel))

    def __bool__(self) -> bool:
        return bool(self._all)

    def may_know(self, name: str) -> bool:
        """Return whether a directory may be asked for this name."""
        return bool(self._all) and name != GUEST and name not in self._users.real

    def find(self, name: str) -> User | None:
        asked = self._all if self.may_know(name) else []
        return self._first(directory.find(name) for directory in asked)

    def check_password(self, name: str, password: str) -> User | None:
        return self._first(each.check_password(name, password) for each in self._all)

    def _first(self, answers: Iterable[User | None]) -> User | None:
        """A directory may answer with another name, but never with one of the router's own."""
        user = next(filter(None, answers), None)
        if user is None or not self.may_know(user.name):
            return None
        return attrs.evolve(user, from_directory=True, tags_count=False)
