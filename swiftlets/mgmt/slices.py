"""Long work in short pieces, between which other clients have their turns."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, Final, TypeVar

T = TypeVar("T")

ROWS: Final = 250
"""A slice of things that take up to tens of microseconds each."""
TRIFLES: Final = 2000
"""A slice of things that take about one."""


class ReadOnce(list[Any]):
    """A long result that is let go as it is written out: freeing it at once would take too long."""


def stretches(long: list[T]) -> Iterator[list[T]]:
    for start in range(0, len(long), ROWS):
        stretch = long[start : start + ROWS]
        if isinstance(long, ReadOnce):
            long[start : start + ROWS] = [None] * len(stretch)
        yield stretch


async def sliced(things: Iterable[T], size: int = ROWS) -> AsyncIterator[list[T]]:
    """Nothing may change `things` meanwhile. A single slice is all within the caller's turn."""
    rest = iter(things)
    piece = list(itertools.islice(rest, size))
    while piece:
        yield piece
        if piece := list(itertools.islice(rest, size)):
            await asyncio.sleep(0)


async def gathered(things: Iterable[T], size: int = ROWS) -> list[T]:
    found: list[T] = []
    async for piece in sliced(things, size):
        found += piece
    return found


async def ordered(things: Iterable[T], key: Callable[[T], Any] | None = None) -> list[T]:
    """What `sorted` gives."""
    by: Any = key
    runs: list[list[Any]] = [sorted(piece, key=by) async for piece in sliced(things, TRIFLES)]
    return runs[0] if len(runs) == 1 else await gathered(heapq.merge(*runs, key=by), TRIFLES)
