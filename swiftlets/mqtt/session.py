# parleymq: compiled
"""One session, as its connection uses it: every request is checked against the client's rights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64, mypyc_attr

from parleymq.stacks.model.destination import TOPIC_EXCHANGE
from parleymq.stacks.model.errors import AccessRefused, ConnectionLost, QueueFull
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.publishing import REFUSED, UNROUTABLE, Target
from parleymq.stacks.mqtt.engine.packets import PUBREC
from parleymq.stacks.mqtt.engine.ports import Session
from parleymq.stacks.mqtt.engine.reasons import NO_MATCHING_SUBSCRIBERS, SUCCESS
from parleymq.stacks.mqtt.engine.requests import Options
from parleymq.stacks.mqtt.engine.runs import Run
from parleymq.stacks.mqtt.engine.sender import Sender
from parleymq.stacks.mqtt.engine.topics import Filter, Topic
from parleymq.swiftlets.auth.principal import principal_of
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.target import ExchangeTarget
from parleymq.swiftlets.kernel.turn import CallbackTask
from parleymq.swiftlets.queues.queue import Queue

from .bindings import Bindings
from .host import MqttHost
from .saved import UNRELEASED, SavedSession
from .subscriber import Subscriber


@mypyc_attr(allow_interpreted_subclasses=True)
class SessionOwner:
    """Decides what becomes of a session when its connection ends."""

    def client_said_goodbye(
        self, session: RouterSession, keeps_will: bool, expiry_seconds: int | None
    ) -> None:
        raise NotImplementedError

    def connection_ended(self, session: RouterSession) -> None:
        raise NotImplementedError


class RouterSession(Session):
    def __init__(
        self, owner: SessionOwner, host: MqttHost, user: str, client_id: str, queue: Queue | None
    ) -> None:
        """A session that has a durable queue is persistent."""
        super().__init__(client_id)
        context = host.context
        self.host: Final = host
        self.user: Final = user
        self.saved: Final = None if queue is None else SavedSession(context.store, queue.number)
        self.subscriber: Final = Subscriber(context, queue, self.saved)
        self.bindings: Final = Bindings(host, self.subscriber, self.saved)
        self.sender: Sender | None = None
        self.client: BrokerClient | None = None
        self.left_at_ms = 0
        """When its last connection ended, on the wall clock. It is 0 while there is one."""
        self._owner: Final = owner
        self._context: Final = context
        self._target: Target | None = None
        self._is_all_or_none = False
        self._unreleased: set[int] | None = None
        self._is_saving = False
        self._must_sync = False
        if self.saved is not None and self.saved.get(UNRELEASED):
            self._unreleased = set(self.saved.get(UNRELEASED))

    def attach(self, sender: Sender, client: BrokerClient) -> None:
        self.sender, self.client, self.left_at_ms = sender, client, 0
        self._drop_forbidden_subscriptions(sender, client)

    def release_connection(self) -> None:
        """Let go of the connection, which has ended or is being ended."""
        client = self.client
        self.sender = self.client = self._target = None
        self.bindings.stop()
        self.subscriber.close()
        if client is not None:
            client.close()

    def forget(self) -> None:
        """The session has ended, so nothing more of it may be saved."""
        self._unreleased = None
        self.subscriber.window.forget()
        if self.saved is not None:
            self.saved.delete()

    def when_safe(self, callback: Callable[[], None]) -> None:
        client = self.client
        if client is not None:
            if self._must_sync:
                self._must_sync = False
                client.sync_all()
            client.when_safe(callback)

    def start(self) -> None:
        if self.sender is not None and self.client is not None and not self.client.closed:
            self.subscriber.open(self.sender, self.client)
            self.bindings.start([each.filter.text for each in self.subscriber.subscriptions.all()])

    def publish(self, message: Message, topic: Topic, qos: i64, retain: bool) -> i64:
        target, context, is_once = self._target, self._context, qos == 2
        if target is None or is_once != self._is_all_or_none:
            client = self._connected()
            target = self._target = target or client.target(TOPIC_EXCHANGE)
            # A client sends a refused message again, which must make no duplicate.
            client.publisher.set_all_or_none(is_once)
            self._is_all_or_none = is_once
        if retain:
            self.host.retained.check_room(topic, message)
        # A queue may change the message that it is given.
        retained = message.copy() if retain else None
        context.origin = self.subscriber.subscriptions
        try:
            if topic.is_long:
                outcome = target.publish_also(message, [topic.key])
            else:
                outcome = target.publish(message)
        finally:
            context.origin = None
        if outcome == REFUSED and qos:
            raise QueueFull(f"a queue of the topic {topic.name[:100]!r} is full")
        if retained is not None:
            self.host.retained.retain(topic, retained)
        if qos and (retain or self.saved is not None):
            self._must_sync = True
        return NO_MATCHING_SUBSCRIBERS if outcome == UNROUTABLE and not retain else SUCCESS

    def is_direct(self, topic: Topic) -> bool:
        target, fan_out = self._target, self.host.fan_out
        if fan_out is None or not isinstance(target, ExchangeTarget):
            return False
        return target.leads_only_to(fan_out, topic.address)

    def room_for(self, run: Run, model: Message) -> tuple[i64, i64]:
        assert self.host.fan_out is not None
        return self.host.fan_out.room_for(run, model, self.subscriber)

    def publish_run(self, run: Run) -> None:
        target, fan_out = self._target, self.host.fan_out
        assert isinstance(target, ExchangeTarget) and fan_out is not None
        target.count_passed_on(run.count)
        fan_out.put_run(run)
        if run.qos and self.saved is not None:
            self._must_sync = True

    def await_release(self, packet_id: int) -> None:
        if self._unreleased is None:
            self._unreleased = set()
        self._unreleased.add(packet_id)
        if self.saved is not None:
            self._save_unreleased_soon()

    def is_unreleased(self, packet_id: int) -> bool:
        if self._unreleased is None or packet_id not in self._unreleased:
            return False
        # The first copy may have come on another connection, and not yet be on disk.
        self._must_sync = self._must_sync or self.saved is not None
        return True

    def unreleased_count(self) -> int:
        return 0 if self._unreleased is None else len(self._unreleased)

    def release(self, packet_id: int) -> bool:
        """After PUBCOMP the identifier is used again, so no crash may bring it back."""
        unreleased = self._unreleased
        if self.saved is not None:
            self._save_unreleased_soon()
        if unreleased is None or packet_id not in unreleased:
            return False
        unreleased.discard(packet_id)
        return True

    def acknowledge(self, kind: i64, packet_id: i64, has_failed: bool) -> None:
        if self.subscriber.queue is None and kind != PUBREC:
            self._context.acknowledged.acknowledged += 1
        self.subscriber.window.acknowledge(kind, packet_id, has_failed)

    def subscribe(self, filter: Filter, options: Options) -> None:
        self._connected().permissions.require_binding_source(TOPIC_EXCHANGE, filter.key())
        self.bindings.subscribe(filter, options)
        self._must_sync = self._must_sync or self.saved is not None

    def send_retained(self, filters: list[Filter]) -> None:
        self.bindings.start([filter.text for filter in filters])

    def unsubscribe(self, filter: Filter) -> bool:
        self._must_sync = self._must_sync or self.saved is not None
        return self.bindings.remove(filter.text)

    def drained(self) -> None:
        self.subscriber.window.wake()

    def renew(self, login: Login) -> None:
        client, sender, principal = self._connected(), self.sender, principal_of(login)
        if principal.name != self.user:
            raise AccessRefused(f"the session of {self.user!r} cannot go on as another user")
        client.permissions.use(principal)
        self._target = None
        if sender is not None:
            self._drop_forbidden_subscriptions(sender, client)

    def disconnect(self, keeps_will: bool, expiry_seconds: int | None) -> None:
        self._owner.client_said_goodbye(self, keeps_will, expiry_seconds)

    def detach(self, sender: Sender) -> None:
        if sender is self.sender:
            self._owner.connection_ended(self)

    def _connected(self) -> BrokerClient:
        if self.client is None or self.client.closed:
            raise ConnectionLost("the session has lost its connection")
        return self.client

    def _drop_forbidden_subscriptions(self, sender: Sender, client: BrokerClient) -> None:
        for subscription in self.subscriber.subscriptions.all():
            try:
                client.permissions.require_binding_source(TOPIC_EXCHANGE, subscription.filter.key())
            except AccessRefused as error:
                sender.wire.note(f"a subscription is dropped: {error}")
                self.bindings.remove(subscription.filter.text)

    def _save_unreleased_soon(self) -> None:
        self._must_sync = True
        if not self._is_saving:
            self._is_saving = True
            self._context.turn.schedule(CallbackTask(self._save_unreleased))

    def _save_unreleased(self) -> None:
        self._is_saving = False
        if self.saved is not None and self._unreleased is not None:
            self.saved.put(UNRELEASED, list(self._unreleased))
