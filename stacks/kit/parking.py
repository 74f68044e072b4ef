# parleymq: compiled
"""Holds what a connection publishes while the router blocks publishers.

The connection's consumers must still drain, so reading goes on until too much is held: by this
connection, or by all of them together, which the wire watches.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.wire import Wire

_MAX_BYTES: Final = 32 * 1024 * 1024


class Parking:
    """Each connection has one. With a `max_bytes` of 0, reading stops at the first message."""

    def __init__(self, wire: Wire, broker: Broker, max_bytes: int = _MAX_BYTES) -> None:
        self.is_halted = False
        """Set while a commit takes several turns, which nothing that is held may overtake."""
        self._wire = wire
        self._broker = broker
        self._max_bytes = max_bytes
        self._bytes = 0
        self._parked: deque[tuple[Callable[[], None], int]] | None = None
        """This is None whenever nothing is held, since an empty deque takes much memory."""

    def is_holding(self) -> bool:
        """Return whether any work is held."""
        return self._parked is not None

    def is_blocked(self) -> bool:
        """Return whether a new message must wait, for the router or behind those that are held."""
        return len(self._broker.blocked) > 0 or self._parked is not None

    def park(self, work: Callable[[], None], size: int) -> None:
        """Keep the work until `release`. `size` is the memory that it holds, in bytes."""
        if self._parked is None:
            self._parked = deque()
        self._parked.append((work, size))
        self._count(size)

    def release(self, after_slice: Callable[[], None]) -> None:
        """Do the held work in order and in slices, unless publishers are blocked again."""
        if self._parked is not None:
            self._wire.defer(functools.partial(self._release_slice, after_slice))

    def discard(self) -> None:
        """Drop the held work, and read on."""
        self._parked = None
        self._count(-self._bytes)

    def close(self) -> None:
        """Drop the held work, because the connection has ended."""
        self._parked = None

    def _release_slice(self, after_slice: Callable[[], None]) -> None:
        try:
            while self._parked is not None and not self._broker.blocked and not self.is_halted:
                if self._wire.is_out_of_time:
                    self.release(after_slice)
                    return
                work, size = self._parked.popleft()
                if not self._parked:
                    self._parked = None
                self._count(-size)
                work()
                self._wire.check_time()
        finally:
            after_slice()

    def _count(self, size: int) -> None:
        was_full = self._bytes > self._max_bytes
        self._bytes += size
        self._wire.input.parked_bytes += size
        is_full = self._bytes > self._max_bytes
        if is_full and not was_full:
            self._wire.pause()
        elif was_full and not is_full:
            self._wire.resume()
