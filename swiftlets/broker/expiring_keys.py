"""Small values that stacks keep in the store for a while, such as a producer's last sequence."""

import heapq
from typing import Any, Final

from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.store import Store

_KIND: Final = "memo"
_SLICE: Final = 4096


class ExpiringKeys:
    def __init__(self, turn: Turn, store: Store) -> None:
        self._turn = turn
        self._store = store
        self._ends_ms: dict[str, int] = {}
        self._due: list[tuple[int, str]] = []
        # The time that the router was down does not count: nobody could come back during it.
        for key, (keep_ms, _) in store.all(_KIND).items():
            self._keep(key, keep_ms)

    def recall(self, key: str) -> Any:
        saved = self._store.get(_KIND, key)
        return None if saved is None else saved[1]

    def remember(self, key: str, value: Any, keep_ms: int) -> None:
        if value is None:
            self._store.delete(_KIND, key)
        else:
            self._store.put(_KIND, key, [keep_ms, value])
            self._keep(key, keep_ms)

    def expire(self) -> None:
        now_ms = self._turn.monotonic_ms()
        for _ in range(_SLICE):
            if not self._due or self._due[0][0] > now_ms:
                break
            key = heapq.heappop(self._due)[1]
            if self._ends_ms[key] > now_ms:
                heapq.heappush(self._due, (self._ends_ms[key], key))
            else:
                del self._ends_ms[key]
                self._store.delete(_KIND, key)

    def _keep(self, key: str, keep_ms: int) -> None:
        end_ms = self._turn.monotonic_ms() + keep_ms
        if key not in self._ends_ms:
            heapq.heappush(self._due, (end_ms, key))
        self._ends_ms[key] = end_ms
