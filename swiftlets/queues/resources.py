# parleymq: compiled
"""The parts of the router that all of its queues use."""

from __future__ import annotations

from parleymq.swiftlets.kernel.scheduler import Chores
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.store import Store

from .storage.clock_steps import ClockSteps
from .storage.memory import Memory
from .storage.watermarks import Marks


class Resources:
    def __init__(self, turn: Turn, store: Store, chores: Chores, memory_bytes: int) -> None:
        self.turn = turn
        self.store = store
        self.chores = chores
        self.memory = Memory(memory_bytes)
        self.marks = Marks(store)
        self.clock_steps = ClockSteps(turn, store)
