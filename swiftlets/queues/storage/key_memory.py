# parleymq: compiled
"""Keeps all queues' keys of duplicate detection within their share of the memory budget."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final

from parleymq.stacks.model.ports.memory import MemoryAccount
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import CallbackTask
from parleymq.swiftlets.store.store import Store

from .clock_steps import ClockSteps
from .owners import KEYS_OWNER, MESSAGE_OWNER
from .priority_level import LEVEL_BITS
from .spilled_keys import FilterMemory

if TYPE_CHECKING:
    from .duplicate_keys import DuplicateKeys

_RUN_FRACTION: Final = 8
_MOST_RUN_BYTES: Final = 8 * 2**20
_LEAST_RUN_BYTES: Final = 2048
_WORK_PER_BYTE: Final = 4
"""Each key is visited twice on its way to disk, so this frees twice as much as is added."""
_SORT_WORK: Final = 28


class KeyMemory:
    """Near the limit, the queues with the most keys send their oldest to disk."""

    def __init__(
        self, store: Store, scheduler: Scheduler, clock_steps: ClockSteps, account: MemoryAccount
    ) -> None:
        self.store: Final = store
        self.scheduler: Final = scheduler
        self.clock_steps: Final = clock_steps
        self.account: Final = account
        self.filters: Final = FilterMemory(account)
        self.holders: Final[dict[DuplicateKeys, None]] = {}
        self.saved_runs: Final[dict[str, tuple[int, dict[str, Any]]]] = {}
        """What a start has found on disk, by the kind of the keys, until their queue takes it."""
        self._owed_work = 0
        self._steps: Iterator[int] | None = None
        self._task: Final = CallbackTask(self._work)

    def find_saved_runs(self, queue_numbers: set[int]) -> None:
        for key, saved in self.store.all(MESSAGE_OWNER).items():
            if saved["name"] != KEYS_OWNER:
                continue
            if int(key) in queue_numbers:
                # An earlier release's `store repair` has given the runs to a queue.
                self.store.delete(MESSAGE_OWNER, key)
            else:
                self.saved_runs[saved["kind"]] = (int(key), saved)

    def drop_saved_runs(self) -> None:
        """Drop those that no queue has taken."""
        for number, _ in self.saved_runs.values():
            self.store.drop(self.store.queue_index(number << LEVEL_BITS))
            self.store.delete(MESSAGE_OWNER, str(number))
        self.saved_runs.clear()

    def note_growth(self, size: int) -> None:
        """The work is a task, since a run must not take ids while a message is being routed."""
        if self._steps is not None or self._is_near_limit():
            self._owed_work += _WORK_PER_BYTE * size
            self.store.turn.schedule(self._task)

    def _is_near_limit(self) -> bool:
        limit_bytes: int = self.account.limit_bytes
        return self.account.used_bytes > limit_bytes - limit_bytes // _RUN_FRACTION

    def _work(self) -> None:
        while self._owed_work > 0:
            if self._steps is None:
                if not self._is_near_limit():
                    self._owed_work = 0
                    return
                self._steps = self._spill_steps()
            work = next(self._steps, None)
            if work is None:
                self._steps = None
            else:
                self._owed_work -= work

    def _spill_steps(self) -> Iterator[int]:
        yield _SORT_WORK * (1 + len(self.holders))
        limit_bytes: int = self.account.limit_bytes
        holders = [keys for keys in self.holders if keys.may_spill(_LEAST_RUN_BYTES)]
        if not holders:
            self._owed_work = 0
        for keys in sorted(holders, key=_bytes_of, reverse=True):
            if not self._is_near_limit():
                return
            yield from keys.spill_steps(min(limit_bytes // _RUN_FRACTION, _MOST_RUN_BYTES))


def _bytes_of(keys: DuplicateKeys) -> int:
    return keys.page_bytes
