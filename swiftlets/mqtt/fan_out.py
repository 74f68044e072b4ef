# parleymq: compiled
"""The one queue of a virtual host that stands for all sessions which end with their connections.

It has a binding for each of their filters, and holds nothing: it writes a message to each
subscriber that can take it, and sends it on to the backlogs of the others. So an idle subscriber
has no queue, and a wide fan-out makes no copies.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from parleymq.stacks.model.destination import TOPIC_EXCHANGE
from parleymq.stacks.model.errors import ParleyError, QueueFull, Unsupported
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume, DeclareQueue
from parleymq.stacks.model.ports.consuming import Consumer, Selector
from parleymq.stacks.mqtt.engine.conversion import Grant
from parleymq.stacks.mqtt.engine.runs import Run
from parleymq.stacks.mqtt.engine.topics import Topic
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Subscriptions
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue

from .context import QUEUE_PREFIX, Context, binding
from .subscriber import Subscriber

_MAX_ROUTE_WEIGHT: Final = 256 * 1024
_ROUTE_WEIGHT: Final = 16
# One run may give all its subscribers together so many bytes, and so many packets that need work.
_RUN_BYTES: Final = 16 * 2**20
_RUN_PACKETS: Final = 16 * 1024


class _Recipient:
    def __init__(self, subscriber: Subscriber, grant: Grant) -> None:
        self.subscriber: Final = subscriber
        self.grant: Final = grant


class FanOutQueue(Queue):
    def __init__(self, context: Context, host: VirtualHost) -> None:
        declaration = DeclareQueue(name=QUEUE_PREFIX + "clean-sessions", durable=False)
        super().__init__(host, host.resources, context.store.new_id(), declaration)
        self.make_exclusive(context)
        self._context: Final = context
        self._host: Final = host
        self._by_key: dict[str, Subscriber | dict[Subscriber, int]] = {}
        """The one subscriber behind each binding, or else what `_subscribers` returns."""
        self._routes: dict[str, list[_Recipient]] = {}
        self._route_weight = 0
        self._last_topic: Topic | None = None
        self._last_route: list[_Recipient] = []
        self._hidden = 0

    def add(self, subscriber: Subscriber, key: str) -> None:
        subscribers = self._subscribers(key)
        if subscribers:
            subscribers[subscriber] = subscribers.get(subscriber, 0) + 1
            self._by_key[key] = subscribers
        else:
            self._by_key[key] = subscriber
            self._host.bind(binding(self, key))
        self.forget_routes()

    def remove(self, subscriber: Subscriber, key: str) -> None:
        subscribers = self._subscribers(key)
        if subscriber not in subscribers:
            return
        self.forget_routes()
        subscribers[subscriber] -= 1
        if not subscribers[subscriber]:
            del subscribers[subscriber]
        if not subscribers:
            del self._by_key[key]
            self._host.unbind(binding(self, key))
        if not self._by_key:
            self._host.delete_queue(self)

    def forget_routes(self) -> None:
        if self._routes or self._last_topic is not None:
            self._routes, self._route_weight = {}, 0
            self._last_topic, self._last_route = None, []

    def put(self, message: Message) -> None:
        context = self._context
        publication = context.publication
        self.counters.published += 1
        if not publication.read(message) or 0 < message.expires_at_ms < message.arrived_at_ms:
            return
        if publication.topic is not self._last_topic:
            self._find_route(publication.topic, message)
        may_go_now = not self._hidden and message.deliver_at_ms <= message.arrived_at_ms
        highest_qos: i64 = publication.details.qos
        backlogs: list[Queue] | None = None
        sent: i64 = 0
        sent_with_id: i64 = 0
        for recipient in self._last_route:
            subscriber, grant = recipient.subscriber, recipient.grant
            if subscriber.subscriptions is context.origin:
                local = subscriber.subscriptions.grant(publication.topic.name, True)
                if local is None:
                    continue
                grant = local
            qos: i64 = grant.qos
            if qos > highest_qos:
                qos = highest_qos
            if may_go_now and subscriber.is_ready(qos):
                subscriber.window.send(grant, qos)
                sent += 1
                if qos:
                    sent_with_id += 1
            elif (backlog := self._backlog_for(subscriber, message, qos)) is not None:
                if backlogs is None:
                    backlogs = []
                backlogs.append(backlog)
        self._count_sent(sent, sent_with_id)
        if sent > 1:
            context.turn.time_share.spend(sent)
        if backlogs is not None:
            copy = message.copy()
            # By its id the enqueuer knows that a copy belongs to a transaction.
            copy.id = message.id if self._hidden else 0
            context.enqueuer.send_confirmed(backlogs, copy)

    def room_for(self, run: Run, model: Message, publisher: Subscriber) -> tuple[i64, i64]:
        """Return how many messages like the model can go to all subscribers, and how many bytes."""
        publication = self._context.publication
        if self._hidden or not publication.read(model):
            return 0, 0
        if publication.topic is not self._last_topic:
            self._find_route(publication.topic, model)
        room: i64 = _RUN_PACKETS
        costly: i64 = 0
        for recipient in self._last_route:
            subscriber, qos = recipient.subscriber, min(recipient.grant.qos, run.qos)
            if subscriber is publisher or not subscriber.is_ready(qos):
                return 0, 0
            if qos:
                room = min(room, subscriber.window.room())
            if qos or not subscriber.window.takes_as_is(run, recipient.grant):
                costly += 1
        if costly > 1:
            room = min(room, 1 + _RUN_PACKETS // costly)
        return room, _RUN_BYTES // (1 + i64(len(self._last_route)))

    def put_run(self, run: Run) -> None:
        """Send what `room_for` has just allowed."""
        count = run.count
        subscribers: i64 = len(self._last_route)
        with_id: i64 = 0
        for recipient in self._last_route:
            recipient.subscriber.window.send_run(run, recipient.grant)
            if run.qos and recipient.grant.qos:
                with_id += 1
        self.counters.published += count
        self._count_sent(count * subscribers, count * with_id)
        self._context.turn.time_share.spend(count * (1 + subscribers))

    def hide_from(self, id: int) -> None:
        self._hidden += 1

    def reveal(self) -> None:
        self._hidden -= 1

    def hides_messages(self) -> bool:
        return self._hidden > 0

    def subscribe(
        self,
        consumer: Consumer,
        options: Consume,
        selector: Selector | None,
        siblings: Subscriptions,
    ) -> QueueSubscription:
        raise Unsupported(f"queue {self.name!r} holds no messages")

    def purge(self) -> int:
        return 0

    def close(self, error: ParleyError) -> None:
        self.deleted = True
        subscribers = [each for key in self._by_key for each in self._subscribers(key)]
        self._by_key = {}
        self.forget_routes()
        for subscriber in subscribers:
            subscriber.fail(error)

    def _subscribers(self, key: str) -> dict[Subscriber, int]:
        """Return the subscribers behind a binding, and how many of their filters have its key."""
        found = self._by_key.get(key)
        if found is None:
            return {}
        return {found: 1} if isinstance(found, Subscriber) else found

    def _count_sent(self, sent: i64, sent_with_id: i64) -> None:
        self.counters.delivered += sent
        self._context.acknowledged.delivered += sent_with_id
        self._context.unacknowledged.delivered += sent - sent_with_id

    def _backlog_for(self, subscriber: Subscriber, message: Message, qos: i64) -> Queue | None:
        backlog = subscriber.backlog()
        if backlog is None or (not qos and not self._context.admits_qos0(backlog, message)):
            return None
        if backlog.refuses(1, len(message.body)):
            # The publisher can no longer be told, so the session ends rather than miss a message.
            subscriber.fail(QueueFull(f"queue {backlog.name!r} is full"))
            return None
        return backlog

    def _find_route(self, topic: Topic, message: Message) -> None:
        route = self._routes.get(topic.name)
        if route is None:
            found: dict[Subscriber, int] = {}
            for each in self._host.exchange(TOPIC_EXCHANGE).match(topic.key, message):
                if each.queue is self:
                    found.update(self._subscribers(each.key))
            route = []
            for subscriber in found:
                grant = subscriber.subscriptions.grant(topic.name, False)
                if grant is not None:
                    route.append(_Recipient(subscriber, grant))
            if self._route_weight > _MAX_ROUTE_WEIGHT:
                self.forget_routes()
            self._route_weight += _ROUTE_WEIGHT + len(route) + len(topic.field) // _ROUTE_WEIGHT
            self._routes[topic.name] = route
        self._last_topic, self._last_route = topic, route
