# parleymq: compiled
"""Another broker, as the client end of a foreign stack shows it to the shovel and to `perf`.

A connection has at most one sender and one receiver. Calls write to the wire and return at once;
answers come to `RemoteEvents`, in the order of the calls. Any refusal ends the connection.
"""

from __future__ import annotations

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message

from .commands import DeclareQueue, QueueStatus
from .wire import Endpoint


class Credentials:
    def __init__(
        self, user: str, password: str, vhost: str = "/", host: str = "", heartbeat_ms: int = 0
    ) -> None:
        self.user = user
        self.password = password
        self.vhost = vhost
        self.host = host
        """The name that was dialled, for protocols that send it."""
        self.heartbeat_ms = heartbeat_ms
        """0 takes what the broker proposes."""


class Terminus:
    """Where messages go or come from. Give a queue, an exchange, or an address."""

    def __init__(
        self, queue: str = "", exchange: str = "", key: str | None = None, address: str = ""
    ) -> None:
        self.queue = queue
        self.exchange = exchange
        """Only for sending."""
        self.key = key
        """The routing key at that exchange. None keeps each message's own."""
        self.address = address
        """In the broker's own words, for protocols that have addresses; else a queue's name."""


@mypyc_attr(allow_interpreted_subclasses=True)
class RemoteEvents:
    def opened(self) -> None:
        """The login has succeeded. Call nothing but `close` before this."""

    def inspected(self, status: QueueStatus) -> None:
        """The answer to `declare` or `inspect`."""

    def deleted(self, queue: str) -> None:
        """The answer to `delete`."""

    def writable(self) -> None:
        """`can_publish` may have turned true. It first comes when the sender is open."""

    def confirmed(self, first: int, last: int, accepted: bool) -> None:
        """The broker took, or refused, these messages. Each number comes once, in any order."""

    def delivered(self, tag: int, message: Message) -> None:
        """Tags count from 1. The message is in the stack's own format."""

    def closed(self, error: ParleyError | None) -> None:
        """The last event, which comes once. There is no error after `close`."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Remote(Endpoint):
    """The client's end of one connection. Making it writes the protocol's header."""

    def declare(self, command: DeclareQueue) -> None:
        raise NotImplementedError

    def inspect(self, queue: str) -> None:
        raise NotImplementedError

    def delete(self, queue: str) -> None:
        raise NotImplementedError

    def open_sender(self, terminus: Terminus) -> None:
        """A queue that is missing, now or later, ends the connection: nothing is lost to it."""
        raise NotImplementedError

    def can_publish(self) -> bool:
        """False without credit, while the broker blocks publishers, or on a congested wire."""
        raise NotImplementedError

    def publish(self, message: Message) -> int:
        """Send a message of any format, and return its number. Numbers count from 1."""
        raise NotImplementedError

    def open_receiver(self, terminus: Terminus, prefetch: int) -> None:
        """At most `prefetch` deliveries are unsettled at once."""
        raise NotImplementedError

    def can_cancel_receiver(self) -> bool:
        return False

    def cancel_receiver(self) -> None:
        """What was delivered can still be settled, and `open_receiver` may be called again."""
        raise NotImplementedError

    def ack(self, tag: int) -> None:
        """In any order. Runs of tags are gathered, and written by `flush`."""
        raise NotImplementedError

    def release(self, tag: int) -> None:
        """Give a delivery back to its queue."""
        raise NotImplementedError

    def close(self) -> None:
        """Send what is gathered, and take leave. What is unsettled goes back to its queue."""
        raise NotImplementedError
