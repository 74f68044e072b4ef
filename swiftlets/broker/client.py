"""The one implementation of the `Client` port, which every protocol and tool uses.

It publishes and subscribes by exchange and queue itself, and hands the other commands to its parts.
No part refers back to it, so a closed client is freed without the cycle collector.
"""

import functools
import secrets
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Final, TypeVar, cast

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import AccessRefused, ParleyError, PreconditionFailed
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import (
    Bind,
    Consume,
    DeclareExchange,
    DeclareQueue,
    QueueStatus,
)
from parleymq.stacks.model.ports.consuming import Consumer, Subscription
from parleymq.stacks.model.ports.publishing import Target
from parleymq.stacks.model.ports.sends import Sends
from parleymq.stacks.model.ports.streams import (
    ReadStream,
    StreamListener,
    StreamReader,
    StreamStatus,
    StreamWriter,
)
from parleymq.stacks.model.ports.wire import CLOSED_AT_ONCE, Wire
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.queues.consumers.settlement_queue import ClientSettlementQueue
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Subscriptions
from parleymq.swiftlets.queues.enqueue.enqueuer import Publisher
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.traffic import LOCAL

from .definitions import ClientDefinitions
from .exclusive_queues import ExclusiveQueues, check_exclusive_use
from .names import DEFAULT_EXCHANGE_NAME
from .open_sends import OpenSends
from .permissions import READ, WRITE, Permissions
from .streams import ClientStreams
from .sync import SyncBarrier
from .target import ExchangeTarget
from .transactions import ClientTransactions

if TYPE_CHECKING:
    from .swiftlet import BrokerSwiftlet

Abort = Callable[[ParleyError], None]
"""This callback ends a client from the router's side, and tells it why."""

Command = TypeVar("Command", bound=Callable[..., Any])

_CANCEL_COST: Final = 64


def _cancelling(subscriptions: list[QueueSubscription]) -> Iterator[int]:
    while subscriptions:
        subscriptions.pop().cancel()
        yield _CANCEL_COST


def _timed(command: Command) -> Command:
    """After this command, a connection whose slice of time is over yields, whatever its stack."""

    @functools.wraps(command)
    def timed(client: "BrokerClient", *arguments: Any, **options: Any) -> Any:
        try:
            return command(client, *arguments, **options)
        finally:
            client.time_share.check()

    return cast(Command, timed)


class _LazyParts:
    """These are made on first use, since a client that only waits for messages needs none."""

    def __init__(self, client: "BrokerClient", broker: "BrokerSwiftlet", sync: SyncBarrier) -> None:
        host, permissions, publisher = client.host, client.permissions, client.publisher
        self.subscriptions = Subscriptions(host.resources, client.abort, client.settlements)
        self.exclusive_queues = ExclusiveQueues(host)
        self.transactions = ClientTransactions(broker.transactions, publisher, client.wire)
        self.definitions = ClientDefinitions(host, permissions, self.exclusive_queues, sync)
        self.streams = ClientStreams(
            host, permissions, publisher, self.subscriptions, client.protocol
        )

    def close(self) -> None:
        self.streams.close()
        self.exclusive_queues.close()
        self.transactions.close()


class BrokerClient(Client):
    """One user's access to one virtual host. `BrokerSwiftlet.open_client` makes it."""

    __slots__ = (
        *("host", "abort", "wire", "closed", "time_share", "permissions", "protocol", "publisher"),
        *("_broker", "_sync", "_lazy_parts", "_channels", "_is_counted"),
    )

    def __init__(
        self,
        broker: "BrokerSwiftlet",
        host: VirtualHost,
        principal: Principal,
        abort: Abort,
        wire: Wire | None,
    ) -> None:
        super().__init__(principal.name, host.name)
        self.host = host
        self.abort = abort
        self.wire = wire
        self.closed = False
        self.time_share = host.resources.turn.time_share
        self.permissions = Permissions(host, principal)
        self.protocol = LOCAL if wire is None else sys.intern(wire.stack.partition(" ")[0])
        self.publisher = Publisher(host.topology, host.shared.enqueuer, self.protocol)
        self.settlements: ClientSettlementQueue = ClientSettlementQueue(host.resources)
        self.settlements.serve(wire)
        self._broker = broker
        self._sync = SyncBarrier(host.resources, self.publisher, self.settlements)
        self._lazy_parts: _LazyParts | None = None
        self._channels = 0
        self._is_counted = False
        self._count_connection()

    @property
    def subscriptions(self) -> Subscriptions:
        return self._parts.subscriptions

    @property
    def exclusive_queues(self) -> ExclusiveQueues:
        return self._parts.exclusive_queues

    @property
    def _parts(self) -> _LazyParts:
        if self._lazy_parts is None:
            self._lazy_parts = _LazyParts(self, self._broker, self._sync)
            if self.closed:
                self._lazy_parts.close()
        return self._lazy_parts

    def open_subscriptions(self) -> list[QueueSubscription]:
        return [] if self._lazy_parts is None else list(self.subscriptions.open)

    def check_timeouts(self) -> int:
        """Time out the overdue deliveries, and return the number of open subscriptions."""
        return 0 if self._lazy_parts is None else self.subscriptions.check_timeouts()

    def owns(self, queue: Queue) -> bool:
        """Whether the queue is exclusive to this client."""
        return self._lazy_parts is not None and self.exclusive_queues.owns(queue)

    def move(self, abort: Abort, wire: Wire | None) -> None:
        """Give the client to another connection, or to none while it waits for a reconnect."""
        self.abort, self.wire = abort, wire
        if self._lazy_parts is not None:
            self._lazy_parts.transactions.wire = wire
            self._lazy_parts.subscriptions.report_failures_to(abort)
        self.settlements.serve(wire)
        self._count_connection()

    def replace(self, other: "BrokerClient") -> None:
        """Take over the connection and the principal of a client that has the same rights."""
        self.permissions.use(other.permissions.principal)
        self.move(other.abort, other.wire)

    def has_rights_of(self, other: "BrokerClient") -> bool:
        ours, theirs = self.permissions.rights, other.permissions.rights
        return ours.include(theirs) and theirs.include(ours)

    def open_channel(self) -> None:
        self._broker.usage.check_channel(self.permissions.principal.user)
        if not self.closed:
            self._count_channels(1)

    def close_channel(self) -> None:
        if self._channels:
            self._count_channels(-1)

    def _count_channels(self, change: int) -> None:
        self._channels += change
        self._broker.usage.count_channels(self.user, change)

    def _count_connection(self) -> None:
        """Count the client while it has a connection. Its channels end with each connection."""
        has_connection = self.wire is not None and not self.closed
        change, self._is_counted = has_connection - self._is_counted, has_connection
        self._broker.usage.count_connections(self.vhost, self.user, change)
        self._count_channels(-self._channels)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._broker.clients.remove(self)
        subscriptions = self.open_subscriptions()
        if len(subscriptions) > CLOSED_AT_ONCE:
            self.subscriptions.is_closing = True
            self.host.resources.scheduler.start(_cancelling(subscriptions))
        else:
            for subscription in subscriptions:
                subscription.cancel()
        # The callback leads back to whatever owns this client, which would be a reference cycle.
        self.move(lambda error: None, self.wire)
        if self._lazy_parts is not None:
            self._lazy_parts.close()

    # Waiting for the disk, and the keys that are stored with the messages.

    def when_safe(self, callback: Callable[[], None]) -> None:
        self._sync.when_safe(callback)

    def sync_settlements(self) -> None:
        self._sync.note_write(self.subscriptions.take_stored_settlement())

    def sync_all(self) -> None:
        self._sync.note_write(True)

    def has_hidden_sends(self) -> bool:
        return self.publisher.enqueuer.hides_messages_of(self.publisher)

    def recall(self, key: str) -> Any:
        return self._broker.expiring_keys.recall(self._own_key(key))

    def may_remember(self, key: str) -> bool:
        return self._broker.expiring_keys.has_room_for(self._own_key(key))

    def remember(self, key: str, value: Any, keep_ms: int) -> None:
        self._broker.expiring_keys.remember(self._own_key(key), value, keep_ms)

    def _own_key(self, key: str) -> str:
        return f"{self.vhost}\0{self.user}\0{key}"

    # Publishing and consuming by exchange and queue.

    def open_sends(self) -> Sends:
        return OpenSends(self._parts.transactions)

    def check_user_id(self, user_id: str) -> None:
        if user_id != self.user and not self.permissions.rights.may_impersonate():
            raise PreconditionFailed(
                f"user_id property set to {user_id!r} but authenticated user was {self.user!r}"
            )

    @_timed
    def target(self, exchange: str) -> Target:
        return self._broker.destinations.wrap(self, exchange, self._exchange_target(exchange))

    def subscribe(self, queue: str, consumer: Consumer, options: Consume) -> QueueSubscription:
        return self.attach(self._parts.definitions.queue(READ, queue), consumer, options)

    @_timed
    def visit(self, queue: str, consumer: Consumer, options: Consume) -> QueueSubscription:
        found = self._parts.definitions.queue(READ, queue)
        # A million gets must not leave a million subscriptions.
        key = (found.number, id(consumer), id(options))
        subscription = self.subscriptions.visits.get(key)
        if subscription is None:
            subscription = self._subscription(found, consumer, options, pulled=True)
            subscription.begin_visit(key)
        return subscription

    @_timed
    def attach(self, queue: Queue, consumer: Consumer, options: Consume) -> QueueSubscription:
        """Subscribe to a queue. The caller has checked that this client may read it."""
        if not options.browse:
            check_exclusive_use(self.host, queue, options.exclusive)
        self.subscriptions.check_room()
        subscription = self._subscription(queue, consumer, options, pulled=False)
        subscription.attach()
        return subscription

    def _exchange_target(self, name: str) -> ExchangeTarget:
        """A user who may not write to the default exchange is checked for each queue instead."""
        permissions = self.permissions
        if not name and not permissions.rights.allows(WRITE, DEFAULT_EXCHANGE_NAME):
            default = self.host.exchange("")
            admit = permissions.require_queue_write
            return ExchangeTarget(self.publisher, self.time_share, default, admit)
        permissions.require(WRITE, "exchange", name)
        exchange = self.host.exchange(name)
        if exchange.declaration.internal:
            raise AccessRefused(f"cannot publish to internal {self.host.label('exchange', name)}")
        guard = permissions.key_guard(name)
        return ExchangeTarget(self.publisher, self.time_share, exchange, None, guard)

    def _subscription(
        self, queue: Queue, consumer: Consumer, options: Consume, pulled: bool
    ) -> QueueSubscription:
        selector = self._broker.compile_selector(options.selector) if options.selector else None
        if isinstance(queue, StreamQueue) and not pulled:
            subscription = self._parts.streams.subscribe(queue, consumer, options, selector)
        elif options.stream is not None:
            raise PreconditionFailed(f"{self.host.label('queue', queue.name)} is not a stream")
        else:
            subscription = queue.subscribe(consumer, options, selector, self.subscriptions)
        if not options.browse:
            key = (self.protocol, queue.rules.type.name, pulled, subscription.acknowledged)
            subscription.count_in(self.host.resources.traffic.of_consumers(key))
        return subscription

    # Definitions.

    @_timed
    def declare_queue(self, command: DeclareQueue) -> QueueStatus:
        self._broker.usage.churn["queue_declared"] += 1
        return self._parts.definitions.declare_queue(command)

    @_timed
    def inspect_queue(self, name: str) -> QueueStatus:
        return self._parts.definitions.inspect_queue(name)

    @_timed
    def purge_queue(self, name: str) -> int:
        return self._parts.definitions.purge_queue(name)

    @_timed
    def delete_queue(self, name: str, if_unused: bool = False, if_empty: bool = False) -> int:
        return self._parts.definitions.delete_queue(name, if_unused, if_empty)

    @_timed
    def declare_exchange(self, command: DeclareExchange) -> None:
        self._parts.definitions.declare_exchange(command)

    @_timed
    def inspect_exchange(self, name: str) -> None:
        self._parts.definitions.inspect_exchange(name)

    @_timed
    def delete_exchange(self, name: str, if_unused: bool = False) -> None:
        self._parts.definitions.delete_exchange(name, if_unused)

    @_timed
    def bind(self, command: Bind) -> None:
        self._parts.definitions.bind(command)

    @_timed
    def unbind(self, command: Bind) -> None:
        self._parts.definitions.unbind(command)

    @_timed
    def bindings(self, source: str) -> list[Bind]:
        return self._parts.definitions.bindings(source)

    # Streams.

    def is_stream(self, name: str) -> bool:
        return self._parts.streams.is_stream(name)

    @_timed
    def stream_writer(self, stream: str, name: str, listener: StreamListener) -> StreamWriter:
        return self._parts.streams.writer(stream, name, listener)

    @_timed
    def stream_reader(
        self, stream: str, options: ReadStream, listener: StreamListener
    ) -> StreamReader:
        return self._parts.streams.reader(stream, options, listener)

    @_timed
    def stream_status(self, stream: str) -> StreamStatus:
        return self._parts.streams.status(stream)

    @_timed
    def publisher_sequence(self, stream: str, name: str) -> int:
        return self._parts.streams.sequence(stream, name)

    @_timed
    def store_offset(self, stream: str, name: str, offset: int) -> None:
        self._parts.streams.store_offset(stream, name, offset)

    @_timed
    def stored_offset(self, stream: str, name: str) -> int | None:
        return self._parts.streams.stored_offset(stream, name)

    # Destinations and temporaries.

    @_timed
    def producer(self, destination: Destination) -> Target:
        return self._broker.destinations.producer(self, destination)

    @_timed
    def consumer(
        self, destination: Destination, consumer: Consumer, options: Consume
    ) -> Subscription:
        return self._broker.destinations.consumer(self, destination, consumer, options)

    def durable_subscription(self, name: str) -> tuple[str, str, bool]:
        return self._broker.destinations.topics.describe(self, name)

    @_timed
    def unsubscribe(self, durable_name: str) -> None:
        self._broker.destinations.topics.unsubscribe(self, durable_name)

    @_timed
    def temporary_queue(self, prefix: str = "") -> str:
        token = secrets.token_hex(16)
        if not prefix:
            return self.temporary_of(token)
        self.exclusive_queues.add_temporary(prefix + token)
        return prefix + token

    def temporary_of(self, token: str) -> str:
        """Return the name of the temporary queue for this token, and make it if it is missing."""
        name = replies.temporary_name(self._broker.destinations.router, token)
        self.exclusive_queues.add_temporary(name)
        return name
