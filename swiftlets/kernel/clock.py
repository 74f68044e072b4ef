# parleymq: compiled
"""Time and threads, behind one class that a simulation can replace."""

from __future__ import annotations

import asyncio
import functools
import queue
import threading
from collections.abc import Callable
from time import CLOCK_BOOTTIME, clock_gettime
from typing import Any, Protocol

from librt.time import time
from mypy_extensions import mypyc_attr

Done = Callable[[Any, Exception | None], None]


class Timer(Protocol):
    def cancel(self) -> None: ...


@mypyc_attr(allow_interpreted_subclasses=True)
class Clock:
    def now_ms(self) -> int:
        """The wall clock. It can be set at any moment, so it measures no duration."""
        raise NotImplementedError

    def monotonic_ms(self) -> int:
        """A clock that nobody can set. Its values mean nothing in another process."""
        raise NotImplementedError

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Timer:
        raise NotImplementedError

    def offload(self, worker: str, job: Callable[[], Any], done: Done) -> None:
        """Run a job after that worker's earlier ones, then call `done` with its result or error."""
        raise NotImplementedError

    def close(self) -> None:
        """Wait until every offloaded job has finished."""


class LoopClock(Clock):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._workers: dict[str, _Worker] = {}

    def now_ms(self) -> int:
        return int(time() * 1000.0)

    def monotonic_ms(self) -> int:
        # This one also counts while the machine is suspended, as other machines' leases do.
        return int(clock_gettime(CLOCK_BOOTTIME) * 1000.0)

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Timer:
        if delay_ms <= 0:
            return self._loop.call_soon(callback)
        return self._loop.call_later(delay_ms / 1000, callback)

    def offload(self, worker: str, job: Callable[[], Any], done: Done) -> None:
        if worker not in self._workers:
            self._workers[worker] = _Worker(worker, self._loop)
        self._workers[worker].jobs.put((job, done))

    def close(self) -> None:
        for worker in self._workers.values():
            worker.jobs.put(None)
            worker.thread.join()
        self._workers.clear()


class _Worker:
    """Runs jobs on a plain thread. An executor's futures would make a disk sync 50% slower."""

    def __init__(self, name: str, loop: asyncio.AbstractEventLoop) -> None:
        self.jobs: queue.SimpleQueue[tuple[Callable[[], Any], Done] | None] = queue.SimpleQueue()
        work = functools.partial(_work, self.jobs, loop)
        self.thread = threading.Thread(target=work, name=f"parleymq-{name}", daemon=True)
        self.thread.start()


def _work(jobs: Any, loop: asyncio.AbstractEventLoop) -> None:
    while _run_next(jobs, loop):
        pass


def _run_next(jobs: Any, loop: asyncio.AbstractEventLoop) -> bool:
    """This is a call of its own, so that an idle thread does not keep its last job alive."""
    queued = jobs.get()
    if queued is None:
        return False
    job, done = queued
    try:
        result = job()
    except Exception as error:
        loop.call_soon_threadsafe(done, None, error)
    else:
        loop.call_soon_threadsafe(done, result, None)
    return True
