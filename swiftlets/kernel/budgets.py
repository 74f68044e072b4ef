# parleymq: compiled
"""The budgets of the whole router. Its own work draws on them exactly as a publisher does.

The budget for time is the scheduler's.
"""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.ports.memory import MemoryAccount, MemoryTotal

from .write_budget import DiskBudget, WriteBudget

MOST_DEFAULT_BYTES: Final = 192 * 2**20
"""More gains little, since the system caches a backlog's files by itself."""
LEAST_MEMORY_BYTES: Final = 8 * 2**20
_PROGRAM_BYTES: Final = 64 * 2**20


def default_memory_bytes(container_bytes: int | None) -> int:
    """Return the budget that fits in a container.

    It is half of what the program itself leaves. The other half is for the copies that a message
    passes through, and for memory that is freed but not yet given back.
    """
    if container_bytes is None:
        return MOST_DEFAULT_BYTES
    fitting = (container_bytes - _PROGRAM_BYTES) // 2
    return max(LEAST_MEMORY_BYTES, min(MOST_DEFAULT_BYTES, fitting))


class MemoryBudget:
    """The shares add up to more than the budget, since the uses rarely peak together."""

    def __init__(self, limit_bytes: int) -> None:
        self.total: Final = MemoryTotal(limit_bytes)
        self._limit_bytes = limit_bytes
        self._messages_bytes = 0
        self.accounts: Final[list[MemoryAccount]] = []
        self.messages: Final = self._open("messages", 0.5, "Messages that queues keep in memory.")
        self.deliveries: Final = self._open(
            "deliveries", 0.125, "The records of deliveries that are not yet acknowledged."
        )
        self.input: Final = self._open(
            "input", 0.375, "Half-received messages, and sends that wait to be handled."
        )
        self.transactions: Final = self._open("transactions", 0.125, "Open transactions.")
        self.output: Final = self._open("output", 0.25, "Output that peers have not read.")
        self.commits: Final = self._open(
            "commits", 0.25, "Changes on their way to the disk or to a standby."
        )
        self.streams: Final = self._open(
            "streams", 0.125, "Chunks read ahead for readers of streams."
        )
        self.shovels: Final = self._open("shovels", 1 / 3, "Messages that shovels are moving.")
        self.delays: Final = self._open("delays", 0.125, "The index of delayed messages.")
        self.groups: Final = self._open("groups", 0.25, "Message groups that are busy.")
        self.keys: Final = self._open("keys", 0.25, "The keys of duplicate detection.")
        self.indexes: Final = self._open("indexes", 1.0, "The indexes of stored messages.")
        self.connections: Final = self._open(
            "connections", 1.0, "Connections, with their channels, sessions and links."
        )
        # Drawing on the budget would free none of this, and would only send messages to disk.
        summary = "An estimate of the queues themselves. It comes on top of the budget."
        self.queues: Final = MemoryAccount(MemoryTotal(0), "queues", 0, summary)
        self.accounts.append(self.queues)

    def resize(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self.total.limit_bytes = limit_bytes + max(0, self._messages_bytes - limit_bytes // 2)
        for account in self.accounts:
            account.resize()

    def cap_messages(self, cap_bytes: int | None) -> None:
        """Give messages this much in place of their share. What is more adds to the budget."""
        self._messages_bytes = 0 if cap_bytes is None else max(1, cap_bytes)
        self.messages.cap(self._messages_bytes)
        self.resize(self._limit_bytes)

    def _open(self, name: str, share: float, summary: str) -> MemoryAccount:
        account = MemoryAccount(self.total, name, share, summary)
        self.accounts.append(account)
        return account


class Budgets:
    def __init__(self, memory_bytes: int) -> None:
        self.memory: Final = MemoryBudget(memory_bytes)
        self.disk: Final = DiskBudget()
        self.writes: Final = WriteBudget(self.memory.commits, self.disk)
