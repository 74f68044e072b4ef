# parleymq: compiled
"""The parts of the router that all of its queues use."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.ports.settling import SettlementQueue
from parleymq.swiftlets.kernel.budgets import Budgets
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.store.streams.streams import Streams

from .storage.clock_steps import ClockSteps
from .storage.key_memory import KeyMemory
from .storage.memory import Memory
from .storage.read_allowance import ReadAllowance
from .storage.watermarks import Watermarks
from .traffic import Traffic


class Resources:
    def __init__(self, turn: Turn, store: Store, scheduler: Scheduler, budgets: Budgets) -> None:
        self.budgets: Final = budgets
        self.turn: Final = turn
        self.store: Final = store
        self.scheduler: Final = scheduler
        self.memory: Final = Memory(budgets.memory)
        self.settling: Final[dict[SettlementQueue, None]] = {}
        """The clients' settlement queues that have work left for a later turn."""
        self.reads: Final = ReadAllowance(turn.clock, scheduler)
        self.watermarks: Final = Watermarks(store, scheduler)
        self.clock_steps: Final = ClockSteps(turn, store)
        self.streams: Final = Streams(store, scheduler, budgets.memory)
        self.keys: Final = KeyMemory(store, scheduler, self.clock_steps, budgets.memory.keys)
        self.traffic: Final = Traffic()
