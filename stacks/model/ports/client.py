# parleymq: compiled
"""What a stack can ask of the router for one logged-in connection.

Commands are method calls, not objects, because some are made for every message. A refusal is a
`ParleyError`, and leaves the connection usable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.destination import Destination

from .commands import Bind, Consume, DeclareExchange, DeclareQueue, QueueStatus
from .consuming import Consumer, Subscription
from .publishing import Target
from .sends import Sends
from .settling import SettlementQueue
from .streams import ReadStream, StreamListener, StreamReader, StreamStatus, StreamWriter


@mypyc_attr(allow_interpreted_subclasses=True)
class Client:
    """One logged-in connection in one virtual host. Every command checks its permissions.

    All that is done in one turn reaches the disk as one atomic commit.
    """

    settlements: SettlementQueue
    """Where the client's deliveries are settled in bulk."""

    def __init__(self, user: str, vhost: str) -> None:
        self.user = user
        self.vhost = vhost

    def open_channel(self) -> None:
        """Count a new channel or session, or raise LimitExceeded if the user may have no more."""

    def close_channel(self) -> None:
        """Count one less. Those that end with their connection need no call."""

    def when_safe(self, callback: Callable[[], None]) -> None:
        """Call back, in order, once all that this client did is on disk: now, if it already is."""
        raise NotImplementedError

    def sync_settlements(self) -> None:
        """Make the next `when_safe` wait for acknowledgements too, which it otherwise does not."""
        raise NotImplementedError

    def sync_all(self) -> None:
        """Make the next `when_safe` wait for all that the router has written, for any client."""
        raise NotImplementedError

    def has_hidden_sends(self) -> bool:
        """Whether a message of this client waits behind a transaction that is not yet on disk."""
        return False

    def open_sends(self) -> Sends:
        """Return where a `Transaction` keeps its messages."""
        return Sends()

    def check_user_id(self, user_id: str) -> None:
        """Refuse a message that claims to come from another user."""
        raise NotImplementedError

    def recall(self, key: str) -> Any:
        """Return what `remember` stored for this user and virtual host, or None."""
        raise NotImplementedError

    def may_remember(self, key: str) -> bool:
        """Return whether the router has room for this key. Ask before promising to keep it."""
        return True

    def remember(self, key: str, value: Any, keep_ms: int) -> None:
        """Store a value in this turn's commit, for a while. None forgets it."""
        raise NotImplementedError

    # These methods take exchanges and queues, as AMQP does.

    def target(self, exchange: str) -> Target:
        """Return where to publish to an exchange. The empty name is the default exchange."""
        raise NotImplementedError

    def subscribe(self, queue: str, consumer: Consumer, options: Consume) -> Subscription:
        """Add a consumer to a queue that exists. Deliveries begin with `Subscription.wake`."""
        raise NotImplementedError

    def visit(self, queue: str, consumer: Consumer, options: Consume) -> Subscription:
        """Subscribe only to `pull`. Such a subscription does not count as a consumer."""
        raise NotImplementedError

    def declare_queue(self, command: DeclareQueue) -> QueueStatus:
        """Create a queue, or raise PreconditionFailed if it exists with other settings."""
        raise NotImplementedError

    def inspect_queue(self, name: str) -> QueueStatus:
        """Return a queue's counts, or raise NotFound."""
        raise NotImplementedError

    def purge_queue(self, name: str) -> int:
        """Remove a queue's waiting messages, and return how many there were."""
        raise NotImplementedError

    def delete_queue(self, name: str, if_unused: bool = False, if_empty: bool = False) -> int:
        """Delete a queue, and return how many messages it had. An unmet condition raises."""
        raise NotImplementedError

    def declare_exchange(self, command: DeclareExchange) -> None:
        """Create an exchange, or raise PreconditionFailed if it exists with other settings."""
        raise NotImplementedError

    def inspect_exchange(self, name: str) -> None:
        """Raise NotFound unless the exchange exists."""
        raise NotImplementedError

    def delete_exchange(self, name: str, if_unused: bool = False) -> None:
        """Delete an exchange and its bindings. With `if_unused`, it must have none."""
        raise NotImplementedError

    def bind(self, command: Bind) -> None:
        """Add a binding. Adding one that exists changes nothing."""
        raise NotImplementedError

    def bindings(self, source: str) -> list[Bind]:
        """Return the bindings that lead from an exchange."""
        raise NotImplementedError

    def unbind(self, command: Bind) -> None:
        """Remove the binding that equals this one, if there is one."""
        raise NotImplementedError

    # These methods take streams. All but the first raise NotFound for any other name.

    def is_stream(self, name: str) -> bool:
        """Return whether a stream has this name."""
        raise NotImplementedError

    def stream_writer(self, stream: str, name: str, listener: StreamListener) -> StreamWriter:
        """A writer with a name has a sequence, which outlives it."""
        raise NotImplementedError

    def stream_reader(
        self, stream: str, options: ReadStream, listener: StreamListener
    ) -> StreamReader:
        """Open a reader, which takes a stream's chunks from where the options say."""
        raise NotImplementedError

    def stream_status(self, stream: str) -> StreamStatus:
        """Return the first and last offsets that readers can get."""
        raise NotImplementedError

    def publisher_sequence(self, stream: str, name: str) -> int:
        """Return `StreamWriter.sequence` for a name. `when_safe` then waits until it is on disk."""
        raise NotImplementedError

    def store_offset(self, stream: str, name: str, offset: int) -> None:
        """Keep an offset under a consumer's name. Like an acknowledgement, it is synced soon."""
        raise NotImplementedError

    def stored_offset(self, stream: str, name: str) -> int | None:
        """Return what `store_offset` has kept under a name, or None."""
        raise NotImplementedError

    # These methods take destinations, as native and JMS clients do.

    def producer(self, destination: Destination) -> Target:
        """Return where to publish to a queue, topic or stream. A missing queue is made."""
        raise NotImplementedError

    def consumer(
        self, destination: Destination, consumer: Consumer, options: Consume
    ) -> Subscription:
        """Like `subscribe`, for a queue, topic or stream. A missing queue is made."""
        raise NotImplementedError

    def temporary_queue(self, prefix: str = "") -> str:
        """Create a queue that ends with this client. Anyone who knows its name may reply to it."""
        raise NotImplementedError

    def durable_subscription(self, name: str) -> tuple[str, str, bool]:
        """Return a durable subscription's pattern, its selector, and whether it is shared."""
        raise NotImplementedError

    def unsubscribe(self, durable_name: str) -> None:
        """Delete a durable subscription and its messages."""
        raise NotImplementedError

    def close(self) -> None:
        """Cancel its subscriptions and delete what was exclusive to it."""
        raise NotImplementedError
