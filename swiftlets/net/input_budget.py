# parleymq: compiled
"""Keeps half-received and parked input within the memory budget.

A half-received message that is large, or finds no room, goes to a scratch file. So it holds nothing
that another client needs, however long its sender takes. Whole large messages are read back one at
a time, and wait only for the router's own writes.

If scratch files have no room either, one connection at a time may use more of the disk, and
then overdraw the budget, while the others wait. Only then is a sender that stalls disconnected.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from mypy_extensions import i64

from parleymq.stacks.model.errors import InternalError, LimitExceeded
from parleymq.stacks.model.parts import InputMemory, Parts
from parleymq.swiftlets.kernel.budgets import MemoryBudget
from parleymq.swiftlets.kernel.turn import Turn

from .scratch import ScratchFiles

if TYPE_CHECKING:
    from .connection import Connection

STALL_MS: Final = 5000
LEAST_PROGRESS_BYTES: Final = 256 * 1024
"""A connection that others wait for must move this much in every `STALL_MS`."""
_ALWAYS_ALLOWED_BYTES: Final = 20 * 1024
_MOST_JOINED_BYTES: Final = 9 * 2**20
"""A larger body is gathered on disk, which saves its second copy and a long turn to join it."""
_LARGE_BYTES: Final = 3 * 2**19
_OVERDRAWN_MESSAGES: Final = 4
_LEAST_OVERDRAFT_BYTES: Final = 256 * 2**20
_RETRY_MS: Final = 20


class InputBudget:
    """Decides which connection may take memory next. A router has one."""

    def __init__(
        self, turn: Turn, memory: MemoryBudget, scratch: ScratchFiles, max_message_bytes: int
    ) -> None:
        self.account: Final = memory.input
        self.output: Final = memory.output
        self.scratch: Final = scratch
        self.overdraft_bytes: Final = max(
            _OVERDRAWN_MESSAGES * max_message_bytes, _LEAST_OVERDRAFT_BYTES
        )
        self.are_publishers_blocked = False
        self.loading: Final = _Turns()
        """Whose large message is read back."""
        self.overdrawing: Final = _Turns()
        """Whose half-received messages may pass the budget."""
        self.draining: ConnectionInput | None = None
        """The connection that parks past the budget, so that its acknowledgements are read."""
        self._turn: Final = turn
        self._commits: Final = memory.commits
        self._transactions: Final = memory.transactions
        self._is_retry_planned = False

    def admit(self) -> None:
        """Let the next connections go on, once the last large message has left memory."""
        for turns in (self.loading, self.overdrawing):
            is_free = turns.holder is None and self.loading.holder is None
            if is_free and self._commits.has_room():
                for waiter in turns.waiting:
                    if self._may_go_on(waiter):
                        del turns.waiting[waiter]
                        turns.holder = waiter
                        waiter.admitted()
                        break
        if (self.loading.waiting or self.overdrawing.waiting) and not self._is_retry_planned:
            self._is_retry_planned = True
            self._turn.call_later(_RETRY_MS, self._retry)

    def should_wait_for_disk(self, holder: ConnectionInput) -> bool:
        """A publisher that is blocked anyway overdraws no further, unless it holds others up."""
        if not self.are_publishers_blocked or not holder.publishes or holder.has_unacknowledged():
            return False
        waiting = self.overdrawing.waiting
        return all(other.publishes and not other.has_unacknowledged() for other in waiting)

    def _may_go_on(self, waiter: ConnectionInput) -> bool:
        if self.output.is_overdrawn():
            self.output.wait(self.admit)
            return False
        transactions = self._transactions
        excess_bytes = transactions.used_bytes - transactions.limit_bytes
        # A transaction of this size is given up if it stands still, so the wait has an end.
        if transactions.is_overdrawn() or 2 * excess_bytes > self.overdraft_bytes:
            return False
        if not self.are_publishers_blocked or not waiter.publishes:
            return True
        # Its acknowledgements, which follow the message, may be what ends the block.
        return self.account.has_room() and waiter.has_unacknowledged()

    def _retry(self) -> None:
        self._is_retry_planned = False
        self.admit()


class _Turns:
    """Connections hold something one at a time, in the order in which they asked."""

    def __init__(self) -> None:
        self.holder: ConnectionInput | None = None
        self.waiting: Final[dict[ConnectionInput, None]] = {}

    def leave(self, input: ConnectionInput) -> None:
        self.waiting.pop(input, None)
        if self.holder is input:
            self.holder = None


class ConnectionInput(InputMemory):
    """The connection calls `check` after it has handled input, and `tick` as time passes."""

    def __init__(self, budget: InputBudget) -> None:
        super().__init__()
        self.connection: Connection | None = None
        self._budget: Final = budget
        self._counted_bytes: i64 = 0
        self._is_paused = False
        self._is_active = False
        """Whether it holds a pause or a turn, which `check` may have to give up."""
        self._appends = 0
        """The number of writes to scratch files that are under way."""
        self._append_failed = False
        self._fetching: Parts | None = None
        self._then: Callable[[], None] | None = None
        self._admitted_bytes = 0
        """What was unfinished when its turn to overdraw began."""
        self._most_unfinished_bytes = 0
        self._stalled_ms = 0
        self._received_bytes = 0

    def check(self) -> None:
        held = self.gathered_bytes + self.parked_bytes
        if held and self.connection is None:
            held = self.parked_bytes = 0
            for parts in list(self.gathering):
                parts.drop()
        if held != self._counted_bytes:
            self._budget.account.add(held - self._counted_bytes)
            self._counted_bytes = held
        if held > _ALWAYS_ALLOWED_BYTES or self._is_active:
            self._review()

    def tick(self, passed_ms: int) -> None:
        self.check()
        connection, overdrawing = self.connection, self._budget.overdrawing
        if overdrawing.holder is not self or connection is None:
            return
        has_moved = connection.received_bytes - self._received_bytes >= LEAST_PROGRESS_BYTES
        if has_moved or not overdrawing.waiting or connection.is_paused():
            self._stalled_ms, self._received_bytes = 0, connection.received_bytes
        else:
            self._stalled_ms += passed_ms
        if self._stalled_ms >= STALL_MS:
            self._give_up("a half-received message has stalled, and memory and disk are short")

    def has_unacknowledged(self) -> bool:
        channels = [] if self.connection is None else self.connection.endpoint.channels()
        return any(channel.get("unacknowledged") for channel in channels)

    def fetch(self, parts: Parts, then: Callable[[], None] | None) -> None:
        self._fetching, self._then = parts, then
        self._set_paused(True)
        self._budget.overdrawing.waiting.pop(self, None)
        self._budget.loading.leave(self)
        if parts.chunks and self._budget.scratch.has_room(parts.memory_bytes, True):
            self._append(parts)
        else:
            self._queue_fetch(parts)

    def admitted(self) -> None:
        if self._fetching is not None:
            self._read(self._fetching)
        else:
            self._admitted_bytes = self._most_unfinished_bytes = self._unfinished_bytes()
            self._stalled_ms = 0
            self._set_paused(False)

    def remove_file(self, parts: Parts) -> None:
        self._budget.scratch.remove(parts.file)
        parts.file = 0

    def close(self) -> None:
        self.connection = self._fetching = self._then = None
        self._leave_turns()
        self.check()

    def _review(self) -> None:
        budget = self._budget
        if self.connection is None or self._appends or self._fetching is not None:
            return
        if budget.loading.holder is self:
            budget.loading.leave(self)
            budget.admit()
        has_room = budget.account.has_room()
        # Large messages leave half of the room to small ones.
        is_short = 2 * budget.account.used_bytes > budget.account.limit_bytes
        is_short = is_short or budget.output.is_overdrawn()
        must_wait = is_short and self.gathered_bytes > _LARGE_BYTES
        may_gather = self._makes_room(has_room and not must_wait)
        self._set_paused(not may_gather or not self._may_park(has_room))
        self._is_active = (
            self._is_paused or budget.overdrawing.holder is self or budget.draining is self
        )

    def _makes_room(self, has_room: bool) -> bool:
        """Move the parts to disk, or ask to overdraw. Return whether reading may go on."""
        budget, gathered = self._budget, self.gathered_bytes
        overdrawing = budget.overdrawing
        fits = gathered <= _ALWAYS_ALLOWED_BYTES or has_room
        if overdrawing.holder is self and self._has_finished_turn():
            overdrawing.leave(self)
        if not budget.scratch.is_open() or (fits and gathered <= _MOST_JOINED_BYTES):
            self._append_failed = False
            overdrawing.waiting.pop(self, None)
            return True
        is_holder = overdrawing.holder is self
        if not self._append_failed and budget.scratch.has_room(gathered, is_holder):
            if not is_holder:
                overdrawing.leave(self)
            for parts in self.gathering:
                if parts.chunks:
                    self._append(parts)
            return False
        if is_holder:
            if gathered > budget.overdraft_bytes:
                limit = budget.overdraft_bytes
                self._give_up(f"while the disk is short, unfinished messages get {limit} bytes")
            return not budget.should_wait_for_disk(self)
        overdrawing.waiting[self] = None
        budget.admit()
        return overdrawing.holder is self

    def _has_finished_turn(self) -> bool:
        """A turn must leave no more than it found, or the turns of many would add up."""
        unfinished = self._unfinished_bytes()
        self._most_unfinished_bytes = max(self._most_unfinished_bytes, unfinished)
        has_grown = unfinished > max(self._admitted_bytes, _LARGE_BYTES)
        return 2 * unfinished <= self._most_unfinished_bytes and not has_grown

    def _unfinished_bytes(self) -> int:
        return sum([int(parts.size) for parts in self.gathering])

    def _may_park(self, has_room: bool) -> bool:
        budget = self._budget
        is_over = not has_room and self.parked_bytes > _ALWAYS_ALLOWED_BYTES
        if budget.draining is not None and budget.draining is not self:
            return not is_over
        account = budget.account
        may_drain = 2 * account.used_bytes < 3 * account.limit_bytes
        budget.draining = self if is_over and may_drain and self.has_unacknowledged() else None
        return not is_over or budget.draining is self

    def _append(self, parts: Parts) -> None:
        scratch = self._budget.scratch
        parts.file = parts.file or scratch.create()
        chunks, parts.chunks = parts.chunks, []
        self._appends += 1
        done = functools.partial(self._appended, parts, parts.file, chunks, parts.memory_bytes)
        scratch.append(parts.file, chunks, done)

    def _appended(
        self, parts: Parts, file: int, chunks: list[Any], memory_bytes: int, worked: bool
    ) -> None:
        self._appends -= 1
        if parts.file == file and worked:
            parts.count(-memory_bytes)
        elif parts.file == file:
            self._append_failed = True
            parts.chunks = chunks + parts.chunks
            if not self._budget.scratch.size(file):
                self.remove_file(parts)
        if self._fetching is not None:
            self._queue_fetch(self._fetching)
        self.check()

    def _queue_fetch(self, parts: Parts) -> None:
        if parts.size > _LARGE_BYTES:
            self._budget.loading.waiting[self] = None
            self._budget.admit()
        else:
            self._read(parts)

    def _read(self, parts: Parts) -> None:
        scratch = self._budget.scratch
        if parts.file:
            size = scratch.size(parts.file)
            parts.count(size)
            self.check()
            scratch.read(parts.file, 0, size, functools.partial(self._was_read, parts))
        else:
            self._was_read(parts, b"", None)

    def _was_read(self, parts: Parts, data: Any, error: Exception | None) -> None:
        if parts.file and error is not None:
            self._give_up(f"a half-received message cannot be read back: {error}", InternalError)
        elif parts.file:
            self.remove_file(parts)
            parts.chunks.insert(0, data)
        if self.connection is not None:
            self.connection.defer(functools.partial(self._fetched, parts))
            self._set_paused(False)

    def _fetched(self, parts: Parts) -> None:
        then, self._then, self._fetching = self._then, None, None
        self._is_active, self._append_failed = True, False
        if then is not None and parts.size:
            then()

    def _set_paused(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and self.connection is not None:
            self._is_paused = is_paused
            self._is_active = True
            if is_paused:
                self.connection.pause()
            else:
                self.connection.resume()

    def _leave_turns(self) -> None:
        budget = self._budget
        budget.loading.leave(self)
        budget.overdrawing.leave(self)
        if budget.draining is self:
            budget.draining = None

    def _give_up(self, problem: str, kind: Any = LimitExceeded) -> None:
        self._leave_turns()
        if self.connection is not None:
            self.connection.fail_and_close(kind(problem))
