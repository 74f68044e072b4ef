"""Scratch files hold what connections have no memory for. None is synced, or outlives the router.

Together they take no more of the disk than they leave above the store's reserve, or three times
that for a message that is being finished. So they alone never block publishers.
"""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final

from parleymq.swiftlets.kernel.clock import Done
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import Turn

log = limited_log("net")

_FOLDER: Final = "scratch"
_SUFFIX: Final = ".scratch"
_FINISHING_SHARES: Final = 3
_MAX_WRITE_PARTS: Final = os.sysconf("SC_IOV_MAX")


class ScratchFiles:
    """One thread does the work, in the order in which it was asked for. Files have numbers."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._folder = Path()
        self._room_bytes: Callable[[], int] | None = None
        self._numbers = itertools.count(1)
        self._sizes: dict[int, int] = {}
        self.used_bytes = 0
        self._unwritten_bytes = 0

    def open(self, data_folder: Path, room_bytes: Callable[[], int]) -> None:
        """Until this is called there is no room. The caller holds the folder's lock."""
        self._folder, self._room_bytes = data_folder / _FOLDER, room_bytes
        remove_scratch_files(data_folder)

    def close(self) -> None:
        if self._room_bytes is not None:
            self._room_bytes = None
            self._offload(functools.partial(remove_scratch_files, self._folder.parent), _ignore)

    def is_open(self) -> bool:
        return self._room_bytes is not None

    def has_room(self, size: int, is_finishing: bool = False) -> bool:
        """A message that `is_finishing` may use more of the room, since that frees its file."""
        if self._room_bytes is None:
            return False
        left = self._room_bytes() - self._unwritten_bytes - size
        return left * (_FINISHING_SHARES if is_finishing else 1) >= self.used_bytes + size

    def has_spare_room(self, size: int) -> bool:
        """Unread output leaves room for sends, which could otherwise only stay in memory."""
        return self.has_room(2 * size + self.used_bytes)

    def create(self) -> int:
        file = next(self._numbers)
        self._sizes[file] = 0
        return file

    def size(self, file: int) -> int:
        return self._sizes[file]

    def append(
        self, file: int, chunks: Sequence[bytes | memoryview], done: Callable[[bool], None]
    ) -> None:
        """`done` learns whether it worked. A file takes one append at a time."""
        offset, size = self._sizes[file], sum(map(len, chunks))
        self._sizes[file] += size
        self.used_bytes += size
        self._unwritten_bytes += size

        def written(_: None, error: Exception | None) -> None:
            self._unwritten_bytes -= size
            if error is not None:
                log.warning("a scratch file cannot be written: %s", str(error))
                if file in self._sizes:
                    self._sizes[file] -= size
                    self.used_bytes -= size
            done(error is None)

        self._offload(functools.partial(_write, self._path(file), offset, chunks), written)

    def read(self, file: int, offset: int, size: int, done: Done) -> None:
        """While the router stops, the files are gone, and `done` is never called."""
        if self.is_open():
            self._offload(functools.partial(_read, self._path(file), offset, size), done)

    def remove(self, file: int) -> None:
        self.used_bytes -= self._sizes.pop(file)
        if self.is_open():
            self._offload(functools.partial(self._path(file).unlink, missing_ok=True), _ignore)

    def _path(self, file: int) -> Path:
        return self._folder / f"{file}{_SUFFIX}"

    def _offload(self, job: Callable[[], Any], done: Done) -> None:
        self._turn.offload("scratch", job, done)


def remove_scratch_files(data_folder: Path) -> None:
    """The folder may be a link to another disk, or one that a user had there before."""
    folder = data_folder / _FOLDER
    for file in folder.glob(f"*{_SUFFIX}"):
        file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _write(path: Path, offset: int, chunks: Sequence[bytes | memoryview]) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        for start in range(0, len(chunks), _MAX_WRITE_PARTS):
            some = chunks[start : start + _MAX_WRITE_PARTS]
            size = sum(map(len, some))
            if os.pwritev(file, some, offset) < size:
                raise OSError(f"{path} was written only in part")
            offset += size
    finally:
        os.close(file)


def _read(path: Path, offset: int, size: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        data = os.pread(file.fileno(), size, offset)
    if len(data) < size:
        raise OSError(f"{path} is cut short")
    return data


def _ignore(result: Any, error: Exception | None) -> None:
    """A file that stays behind is removed at the next start."""
