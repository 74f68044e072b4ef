# parleymq: compiled
"""The cleaner's jobs are generators. Each step yields its cost, or something to wait for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

_MOST_SLICE_BYTES: Final = 1024 * 1024


def slice_bytes(segment_bytes: int) -> int:
    """The cleaner waits for a sync after this much, so that no confirm queues behind more."""
    return min(_MOST_SLICE_BYTES, segment_bytes // 4)


class Wait:
    def then(self, resume: Callable[[], None]) -> None:
        raise NotImplementedError


SYNC: Final = Wait()
"""The job goes on once all that it has written is on disk."""

Step = int | Wait
