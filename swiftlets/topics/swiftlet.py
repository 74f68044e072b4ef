"""The Topics Swiftlet: makes, finds and removes the queues behind subscriptions."""

import functools
import hashlib
import secrets
from typing import Any

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.destination import TOPIC_EXCHANGE
from parleymq.stacks.model.errors import NotFound, PreconditionFailed, ResourceLocked, Unsupported
from parleymq.stacks.model.message import pack_name
from parleymq.stacks.model.ports.commands import Bind, Consume, DeclareQueue
from parleymq.stacks.model.ports.consuming import Consumer, Selector
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.names import SUBSCRIPTION_PREFIX
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.metadata import Metadata, TopicSubscription
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet


class TopicsSwiftlet(Swiftlet[Any]):
    name = "topics"
    requires = ("queues", "broker")
    before = ("net",)

    async def start(self) -> None:
        self._broker = self.kernel.get(BrokerSwiftlet)
        for host in self.kernel.get(QueuesSwiftlet).hosts.values():
            self._restore_filters(host)
        self._broker.destinations.register_topics(self)

    def subscribe(
        self, client: BrokerClient, pattern: str, consumer: Consumer, options: Consume
    ) -> QueueSubscription:
        """Subscribe to a topic. The caller has checked that the client may read it.

        A named subscription belongs to its user, so no client id is needed to find it again.
        """
        pack_name(pattern)
        if options.browse:
            raise Unsupported("a topic cannot be browsed, since it holds no messages")
        selector = self._broker.compile_selector(options.selector) if options.selector else None
        queue = self._find_or_add_queue(client, pattern, options, selector)
        if queue.durable:
            client.sync_all()
        subscription = client.attach(queue, consumer, attrs.evolve(options, selector=""))
        if options.no_local:
            queue.exclude(client.publisher)
            subscription.when_cancelled(functools.partial(queue.exclude, None))
        return subscription

    def describe(self, client: BrokerClient, name: str) -> tuple[str, str, bool]:
        """Return a durable subscription's pattern and selector, and whether it is shared."""
        metadata = _durable_queue(client, name).metadata
        assert metadata.subscription is not None
        return metadata.subscription.pattern, metadata.subscription.selector, metadata.shared

    def unsubscribe(self, client: BrokerClient, name: str) -> None:
        queue = _durable_queue(client, name)
        if queue.consumers.subscriptions:
            raise ResourceLocked(f"the subscription {name!r} has a consumer")
        client.host.delete_queue(queue)
        client.sync_all()

    def _restore_filters(self, host: VirtualHost) -> None:
        for queue in host.queues.values():
            record = queue.metadata.subscription
            if record is not None and record.selector:
                queue.set_filter(self._broker.compile_selector(record.selector))
                # An exchange indexes a queue's selector when the binding is added.
                for binding in host.bindings_to(queue):
                    if binding.source is not None:
                        binding.source.remove(binding)
                        binding.source.add(binding)

    def _find_or_add_queue(
        self, client: BrokerClient, pattern: str, options: Consume, selector: Selector | None
    ) -> Queue:
        host, durable, shared = client.host, bool(options.durable_name), bool(options.shared_name)
        name = options.durable_name or options.shared_name
        record = TopicSubscription(
            name=name, user=client.user, pattern=pattern, selector=options.selector
        )
        if shared and options.no_local:
            raise PreconditionFailed("a shared subscription cannot be no-local")
        kind = "durable" if durable else "shared"
        queue_name = (
            _queue_name(kind, client.user, name)
            if name
            else SUBSCRIPTION_PREFIX + secrets.token_hex(12)
        )
        if queue := host.queues.get(queue_name):
            unchanged = queue.metadata.subscription == record
            may_join = shared and unchanged and queue.metadata.shared
            if queue.consumers.subscriptions and not may_join:
                raise ResourceLocked(f"the subscription {name!r} has a consumer")
            if not unchanged and (queue.unsettled or not queue.is_empty()):
                raise PreconditionFailed(
                    f"the subscription {name!r} has messages from another topic or selector;"
                    " consume them, or unsubscribe"
                )
            if unchanged:
                if queue.metadata.shared != shared:
                    host.change_metadata(queue, attrs.evolve(queue.metadata, shared=shared))
                return queue
            host.delete_queue(queue)
        else:
            host.check_queue_limit(queue_name)
        declaration = DeclareQueue(name=queue_name, durable=durable, auto_delete=not durable)
        metadata = Metadata(native=True, subscription=record, shared=shared)
        queue = host.add_queue(declaration, metadata)
        queue.set_filter(selector)
        host.bind(Bind(source=TOPIC_EXCHANGE, destination=queue_name, key=pattern))
        return queue


def _durable_queue(client: BrokerClient, name: str) -> Queue:
    queue = client.host.queues.get(_queue_name("durable", client.user, name))
    if queue is None:
        raise NotFound(f"no durable subscription {name!r}")
    return queue


def _queue_name(kind: str, user: str, name: str) -> str:
    digest = hashlib.sha256(f"{kind}\0{user}\0{name}".encode()).hexdigest()[:16]
    return f"{SUBSCRIPTION_PREFIX}{name[:50]}.{digest}"


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [TopicsSwiftlet]
