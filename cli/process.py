"""Settings for a process that is nothing but a router. An embedded router leaves them alone."""

import gc
import resource

from .heap import tune_heap


def tune_process() -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most_files != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Messages form no cycles, so frequent collections would find nothing.
    gc.set_threshold(50_000, 20, 100)
    tune_heap()


def freeze_start_up_objects() -> None:
    gc.freeze()
