# parleymq: compiled
"""The router as a stack sees it. Swiftlets implement these classes, all but `Consumer`.

Commands are method calls, not objects, because some are made for every message. A refusal is a
`ParleyError`, and leaves the connection usable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import NOWHERE, Message

from .commands import Bind, ConnectionLimits, Consume, DeclareExchange, DeclareQueue, QueueStatus
from .wire import Wire

# What became of a published message.
ROUTED: Final = 0
UNROUTABLE: Final = 1
REFUSED: Final = 2

STORED: Final = "stored"
"""The key in a tally of `Target.check` that is set once a message would be kept on disk."""

# Why a delivered message goes back to its queue.
UNSEEN: Final = 0
"""The application never saw it: nothing is counted."""
RETURNED: Final = 1
"""It may have been seen: it is flagged as redelivered."""
FAILED: Final = 2
"""The application failed on it: it also counts towards the delivery limit."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Target:
    """An exchange that one client may publish to. Reuse it, since it caches its last route."""

    def __init__(self) -> None:
        self.address = NOWHERE
        """For a target made from a destination: the address that its messages must carry."""

    def publish(self, message: Message) -> int:
        """Route by the message's address. The message then belongs to the router."""
        raise NotImplementedError

    def publish_also(self, message: Message, keys: list[str]) -> int:
        """Route by the message's key and by further ones, once to each queue."""
        raise NotImplementedError

    def check(self, message: Message, keys: list[str], tally: dict[object, int]) -> None:
        """Raise if the message would be refused after the others that share this `tally`.

        Nothing is published. A transaction checks all its messages this way before it commits.
        """

    def defer(self, message: Message) -> None:
        """Note that the message will be published later, when the clock may have been set.

        Raises NotFound if its exchange is gone.
        """


@mypyc_attr(allow_interpreted_subclasses=True)
class Consumer:
    """A stack's receiving end of a subscription."""

    def wants(self) -> bool:
        """Whether it can take a message now. Call `Subscription.wake` when that turns true."""
        return True

    def credit(self) -> int:
        """Return the peer's remaining credit, for operators, or -1 if only prefetch bounds it."""
        return -1

    def deliver(self, message: Message, subscription: Subscription) -> None:
        """Hold the message as unsettled, then write it. Its body may be paged out afterwards."""
        raise NotImplementedError

    def cancelled(self, error: ParleyError) -> None:
        """The router ended the subscription: its queue was deleted, say."""

    def timed_out(self, error: ParleyError) -> None:
        """A delivery stayed unsettled for too long. Cancel, and release what is held."""

    def exhausted(self) -> None:
        """The queue has nothing more for this consumer. This comes only after `drain`."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Subscription:
    """Ties a consumer to a queue. Each delivery that needs it is settled here exactly once."""

    def __init__(self, queue_name: str, options: Consume) -> None:
        self.queue_name = queue_name
        self.options = options
        self.acknowledged = options.acknowledged and not options.browse
        self.prefetch = options.prefetch
        self.unsettled = 0
        self.counts_deliveries = False
        """Whether the queue's type tells consumers the delivery count in a header."""

    def wake(self) -> None:
        """Deliver at the end of this turn. Nothing is delivered before the first call."""
        raise NotImplementedError

    def drain(self) -> None:
        """Like `wake`, and call `Consumer.exhausted` once there is nothing more for it."""
        raise NotImplementedError

    def pull(self) -> bool:
        """Deliver one message now, whatever the credit. False if there is none."""
        raise NotImplementedError

    def drop_expired(self) -> bool:
        """Drop as many expired messages as one turn may, and return False if some are left.

        `pull` would drop all of those at once.
        """
        raise NotImplementedError

    def waiting(self) -> int:
        """Return the number of ready messages in the queue."""
        raise NotImplementedError

    def ack(self, message: Message) -> None:
        raise NotImplementedError

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        """Add properties to an unsettled message. They last while it stays in memory."""
        raise NotImplementedError

    def release(self, message: Message, why: int) -> None:
        """Put a message back in its place in the queue. `why` is UNSEEN, RETURNED or FAILED."""
        raise NotImplementedError

    def reject(self, message: Message, reason: str) -> None:
        """Dead-letter a message, or drop it if the queue has nowhere to send it."""
        raise NotImplementedError

    def set_aside(self, message: Message, reason: str) -> None:
        """Dead-letter a message but never drop it, since only this consumer has declined it."""
        raise NotImplementedError

    def gradually(self, step: Callable[[], bool]) -> None:
        """Call `step` until it returns False, over several turns. Each call settles a few dozen."""
        raise NotImplementedError

    def cancel(self) -> None:
        """Stop delivering. Unsettled messages can still be settled."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Selector:
    def __init__(self) -> None:
        self.cost = 1
        """The cost of the last `matches`, where a plain message costs 1."""

    def matches(self, message: Message) -> bool:
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Client:
    """One logged-in connection in one virtual host. Every command checks its permissions.

    All that is done in one turn reaches the disk as one atomic commit.
    """

    def __init__(self, user: str, vhost: str) -> None:
        self.user = user
        self.vhost = vhost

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

    def check_user_id(self, user_id: str) -> None:
        """Refuse a message that claims to come from another user."""
        raise NotImplementedError

    def recall(self, key: str) -> Any:
        """Return what `remember` stored for this user and virtual host, or None."""
        raise NotImplementedError

    def remember(self, key: str, value: Any, keep_ms: int) -> None:
        """Store a value in this turn's commit, for a while. None forgets it."""
        raise NotImplementedError

    # These methods take exchanges and queues, as AMQP does.

    def target(self, exchange: str) -> Target:
        raise NotImplementedError

    def subscribe(self, queue: str, consumer: Consumer, options: Consume) -> Subscription:
        raise NotImplementedError

    def visit(self, queue: str, consumer: Consumer, options: Consume) -> Subscription:
        """Subscribe only to `pull`. Such a subscription does not count as a consumer."""
        raise NotImplementedError

    def declare_queue(self, command: DeclareQueue) -> QueueStatus:
        raise NotImplementedError

    def inspect_queue(self, name: str) -> QueueStatus:
        raise NotImplementedError

    def purge_queue(self, name: str) -> int:
        raise NotImplementedError

    def delete_queue(self, name: str, if_unused: bool = False, if_empty: bool = False) -> int:
        raise NotImplementedError

    def declare_exchange(self, command: DeclareExchange) -> None:
        raise NotImplementedError

    def inspect_exchange(self, name: str) -> None:
        raise NotImplementedError

    def delete_exchange(self, name: str, if_unused: bool = False) -> None:
        raise NotImplementedError

    def bind(self, command: Bind) -> None:
        raise NotImplementedError

    def bindings(self, source: str) -> list[Bind]:
        raise NotImplementedError

    def unbind(self, command: Bind) -> None:
        raise NotImplementedError

    # These methods take destinations, as native and JMS clients do.

    def producer(self, destination: Destination) -> Target:
        raise NotImplementedError

    def consumer(
        self, destination: Destination, consumer: Consumer, options: Consume
    ) -> Subscription:
        raise NotImplementedError

    def temporary_queue(self, prefix: str = "") -> str:
        """Create a queue that ends with this client. Anyone who knows its name may reply to it."""
        raise NotImplementedError

    def durable_subscription(self, name: str) -> tuple[str, str, bool]:
        """Return a durable subscription's pattern, its selector, and whether it is shared."""
        raise NotImplementedError

    def unsubscribe(self, durable_name: str) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Cancel its subscriptions and delete what was exclusive to it."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Login:
    """One SASL conversation."""

    def __init__(self) -> None:
        self.user = ""
        """The user's name, which is set once the login has succeeded."""
        self.principal: Any = None
        """The router's record of who has logged in. A stack does not look into it."""
        self.reply = b""
        """The next challenge, or the server's final message once the login has succeeded."""
        self.error: ParleyError | None = None

    def step(self, response: bytes, done: Callable[[], None]) -> None:
        """Take the client's next message. The wire is paused if `done` comes later."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Broker:
    """The router as a connection sees it before its login."""

    def __init__(self, name: str, release: int, limits: ConnectionLimits) -> None:
        self.name = name
        self.release = release
        self.limits = limits
        self.blocked = ""
        """Why publishers must wait. While it is set, a stack publishes nothing."""

    def mechanisms(self, wire: Wire) -> list[str]:
        """The SASL mechanisms that can succeed on this wire."""
        raise NotImplementedError

    def login(self, wire: Wire, mechanism: str) -> Login:
        raise NotImplementedError

    def open(self, wire: Wire, login: Login, vhost: str) -> Client:
        raise NotImplementedError
