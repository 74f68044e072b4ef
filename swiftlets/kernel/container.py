"""Reads the limits that a container or systemd has put on this process through its cgroup."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

_MEMBERSHIPS: Final = "proc/self/cgroup"
_MOUNTS: Final = "sys/fs/cgroup"
_MEMORY_FILES: Final = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}
"""The files that limit memory, by controller. Version 2 of cgroups names no controller."""
_CPU_FILES: Final = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us",)}
_CPU_PERIOD: Final = "cpu.cfs_period_us"


def memory_limit_bytes(root: Path = Path("/")) -> int | None:
    """Return the lowest memory limit of this process's cgroup and of those above it, if any."""
    texts = [file.read_text().strip() for file in _limit_files(root, _MEMORY_FILES)]
    return min((int(text) for text in texts if text.isdigit()), default=None)


def cpu_limit_cores(root: Path = Path("/")) -> float | None:
    """Return the lowest CPU quota of this process's cgroup and of those above it, if any."""
    limits = []
    for file in _limit_files(root, _CPU_FILES):
        quota, _, period = file.read_text().strip().partition(" ")
        if quota.isdigit():
            limits.append(int(quota) / int(period or file.with_name(_CPU_PERIOD).read_text()))
    return min(limits, default=None)


def _limit_files(root: Path, names: Mapping[str, tuple[str, ...]]) -> Iterator[Path]:
    memberships = root / _MEMBERSHIPS
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        wanted = [name for each in controllers.split(",") for name in names.get(each, ())]
        # A container may see its own group at the top of the mount, under none of its names.
        for folder in (group, *group.parents):
            files = (root / _MOUNTS / controllers / folder / name for name in wanted)
            yield from (file for file in files if file.exists())
