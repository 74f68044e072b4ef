# parleymq: compiled
"""Gives disk space back. It runs one job at a time, one slice in each turn."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.ports.memory import MemoryAccount
from parleymq.swiftlets.kernel.scheduler import Scheduler

from .cleaning_policy import CleaningPolicy
from .cleaning_steps import SYNC, Step, slice_bytes
from .errors import Damage
from .store import Store

log: Final = logging.getLogger("parleymq.store")

_CALM_BYTES_PER_TICK: Final = 256 * 1024
_BYTES_PER_COST: Final = 256
_INDEXES_PER_TICK: Final = 1024


class Cleaner:
    def __init__(self, store: Store, scheduler: Scheduler, memory: MemoryAccount) -> None:
        """It counts the catalog and the queue indexes in `memory`."""
        self._store: Final = store
        self._scheduler: Final = scheduler
        self._policy: Final = CleaningPolicy(store, memory)
        self._job: Iterator[Step] | None = None
        self._slice_cost = slice_bytes(store.segment_bytes) // _BYTES_PER_COST
        self._syncs = 0
        self._awaits_sync = False
        self._checked_segment = store.log.active.number
        self._written_at_tick = 0
        self._has_worked = False
        self._next_id_at_tick = 0
        self._ticks_to_tally = 0
        self._tallied_at_bytes = -1

    def check(self) -> None:
        """Remove what is free to remove. This is cheap enough for every turn.

        It cannot wait for a tick, because a busy log needs its used-up segments back as spares.
        """
        store = self._store
        if self._job is None and not store.out_of_space:
            if store.log.active.number != self._checked_segment:
                self._checked_segment = store.log.active.number
                self._start(self._policy.next_job())
            elif not store.log.segments[0].live_bytes and len(store.log.segments) > 1:
                self._start(self._policy.free_removal())

    def tick(self, idle: bool) -> None:
        store, policy = self._store, self._policy
        written_bytes = store.written_bytes - self._written_at_tick
        self._written_at_tick = store.written_bytes
        policy.is_idle = idle
        # What the cleaner writes itself says nothing about the clients.
        policy.is_calm = written_bytes < _CALM_BYTES_PER_TICK or (
            policy.is_calm and self._has_worked and store.next_id() == self._next_id_at_tick
        )
        self._has_worked, self._next_id_at_tick = self._job is not None, store.next_id()
        policy.tick()
        self._ticks_to_tally -= 1
        if self._job is not None:
            self._go_on_without_standbys()
        elif self._ticks_to_tally <= 0 and self._tallied_at_bytes != store.written_bytes:
            self._tallied_at_bytes = store.written_bytes
            self._ticks_to_tally = 1 + len(store.queue_indexes) // _INDEXES_PER_TICK
            self._start(policy.tally())
        else:
            self._choose()

    def _choose(self) -> None:
        if self._job is None and not self._store.out_of_space:
            self._start(self._policy.next_job())

    def _start(self, job: Iterator[Step] | None) -> None:
        if job is not None:
            self._job, self._has_worked = job, True
            self._step()

    def _step(self) -> None:
        assert self._job is not None
        cost = 0
        try:
            for step in self._job:
                if isinstance(step, int):
                    cost += step
                    if cost < self._slice_cost:
                        continue
                    self._scheduler.add_slice(self._step)
                elif step is SYNC:
                    self._awaits_sync = True
                    self._store.after_sync(functools.partial(self._synced, self._syncs))
                else:
                    step.then(self._step)
                return
        except (Damage, OSError) as error:
            log.error("%s; its space does not come back until its messages are purged", error)
            if self._policy.target is not None:
                self._policy.damaged.add(self._policy.target)
            if isinstance(error, Damage) and self._store.log.mirror is not None:
                self._store.log.mirror.damaged(error)
        self._job = None
        self._scheduler.add_slice(self._choose)

    def _synced(self, number: int) -> None:
        if number == self._syncs:
            self._syncs, self._awaits_sync = number + 1, False
            self._step()

    def _go_on_without_standbys(self) -> None:
        """A standby that lacks the room for this log can return only once the log has shrunk."""
        store, mirror = self._store, self._store.log.mirror
        is_stalled = self._awaits_sync and mirror is not None and mirror.is_stalled()
        if is_stalled and store.writes.disk.short and store.committer.is_idle():
            self._synced(self._syncs)
