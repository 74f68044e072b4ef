# parleymq: compiled
"""Shared subscriptions (section 4.8.2). Each is a durable queue, whose consumers are sessions."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import Consumer, Selector, Subscription
from parleymq.stacks.mqtt.engine.conversion import Grant
from parleymq.stacks.mqtt.engine.topics import Filter
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue

from .context import Context, add_queue, binding, queue_name
from .subscriber import Subscriber

_CONSUME: Final = Consume(name="mqtt", prefetch=1024, timeout_ms=0)


class Share:
    """One shared subscription. It ends, with its messages, when its last session leaves it."""

    def __init__(self, context: Context, host: VirtualHost, filter: Filter) -> None:
        self.filter: Final = filter
        self.members = 0
        self.name: Final = queue_name("shared", filter.text.split("/")[1], filter.text)
        self._context: Final = context
        self._host: Final = host

    def queue(self) -> Queue:
        """Return its queue, which is made if it is new or has been deleted."""
        host = self._host
        queue = host.queues.get(self.name)
        if queue is None:
            queue = add_queue(host, self.name, True)
        if queue.owner is not self:
            queue.make_exclusive(self)
            queue.set_filter(_ShareFilter(self._context, self.filter, queue))
            host.bind(binding(queue, self.filter.binding_key()))
        return queue

    def end(self) -> None:
        queue = self._host.queues.get(self.name)
        if queue is not None:
            self._host.delete_queue(queue)


class Member(Consumer):
    """A connected session as a consumer of a share."""

    def __init__(self, context: Context, subscriber: Subscriber, grant: Grant) -> None:
        self._publication: Final = context.publication
        self._subscriber: Final = subscriber
        self._grant: Final = grant
        self._source: Subscription | None = None
        self._is_waiting = False

    def join(self, client: BrokerClient, share: Share) -> None:
        self._source = client.attach(share.queue(), self, _CONSUME)
        self._source.wake()

    def leave(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            source.cancel()

    def wants(self) -> bool:
        if self._subscriber.is_ready(self._grant.qos):
            return True
        if not self._is_waiting:
            self._is_waiting = True
            self._subscriber.when_ready(self._wake)
        return False

    def deliver(self, message: Message, subscription: Subscription) -> None:
        """If the connection ends, a message of QoS 1 goes to another member.

        One of QoS 2 may not ([MQTT-4.8.2-4] and [MQTT-4.8.2-5]), so it becomes the session's own.
        """
        publication, window = self._publication, self._subscriber.window
        if not publication.read(message):
            window.finish(message, subscription)
        elif min(self._grant.qos, publication.details.qos) == 1:
            window.send_unsettled(self._grant, 1, message, subscription, False)
        else:
            self._subscriber.take(self._grant)
            window.finish(message, subscription)

    def cancelled(self, error: ParleyError) -> None:
        self._subscriber.fail(error)

    def _wake(self) -> None:
        self._is_waiting = False
        if self._source is not None:
            self._source.wake()


class _ShareFilter(Selector):
    def __init__(self, context: Context, filter: Filter, queue: Queue) -> None:
        super().__init__()
        self._context: Final = context
        self._filter: Final = filter
        self._queue: Final = queue
        self._matched = ""

    def matches(self, message: Message) -> bool:
        publication = self._context.publication
        if not publication.read(message):
            return False
        if publication.topic.name != self._matched:
            if not self._filter.matches(publication.topic.name):
                return False
            self._matched = publication.topic.name
        return publication.details.qos > 0 or self._context.admits_qos0(self._queue, message)
