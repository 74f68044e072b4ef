"""Keeps the pauses of Python's garbage collector short, however much the router holds.

A full collection looks at every object, which takes a large router most of a second. So whatever
survives one collection is frozen, and is from then on freed by its reference count alone. That is
why a connection, a queue or anything else that ends must leave no reference cycle behind. A full
collection finds those of plugins and libraries: at most once an hour, and if memory has doubled.
"""

import gc
import sys
import time
from typing import Final

from parleymq.swiftlets.kernel.kernel import Kernel

_YOUNG_OBJECTS: Final = 20_000
_TICK_MS: Final = 1000
_INCREMENT: Final = 1
_FULL_EVERY_SECONDS: Final = 3600
_clear_caches: Final = getattr(sys, "_clear_internal_caches", sys._clear_type_cache)


class Collector:
    def __init__(self) -> None:
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.callbacks.append(_freeze_survivors)
        self._blocks = self._most_blocks = sys.getallocatedblocks()
        self._collected_at = time.monotonic()

    def watch(self, kernel: Kernel) -> None:
        """Call this for each kernel that is ready. A standby has no clients, so it may pause."""
        if kernel.restarts and kernel.standing_by:
            self._collect_all()
        kernel.turn.every(_TICK_MS, self.tick)

    def tick(self) -> None:
        # Python counts allocations less frees, so young objects pile up while old ones are freed.
        if gc.isenabled():
            gc.collect(0)
        blocks = sys.getallocatedblocks()
        self._most_blocks = max(self._most_blocks, blocks)
        is_due = time.monotonic() - self._collected_at > _FULL_EVERY_SECONDS
        if is_due and blocks > 2 * self._blocks:
            self._collect_all()
        elif gc.isenabled() and 2 * blocks < self._most_blocks:
            # One object in a free list or a cache keeps a whole MiB from going back to the system.
            self._most_blocks = blocks
            gc.collect()
            _clear_caches()

    def _collect_all(self) -> None:
        gc.unfreeze()
        gc.collect()
        self._blocks = sys.getallocatedblocks()
        self._collected_at = time.monotonic()


def _freeze_survivors(phase: str, about: dict[str, int]) -> None:
    # Python 3.14.0 collects in increments, which may leave young garbage for the next `tick`.
    if phase == "stop" and about["generation"] != _INCREMENT:
        gc.freeze()
