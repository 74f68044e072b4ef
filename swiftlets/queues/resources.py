# parleymq: compiled
"""The parts of the router that all of its queues use."""

from __future__ import annotations

from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.turn import Turn

from .chores import Chores
from .clock_steps import ClockSteps
from .marks import Marks
from .memory import Memory


class Resources:
    def __init__(self, turn: Turn, store: Store, chores: Chores, memory_bytes: int) -> None:
        self.turn = turn
        self.store = store
        self.chores = chores
        self.memory = Memory(memory_bytes)
        self.marks = Marks(store)
        self.clock_steps = ClockSteps(turn, store)
