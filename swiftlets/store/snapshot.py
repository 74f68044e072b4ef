"""The store at one moment, for a backup. The log only grows, so its sizes describe that moment."""

import os
from collections.abc import Iterator
from typing import Final

from .disk import Disk
from .layout import segment_numbers
from .segments import CommitReader, open_segment
from .store import Store

_PIECE_BYTES: Final = 2**20
_CHECKED_BYTES: Final = 256 * 1024


class Snapshot(Disk):
    """It holds the segments open, so that they outlast their removal by the cleaner."""

    def __init__(self, store: Store) -> None:
        """Raises OSError if a segment cannot be opened."""
        super().__init__(store.disk.folder)
        self.sizes = {segment.name: segment.size for segment in store.log.segments}
        self._files: dict[str, int] = {}
        try:
            for name in self.sizes:
                self._files[name] = os.open(self.path(name), os.O_RDONLY)
        except OSError:
            self.close_files()
            raise
        self._spares = store.log.spares
        self._spares.begin_backup()

    def size(self, name: str) -> int:
        return self.sizes[name]

    def read(self, name: str, offset: int, size: int = _PIECE_BYTES) -> bytes:
        """Any thread may read."""
        return os.pread(self._files[name], max(0, min(size, self.sizes[name] - offset)), offset)

    def check(self, name: str) -> Iterator[None]:
        """Verify a segment's checksums, and yield after each short stretch. Raises StoreError."""
        commits = CommitReader(self, open_segment(self, *segment_numbers([name]))[0], True)
        pause_at = _CHECKED_BYTES
        while commits.next():
            if commits.offset >= pause_at:
                pause_at = commits.offset + _CHECKED_BYTES
                yield

    def release(self) -> None:
        """Let the log write over used-up segments again. Call it once, on the event loop."""
        self._spares.end_backup()

    def close_files(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])
