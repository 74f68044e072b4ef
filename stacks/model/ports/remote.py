# parleymq: compiled
"""Another broker, as the client end of a foreign stack shows it to the shovel and to `perf`.

A connection has at most one sender and one receiver. Calls write to the wire and return at once;
answers come to `RemoteEvents`, in the order of the calls. Any refusal ends the connection.
"""

from __future__ import annotations

from typing import Any

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message

from .commands import DeclareQueue, QueueStatus
from .wire import Endpoint


class Credentials:
    """How the client's end of a stack logs in to a broker."""

    def __init__(
        self,
        user: str,
        password: str,
        vhost: str = "/",
        host: str = "",
        heartbeat_ms: int = 0,
        by_certificate: bool = False,
    ) -> None:
        self.user = user
        self.password = password
        self.vhost = vhost
        self.host = host
        """The host name that was connected to, for protocols that send it."""
        self.heartbeat_ms = heartbeat_ms
        """The heartbeat interval. 0 accepts the one that the broker proposes."""
        self.by_certificate = by_certificate
        """The login is EXTERNAL, so the user and the password are not sent."""


class Terminus:
    """Where messages go or come from. Give a queue, an exchange, or an address."""

    def __init__(
        self, queue: str = "", exchange: str = "", key: str | None = None, address: str = ""
    ) -> None:
        self.queue = queue
        self.exchange = exchange
        """A receiver gets what the exchange routes to `key`, through a queue of its own."""
        self.key = key
        """The routing key at that exchange. None keeps each message's own."""
        self.address = address
        """An address in the broker's own syntax. Protocols without addresses take it as a queue."""
        self.keeps_exchange = False
        """Each message is sent to the exchange that it was first published to."""
        self.consumer_arguments: dict[str, Any] = {}
        self.consumer_name = ""
        """The consumer tag or link name of a receiver, if the protocol is not to choose one."""


@mypyc_attr(allow_interpreted_subclasses=True)
class RemoteEvents:
    """What the client's end of a stack reports, to a shovel or to `parleymq perf`."""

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
        """A message has arrived, in the stack's own format. Tags count from 1."""

    def closed(self, error: ParleyError | None) -> None:
        """The connection has ended. This comes once and last, and has no error after `close`."""


@mypyc_attr(allow_interpreted_subclasses=True)
class RemoteBroker(Endpoint):
    """The client's end of one connection. Making it writes the protocol's header."""

    def declare(self, command: DeclareQueue) -> None:
        """Declare a queue. `inspected` is the answer."""
        raise NotImplementedError

    def inspect(self, queue: str) -> None:
        """Ask for a queue's counts. `inspected` is the answer."""
        raise NotImplementedError

    def delete(self, queue: str) -> None:
        """Delete a queue. `deleted` is the answer."""
        raise NotImplementedError

    def open_sender(self, terminus: Terminus) -> None:
        """Open the sender. A missing queue, now or later, ends the connection to prevent loss."""
        raise NotImplementedError

    def can_publish(self) -> bool:
        """Return False without credit, while publishers are blocked, or on a congested wire."""
        raise NotImplementedError

    def publish(self, message: Message) -> int:
        """Send a message of any format, and return its number. Numbers count from 1."""
        raise NotImplementedError

    def open_receiver(self, terminus: Terminus, prefetch: int) -> None:
        """Open the receiver. At most `prefetch` deliveries are unsettled at once."""
        raise NotImplementedError

    def can_cancel_receiver(self) -> bool:
        """Return whether the protocol has `cancel_receiver`."""
        return False

    def cancel_receiver(self) -> None:
        """Stop receiving. Deliveries can still be settled, and `open_receiver` may follow."""
        raise NotImplementedError

    def ack(self, tag: int) -> None:
        """Acknowledge a delivery, in any order. `flush` writes consecutive tags together."""
        raise NotImplementedError

    def release(self, tag: int) -> None:
        """Give a delivery back to its queue."""
        raise NotImplementedError

    def close(self) -> None:
        """Send what is pending and close. Unsettled deliveries go back to their queue."""
        raise NotImplementedError
