# parleymq: compiled
"""The file of a log's last segment, which is open for appending.

The file goes on past its commits if it is padded, or was a spare. Small commits then go where the
file already is, so their syncs need not write metadata.
"""

from __future__ import annotations

from .catalog import Segment
from .disk import Disk


class SegmentFile:
    """Writes go at the segment's size, which the caller raises once a commit counts as written."""

    def __init__(
        self,
        disk: Disk,
        segment: Segment,
        file_bytes: int,
        pad_below_bytes: int,
        padding_bytes: int,
    ) -> None:
        self._disk = disk
        self._segment = segment
        self._file_bytes = file_bytes
        self._pad_below_bytes = pad_below_bytes
        self._padding_bytes = padding_bytes
        self._file = disk.open(segment.name)

    def unused_bytes(self) -> int:
        return self._file_bytes - self._segment.size

    def padding_after(self, size: int) -> int:
        """Only a small write that would lengthen the file is followed by padding."""
        return self._padding_bytes if self.unused_bytes() < size < self._pad_below_bytes else 0

    def write(self, data: bytes) -> None:
        self._disk.write(self._file, data, self._note_write(len(data)))

    def write_parts(self, parts: list[bytes | memoryview], size: int) -> None:
        self._disk.write_parts(self._file, parts, self._note_write(size))

    def trim(self) -> None:
        """Cut off whatever follows the segment's commits."""
        self._disk.truncate(self._file, self._segment.size)
        self._file_bytes = self._segment.size

    def sync(self) -> None:
        self._disk.sync(self._file)

    def close(self) -> None:
        self._disk.close(self._file)

    def _note_write(self, size: int) -> int:
        """Return the offset to write at. A write that fails may have lengthened the file too."""
        offset = self._segment.size
        self._file_bytes = max(self._file_bytes, offset + size)
        return offset
