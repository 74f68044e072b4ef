"""Settings for a process that is nothing but a router. An embedded router leaves them alone."""

import ctypes
import gc
import resource
from typing import Final

_M_TRIM_THRESHOLD: Final = -1
_M_MMAP_THRESHOLD: Final = -3


def tune_process() -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most_files != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Messages form no cycles, so frequent collections would find nothing.
    gc.set_threshold(50_000, 20, 100)
    # glibc would map and unmap every large read, and page faults then cost more than the copying.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


def freeze_start_up_objects() -> None:
    gc.freeze()
