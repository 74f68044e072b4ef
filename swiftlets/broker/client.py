"""A logged-in client's commands: checks each, and has the virtual host carry it out."""

import collections
import functools
import secrets
from collections.abc import Callable, Iterator
from typing import Any, Final

import attrs

from parleymq.stacks.model.destination import TOPIC_EXCHANGE, Destination
from parleymq.stacks.model.errors import (
    AccessRefused,
    ConnectionForced,
    ParleyError,
    PreconditionFailed,
    ResourceLocked,
)
from parleymq.stacks.model.ports.broker import Client, Consumer, Selector, Target
from parleymq.stacks.model.ports.commands import (
    Bind,
    Consume,
    DeclareExchange,
    DeclareQueue,
    QueueStatus,
)
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.users import EVERYTHING
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Subscriptions
from parleymq.swiftlets.queues.enqueue.enqueuer import Publisher
from parleymq.swiftlets.queues.exchanges.exchange import Exchange
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.rules import (
    CLASSIC,
    check_equivalent,
    check_same,
    with_default_type,
)

from .expiring_keys import ExpiringKeys
from .target import ExchangeTarget

CONFIGURE: Final = "configure"
WRITE: Final = "write"
READ: Final = "read"
RESERVED_PREFIX: Final = "amq."
DEFAULT_EXCHANGE_NAME: Final = "amq.default"
REMOTE_EXCHANGE: Final = "amq.remote"
SUBSCRIPTION_PREFIX: Final = "amq.subscription."
_BACKLOGS: Final = {"amq.backlog.": DEFAULT_EXCHANGE_NAME, "amq.topic-backlog.": TOPIC_EXCHANGE}


Abort = Callable[[ParleyError], None]
"""Ends a client from the router's side, and tells it why."""


class CoreClient(Client):
    """The commands by exchange and queue. The JMS Swiftlet adds those by destination."""

    def __init__(
        self,
        host: VirtualHost,
        principal: Principal,
        abort: Abort,
        wire: Wire | None,
        clients: dict["CoreClient", None],
        expiring_keys: ExpiringKeys,
        compile_selector: Callable[[str], Selector],
    ) -> None:
        super().__init__(principal.name, host.name)
        self.host = host
        self.principal = principal
        self.rights = principal.rights(host.name)
        self.abort = abort
        self.wire = wire
        self.publisher = Publisher(host.topology, host.shared.enqueuer)
        self.subscriptions = Subscriptions(host.resources, abort)
        self.closed = False
        self._clients = clients
        self._expiring_keys = expiring_keys
        self._compile_selector = compile_selector
        self._exclusive: dict[Queue, None] = {}
        self._waiting: collections.deque[Callable[[], None]] | None = None
        self._has_jobs = False
        """It may have started some that its answers must wait for."""
        clients[self] = None

    def when_safe(self, callback: Callable[[], None]) -> None:
        if not self.publisher.wrote_durable and not self._waiting:
            callback()
            return
        self.publisher.wrote_durable = False
        if self._waiting is None:
            self._waiting = collections.deque()
        self._waiting.append(callback)
        if self._has_jobs and self.host.scheduler.has_jobs():
            self.host.scheduler.after_jobs(
                functools.partial(self.host.store.after_sync, self._now_safe)
            )
        else:
            self._has_jobs = False
            self.host.store.after_sync(self._now_safe)

    def sync_settlements(self) -> None:
        if self.subscriptions.settled_stored:
            self.subscriptions.settled_stored = False
            self.publisher.wrote_durable = True

    def sync_all(self) -> None:
        self.publisher.wrote_durable = True

    def has_hidden_sends(self) -> bool:
        return self.publisher.enqueuer.hides_sends_of(self.publisher)

    def check_user_id(self, user_id: str) -> None:
        if user_id != self.user and not self.rights.may_impersonate():
            raise PreconditionFailed(
                f"user_id property set to {user_id!r} but authenticated user was {self.user!r}"
            )

    def recall(self, key: str) -> Any:
        return self._expiring_keys.recall(f"{self.vhost}\0{self.user}\0{key}")

    def remember(self, key: str, value: Any, keep_ms: int) -> None:
        self._expiring_keys.remember(f"{self.vhost}\0{self.user}\0{key}", value, keep_ms)

    def review_rights(self) -> None:
        """Links were checked when they opened, so a client that may have lost a right ends."""
        principal = self.principal.current()
        kept = (self.rights.permission, EVERYTHING)
        if principal is not None and principal.user.permission(self.vhost) in kept:
            self.principal, self.rights = principal, principal.rights(self.vhost)
        else:
            self.abort(ConnectionForced(f"the rights of {self.user!r} have changed"))

    def require(self, right: str, kind: str, name: str) -> None:
        if not self.rights.allows(right, name or DEFAULT_EXCHANGE_NAME):
            label = self.host.label(kind, name or DEFAULT_EXCHANGE_NAME)
            raise AccessRefused(f"{right} access to {label} refused for user {self.user!r}")
        if exchange := also_needed(right, kind, name):
            self.require(right, "exchange", exchange)

    def target(self, exchange: str) -> Target:
        if not exchange and not self.rights.allows(WRITE, DEFAULT_EXCHANGE_NAME):
            return ExchangeTarget(self.publisher, self.host.exchange(""), self.require_queue_write)
        self.require(WRITE, "exchange", exchange)
        found = self.host.exchange(exchange)
        if found.declaration.internal:
            raise AccessRefused(
                f"cannot publish to internal {self.host.label('exchange', exchange)}"
            )
        return ExchangeTarget(self.publisher, found, None)

    def require_queue_write(self, name: str) -> None:
        """The right to write to the default exchange covers every queue, as in RabbitMQ."""
        queue = self.host.queues.get(name)
        is_reply = queue is not None and queue.metadata.temporary
        if not is_reply and not self.rights.allows(WRITE, DEFAULT_EXCHANGE_NAME):
            self.require(WRITE, "queue", name)

    def subscribe(self, queue: str, consumer: Consumer, options: Consume) -> QueueSubscription:
        return self.attach(self._queue(READ, queue), consumer, options)

    def visit(self, queue: str, consumer: Consumer, options: Consume) -> QueueSubscription:
        return self._subscription(self._queue(READ, queue), consumer, options)

    def attach(self, queue: Queue, consumer: Consumer, options: Consume) -> QueueSubscription:
        """Subscribe to a queue that this client has been found to have the right to."""
        takers = queue.consumers.subscriptions
        is_taken = bool(takers) and takers[0].options.exclusive
        is_shared = bool(takers) or queue.rules.single_active_consumer
        if not options.browse and (is_taken or (options.exclusive and is_shared)):
            raise AccessRefused(f"{self.host.label('queue', queue.name)} in exclusive use")
        subscription = self._subscription(queue, consumer, options)
        subscription.attach()
        return subscription

    def declare_queue(self, command: DeclareQueue) -> QueueStatus:
        name = command.name or f"amq.gen-{secrets.token_urlsafe(16)}"
        self._finish_ending(name)
        typed = with_default_type(command, self.host.default_queue_type)
        if name in self.host.queues:
            queue = self._queue(CONFIGURE, name)
            label = self.host.label("queue", name)
            if command.exclusive == (queue.owner is None):
                raise ResourceLocked(f"cannot obtain exclusive access to locked {label}")
            # A queue that was made by its bare name never had the default type to take.
            is_native = queue.metadata.native and queue.rules.type.name == CLASSIC
            check_equivalent(queue.declaration, command if is_native else typed, label)
            queue.touch()
        else:
            self._refuse_reserved("queue", command.name)
            self.require(CONFIGURE, "queue", name)
            if isinstance(exchange := command.arguments.get("x-dead-letter-exchange"), str):
                self.require(READ, "queue", name)
                self.require_onward(exchange, command.arguments.get("x-dead-letter-routing-key"))
            queue = self.host.add_queue(attrs.evolve(typed, name=name))
            if command.exclusive:
                self.own(queue)
        self.publisher.wrote_durable |= queue.durable
        return _status(queue)

    def own(self, queue: Queue) -> None:
        """Make a queue exclusive to this client, and so end with it."""
        self._exclusive[queue] = None
        queue.owner = self

    def disown(self, queue: Queue) -> None:
        self._exclusive.pop(queue, None)

    def inspect_queue(self, name: str) -> QueueStatus:
        queue = self._unlocked(self.host.queue(name))
        queue.touch()
        return _status(queue)

    def purge_queue(self, name: str) -> int:
        queue = self._queue(READ, name)
        purged = queue.purge()
        self._removed(queue.durable)
        return purged

    def delete_queue(self, name: str, if_unused: bool = False, if_empty: bool = False) -> int:
        if name not in self.host.queues:
            self.require(CONFIGURE, "queue", name)
            return 0
        queue = self._queue(CONFIGURE, name)
        if if_unused and queue.consumers.subscriptions:
            raise PreconditionFailed(f"{self.host.label('queue', name)} in use")
        if if_empty and not queue.is_empty():
            raise PreconditionFailed(f"{self.host.label('queue', name)} not empty")
        ready = queue.ready
        self.host.delete_queue(queue)
        self._removed(queue.durable)
        return ready

    def declare_exchange(self, command: DeclareExchange) -> None:
        self._refuse_default(command.name)
        self.require(CONFIGURE, "exchange", command.name)
        if command.name in self.host.exchanges:
            self._check_same_exchange(self.host.exchanges[command.name], command)
        else:
            self._refuse_reserved("exchange", command.name)
            if isinstance(alternate := command.arguments.get("alternate-exchange"), str):
                self.require(READ, "exchange", command.name)
                self.require_onward(alternate)
            self.host.add_exchange(command)
        self.publisher.wrote_durable |= command.durable

    def inspect_exchange(self, name: str) -> None:
        self._refuse_default(name)
        self.host.exchange(name)

    def delete_exchange(self, name: str, if_unused: bool = False) -> None:
        self._refuse_default(name)
        self._refuse_reserved("exchange", name)
        self.require(CONFIGURE, "exchange", name)
        if exchange := self.host.exchanges.get(name):
            if if_unused and exchange.bindings:
                raise PreconditionFailed(f"{self.host.label('exchange', name)} in use")
            self.host.delete_exchange(exchange)
            self._removed(exchange.declaration.durable)

    def bind(self, command: Bind) -> None:
        self._check_binding(command)
        if command.to_exchange:
            self.require_onward(command.destination)
        self.host.bind(command)

    def unbind(self, command: Bind) -> None:
        self._check_binding(command)
        self.host.unbind(command)

    def bindings(self, source: str) -> list[Bind]:
        self.require(READ, "exchange", source)
        exchange = self.host.exchanges.get(source)
        return [] if exchange is None else [found.command for found in exchange.bindings.values()]

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        del self._clients[self]
        for subscription in list(self.subscriptions.open):
            subscription.cancel()
        if self._exclusive:
            self.host.scheduler.start(self._delete_exclusive())

    def _delete_exclusive(self) -> Iterator[int]:
        while self._exclusive:
            queue = self._exclusive.popitem()[0]
            if not queue.deleted:
                self.host.delete_queue(queue)
            yield 1

    def _removed(self, durable: bool) -> None:
        self.publisher.wrote_durable |= durable
        self._has_jobs |= durable

    def _finish_ending(self, name: str) -> None:
        """A queue that waits for its turn to be deleted must not stand in a newcomer's way."""
        if queue := self.host.queues.get(name):
            is_orphan = isinstance(queue.owner, CoreClient) and queue.owner.closed
            if is_orphan or queue.is_abandoned():
                self.host.delete_queue(queue)

    def _now_safe(self) -> None:
        assert self._waiting is not None
        self._waiting.popleft()()

    def _subscription(
        self, queue: Queue, consumer: Consumer, options: Consume
    ) -> QueueSubscription:
        selector = self._compile_selector(options.selector) if options.selector else None
        return queue.subscribe(consumer, options, selector, self.subscriptions)

    def _queue(self, right: str, name: str) -> Queue:
        queue = self.host.queues.get(name)
        if queue is None or queue.owner is not self or not queue.metadata.temporary:
            self.require(right, "queue", name)
        return self._unlocked(self.host.queue(name))

    def _unlocked(self, queue: Queue) -> Queue:
        if queue.owner is not None and queue.owner is not self:
            label = self.host.label("queue", queue.name)
            raise ResourceLocked(f"cannot obtain exclusive access to locked {label}")
        return queue

    def require_onward(self, exchange: str, key: object = None) -> None:
        """The router will publish there for this client, and checks no message when it does."""
        self.require(WRITE, "exchange", exchange)
        if exchange == REMOTE_EXCHANGE:
            if isinstance(key, str) and not self.rights.allows(WRITE, DEFAULT_EXCHANGE_NAME):
                self.require(WRITE, "queue", Destination.parse(key).name)
            else:
                self.require(WRITE, "exchange", DEFAULT_EXCHANGE_NAME)

    def _check_binding(self, command: Bind) -> None:
        self._refuse_default(command.source)
        queue = None if command.to_exchange else self.host.queues.get(command.destination)
        if command.to_exchange:
            self._refuse_default(command.destination)
        elif queue is not None:
            self._unlocked(queue)
        self.require(WRITE, "exchange" if command.to_exchange else "queue", command.destination)
        self.require(READ, "exchange", command.source)
        self.publisher.wrote_durable |= queue is None or queue.durable

    def _check_same_exchange(self, exchange: Exchange, asked: DeclareExchange) -> None:
        current = exchange.declaration
        pairs = [
            (name, getattr(current, name), getattr(asked, name))
            for name in ("type", "durable", "auto_delete", "internal")
        ]
        name = "alternate-exchange"
        pairs.append((name, current.arguments.get(name), asked.arguments.get(name)))
        check_same(pairs, self.host.label("exchange", exchange.name))

    def _refuse_default(self, exchange: str) -> None:
        if not exchange:
            raise AccessRefused("operation not permitted on the default exchange")

    def _refuse_reserved(self, kind: str, name: str) -> None:
        if name.startswith(RESERVED_PREFIX):
            raise AccessRefused(f"{kind} name {name!r} contains reserved prefix 'amq.*'")


def also_needed(right: str, kind: str, name: str) -> str | None:
    """The exchange on which the right is needed too, for a queue that the router has named.

    A pattern can match such a name by chance, and the queue holds what was sent to other names.
    """
    if kind != "queue":
        return None
    if name.startswith(SUBSCRIPTION_PREFIX):
        return None if right == CONFIGURE else TOPIC_EXCHANGE
    return next((also for prefix, also in _BACKLOGS.items() if name.startswith(prefix)), None)


def _status(queue: Queue) -> QueueStatus:
    return QueueStatus(
        queue.name, queue.ready, len(queue.consumers.subscriptions), queue.declaration
    )
