# parleymq: compiled
"""A bound on memory that all of a connection's channels or sessions share."""

from __future__ import annotations

from parleymq.stacks.model.errors import LimitExceeded


class Budget:
    """Counts the bytes in use, and refuses to go over a limit. `what` names them in the error."""

    def __init__(self, limit_bytes: int, what: str) -> None:
        self._limit_bytes = limit_bytes
        self._left = limit_bytes
        self._what = what

    def spend(self, size: int) -> None:
        if size > self._left:
            raise LimitExceeded(
                f"a connection's {self._what} are limited to {self._limit_bytes} bytes"
            )
        self._left -= size

    def refund(self, size: int) -> None:
        self._left += size
