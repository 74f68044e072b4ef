"""The two ends of a shovel, as the pump between them sees them. An end is used until it fails."""

from typing import Any, Protocol

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import QueueStatus


class ShovelEnd(Protocol):
    is_open: bool

    def close(self) -> None:
        """Close the end, which sends no more events. A source requeues what is unacknowledged."""


class SourceEnd(ShovelEnd, Protocol):
    def ack(self, receipt: Any) -> None: ...

    def throttle(self, hold: bool) -> None:
        """Stop delivering if `hold` is True, and otherwise go on."""

    def limit(self, room: int) -> None:
        """Deliver at most `room` messages, if giving one back counts as a failed delivery.

        Only a lossless shovel calls this.
        """

    def inspect(self) -> None:
        """Ask for an `inspected` event, if the source is a queue."""


class DestinationEnd(ShovelEnd, Protocol):
    def can_publish(self) -> bool: ...

    def publish(self, message: Message) -> int:
        """Publish a message, and return its number. No event comes before this has returned."""

    def flush(self) -> None:
        """Send on what was published in this turn."""


class EndEvents(Protocol):
    """What the ends report to their shovel."""

    def delivered(self, receipt: Any, message: Message) -> None: ...

    def inspected(self, status: QueueStatus) -> None: ...

    def writable(self) -> None: ...

    def confirmed(self, first: int, last: int, accepted: bool) -> None: ...

    def failed(self, end: ShovelEnd, error: ParleyError) -> None: ...
