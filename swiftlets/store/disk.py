"""Every system call that the store makes. Tests put a disk of their own in its place."""

import contextlib
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from .errors import StoreError
from .layout import segment_name, segment_numbers

END_RECORD_PREFIX: Final = "log-end-"
_LOCK: Final = "lock"
_BALLAST: Final = "ballast"
_NEW: Final = "segment.new"
_STAGING: Final = "unfinished"
_NONCE_BYTES: Final = 16
_UNKNOWN_BYTES: Final = 2**50
_BOOT_ID: Final = Path("/proc/sys/kernel/random/boot_id")
_MAX_WRITE_PARTS: Final = os.sysconf("SC_IOV_MAX")


class Disk:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._lock = -1

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def lock(self) -> None:
        """Make the folder if need be, and keep every other router out of it."""
        if self._lock >= 0:
            return
        if self.folder.is_file():
            raise StoreError(f"cannot use the data folder {self.folder}: it is a file")
        if not self.folder.is_dir():
            made = [self.folder, *(above for above in self.folder.parents if not above.exists())]
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in made:
                _sync_folder(folder.parent)
        self._take_lock(os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX)
        if self._was_restored_in_place():
            self.revoke_boot_token()
        # The last router may have been killed between naming a segment and syncing that name.
        _sync_folder(self.folder)

    def lock_to_read(self) -> None:
        """Take a shared lock without changing the folder.

        So it works on a read-only copy, and leaves no file of another owner.
        """
        if _LOCK in self.names():
            self._take_lock(os.O_RDONLY, fcntl.LOCK_SH)

    def _take_lock(self, flags: int, kind: int) -> None:
        self._lock = os.open(self.path(_LOCK), flags, 0o600)
        try:
            fcntl.flock(self._lock, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            self.unlock()
            raise StoreError(f"{self.folder} is locked by another router") from None

    def unlock(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1

    def new_boot_token(self) -> str:
        """Return a token that is valid while this folder has all that was written, synced or not.

        It stays valid when the process dies, but not after a reboot, a copy, a backup or a
        failover.
        """
        nonce = secrets.token_hex(_NONCE_BYTES // 2)
        # A token that could not be written is not valid, which errs on the safe side.
        with contextlib.suppress(OSError):
            os.pwrite(self._lock, nonce.encode(), 0)
        return self._folder_identity() + nonce

    def has_boot_token(self, token: str) -> bool:
        return token.encode() == self._folder_identity().encode() + os.pread(
            self._lock, _NONCE_BYTES, 0
        )

    def _folder_identity(self) -> str:
        """Identify this folder, its lock file and this boot.

        No tool can set a ctime, so that tells the lock file from a copy in the same inode.
        """
        folder, lock = os.stat(self.folder), os.fstat(self._lock)
        boot = _BOOT_ID.read_text().strip()
        return f"{folder.st_dev} {folder.st_ino} {lock.st_ino} {lock.st_ctime_ns} {boot} "

    def _was_restored_in_place(self) -> bool:
        """Return whether a tool such as rsync has put older files back.

        Such a tool skips the lock file, which has not changed. But it sets the mtime of the other
        files, whereas a router's last write leaves mtime and ctime equal.
        """
        names = self.names()
        newest = [segment_name(number) for number in segment_numbers(names)[-1:]]
        newest += [name for name in names if name.startswith(END_RECORD_PREFIX)]
        statuses = (os.stat(self.path(name)) for name in newest)
        return any(status.st_ctime_ns != status.st_mtime_ns for status in statuses)

    def revoke_boot_token(self) -> None:
        # It is called when the disk has failed, and that failure is the one to report.
        with contextlib.suppress(OSError):
            os.ftruncate(self._lock, 0)

    def names(self) -> list[str]:
        return os.listdir(self.folder)

    def size(self, name: str) -> int:
        return os.stat(self.path(name)).st_size

    def read(self, name: str, offset: int, size: int) -> bytes:
        file = os.open(self.path(name), os.O_RDONLY)
        try:
            data = os.pread(file, size, offset)
            # A read stops short before a bad sector too, and only the next one reports the error.
            while 0 < len(data) < size and (
                more := os.pread(file, size - len(data), offset + len(data))
            ):
                data += more
            return data
        finally:
            os.close(file)

    def create(self, name: str, content: bytes) -> None:
        """Create a file atomically: it appears whole or not at all."""
        os.close(os.open(self.path(_NEW), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        self.reuse(_NEW, name, content)

    def overwrite(self, name: str, content: bytes) -> None:
        """Write a file without a sync, so a crash may leave any part of it."""
        with open(os.open(self.path(name), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(content)
            file.truncate()

    def reuse(self, spare: str, name: str, front: bytes) -> None:
        """Like `create`, but what the spare file holds after the front stays there."""
        file = self.open(spare)
        try:
            self.write(file, front, 0)
            self.sync(file)
        finally:
            os.close(file)
        self.rename(spare, name)

    def rename(self, name: str, new_name: str) -> None:
        os.rename(self.path(name), self.path(new_name))
        # Renaming changes only the ctime, which would look like the work of a copying tool.
        os.utime(self.path(new_name))
        _sync_folder(self.folder)

    def replace(self, name: str, new_name: str, front: bytes, sync: bool) -> None:
        """Rename a file, or make it, and write its front. Unsynced, a crash may undo either."""
        file = os.open(self.path(name), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.rename(self.path(name), self.path(new_name))
            self.write(file, front, 0)
            if sync:
                self.sync(file)
                _sync_folder(self.folder)
        finally:
            os.close(file)

    @contextlib.contextmanager
    def staging(self) -> Iterator["Disk"]:
        """Give a folder to build a store in. Its segments are moved here only on success."""
        staged = Disk(self.folder / _STAGING)
        shutil.rmtree(staged.folder, ignore_errors=True)
        staged.folder.mkdir(mode=0o700)
        try:
            yield staged
            # The boot token and end record of a former store do not apply to this one.
            self.revoke_boot_token()
            for name in self.names():
                if name.startswith(END_RECORD_PREFIX):
                    self.remove(name)
            # The newest first: a store that lacks its oldest segment does not start.
            for name in sorted(staged.names(), reverse=True):
                self.rename(os.path.join(_STAGING, name), name)
        finally:
            shutil.rmtree(staged.folder)

    def has_hard_links(self, name: str) -> bool:
        return os.stat(self.path(name)).st_nlink > 1

    def open(self, name: str) -> int:
        return os.open(self.path(name), os.O_WRONLY)

    def close(self, file: int) -> None:
        os.close(file)

    def write(self, file: int, data: bytes, offset: int) -> None:
        done = 0
        while done < len(data):
            done += os.pwrite(file, memoryview(data)[done:], offset + done)

    def write_parts(self, file: int, parts: list[bytes | memoryview], offset: int) -> None:
        for start in range(0, len(parts), _MAX_WRITE_PARTS):
            batch = parts[start : start + _MAX_WRITE_PARTS]
            size, done = sum(map(len, batch)), os.pwritev(file, batch, offset)
            if done < size:
                self.write(file, b"".join(batch)[done:], offset + done)
            offset += size

    def sync(self, file: int) -> None:
        try:
            os.fdatasync(file)
        except OSError:
            # Linux keeps pages that it could not write. The next start must not take them for data.
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            raise

    def truncate(self, file: int, size: int) -> None:
        os.ftruncate(file, size)

    def remove(self, name: str) -> None:
        os.unlink(self.path(name))
        _sync_folder(self.folder)

    def space(self) -> tuple[int, int]:
        """The free and the total bytes of the file system."""
        status = os.statvfs(self.folder)
        if not status.f_blocks:
            # Some network and FUSE mounts give no size. Only a write can find them full.
            return _UNKNOWN_BYTES, _UNKNOWN_BYTES
        return status.f_bavail * status.f_frsize, status.f_blocks * status.f_frsize

    def hold_ballast(self, size: int) -> None:
        """Reserve disk space in a file, which can be deleted if something else fills the disk."""
        file = os.open(self.path(_BALLAST), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.posix_fallocate(file, 0, size)
            os.ftruncate(file, size)
        finally:
            os.close(file)

    def drop_ballast(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path(_BALLAST))


def _sync_folder(folder: Path) -> None:
    file = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(file)
    finally:
        os.close(file)
