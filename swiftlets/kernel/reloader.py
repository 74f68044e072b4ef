"""Reads certificates and secret files again when they change. A bad new file keeps the old one.

The files are polled by their names, which sees a replaced file, a swapped symbolic link and a
network file system alike.
"""

import functools
import logging
import os
import stat
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Final, Generic, TypeVar

import attrs

from parleymq.stacks.kit.urls import read_private_secret, read_secret

from .passphrase import Passphrase
from .turn import Turn

log = logging.getLogger("parleymq.kernel")

T = TypeVar("T")
Key = tuple[str, tuple[str, ...]]
Stamp = tuple[tuple[int, ...], ...]

POLL_MS: Final = 1000


@attrs.frozen
class _Reading:
    """What a poll found. Without a stamp, the files were not read."""

    seen: Stamp
    stamp: Stamp | None = None
    value: Any = None
    problem: str = ""


class Watched(Generic[T]):
    """The last good value that some files gave. They are watched while anyone holds this."""

    def __init__(self, what: str, paths: Sequence[str], load: Callable[[], T], value: T) -> None:
        self.what = what
        self.paths = tuple(dict.fromkeys(filter(None, paths)))
        self.value = value
        self.problem = ""
        """Why the files as they are now cannot be used."""
        self.listeners: list[Callable[[], None]] = []
        """Each is called, in a turn, after the value has been replaced by a different one."""
        self.objection: Callable[[T, T], str] | None = None
        """Given a new value and the old one, it may return a reason to keep the old."""
        self._load = load
        self._seen: Stamp = ()
        self._loaded: Stamp = ()

    def __str__(self) -> str:
        return f"{self.what} in {', '.join(self.paths)}"

    def was_read_at(self, stamp: Stamp) -> None:
        self._seen = self._loaded = stamp

    def poll(self, forced: bool) -> _Reading:
        """Read the files if they have changed and then rested for one poll. This blocks."""
        stamp = _stamp(self.paths)
        is_due = stamp == self._seen and (stamp != self._loaded or bool(self.problem))
        if not (forced or is_due) or _has_pipe(stamp):
            return _Reading(stamp)
        try:
            value = self._load()
            problem = self.objection(value, self.value) if self.objection else ""
        except (OSError, ValueError) as error:
            value, problem = None, str(error)
        after = _stamp(self.paths)
        return _Reading(stamp, stamp, value, problem) if after == stamp else _Reading(after)

    def take(self, reading: _Reading, forced: bool) -> None:
        self._seen = reading.seen
        if reading.stamp is None:
            return
        is_news = forced or (reading.stamp, reading.problem) != (self._loaded, self.problem)
        self._loaded = reading.stamp
        if not reading.problem:
            differs = reading.value != self.value
            self.value, self.problem = reading.value, ""
            log.info("reloaded %s", self)
            for listener in self.listeners if differs else ():
                listener()
        elif is_news:
            self.keep_old_value(reading.problem)

    def keep_old_value(self, problem: str) -> None:
        self.problem = problem
        log.error("cannot reload %s, and the old one stays in use: %s", self, problem)


class Reloader:
    def __init__(self, turn: Turn, previous: "Reloader | None") -> None:
        """`previous` has the last good values of the kernel that ran before a restart."""
        self.after_poll: list[Callable[[], None]] = []
        self.passphrase: Passphrase = previous.passphrase if previous else Passphrase()
        self._turn = turn
        self._watched: weakref.WeakValueDictionary[Key, Watched[Any]]
        self._watched = weakref.WeakValueDictionary()
        self._earlier: dict[Key, Any] = {}
        if previous is not None:
            self._earlier = {key: each.value for key, each in previous._watched.items()}
        self._is_ticking = False
        self._is_polling = False
        self._is_forced = False

    def watch(self, what: str, paths: Sequence[str], load: Callable[[], T]) -> Watched[T]:
        """Call `load` now, and on a thread after each change. It raises OSError or ValueError.

        Callers that give the same `what` and paths share one result. An empty path is ignored.
        """
        key = (what, tuple(paths))
        if (known := self._watched.get(key)) is not None:
            return known
        stamp = _stamp([path for path in paths if path])
        try:
            watched = Watched(what, paths, load, load())
        except (OSError, ValueError) as error:
            if key not in self._earlier:
                raise
            watched = Watched(what, paths, load, self._earlier[key])
            watched.keep_old_value(str(error))
        watched.was_read_at(stamp)
        if watched.paths:
            self._watched[key] = watched
            if not self._is_ticking:
                self._is_ticking = True
                self._turn.every(POLL_MS, self._poll)
        return watched

    def secret(self, path: str, private: bool = False) -> Watched[str]:
        """Watch a password. A private one is refused, with UrlError, if everyone can read it."""
        if private:
            return self.watch("the secret", [path], functools.partial(read_private_secret, path))
        return self.watch("the password", [path], functools.partial(read_secret, path))

    def all(self) -> list[Watched[Any]]:
        return list(self._watched.values())

    def reload(self) -> None:
        """Read every file at once, changed or not."""
        log.info("reloading certificates and secret files: there are %d", len(self._watched))
        self._is_forced = True
        self._poll()

    def _poll(self) -> None:
        if self._is_polling:
            return
        watched, forced = self.all(), self._is_forced
        self._is_polling, self._is_forced = True, False

        def done(readings: list[_Reading], error: Exception | None) -> None:
            self._is_polling = False
            if error is not None:
                log.error("cannot check the certificates and secret files", exc_info=error)
                return
            for each, reading in zip(watched, readings, strict=True):
                each.take(reading, forced)
            for callback in self.after_poll:
                callback()
            if self._is_forced:
                self._poll()

        self._turn.offload("reload", lambda: [each.poll(forced) for each in watched], done)


def _stamp(paths: Sequence[str]) -> Stamp:
    return tuple(map(_file_stamp, dict.fromkeys(paths)))


def _file_stamp(path: str) -> tuple[int, ...]:
    try:
        about = os.stat(path)
    except (OSError, ValueError):
        return ()
    return about.st_mode, about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


def _has_pipe(stamp: Stamp) -> bool:
    """A pipe or a terminal, such as a shell's `<(...)`, gives its secret only once."""
    return any(stat.S_ISFIFO(file[0]) or stat.S_ISCHR(file[0]) for file in stamp if file)
