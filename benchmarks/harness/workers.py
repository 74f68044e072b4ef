"""This module runs the clients of a benchmark in processes of their own."""

import asyncio
import inspect
import multiprocessing
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from typing import Any, Final

_LIMIT_SECONDS: Final = 300


def together(*parties: tuple[Any, ...]) -> list[Any]:
    """Call each `(function, *arguments)` in a new process, and return what they return.

    Each function gets `start` as its first argument, and calls it once it has connected. That call
    returns when all have made it, so start-up is not timed. All share `time.monotonic()`.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.generator.clients"])
    with context.Manager() as manager, ProcessPoolExecutor(len(parties), context) as pool:
        start: Callable[[], object] = manager.Barrier(len(parties)).wait
        calls = [
            pool.submit(_call, function, start, *arguments) for function, *arguments in parties
        ]
        done, unfinished = wait(calls, _LIMIT_SECONDS, FIRST_EXCEPTION)
        if unfinished:
            for worker in pool._processes.values():
                worker.kill()
            for call in done:
                call.result()
            raise TimeoutError(f"a benchmark did not end within {_LIMIT_SECONDS} s")
        return [call.result() for call in calls]


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    return asyncio.run(result) if inspect.iscoroutine(result) else result
