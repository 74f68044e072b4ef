"""The two ends of a shovel, as the pump between them sees them. An end is used until it fails."""

from typing import Any, Protocol

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import QueueStatus


class End(Protocol):
    is_open: bool

    def close(self) -> None:
        """No event follows. What a source has not had acknowledged goes back to its queue."""


class Source(End, Protocol):
    def ack(self, receipt: Any) -> None: ...

    def throttle(self, hold: bool) -> None:
        """Stop delivering, or go on."""

    def limit(self, room: int) -> None:
        """For a lossless shovel: deliver no more than this, where giving one back could cost it."""

    def inspect(self) -> None:
        """Ask for `Events.inspected`, where the source is a queue."""


class Destination(End, Protocol):
    def can_publish(self) -> bool: ...

    def publish(self, message: Message) -> int:
        """Returns its number. No event comes before the call has returned."""

    def flush(self) -> None:
        """That is all for this turn."""


class Events(Protocol):
    def delivered(self, receipt: Any, message: Message) -> None: ...

    def inspected(self, status: QueueStatus) -> None: ...

    def writable(self) -> None: ...

    def confirmed(self, first: int, last: int, accepted: bool) -> None: ...

    def failed(self, end: End, error: ParleyError) -> None: ...
