"""The commands that name a destination, on top of those that name exchanges and queues."""

import secrets
from collections.abc import Callable
from typing import Final

import attrs

from parleymq.stacks.model.commands import Consume, DeclareQueue
from parleymq.stacks.model.destination import TOPIC_EXCHANGE, Destination
from parleymq.stacks.model.errors import AccessRefused, NotFound, PreconditionFailed
from parleymq.stacks.model.port import Consumer, Selector, Subscription, Target
from parleymq.swiftlets.queues.client import (
    CONFIGURE,
    RESERVED_PREFIX,
    TEMPORARY_TRAIT,
    CoreClient,
    Visitor,
)
from parleymq.swiftlets.queues.host import NATIVE_TRAIT, VirtualHost
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.queues.target import ExchangeTarget
from parleymq.swiftlets.topics.swiftlet import TopicsSwiftlet

TEMPORARY_PREFIX: Final = "amq.temporary."

Resolver = Callable[[CoreClient, Destination], Target | None]
"""Gives the target of a destination that is not a plain local one, or None to pass."""


@attrs.define(kw_only=True)
class Services:
    router: str
    queues: QueuesSwiftlet
    topics: TopicsSwiftlet
    compile_selector: Callable[[str], Selector]
    resolvers: list[Resolver] = attrs.field(factory=list)


class JmsClient(CoreClient):
    def __init__(self, host: VirtualHost, visitor: Visitor, services: Services) -> None:
        queues = services.queues
        super().__init__(host, visitor, queues.clients, queues.memos, services.compile_selector)
        self._services = services

    def producer(self, destination: Destination) -> Target:
        destination = self._localise(destination)
        for resolve in self._services.resolvers:
            if (target := resolve(self, destination)) is not None:
                return target
        if destination.router:
            raise NotFound(f"no router {destination.router!r} is known; a literal @ is @@")
        address = destination.address()
        if destination.topic:
            target = self.target(TOPIC_EXCHANGE)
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
            if name.startswith(TEMPORARY_PREFIX) and self.host.queue(name).owner is not self:
                raise AccessRefused("a temporary topic is read only by the connection that made it")
            return services.topics.subscribe(
                self, name, consumer, options, services.compile_selector
            )
        if options.durable_name or options.shared_name or options.no_local:
            raise PreconditionFailed("durable, shared and no_local are for topics, not queues")
        self._provide(name)
        return self.subscribe(name, consumer, options)

    def temporary_queue(self, prefix: str = "") -> str:
        name = (prefix or TEMPORARY_PREFIX) + secrets.token_hex(16)
        declaration = DeclareQueue(name=name, durable=False, exclusive=True)
        self.own(self.host.add_queue(declaration, {NATIVE_TRAIT: True, TEMPORARY_TRAIT: True}))
        return name

    def unsubscribe(self, durable_name: str) -> None:
        self._services.topics.unsubscribe(self, durable_name)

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
