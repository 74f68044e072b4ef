"""Small values that stacks keep in the store for a while, such as a link's unsettled outcomes."""

import heapq
from typing import Any, Final

from parleymq.stacks.model.ports.memory import MemoryAccount
from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.store import Store

_KIND: Final = "memo"
_EXPIRE_COST: Final = 4
_ENTRY_BYTES: Final = 800
"""The memory of one key here and in the store, without its value."""
_BUDGET_FRACTION: Final = 4
_USER_FRACTION: Final = 64
_SPARE_DEADLINES: Final = 64


class _UserKeys:
    def __init__(self) -> None:
        self.bytes = 0
        self.entries: dict[str, tuple[int, int]] = {}
        """The end and the size of each key."""


class ExpiringKeys:
    """A key begins with its virtual host and its user, each followed by a NUL.

    Once the keys take a quarter of the budget, only users who have few may begin new ones. None is
    forgotten early, since a message could then be stored twice.
    """

    def __init__(
        self, turn: Turn, store: Store, scheduler: Scheduler, account: MemoryAccount
    ) -> None:
        self._turn = turn
        self._store = store
        self._scheduler = scheduler
        self._account = account
        self._is_expiring = False
        self._users: dict[str, _UserKeys] = {}
        self._count = 0
        self._bytes = 0
        self._due: list[tuple[int, str]] = []
        """A heap with an entry for each key, and stale ones. A renewed key moves when it is due."""
        # The time that the router was down does not count: nobody could come back during it.
        for key, (keep_ms, value) in store.all(_KIND).items():
            self._keep(key, value, keep_ms)

    def recall(self, key: str) -> Any:
        saved = self._store.get(_KIND, key)
        return None if saved is None else saved[1]

    def remember(self, key: str, value: Any, keep_ms: int) -> None:
        if value is None:
            self._delete(key)
            return
        self._store.put(_KIND, key, [keep_ms, value])
        self._keep(key, value, keep_ms)

    def has_room_for(self, key: str) -> bool:
        keys, limit = self._users.get(_user_of(key)), self._account.limit_bytes // _BUDGET_FRACTION
        if keys is None or key in keys.entries:
            return True
        return self._bytes < limit or keys.bytes < limit // _USER_FRACTION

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
            keys = self._users.get(_user_of(key))
            end_ms = keys.entries[key][0] if keys and key in keys.entries else 0
            if end_ms > now_ms:
                heapq.heappush(self._due, (end_ms, key))
            else:
                self._delete(key)

    def _keep(self, key: str, value: Any, keep_ms: int) -> None:
        end_ms = self._turn.monotonic_ms() + keep_ms
        if not self._uncount(key):
            heapq.heappush(self._due, (end_ms, key))
        size = _ENTRY_BYTES + len(pack_value(value))
        keys = self._users.setdefault(_user_of(key), _UserKeys())
        keys.entries[key] = (end_ms, size)
        self._count += 1
        self._add_bytes(keys, size)

    def _delete(self, key: str) -> None:
        self._store.delete(_KIND, key)
        self._uncount(key)
        if len(self._due) > 2 * self._count + _SPARE_DEADLINES:
            entries = (each for keys in self._users.values() for each in keys.entries.items())
            self._due = [(entry[0], key) for key, entry in entries]
            heapq.heapify(self._due)

    def _uncount(self, key: str) -> bool:
        """Return whether the key was known."""
        user = _user_of(key)
        keys = self._users.get(user)
        if keys is None or key not in keys.entries:
            return False
        self._count -= 1
        self._add_bytes(keys, -keys.entries.pop(key)[1])
        if not keys.entries:
            del self._users[user]
        return True

    def _add_bytes(self, keys: _UserKeys, size: int) -> None:
        keys.bytes += size
        self._bytes += size
        self._account.add(size)


def _user_of(key: str) -> str:
    return " ".join(key.split("\0", 2)[:2])
