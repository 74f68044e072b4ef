# parleymq: compiled
"""The cleaner's jobs are generators. Each step yields its cost, or something to wait for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.swiftlets.kernel.turn import Turn

_MOST_SLICE_BYTES: Final = 1024 * 1024


def slice_bytes(segment_bytes: int) -> int:
    """The cleaner waits for a sync after this much, so that no confirm queues behind more."""
    return min(_MOST_SLICE_BYTES, segment_bytes // 4)


class Wait:
    def then(self, resume: Callable[[], None]) -> None:
        raise NotImplementedError


class OnWorker(Wait):
    """Runs a read on a worker thread."""

    def __init__(self, turn: Turn, job: Callable[[], Any]) -> None:
        self._turn = turn
        self._job = job
        self._result: Any = None
        self._error: Exception | None = None

    def then(self, resume: Callable[[], None]) -> None:
        self._turn.offload("cleaner", self._job, functools.partial(self._done, resume))

    def take(self) -> Any:
        if self._error is not None:
            raise self._error
        result, self._result = self._result, None
        return result

    def _done(self, resume: Callable[[], None], result: Any, error: Exception | None) -> None:
        self._result, self._error = result, error
        resume()


SYNC: Final = Wait()
"""The job goes on once all that it has written is on disk."""

Step = int | Wait
