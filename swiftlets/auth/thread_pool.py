"""Runs one directory's password checks on threads of its own, which start when first needed."""

import functools
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from parleymq.swiftlets.kernel.clock import Done
from parleymq.swiftlets.kernel.turn import Turn

from .fair_queue import FairQueue

MAX_WAIT_MS: Final = 30_000


class _Waiting(NamedTuple):
    since_ms: int
    job: Callable[[], Any]
    done: Done


class ThreadPool:
    """Jobs wait here and not at a thread, so that a router which stops awaits only running ones."""

    def __init__(self, turn: Turn, name: str, size: int) -> None:
        self._turn = turn
        self._idle = [f"{name}-{number}" for number in range(size)]
        self._waiting: FairQueue[_Waiting] = FairQueue()

    def run(self, host: str, job: Callable[[], Any], done: Done) -> None:
        """Run a job for a host. One that finds no thread in time fails with TimeoutError."""
        self._waiting.put(host, _Waiting(self._turn.monotonic_ms(), job, done))
        self._start_jobs()

    def _start_jobs(self) -> None:
        while self._idle and self._waiting:
            since_ms, job, done = self._waiting.take()
            if self._turn.monotonic_ms() - since_ms > MAX_WAIT_MS:
                late = TimeoutError(f"it was busy for {MAX_WAIT_MS // 1000} s")
                self._turn.call_later(0, functools.partial(done, None, late))
            else:
                worker = self._idle.pop()
                self._turn.offload(worker, job, functools.partial(self._ended, worker, done))

    def _ended(self, worker: str, done: Done, result: Any, error: Exception | None) -> None:
        self._idle.append(worker)
        self._start_jobs()
        done(result, error)
