# parleymq: compiled
"""The parts of the memory and time budgets that all connections share."""

from __future__ import annotations

from typing import Final

from parleymq.swiftlets.kernel.budgets import MemoryBudget
from parleymq.swiftlets.kernel.turn import Turn

from .input_budget import InputBudget
from .output_budget import OutputBudget
from .scratch import ScratchFiles
from .write_share import WriteShare


class ConnectionBudgets:
    def __init__(self, turn: Turn, memory: MemoryBudget, max_message_bytes: int) -> None:
        self.scratch: Final = ScratchFiles(turn)
        self.input: Final = InputBudget(turn, memory, self.scratch, max_message_bytes)
        self.output: Final = OutputBudget(memory.output, self.scratch)
        self.state: Final = memory.connections
        self.writes: Final = WriteShare(turn)
