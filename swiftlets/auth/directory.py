"""Directories supply users from elsewhere. They are never asked for the router's own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Final

import attrs

from parleymq.negotiation import PluginError
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import Turn

from .thread_pool import ThreadPool
from .users import GUEST, User, Users

log = limited_log("auth")

_PARALLEL_CHECKS: Final = 32

Answered = Callable[[User | None, bool], None]
"""This is given the user whose password it was, if any, and whether a directory has failed."""


class Directory:
    """A source of users. A subclass overrides either method, and the router makes one instance."""

    thread_safe: ClassVar[bool] = False
    """Whether `check_password` may run on several threads at once."""
    grants_tags: ClassVar[bool] = False
    """Whether its users' tags let them manage the router, as those of the router's own users do."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def is_enabled(self) -> bool:
        """Return whether to use this directory. The router asks once, when it starts."""
        return True

    def find(self, name: str) -> User | None:
        """Return the user with its verifier, which serves every mechanism.

        This runs on the event loop, so it must not wait.
        Return an equal user for as long as that user is unchanged.
        """
        return None

    def check_password(self, name: str, password: str) -> User | None:
        """Return the user if a PLAIN password is right. This runs on a thread, and may wait."""
        return None


def enabled_directories(kernel: Kernel) -> list[Directory]:
    made = []
    for plugin, found in kernel.registry.collect("parleymq_directories", type):
        if not issubclass(found, Directory):
            raise PluginError(f"plugin {plugin!r} is refused: make {found!r} a Directory")
        made.append(found(kernel))
    return [directory for directory in made if directory.is_enabled()]


@attrs.frozen
class _Question:
    name: str
    password: str = attrs.field(repr=False)
    source: str
    done: Answered


class Directories:
    """All the directories. They are asked in order, and the first that knows a user answers."""

    def __init__(self, turn: Turn, users: Users, directories: Sequence[Directory]) -> None:
        self._users = users
        self._all = directories
        self._pools = [
            ThreadPool(turn, f"directory-{index}", _PARALLEL_CHECKS if each.thread_safe else 1)
            for index, each in enumerate(directories)
        ]

    def __bool__(self) -> bool:
        return bool(self._all)

    def need_passwords(self) -> bool:
        """Return whether any of them checks the password itself, which SCRAM never sends."""
        return any(type(each).check_password is not Directory.check_password for each in self._all)

    def may_know(self, name: str) -> bool:
        """Return whether a directory may be asked for this name."""
        return bool(self._all) and not is_own_name(name, self._users)

    def find(self, name: str) -> User | None:
        for directory in self._all if self.may_know(name) else []:
            if user := directory.find(name):
                return self._admitted(directory, user)
        return None

    def check_password(self, name: str, password: str, source: str, done: Answered) -> None:
        """Call `done` in a later turn, with the user if a directory accepts the password."""
        self._ask(0, _Question(name, password, source, done))

    def _ask(self, index: int, question: _Question) -> None:
        job = functools.partial(self._all[index].check_password, question.name, question.password)
        answered = functools.partial(self._answered, index, question)
        self._pools[index].run(question.source, job, answered)

    def _answered(
        self, index: int, question: _Question, user: Any, error: Exception | None
    ) -> None:
        if error is not None:
            # A later directory is not asked, since it may know another person by this name.
            log.warning("a directory failed on user %r: %r", question.name[:100], error)
            question.done(None, True)
        elif isinstance(user, User):
            question.done(self._admitted(self._all[index], user), False)
        elif index + 1 < len(self._all):
            self._ask(index + 1, question)
        else:
            question.done(None, False)

    def _admitted(self, directory: Directory, user: User) -> User | None:
        """A directory may answer with another name, but never with one of the router's own."""
        if not self.may_know(user.name):
            return None
        return attrs.evolve(user, from_directory=True, tags_count=directory.grants_tags)


def is_own_name(name: str, users: Users) -> bool:
    """Subscriptions and sessions are kept by user name, so nobody from elsewhere may have it."""
    return name == GUEST or name in users.real
