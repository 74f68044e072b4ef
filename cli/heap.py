"""Has glibc keep freed memory while the router is busy, and give it back once it is idle.

By default glibc returns every large body to the kernel, and the page faults for the next one cost
several times as much as copying it. But the largest bodies are returned at once, and all threads
share one heap: otherwise the memory that is kept would add up to more than the budget.
"""

import ctypes
import threading
import time
from collections.abc import Callable
from typing import Final

_M_TRIM_THRESHOLD: Final = -1
_M_MMAP_THRESHOLD: Final = -3
_M_ARENA_MAX: Final = -8
_MAPPED_FROM_BYTES: Final = 8 * 2**20
_KEPT_BYTES: Final = 256 * 2**20
_POLL_SECONDS: Final = 2
_IDLE_SHARE: Final = 0.02


def tune_heap() -> None:
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.mallopt(_M_MMAP_THRESHOLD, _MAPPED_FROM_BYTES)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        trim = threading.Thread(target=_trim_when_idle, args=[libc.malloc_trim], daemon=True)
        trim.start()


def _trim_when_idle(trim: Callable[[int], int]) -> None:
    was_busy = False
    while True:
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        is_busy = time.process_time() - before > _IDLE_SHARE * _POLL_SECONDS
        if was_busy and not is_busy:
            trim(0)
        was_busy = is_busy
