# parleymq: compiled
"""The parts of the router that all of its queues use."""

from __future__ import annotations

from typing import Final

from parleymq.swiftlets.kernel.budgets import Budgets
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.store import Store

from .storage.clock_steps import ClockSteps
from .storage.memory import Memory
from .storage.watermarks import Watermarks


class Resources:
    def __init__(
        self, turn: Turn, store: Store, scheduler: Scheduler, budgets: Budgets, memory_bytes: int
    ) -> None:
        self.budgets: Final = budgets
        self.turn: Final = turn
        self.store: Final = store
        self.scheduler: Final = scheduler
        self.memory: Final = Memory(memory_bytes)
        self.watermarks: Final = Watermarks(store, scheduler)
        self.clock_steps: Final = ClockSteps(turn, store)
