# parleymq: compiled
"""The parts of the router that all of its queues use."""

from __future__ import annotations

from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.store import Store

from .storage.clock_steps import ClockSteps
from .storage.memory import Memory
from .storage.watermarks import Watermarks


class Resources:
    def __init__(self, turn: Turn, store: Store, scheduler: Scheduler, memory_bytes: int) -> None:
        self.turn = turn
        self.store = store
        self.scheduler = scheduler
        self.memory = Memory(memory_bytes)
        self.watermarks = Watermarks(store, scheduler)
        self.clock_steps = ClockSteps(turn, store)
