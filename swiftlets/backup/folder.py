"""The folder of scheduled backups. Every method blocks, so a thread calls them."""

import calendar
import contextlib
import os
import re
import shutil
import time
from pathlib import Path
from typing import Final

from parleymq.stacks.mgmt.engine.backup import BackupWriter
from parleymq.swiftlets.store.snapshot import Snapshot

_TIME: Final = "%Y%m%dT%H%M%SZ"
_UNFINISHED: Final = ".unfinished"
_ROOM_LEFT_BYTES: Final = 256 * 2**20


class BackupFolder:
    """A file bears the router's name, a time and the store's id. Only a store's own are touched.

    So routers may share a folder, and one that starts empty keeps the backups of its lost store.
    """

    def __init__(self, path: Path, router: str, store_id: str) -> None:
        self._path = path
        self._router = router
        self._ending = f"-{store_id}.tar"
        self._beginning = re.escape(router) + r"-(\d{8}T\d{6}Z)"
        self._pattern = self._beginning + re.escape(self._ending)

    def backups(self) -> dict[Path, int]:
        """Return when each backup was taken, in Unix seconds, oldest first."""
        found = {}
        with contextlib.suppress(FileNotFoundError):
            for name in sorted(os.listdir(self._path)):
                if match := re.fullmatch(self._pattern, name):
                    with contextlib.suppress(ValueError):
                        found[self._path / name] = calendar.timegm(time.strptime(match[1], _TIME))
        return found

    def of_other_stores(self) -> list[str]:
        """Return the names of the backups that other stores took under this router's name."""
        pattern = self._beginning + r"-\w+\.tar"
        names = (name for name in os.listdir(self._path) if re.fullmatch(pattern, name))
        return sorted(name for name in names if not name.endswith(self._ending))

    def begin(self, snapshot: Snapshot, taken_at: int, reserve_bytes: int) -> "BackupFile":
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in os.listdir(self._path):
            if re.fullmatch(self._pattern + re.escape(_UNFINISHED), name):
                (self._path / name).unlink(missing_ok=True)
        self._require_room(snapshot, reserve_bytes)
        name = f"{self._router}-{time.strftime(_TIME, time.gmtime(taken_at))}{self._ending}"
        return BackupFile(self._path / name, snapshot, taken_at)

    def prune(self, newest: Path, keep: int) -> None:
        """The newest is named, since a wrong clock may have given others later times."""
        older = [path for path in self.backups() if path != newest]
        for path in older[: max(0, len(older) + 1 - keep)]:
            path.unlink(missing_ok=True)

    def _require_room(self, snapshot: Snapshot, reserve_bytes: int) -> None:
        """On the store's own disk, a backup must not take the room that publishers need."""
        total, _, free = shutil.disk_usage(self._path)
        needed = sum(snapshot.sizes.values())
        if self._path.stat().st_dev == snapshot.folder.stat().st_dev:
            needed += max(2 * reserve_bytes, min(_ROOM_LEFT_BYTES, total // 5))
        # Some file systems report no size at all.
        if total and free < needed:
            raise OSError(f"it needs {needed} free bytes in {self._path}, which has {free}")


class BackupFile:
    """A backup being written. It gets its name only when it is whole and on disk."""

    def __init__(self, path: Path, snapshot: Snapshot, taken_at: int) -> None:
        self.path = path
        self._snapshot = snapshot
        self._unfinished = path.with_name(path.name + _UNFINISHED)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self._out = os.fdopen(os.open(self._unfinished, flags, 0o600), "wb")
        self._writer = BackupWriter(self._out, taken_at)

    def add(self, segment: str) -> None:
        self._writer.add(segment, self._snapshot.size(segment), self._snapshot.read)
        # One sync of the whole backup would hold up the store's, if they share a disk.
        self._sync()

    def finish(self) -> None:
        self._writer.finish()
        self._sync()
        self._out.close()
        self._unfinished.replace(self.path)
        folder = os.open(self.path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def discard_if_unfinished(self) -> None:
        with contextlib.suppress(OSError):
            self._out.close()
        self._unfinished.unlink(missing_ok=True)

    def _sync(self) -> None:
        self._out.flush()
        os.fdatasync(self._out.fileno())
