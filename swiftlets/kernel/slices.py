"""These helpers let a coroutine go through a long list in slices, with other work between."""

import heapq
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, Final, TypeVar

from .scheduler import Scheduler

T = TypeVar("T")

ROWS: Final = 250
"""A slice has this many items, if each takes up to tens of microseconds."""
CHEAP_ITEMS: Final = 2000
"""A slice has this many items, if each takes about a microsecond."""


class ReadOnce(list[Any]):
    """A long result that is let go as it is written out: freeing it at once would take too long."""


def stretches(long: list[T]) -> Iterator[list[T]]:
    """Yield the list in slices, without waiting. A `ReadOnce` forgets each as it is yielded."""
    for start in range(0, len(long), ROWS):
        stretch = long[start : start + ROWS]
        if isinstance(long, ReadOnce):
            long[start : start + ROWS] = [None] * len(stretch)
        yield stretch


async def sliced(
    scheduler: Scheduler, things: Iterable[T], size: int = ROWS
) -> AsyncIterator[list[T]]:
    """Yield slices, and wait for the scheduler between them. `things` must not change meanwhile."""
    rest = iter(things)
    piece = list(itertools.islice(rest, size))
    while piece:
        yield piece
        if piece := list(itertools.islice(rest, size)):
            await scheduler.next_slice()


async def gathered(scheduler: Scheduler, things: Iterable[T], size: int = ROWS) -> list[T]:
    found: list[T] = []
    async for piece in sliced(scheduler, things, size):
        found += piece
    return found


async def ordered(
    scheduler: Scheduler, things: Iterable[T], key: Callable[[T], Any] | None = None
) -> list[T]:
    """Return what `sorted` would."""
    by: Any = key
    runs: list[list[Any]] = [
        sorted(piece, key=by) async for piece in sliced(scheduler, things, CHEAP_ITEMS)
    ]
    return (
        runs[0]
        if len(runs) == 1
        else await gathered(scheduler, heapq.merge(*runs, key=by), CHEAP_ITEMS)
    )
