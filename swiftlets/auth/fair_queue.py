"""Queues logins by host. Hosts take turns, so a flood delays only its own host."""

from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    def __init__(self) -> None:
        self._waiting: dict[str, deque[T]] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def put(self, host: str, item: T) -> None:
        self._waiting.setdefault(host, deque()).append(item)

    def take(self) -> T:
        host = next(iter(self._waiting))
        items = self._waiting.pop(host)
        if len(items) > 1:
            self._waiting[host] = items
        return items.popleft()
