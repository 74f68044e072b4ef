# parleymq: compiled
"""Keeps all open transactions within the memory budget.

At the budget the largest transaction goes to disk, while those that grow wait. If the disk has no
room either, one client at a time may overdraw the budget. Only then can a transaction be lost: one
that has stood still while others waited fails at its commit.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.kit.transaction import MAX_TRANSACTION_BYTES
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.sends import Committed
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.kernel.budgets import Budgets
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.net.input_budget import STALL_MS
from parleymq.swiftlets.net.scratch import ScratchFiles
from parleymq.swiftlets.queues.enqueue.enqueuer import Publisher

from .large_commits import Commit, LargeCommits
from .open_sends import OpenSends

log: Final = limited_log("broker")

_RETRY_MS: Final = 100
_IDLE_OVERDRAFT_BYTES: Final = 128 * 2**20
"""Past this, large messages of other clients wait too."""


class OpenTransactions:
    """A router has one."""

    def __init__(
        self, turn: Turn, scheduler: Scheduler, budgets: Budgets, scratch: ScratchFiles
    ) -> None:
        self.account: Final = budgets.memory.transactions
        self.scratch: Final = scratch
        self.commits: Final = LargeCommits(turn, scheduler, budgets.disk)
        self._turn: Final = turn
        self._movable: Final[dict[OpenSends, None]] = {}
        self._waiting: Final[dict[ClientTransactions, None]] = {}
        self._is_busy = False
        """Pages are being written, or a retry is planned."""
        self._overdrawing: ClientTransactions | None = None
        self._grew_at_ms = 0

    def grew(self, sends: OpenSends) -> None:
        owner = sends.owner
        self._movable[sends] = None
        if owner is self._overdrawing:
            self._grew_at_ms = self._turn.monotonic_ms()
            if owner.memory_bytes() > MAX_TRANSACTION_BYTES:
                sends.give_up(
                    "while the disk is short, a connection's transactions are limited to"
                    f" {MAX_TRANSACTION_BYTES} bytes"
                )
        elif not self.account.has_room() and owner not in self._waiting:
            self._waiting[owner] = None
            owner.pause()
        if not self._is_busy and (self._waiting or not self.account.has_room()):
            self._make_room(True)

    def forget(self, sends: OpenSends) -> None:
        self._movable.pop(sends, None)
        if sends.owner is self._overdrawing and not sends.owner.open:
            self._overdrawing = None

    def _make_room(self, may_write: bool) -> None:
        self._is_busy = False
        if self.account.has_room():
            self._overdrawing = None
            while self._waiting:
                self._resume_first()
            return
        movable = [each for each in self._movable if each.memory_bytes and not each.is_committing]
        if may_write and movable and max(movable, key=_memory_of).move_to_disk(self._make_room):
            self._is_busy = True
        elif not movable and not self.commits.is_busy():
            # Only transactions that are too small to be moved are left.
            while self._waiting:
                self._resume_first()
        else:
            self._let_one_overdraw()
            self._is_busy = True
            self._turn.call_later(_RETRY_MS, functools.partial(self._make_room, True))

    def _let_one_overdraw(self) -> None:
        now_ms, holder = self._turn.monotonic_ms(), self._overdrawing
        is_holding_up = len(self._waiting) > 0 or self.account.used_bytes > _IDLE_OVERDRAFT_BYTES
        if self.commits.is_busy() or not is_holding_up:
            self._grew_at_ms = now_ms
            return
        if holder is not None and now_ms - self._grew_at_ms >= STALL_MS:
            log.warning("an open transaction is given up, since memory and disk are short")
            for sends in list(holder.open):
                sends.give_up("the transaction stood still while memory and disk were short")
        if self._overdrawing is None and self._waiting:
            self._overdrawing, self._grew_at_ms = self._resume_first(), now_ms
            if not self._overdrawing.open:
                self._overdrawing = None

    def _resume_first(self) -> ClientTransactions:
        first = next(iter(self._waiting))
        del self._waiting[first]
        first.resume()
        return first


class ClientTransactions:
    """One client's transactions. Its connection is paused while one of them waits."""

    def __init__(self, shared: OpenTransactions, publisher: Publisher, wire: Wire | None) -> None:
        self.shared: Final = shared
        self.wire = wire
        self.open: Final[dict[OpenSends, None]] = {}
        """The transactions that have sends."""
        self._publisher: Final = publisher
        self._paused: Wire | None = None

    def memory_bytes(self) -> int:
        return sum([_memory_of(sends) for sends in self.open])

    def pause(self) -> None:
        self._paused = self.wire
        if self._paused is not None:
            self._paused.pause()

    def resume(self) -> None:
        wire, self._paused = self._paused, None
        if wire is not None:
            wire.resume()

    def forget(self, sends: OpenSends) -> None:
        self.open.pop(sends, None)
        self.shared.forget(sends)

    def commit(
        self, sends: OpenSends, checks: Iterator[int], steps: Iterator[int], done: Committed
    ) -> None:
        sends.is_committing = True
        if self.wire is not None:
            self.wire.pause()
        ended = functools.partial(self._commit_ended, sends, self.wire, done)
        enqueuer, has_sends = self._publisher.enqueuer, sends in self.open
        self.shared.commits.add(Commit(enqueuer, checks, steps, has_sends, ended))

    def close(self) -> None:
        """Drop what the stack has not rolled back. A commit that has begun goes on."""
        self.wire = None
        for sends in list(self.open):
            if not sends.is_committing:
                sends.clear()

    def _commit_ended(
        self, sends: OpenSends, wire: Wire | None, done: Committed, error: ParleyError | None
    ) -> None:
        sends.is_committing = False
        self._publisher.note_durable_write()
        if wire is not None:
            wire.resume()
        done(error)


def _memory_of(sends: OpenSends) -> int:
    return sends.memory_bytes
