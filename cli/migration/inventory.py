"""The inventory of what a migration must move, and the interface of the broker that gives it."""

from collections.abc import Sequence
from typing import Any, Final, Protocol

import attrs

NO_TTL: Final = -1


@attrs.frozen
class SourceQueue:
    messages: int = 0
    """The queue's messages, including those that consumers have not acknowledged yet."""
    why_it_stays: str = ""
    durable: bool = False
    is_stream: bool = False


@attrs.frozen
class Tracking:
    """What a stream keeps under the names of its consumers and its publishers."""

    offsets: dict[str, int] = attrs.field(factory=dict)
    sequences: dict[str, int] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class Inventory:
    queues: dict[str, SourceQueue]
    definitions: dict[str, list[Any]] = attrs.field(factory=dict)
    default_queue_type: str = ""
    ttls_ms: dict[str, int] = attrs.field(factory=dict)
    """How long each queue keeps a message."""
    expiring: frozenset[str] = frozenset()
    """Delay queues. They get no shovel, since each message's delay would start again here."""
    not_copied: list[str] = attrs.field(factory=list)


class SourceBroker(Protocol):
    def inventory(self) -> Inventory: ...

    def queues(self) -> dict[str, SourceQueue]:
        """Return the current state of the queues that are to be migrated."""


class NamedQueues:
    """A source without the management plugin, of whose queues only the names are known."""

    _ASSUMED_TTL_MS: Final = 10_000

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def inventory(self) -> Inventory:
        return Inventory(
            queues=self.queues(), ttls_ms=dict.fromkeys(self._names, self._ASSUMED_TTL_MS)
        )

    def queues(self) -> dict[str, SourceQueue]:
        return dict.fromkeys(self._names, SourceQueue())
