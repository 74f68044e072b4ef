"""Checks and applies large transactions one at a time, so that only one has a page in memory."""

import functools
from collections.abc import Iterator
from typing import Final

import attrs

from parleymq.stacks.model.errors import InternalError, ParleyError
from parleymq.stacks.model.ports.sends import Committed
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.kernel.write_budget import DiskBudget
from parleymq.swiftlets.queues.enqueue.enqueuer import Enqueuer

log: Final = limited_log("broker")

_DISK_POLL_MS: Final = 100


@attrs.frozen(eq=False)
class Commit:
    enqueuer: Enqueuer
    checks: Iterator[int]
    steps: Iterator[int]
    has_sends: bool
    done: Committed


class LargeCommits:
    """While the disk is short, only those without sends go on, since they are what makes room."""

    def __init__(self, turn: Turn, scheduler: Scheduler, disk: DiskBudget) -> None:
        self._turn = turn
        self._scheduler = scheduler
        self._disk = disk
        self._waiting: list[Commit] = []

    def is_busy(self) -> bool:
        return len(self._waiting) > 0

    def add(self, commit: Commit) -> None:
        self._waiting.append(commit)
        if len(self._waiting) == 1:
            self._scheduler.later(self._begin_next)

    def _begin_next(self) -> None:
        for commit in self._waiting:
            if not commit.has_sends or not self._disk.short:
                self._check(commit)
                return
        self._turn.call_later(_DISK_POLL_MS, self._begin_next)

    def _check(self, commit: Commit) -> None:
        try:
            for cost in commit.checks:
                self._scheduler.spend(cost)
                if not self._scheduler.has_time():
                    self._scheduler.later(functools.partial(self._check, commit))
                    return
        except ParleyError as error:
            self._end(commit, error)
        except Exception as error:
            log.error("a transaction failed", exc_info=error)
            self._end(commit, InternalError(f"the router failed on this transaction: {error!r}"))
        else:
            ended = functools.partial(self._end, commit, None)
            commit.enqueuer.apply_atomically(commit.steps, ended, commit.has_sends)

    def _end(self, commit: Commit, error: ParleyError | None) -> None:
        self._waiting.remove(commit)
        if self._waiting:
            self._scheduler.later(self._begin_next)
        commit.done(error)
