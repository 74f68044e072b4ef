"""Memory, disk and file descriptors of routers over time, and whether they level off."""

import contextlib
import os
import statistics
import time
from pathlib import Path
from typing import NamedTuple

MIB = 1 << 20
_TABLE_ROWS = 15


class Reading(NamedTuple):
    seconds: float
    pid: int
    memory: float
    disk: float
    descriptors: int


class Gauges:
    def __init__(self, routers, allowances):
        """`allowances` says by how much each figure may rise. Memory and disk are in MiB."""
        self.readings = {name: [] for name in routers}
        self._routers = routers
        self._allowances = allowances
        self._began = time.monotonic()

    def read(self):
        for name, router in self._routers.items():
            # A router that has just been killed has no memory, and a segment can go meanwhile.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, TypeError):
                pid = router.process.pid
                memory = router.memory_bytes("RssAnon") / MIB
                disk = sum(path.stat().st_size for path in router.data.iterdir()) / MIB
                descriptors = len(os.listdir(Path("/proc", str(pid), "fd")))
                seconds = time.monotonic() - self._began
                self.readings[name].append(Reading(seconds, pid, memory, disk, descriptors))

    def problems(self):
        """Disk is judged over the whole run, and the rest over the life of the last process."""
        problems = []
        for name, readings in self.readings.items():
            life = [reading for reading in readings if reading.pid == readings[-1].pid]
            judged = {"disk": readings}
            if 2 * len(life) >= len(readings):
                judged |= {"memory": life, "descriptors": life}
            for figure, series in judged.items():
                rise = _rise([getattr(reading, figure) for reading in series])
                if rise > self._allowances[figure]:
                    problems.append(f"{figure} of {name} does not level off: it rose by {rise:.0f}")
        return problems

    def table(self):
        """Medians. A star marks a new process."""
        step = (time.monotonic() - self._began) / _TABLE_ROWS
        lines = ["seconds" + "".join(f"{name:>22}" for name in self.readings)]
        lines.append(" " * 7 + f"{'MiB  disk  files':>22}" * len(self.readings))
        for row in range(_TABLE_ROWS):
            cells = (_cell(each, row * step, (row + 1) * step) for each in self.readings.values())
            lines.append(f"{(row + 1) * step:7.0f}" + "".join(f"{cell:>22}" for cell in cells))
        return "\n".join(lines)


def _rise(values):
    """From the second quarter to the last. The first is for warming up, and peaks pass."""
    quarter = max(len(values) // 4, 1)
    return statistics.median(values[-quarter:]) - statistics.median(values[quarter:][:quarter])


def _cell(readings, start, end):
    within = [reading for reading in readings if start <= reading.seconds < end]
    if not within:
        return "-"
    before = readings[max(readings.index(within[0]) - 1, 0)]
    _, _, memory, disk, descriptors = map(statistics.median, zip(*within, strict=True))
    return f"{'*' * (before.pid != within[-1].pid)}{memory:.1f} {disk:5.0f} {descriptors:6.0f}"
