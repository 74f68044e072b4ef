"""Has glibc keep freed memory while the router is busy and small, and give it back otherwise.

By default glibc returns every large body to the kernel, and the page faults for the next one cost
several times as much as copying it. But the largest bodies are returned at once, and all threads
share one heap: otherwise the memory that is kept would add up to more than the budget.
"""

import ctypes
import mmap
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from parleymq.stacks.model.ports.memory import MemoryTotal

_M_TRIM_THRESHOLD: Final = -1
_M_MMAP_THRESHOLD: Final = -3
_M_ARENA_MAX: Final = -8
_MAPPED_FROM_BYTES: Final = 8 * 2**20
_KEPT_BYTES: Final = 256 * 2**20
_POLL_SECONDS: Final = 0.2
_IDLE_POLLS: Final = 10
_IDLE_SHARE: Final = 0.02
_TRIMMING_SHARE: Final = 0.02
"""A trim stops all allocation, and takes longer the more fragments the heap has."""


class Heap:
    def __init__(self) -> None:
        self.budget: MemoryTotal | None = None
        """Freed memory is not kept while the process is larger than this budget."""
        libc = ctypes.CDLL(None)
        if hasattr(libc, "malloc_trim"):
            libc.mallopt(_M_MMAP_THRESHOLD, _MAPPED_FROM_BYTES)
            libc.mallopt(_M_ARENA_MAX, 1)
            libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
            threading.Thread(target=self._watch, args=[libc.malloc_trim], daemon=True).start()

    def _watch(self, trim: Callable[[int], int]) -> None:
        idle_polls = _IDLE_POLLS
        while True:
            before = time.process_time()
            time.sleep(_POLL_SECONDS)
            is_busy = time.process_time() - before > _IDLE_SHARE * _POLL_SECONDS
            idle_polls = 0 if is_busy else idle_polls + 1
            if idle_polls == _IDLE_POLLS or (is_busy and self._is_over_budget()):
                before = time.thread_time()
                trim(0)
                time.sleep(min((time.thread_time() - before) / _TRIMMING_SHARE, 1))

    def _is_over_budget(self) -> bool:
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        return self.budget is not None and resident_pages * mmap.PAGESIZE > self.budget.limit_bytes
