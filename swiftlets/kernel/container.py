"""Reads the limits that a container or systemd has put on this process through its cgroup."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

_MEMBERSHIPS: Final = "proc/self/cgroup"
_MOUNTS: Final = "sys/fs/cgroup"
_LIMIT_FILES: Final = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}
"""The files that limit memory, by controller. Version 2 of cgroups names no controller."""


def memory_limit_bytes(root: Path = Path("/")) -> int | None:
    """Return the lowest memory limit of this process's cgroup and of those above it, if any."""
    texts = [file.read_text().strip() for file in _limit_files(root) if file.exists()]
    return min((int(text) for text in texts if text.isdigit()), default=None)


def _limit_files(root: Path) -> Iterator[Path]:
    memberships = root / _MEMBERSHIPS
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        # A container may see its own group at the top of the mount, under none of its names.
        for folder in (group, *group.parents):
            for name in _LIMIT_FILES.get(controller, ()):
                yield root / _MOUNTS / controller / folder / name
