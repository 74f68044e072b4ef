"""Records where the log ends, since a log that has lost its end would otherwise look whole.

The position is the file's name. A tool that copies a running router's folder lists it first, so
the copy never gets a position beyond its segments. The content is the salts of the segments, so
the record is ignored if an older release, which keeps no such record, has replaced the log.
"""

import logging
import re
from typing import Final

from .catalog import Segment
from .disk import END_RECORD_PREFIX, Disk
from .errors import Damage, Missing
from .layout import segment_name

log: Final = logging.getLogger("parleymq.store")

_NAME: Final = re.compile(END_RECORD_PREFIX + r"([0-9]{10})-([0-9]{10})")


def record_end(disk: Disk, segments: list[Segment], synced_bytes: int, sync: bool = False) -> None:
    """Record the end. The caller must have synced `synced_bytes` of the last segment.

    A failure is only logged, because any earlier record stays true.
    """
    name = f"{END_RECORD_PREFIX}{segments[-1].number:010d}-{synced_bytes:010d}"
    try:
        earlier, *others = _records(disk) or [name]
        for other in others:
            disk.remove(other)
        disk.replace(earlier, name, b"".join(segment.salt for segment in segments), sync)
    except OSError as error:
        log.warning("%s cannot record where its log ends: %s", disk.folder, error)


def forget_end(disk: Disk) -> None:
    """Delete the record. Call this before the log is truncated or replaced on purpose."""
    for name in _records(disk):
        disk.remove(name)


def check_end(disk: Disk, last: Segment | None) -> None:
    """Raises Damage if the log once went further than the intact commits of its last segment."""
    # There are several if one copy of the folder was copied over another. The lowest holds for
    # both.
    for name in _records(disk)[:1]:
        number, size = map(int, name.removeprefix(END_RECORD_PREFIX).split("-"))
        if last is None:
            raise Missing(disk.path(segment_name(number)), ", and so is every other segment")
        if last.salt not in disk.read(name, 0, disk.size(name)):
            return
        if last.number < number:
            raise missing_segments(disk, last.number + 1, number)
        if last.number == number and last.size < size:
            problem = f"its commits end there, but once reached offset {size}"
            raise Damage(disk.path(last.name), last.size, problem)


def missing_segments(disk: Disk, first: int, last: int) -> Missing:
    more = f", and {last - first} after it" if last > first else ""
    return Missing(disk.path(segment_name(first)), more)


def _records(disk: Disk) -> list[str]:
    return sorted(filter(_NAME.fullmatch, disk.names()))
