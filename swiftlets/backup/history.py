"""When the store was last backed up, by the schedule or by a tool."""

import secrets
from typing import Final

from parleymq.swiftlets.store.store import Store

_KIND: Final = "backup"
_KEY: Final = "last"
_ID_KEY: Final = "store"


class BackupHistory:
    """The last backup is saved in the store, so that every instance of an HA group knows it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        saved = store.get(_KIND, _KEY) or {}
        self.last_at: int = saved.get("at", 0)
        """When the last whole backup began, in Unix seconds, or 0 if there was none."""
        self.last_bytes: int = saved.get("bytes", 0)
        self.failures = 0
        self.problem = ""
        """Why the last scheduled backup failed, until another backup succeeds."""

    def store_id(self) -> str:
        """Return what tells this store's backups from another's. A restored store keeps it."""
        if self._store.get(_KIND, _ID_KEY) is None:
            self._store.put(_KIND, _ID_KEY, secrets.token_hex(4))
        return str(self._store.get(_KIND, _ID_KEY))

    def taken(self, at: int, size: int) -> None:
        self.last_at, self.last_bytes, self.problem = at, size, ""
        self._store.put(_KIND, _KEY, {"at": at, "bytes": size})

    def failed(self, problem: str) -> None:
        self.failures += 1
        self.problem = problem
