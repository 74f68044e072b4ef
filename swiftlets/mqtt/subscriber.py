# parleymq: compiled
"""The receiving side of a session: its subscriptions, its queue and its window.

A persistent session has a durable queue with a binding for each filter. A session that ends with
its connection is written to directly, and gets a queue only if it falls behind.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import Consumer, Selector, Subscription
from parleymq.stacks.mqtt.engine.conversion import Grant
from parleymq.stacks.mqtt.engine.sender import Sender
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.queues.queue import Queue

from .context import Context, add_queue, queue_name
from .saved import SavedSession
from .subscriptions import Subscriptions
from .window import Window

_CONSUME: Final = Consume(name="mqtt", timeout_ms=0)
_NO_GRANT: Final = Grant(0, False, b"")


class Subscriber:
    def __init__(self, context: Context, queue: Queue | None, saved: SavedSession | None) -> None:
        self.subscriptions: Final = Subscriptions()
        self.window: Final = Window(context, saved)
        self.is_persistent: Final = saved is not None
        self.queue = queue
        self.client: BrokerClient | None = None
        """This is set while messages can be sent."""
        self._context: Final = context
        self._source: Subscription | None = None
        self._waiters: dict[Callable[[], None], None] | None = None
        if queue is not None:
            queue.set_filter(_SessionFilter(context, self, queue))
        self._keep_unanswered()

    def open(self, sender: Sender, client: BrokerClient) -> None:
        self.client = client
        self.window.open(sender)
        if self.queue is not None:
            self._consume(client, self.queue).drain()

    def close(self) -> None:
        source = self._source
        self.client = self._source = self._waiters = None
        self._keep_unanswered()
        if source is not None:
            source.cancel()
        self.window.close()

    def fail(self, error: ParleyError) -> None:
        if self.client is not None:
            self.client.abort(error)

    def is_ready(self, qos: i64) -> bool:
        """Whether a message from elsewhere than its queue can be sent now, and overtakes none."""
        queue = self.queue
        if queue is not None and (queue.ready or self.window.resends is not None):
            return False
        return self.window.has_room(qos)

    def when_ready(self, callback: Callable[[], None]) -> None:
        """Call back once, when it may be ready. A disconnect drops the callback."""
        if self._waiters is None:
            self._waiters = {}
        self._waiters[callback] = None
        self.window.on_room = self._has_room
        self.window.wake()

    def take(self, grant: Grant) -> None:
        """Send the context's publication, for which it `is_ready`, as safely as the session is."""
        context, queue = self._context, self.queue
        qos = min(grant.qos, context.publication.details.qos)
        if qos and self.is_persistent and queue is not None:
            context.enqueuer.send_confirmed([queue], context.publication.assigned(grant))
        else:
            self.window.send(grant, qos)

    def backlog(self) -> Queue | None:
        """Return the queue of a session that has fallen behind, or None if it is disconnected."""
        client = self.client
        if client is None or client.closed:
            return None
        if self.queue is None:
            name = queue_name("backlog", client.user, secrets.token_hex(8))
            self.queue = add_queue(client.host, name, False)
            self.queue.make_exclusive(self)
            self._consume(client, self.queue).wake()
        return self.queue

    def queue_is_blocked(self) -> None:
        self.window.on_room = self._has_room

    def queue_has_delivered(self) -> None:
        if self._waiters is not None and self.queue is not None and not self.queue.ready:
            self.window.on_room = self._has_room
            self.window.wake()

    def _keep_unanswered(self) -> None:
        """[MQTT-4.3.3-7] lets no message of QoS 2 expire once it has been sent."""
        if self.is_persistent and self.queue is not None:
            self.queue.unexpiring = self.window.awaiting_pubrec() or None

    def _consume(self, client: BrokerClient, queue: Queue) -> Subscription:
        self._source = client.attach(queue, _QueueConsumer(self._context, self), _CONSUME)
        return self._source

    def _has_room(self) -> None:
        """Its own queue goes first. Once that has been emptied, `exhausted` leads here again."""
        queue, source, waiters = self.queue, self._source, self._waiters
        if queue is not None and source is not None and not self.is_ready(1):
            source.drain()
        elif waiters is not None:
            self._waiters = None
            for callback in waiters:
                callback()


class _QueueConsumer(Consumer):
    def __init__(self, context: Context, subscriber: Subscriber) -> None:
        self._publication: Final = context.publication
        self._subscriber: Final = subscriber
        self._window: Final = subscriber.window

    def wants(self) -> bool:
        if self._window.has_room(1):
            return True
        self._subscriber.queue_is_blocked()
        return False

    def deliver(self, message: Message, subscription: Subscription) -> None:
        publication, subscriber, window = self._publication, self._subscriber, self._window
        grant: Grant | None = None
        has_topic = publication.read(message)
        if has_topic and publication.is_assigned:
            grant = publication.assigned_grant()
        elif has_topic:
            grant = subscriber.subscriptions.grant(publication.topic.name, False)
        subscriber.queue_has_delivered()
        if window.resends is not None and window.resend(grant or _NO_GRANT, message, subscription):
            return
        if grant is None:
            # [MQTT-3.10.4-3] asks only that what was begun before an UNSUBSCRIBE is completed.
            window.finish(message, subscription)
            return
        qos = min(grant.qos, publication.details.qos)
        if qos and subscriber.is_persistent:
            window.send_unsettled(grant, qos, message, subscription, True)
        else:
            window.send(grant, qos)
            window.finish(message, subscription)

    def exhausted(self) -> None:
        self._window.end_resends()
        self._subscriber.queue_has_delivered()

    def cancelled(self, error: ParleyError) -> None:
        self._subscriber.fail(error)


class _SessionFilter(Selector):
    """Lets into a durable queue only what the session would be sent."""

    def __init__(self, context: Context, subscriber: Subscriber, queue: Queue) -> None:
        super().__init__()
        self._context: Final = context
        self._subscriber: Final = subscriber
        self._queue: Final = queue

    def matches(self, message: Message) -> bool:
        context, subscriber = self._context, self._subscriber
        publication, subscriptions = context.publication, subscriber.subscriptions
        if not publication.read(message):
            return False
        if publication.is_assigned:
            return True
        grant = subscriptions.grant(publication.topic.name, context.origin is subscriptions)
        if grant is None:
            return False
        if grant.qos and publication.details.qos:
            return True
        return subscriber.client is not None and context.admits_qos0(self._queue, message)
