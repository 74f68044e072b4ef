"""Finds what a destination means: a queue, topic or stream, or what another Swiftlet resolves."""

import functools
from collections.abc import Callable
from typing import Protocol

import attrs

from parleymq.stacks.model import replies, stream_options
from parleymq.stacks.model.destination import TOPIC_EXCHANGE, Destination
from parleymq.stacks.model.errors import AccessRefused, NotFound, PreconditionFailed
from parleymq.stacks.model.ports.commands import Consume, DeclareQueue
from parleymq.stacks.model.ports.consuming import Consumer, Subscription
from parleymq.stacks.model.ports.publishing import Target
from parleymq.stacks.model.replies import TEMPORARY_PREFIX
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.rules.rules import STREAM
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .client import BrokerClient
from .names import RESERVED_PREFIX
from .permissions import CONFIGURE, READ, WRITE
from .target import ExchangeTarget

Resolver = Callable[[BrokerClient, Destination], Target | None]
"""A resolver returns the target of a destination that it knows, and None for any other."""
Wrapper = Callable[[BrokerClient, str, ExchangeTarget], Target | None]
"""A wrapper takes an exchange's name and its target, and may return one to use instead."""


class TopicService(Protocol):
    """What the broker needs from the Swiftlet that keeps the subscriptions to topics."""

    def subscribe(
        self, client: BrokerClient, pattern: str, consumer: Consumer, options: Consume
    ) -> Subscription: ...
    def describe(self, client: BrokerClient, name: str) -> tuple[str, str, bool]: ...
    def unsubscribe(self, client: BrokerClient, name: str) -> None: ...


class Destinations:
    """All clients of a router share one. The Swiftlets above the broker register with it."""

    topics: TopicService

    def __init__(self, router: str, queues: QueuesSwiftlet) -> None:
        self.router = router
        self._queues = queues
        self._resolvers: list[Resolver] = []
        self._wrappers: list[Wrapper] = []

    def register_topics(self, topics: TopicService) -> None:
        self.topics = topics

    def add_resolver(self, resolver: Resolver) -> None:
        self._resolvers.append(resolver)

    def add_wrapper(self, wrapper: Wrapper) -> None:
        self._wrappers.append(wrapper)

    def wrap(self, client: BrokerClient, exchange: str, target: ExchangeTarget) -> Target:
        for wrapper in self._wrappers:
            if (wrapped := wrapper(client, exchange, target)) is not None:
                return wrapped
        return target

    def producer(self, client: BrokerClient, destination: Destination) -> Target:
        destination = self._without_own_router(_reply_destination(destination))
        if destination.stream and destination.router:
            queue = Destination(destination.name, router=destination.router)
            raise PreconditionFailed(f"to reach a stream on another router, send to {queue}")
        for resolve in self._resolvers:
            if (target := resolve(client, destination)) is not None:
                return target
        if destination.router:
            raise NotFound(f"no router {destination.router!r} is known; a literal @ is @@")
        address = destination.address()
        if destination.topic:
            target = self._topic_target(client, destination.name)
        else:
            admit = functools.partial(self._admit, client, destination.stream)
            admit(destination.name)
            target = ExchangeTarget(
                client.publisher, client.time_share, client.host.exchange(""), admit
            )
        target.address = address
        return target

    def consumer(
        self, client: BrokerClient, destination: Destination, consumer: Consumer, options: Consume
    ) -> Subscription:
        destination = self._without_own_router(destination)
        name = destination.name
        if destination.router:
            raise PreconditionFailed(f"to consume from {destination}, connect to that router")
        if destination.topic:
            if options.stream is not None:
                raise PreconditionFailed(f"{destination} is not a stream")
            if name.startswith(TEMPORARY_PREFIX):
                _check_temporary_reader(client, name, options)
            else:
                client.permissions.require_binding_source(TOPIC_EXCHANGE, name)
            return self.topics.subscribe(client, name, consumer, options)
        if options.durable_name or options.shared_name or options.no_local:
            raise PreconditionFailed("durable, shared and no_local are for topics, not queues")
        if destination.query:
            if options.stream is not None:
                raise PreconditionFailed("give a stream's options in its address or as filters")
            asked = stream_options.from_query(destination.query, client.host.label("stream", name))
            options = attrs.evolve(options, stream=asked)
        if not name.startswith(RESERVED_PREFIX):
            # The right is checked first, so that a refusal leaves no new queue behind.
            client.permissions.require(READ, "queue", name)
        self._create_if_missing(client, destination.stream or options.stream is not None, name)
        return client.subscribe(name, consumer, options)

    def _topic_target(self, client: BrokerClient, name: str) -> Target:
        """Like a temporary queue, a temporary topic takes replies from all who know its name."""
        if replies.home_of(name) != self.router:
            target = client.target(TOPIC_EXCHANGE)
            client.permissions.require_topic(WRITE, TOPIC_EXCHANGE, name)
            return target
        admit = functools.partial(_check_temporary_exists, client.host)
        admit(name)
        return ExchangeTarget(
            client.publisher, client.time_share, client.host.exchange(TOPIC_EXCHANGE), admit
        )

    def _without_own_router(self, destination: Destination) -> Destination:
        here = destination.router == self.router
        return attrs.evolve(destination, router="") if here else destination

    def _admit(self, client: BrokerClient, is_stream: bool, name: str) -> None:
        """Check that the client may send to a queue, and create the queue if it is missing.

        This runs again whenever routes change, so a send is never confirmed into a deleted queue.
        """
        if not name.startswith(RESERVED_PREFIX) or name in client.host.queues:
            client.permissions.require_queue_write(name)
        self._create_if_missing(client, is_stream, name)

    def _create_if_missing(self, client: BrokerClient, is_stream: bool, name: str) -> None:
        host = client.host
        if name in host.queues:
            if is_stream and not client.is_stream(name):
                raise PreconditionFailed(f"{host.label('queue', name)} is not a stream")
            return
        if name.startswith(RESERVED_PREFIX) or not self._queues.settings.auto_create:
            raise NotFound(f"no {host.label('stream' if is_stream else 'queue', name)}")
        if is_stream:
            client.declare_queue(DeclareQueue(name=name, arguments={"x-queue-type": STREAM}))
            return
        client.permissions.require(CONFIGURE, "queue", name)
        host.check_queue_limit(name)
        host.native_queue(name)
        client.sync_all()


def _check_temporary_reader(client: BrokerClient, topic: str, options: Consume) -> None:
    _check_temporary_exists(client.host, topic)
    if not client.owns(client.host.queues[topic]):
        raise AccessRefused("a temporary topic is read only by the connection that made it")
    if options.durable_name or options.shared_name:
        raise PreconditionFailed("a temporary topic has no durable or shared subscriptions")


def _check_temporary_exists(host: VirtualHost, topic: str) -> None:
    if topic not in host.queues:
        raise NotFound(f"no {host.label('temporary topic', topic)}")


def _reply_destination(destination: Destination) -> Destination:
    """Return where a name leads, given that it may have come in a `reply_to`."""
    if destination.stream:
        return destination
    if not destination.topic and not destination.router:
        destination = replies.read(destination.name)
    elif not destination.topic and destination.name.startswith(replies.SPELLED_PREFIX):
        destination = replies.read(str(destination))
    if destination.topic or destination.router or destination.stream:
        return destination
    return Destination(destination.name, router=replies.home_of(destination.name))
