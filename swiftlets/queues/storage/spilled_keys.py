# parleymq: compiled
"""The keys of duplicate detection that memory has no room for.

A run is stored as messages of no queue, with consecutive ids: its parts, and then its filter. So
standbys and backups have it too, and a start reads only the filters.
"""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.stacks.model.ports.memory import MemoryAccount
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.store import Store

from .key_run import RunBuilder, may_have, place_of, was_seen_after
from .owners import KEYS_OWNER, MESSAGE_OWNER
from .priority_level import LEVEL_BITS

log: Final = limited_log("queues")

_RUN_BYTES: Final = 200
_READ_COST: Final = 32


class _Run:
    def __init__(self, first: int, parts: int, count: int, latest_ms: int) -> None:
        self.first: Final = first
        self.parts: Final = parts
        self.count: Final = count
        self.latest_ms: Final = latest_ms
        self.filter = b""
        """It is empty if memory has no room for it."""


class FilterMemory:
    """The filters of all queues. They leave half of the account to the newest keys."""

    def __init__(self, account: MemoryAccount) -> None:
        self._account: Final = account
        self._used_bytes = 0

    def has_room(self, size: int) -> bool:
        return 2 * (self._used_bytes + size) <= self._account.limit_bytes

    def add(self, size: int) -> None:
        self._used_bytes += size
        self._account.add(size)


class SpilledKeys:
    def __init__(
        self, store: Store, filters: FilterMemory, number: int, vhost: str, kind: str
    ) -> None:
        """`kind` is that of the queue's other keys. With an empty one, none outlasts a restart."""
        self._store: Final = store
        self._filters: Final = filters
        self._number: Final = number
        self._vhost: Final = vhost
        self._kind: Final = kind
        self._stored: Final = store.queue_index(number << LEVEL_BITS)
        self._runs: list[_Run] = []

    def recover(self, saved: dict[str, Any]) -> None:
        for first, parts, count, latest_ms in saved["runs"]:
            self._keep(_Run(first, parts, count, latest_ms), self._read(first + parts))

    def count(self) -> int:
        return sum([run.count for run in self._runs])

    def unfiltered_runs(self) -> int:
        return len([run for run in self._runs if not run.filter])

    def first_run_ms(self) -> int:
        """The time of the oldest run's latest key."""
        return self._runs[0].latest_ms

    def has(self, fingerprint: bytes, after_ms: int) -> bool:
        for run in self._runs:
            if not len(run.filter) or may_have(run.filter, fingerprint):
                self._store.turn.time_share.spend(_READ_COST)
                part = self._read(run.first + place_of(fingerprint, run.parts))
                if was_seen_after(part, fingerprint, after_ms):
                    return True
        return False

    def add(self, builder: RunBuilder, count: int, latest_ms: int) -> None:
        parts, bloom = builder.parts(), builder.filter()
        run = _Run(self._store.next_id(), len(parts), count, latest_ms)
        for body in [*parts, bloom]:
            message = Message(NATIVE, b"", body, NOWHERE)
            message.id, message.durable = self._store.new_id(), len(self._kind) > 0
            self._stored.add(message, message.durable)
        self._keep(run, bloom)
        self._save()

    def expire(self, until_ms: int) -> bool:
        """Drop the runs that have no later key, and return whether any is left."""
        while self._runs and self.first_run_ms() <= until_ms:
            self._drop(self._runs.pop(0))
            self._save()
        return len(self._runs) > 0

    def close(self) -> None:
        while self._runs:
            self._drop(self._runs.pop())
        self._store.drop(self._stored)
        self._store.delete(MESSAGE_OWNER, str(self._number))

    def _keep(self, run: _Run, bloom: bytes) -> None:
        if self._filters.has_room(len(bloom)):
            run.filter = bloom
        else:
            log.warning("duplicate detection is slowed by reads: raise router.memory_bytes")
        self._filters.add(_RUN_BYTES + len(run.filter))
        self._runs.append(run)

    def _drop(self, run: _Run) -> None:
        self._filters.add(-_RUN_BYTES - len(run.filter))
        self._stored.remove(run.first, run.first + run.parts + 1)

    def _save(self) -> None:
        if self._kind:
            runs = [[run.first, run.parts, run.count, run.latest_ms] for run in self._runs]
            saved = {"name": KEYS_OWNER, "vhost": self._vhost, "kind": self._kind, "runs": runs}
            self._store.put(MESSAGE_OWNER, str(self._number), saved)

    def _read(self, id: int) -> bytes:
        """Damage reads as nothing, since a duplicate does less harm than a refused message."""
        ids = self._stored.ids()
        if ids.next_from(id) != id:
            return b""
        try:
            return self._store.read(ids, id, 1)[0].body
        except StoreError as error:
            log.error("some keys of duplicate detection are lost: %s", error)
            return b""
