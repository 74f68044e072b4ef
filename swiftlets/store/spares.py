"""Keeps a few used-up segments to be written again, while the log is busy.

Writing over a file needs no new pages or blocks, and syncing it no metadata. What is left of the
old content lacks the new salt, and so is no commit.
"""

import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.swiftlets.kernel.turn import Turn

from .disk import Disk

_SUFFIX: Final = ".spare"
_MAX_SPARES: Final = 8
_WORKER: Final = "removal"


def make_spare(disk: Disk, name: str) -> str | None:
    """Take a segment out of the log. Returns its name as a spare, if it can be one."""
    if disk.has_hard_links(name):
        # Somebody has copied it by a hard link, and writing over it would change that copy.
        disk.remove(name)
        return None
    disk.rename(name, name + _SUFFIX)
    return name + _SUFFIX


def spares_in(disk: Disk) -> list[str]:
    return [name for name in disk.names() if name.endswith(_SUFFIX)]


def remove_spares(disk: Disk) -> None:
    for name in spares_in(disk):
        disk.remove(name)


class Spares:
    """The pool of spare files. One worker retires segments in order, so a crash leaves no gap."""

    def __init__(self, disk: Disk, turn: Turn, failed: Callable[[Exception], None]) -> None:
        self.wanted = False
        self._backups = 0
        """The number of running backups. They hold segments open, so none may be written over."""
        self._disk = disk
        self._turn = turn
        self._failed = failed
        self._names: list[str] = []
        self._closed = False
        remove_spares(disk)

    def begin_backup(self) -> None:
        """A backup holds segments open, so none may be written over until `end_backup`."""
        self._backups += 1

    def end_backup(self) -> None:
        self._backups -= 1

    def retire(self, name: str) -> None:
        if self.wanted and not self._backups and len(self._names) < _MAX_SPARES:
            self._turn.offload(_WORKER, functools.partial(make_spare, self._disk, name), self._done)
        else:
            self._remove(name)

    def take(self) -> str:
        """Take a spare from the pool, and return its name, or "" if there is none."""
        return self._names.pop() if self._names else ""

    def give_up(self) -> None:
        """Delete the spares, and keep no more until `wanted` is set again."""
        self.wanted = False
        while self._names:
            self._remove(self._names.pop())

    def close(self) -> None:
        """Delete the spares. Call this only once the worker has ended."""
        self._closed = True
        remove_spares(self._disk)

    def _remove(self, name: str) -> None:
        self._turn.offload(_WORKER, functools.partial(self._disk.remove, name), self._done)

    def _done(self, spare: Any, error: Exception | None) -> None:
        if error is not None:
            self._failed(error)
        elif spare and self.wanted and len(self._names) < _MAX_SPARES:
            self._names.append(spare)
        elif spare and not self._closed:
            self._remove(spare)
