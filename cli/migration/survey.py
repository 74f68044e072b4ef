"""What there is to move, and what a move asks of whoever knows that."""

from collections.abc import Sequence
from typing import Any, Final, Protocol

import attrs

NO_TTL: Final = -1


@attrs.frozen
class SourceQueue:
    messages: int = 0
    """With those that consumers hold unacknowledged."""
    why_it_stays: str = ""
    durable: bool = False


@attrs.frozen(kw_only=True)
class Survey:
    queues: dict[str, SourceQueue]
    definitions: dict[str, list[Any]] = attrs.field(factory=dict)
    default_queue_type: str = ""
    ttls_ms: dict[str, int] = attrs.field(factory=dict)
    """How long each queue keeps a message."""
    expiring: frozenset[str] = frozenset()
    """Delay queues. They get no shovel, since each message's time would start again here."""
    not_copied: list[str] = attrs.field(factory=list)


class Source(Protocol):
    def survey(self) -> Survey: ...

    def queues(self) -> dict[str, SourceQueue]:
        """Those that match, as they are now."""


class NamedQueues:
    """Without the management plugin, only their names are known."""

    _ASSUMED_TTL_MS: Final = 10_000

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def survey(self) -> Survey:
        return Survey(
            queues=self.queues(), ttls_ms=dict.fromkeys(self._names, self._ASSUMED_TTL_MS)
        )

    def queues(self) -> dict[str, SourceQueue]:
        return dict.fromkeys(self._names, SourceQueue())
