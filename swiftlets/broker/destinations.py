"""The commands that name a destination, on top of those that name exchanges and queues."""

import secrets
from collections.abc import Callable
from typing import Final

import attrs

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import TOPIC_EXCHANGE, Destination
from parleymq.stacks.model.errors import AccessRefused, LimitExceeded, NotFound, PreconditionFailed
from parleymq.stacks.model.ports.broker import Consumer, Selector, Subscription, Target
from parleymq.stacks.model.ports.commands import Consume, DeclareQueue
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.model.replies import TEMPORARY_PREFIX
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.metadata import Metadata
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.topics.swiftlet import TopicsSwiftlet

from .client import CONFIGURE, READ, RESERVED_PREFIX, Abort, CoreClient
from .target import ExchangeTarget

MAX_TEMPORARIES: Final = 65535

Resolver = Callable[[CoreClient, Destination], Target | None]
"""Gives the target of a destination that is not a plain local one, or None to pass."""
Wrapper = Callable[[CoreClient, str, Target], Target]
"""Given an exchange's name and its target, gives the target that the client gets."""


@attrs.define(kw_only=True)
class Services:
    router: str
    queues: QueuesSwiftlet
    topics: TopicsSwiftlet
    compile_selector: Callable[[str], Selector]
    resolvers: list[Resolver] = attrs.field(factory=list)
    wrappers: list[Wrapper] = attrs.field(factory=list)


class JmsClient(CoreClient):
    def __init__(
        self,
        host: VirtualHost,
        principal: Principal,
        services: Services,
        abort: Abort,
        wire: Wire | None = None,
    ) -> None:
        queues = services.queues
        super().__init__(
            host,
            principal,
            abort,
            wire,
            queues.clients,
            queues.expiring_keys,
            services.compile_selector,
        )
        self._services = services

    def target(self, exchange: str) -> Target:
        target = super().target(exchange)
        for wrap in self._services.wrappers:
            target = wrap(self, exchange, target)
        return target

    def producer(self, destination: Destination) -> Target:
        destination = self._localise(_way_back(destination))
        for resolve in self._services.resolvers:
            if (target := resolve(self, destination)) is not None:
                return target
        if destination.router:
            raise NotFound(f"no router {destination.router!r} is known; a literal @ is @@")
        address = destination.address()
        if destination.topic:
            target = self._topic_target(destination.name)
        else:
            self._admit(destination.name)
            target = ExchangeTarget(self.publisher, self.host.exchange(""), self._admit)
        target.address = address
        return target

    def consumer(
        self, destination: Destination, consumer: Consumer, options: Consume
    ) -> Subscription:
        destination = self._localise(destination)
        name, services = destination.name, self._services
        if destination.router:
            raise PreconditionFailed(f"to consume from {destination}, connect to that router")
        if destination.topic:
            if name.startswith(TEMPORARY_PREFIX):
                self._check_temporary_topic(name, options)
            else:
                self.require(READ, "exchange", TOPIC_EXCHANGE)
            return services.topics.subscribe(
                self, name, consumer, options, services.compile_selector
            )
        if options.durable_name or options.shared_name or options.no_local:
            raise PreconditionFailed("durable, shared and no_local are for topics, not queues")
        if not name.startswith(RESERVED_PREFIX):
            # First, so that a refusal leaves no new queue behind.
            self.require(READ, "queue", name)
        self._provide(name)
        return self.subscribe(name, consumer, options)

    def temporary_queue(self, prefix: str = "") -> str:
        token = secrets.token_hex(16)
        return self._temporary(prefix + token) if prefix else self.temporary_of(token)

    def temporary_of(self, token: str) -> str:
        return self._temporary(replies.temporary_name(self._services.router, token))

    def delete_queue(self, name: str, if_unused: bool = False, if_empty: bool = False) -> int:
        """Deleting a temporary queue takes no right, so neither does deleting it again."""
        if name.startswith(TEMPORARY_PREFIX) and name not in self.host.queues:
            return 0
        return super().delete_queue(name, if_unused, if_empty)

    def durable_subscription(self, name: str) -> tuple[str, str, bool]:
        return self._services.topics.describe(self, name)

    def unsubscribe(self, durable_name: str) -> None:
        self._services.topics.unsubscribe(self, durable_name)

    def move(self, abort: Abort, wire: Wire | None) -> None:
        """The client belongs to another connection from now on, or to none."""
        self.abort = self.subscriptions.abort = abort
        self.wire = wire

    def replace(self, other: "JmsClient") -> None:
        """Take over the connection and the principal of a client that has the same rights."""
        self.principal, self.rights = other.principal, other.rights
        self.move(other.abort, other.wire)

    def has_rights_of(self, other: "JmsClient") -> bool:
        return self.rights.permission == other.rights.permission

    def _temporary(self, name: str) -> str:
        self._finish_ending(name)
        if name not in self.host.queues:
            if len(self._exclusive) >= MAX_TEMPORARIES:
                raise LimitExceeded(f"a connection is limited to {MAX_TEMPORARIES} temporaries")
            declaration = DeclareQueue(name=name, durable=False, exclusive=True)
            self.own(self.host.add_queue(declaration, Metadata(native=True, temporary=True)))
        return name

    def _topic_target(self, name: str) -> Target:
        """Like a temporary queue, a temporary topic takes replies from all who know its name."""
        if replies.home_of(name) != self._services.router:
            return self.target(TOPIC_EXCHANGE)
        self._find_temporary_topic(name)
        exchange = self.host.exchange(TOPIC_EXCHANGE)
        return ExchangeTarget(self.publisher, exchange, self._find_temporary_topic)

    def _check_temporary_topic(self, name: str, options: Consume) -> None:
        self._find_temporary_topic(name)
        if self.host.queues[name].owner is not self:
            raise AccessRefused("a temporary topic is read only by the connection that made it")
        if options.durable_name or options.shared_name:
            raise PreconditionFailed("a temporary topic has no durable or shared subscriptions")

    def _find_temporary_topic(self, name: str) -> None:
        if name not in self.host.queues:
            raise NotFound(f"no {self.host.label('temporary topic', name)}")

    def _localise(self, destination: Destination) -> Destination:
        here = destination.router == self._services.router
        return attrs.evolve(destination, router="") if here else destination

    def _admit(self, name: str) -> None:
        """Runs again whenever routes change, so a send is never confirmed into a deleted queue."""
        if not name.startswith(RESERVED_PREFIX) or name in self.host.queues:
            self.require_queue_write(name)
        self._provide(name)

    def _provide(self, name: str) -> None:
        if name in self.host.queues:
            return
        if name.startswith(RESERVED_PREFIX) or not self._services.queues.settings.auto_create:
            raise NotFound(f"no {self.host.label('queue', name)}")
        self.require(CONFIGURE, "queue", name)
        self.host.native_queue(name)
        self.publisher.wrote_durable = True


def _way_back(destination: Destination) -> Destination:
    """Where a name that came in a `reply_to` leads."""
    if not destination.topic and not destination.router:
        destination = replies.read(destination.name)
    elif not destination.topic and destination.name.startswith(replies.SPELLED_PREFIX):
        destination = replies.read(str(destination))
    if destination.topic or destination.router:
        return destination
    return Destination(destination.name, router=replies.home_of(destination.name))
