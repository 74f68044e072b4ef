"""Small values that stacks keep in the store for a while, such as a producer's last sequence."""

import heapq
from typing import Any, Final

from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.store import Store

_KIND: Final = "memo"
_EXPIRE_COST: Final = 2


class ExpiringKeys:
    def __init__(self, turn: Turn, store: Store, scheduler: Scheduler) -> None:
        self._turn = turn
        self._store = store
        self._scheduler = scheduler
        self._is_expiring = False
        self._ends_ms: dict[str, int] = {}
        self._due: list[tuple[int, str]] = []
        """This heap has one entry for each key. A renewed key moves when its old time comes."""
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
        if not self._is_expiring:
            self._expire_due()

    def _expire_due(self) -> None:
        self._is_expiring = False
        now_ms = self._turn.monotonic_ms()
        while self._due and self._due[0][0] <= now_ms:
            if not self._scheduler.has_time():
                self._is_expiring = True
                self._scheduler.later(self._expire_due)
                return
            self._scheduler.spend(_EXPIRE_COST)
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
