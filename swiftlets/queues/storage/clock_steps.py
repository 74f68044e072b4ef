# parleymq: compiled
"""Keeps a time to live or a delay at its length when the wall clock is set.

A message's times are on the wall clock, so that they mean something after a restart and on other
machines. Each step of that clock is therefore added to the times of all messages that came before
it. The log never rewrites a message, so the steps are saved, and added when a message is used.

The time is saved too. A start that finds the clock behind it counts that as a step, or the clock's
correction would put every older message off by as much as the clock was wrong.
"""

from __future__ import annotations

import logging
from bisect import bisect_right
from typing import Final

from parleymq.stacks.model.message import UNSTEPPED, Message
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.store import Store

log: Final = logging.getLogger("parleymq.queues")

_KIND: Final = "clock"
_KEY: Final = "steps"
_TIME_KEY: Final = "time"
_SAVE_TIME_MS: Final = 60_000
_MAX_STEPS: Final = 1024


class ClockSteps:
    def __init__(self, turn: Turn, store: Store) -> None:
        self._turn = turn
        self._store = store
        first_ids, totals_ms = store.get(_KIND, _KEY) or ([], [0])
        self._first_ids: list[int] = first_ids
        """The id of the first message after each step."""
        self._totals_ms: list[int] = totals_ms
        """The sum of the steps so far: before the first of those steps, and after each."""
        self.total_ms = self._totals_ms[-1]
        self.has_stepped = bool(first_ids)
        saved_ms: int = store.get(_KIND, _TIME_KEY) or 0
        stopped_ms = turn.now_ms() - saved_ms
        if stopped_ms < 0:
            self._record_step(stopped_ms)
        self._save_time()
        turn.every(_SAVE_TIME_MS, self._save_time)
        turn.on_clock_step = self._record_step

    def steady_ms(self) -> int:
        """The wall clock without its steps. Unlike the monotonic one, it outlasts a restart."""
        # The clock comes first, since reading it is what detects that it was set.
        return self._turn.now_ms() - self.total_ms

    def adjust(self, message: Message) -> None:
        """Add the steps that the message's times lack."""
        known_ms = message.stepped_ms
        if known_ms == UNSTEPPED:
            if not self.has_stepped:
                return
            known_ms = self._totals_ms[bisect_right(self._first_ids, message.id)]
        message.stepped_ms = self.total_ms
        step_ms = self.total_ms - known_ms
        if step_ms:
            message.move_times(step_ms)

    def _record_step(self, step_ms: int) -> None:
        log.warning("the clock was set by %+.1f s; no time limit is affected", step_ms / 1000)
        self.total_ms += step_ms
        self.has_stepped = True
        self._first_ids.append(self._store.next_id())
        self._totals_ms.append(self.total_ms)
        if len(self._first_ids) > _MAX_STEPS:
            del self._first_ids[0], self._totals_ms[0]
        self._store.put(_KIND, _KEY, [self._first_ids, self._totals_ms])
        self._save_time()

    def _save_time(self) -> None:
        self._store.put(_KIND, _TIME_KEY, self._turn.now_ms())
