# parleymq: compiled
"""How many messages have passed through a queue or a virtual host since the router started."""

from __future__ import annotations

from typing import Final


class Counters:
    def __init__(self) -> None:
        self.published = 0
        self.delivered = 0
        self.acknowledged = 0
        self.redelivered = 0
        self.dropped = 0
        self.last_drop = ""
        """Why the latest message was dropped. It is empty if this instance has dropped none."""
        self.last_drop_at_ms = 0
        """When that was, on the monotonic clock."""
        self.duplicates = 0

    def has_dropped_since(self, at_ms: int) -> bool:
        return bool(self.last_drop) and self.last_drop_at_ms >= at_ms

    def values(self) -> list[int]:
        flow = [self.published, self.delivered, self.acknowledged, self.redelivered]
        return [*flow, self.dropped, self.duplicates]

    def add(self, values: list[int]) -> None:
        """Add what `values` gave for this queue on another instance."""
        self.published += values[0]
        self.delivered += values[1]
        self.acknowledged += values[2]
        self.redelivered += values[3]
        self.dropped += values[4]
        # An instance of an earlier release counts less.
        if len(values) > 5:
            self.duplicates += values[5]


class HostCounters:
    """What a virtual host has counted that none of its present queues has."""

    def __init__(self) -> None:
        self.of_deleted_queues: Final = Counters()
        self.dropped = 0
        """This counts every drop, also those of a queue that is gone or was never there."""
        self.unroutable = 0
        self.returned = 0
        """The unroutable messages whose publishers were told so."""
