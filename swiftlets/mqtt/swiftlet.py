"""The MQTT Swiftlet: serves the MQTT stacks, and lets tools list and delete what they keep."""

from collections.abc import Iterator
from typing import Any

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import ConnectionForced, NotFound, ParleyError
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.stacks.mqtt.engine.features import FAMILY, MqttStack
from parleymq.stacks.mqtt.engine.ports import Session, Sessions
from parleymq.stacks.mqtt.engine.requests import Connect
from parleymq.stacks.mqtt.engine.sender import Sender
from parleymq.stacks.mqtt.engine.server import ServerEnd
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.hosts.host import HostContext
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .context import Context
from .lifetimes import Deletions, Lifetimes
from .recovery import recover
from .reports import RetainedReport, SessionReport, report_retained, report_session
from .retained import RetainedMessages
from .settings import MqttSettings
from .wills import Wills


class _RouterSessions(Sessions):
    def __init__(self, broker: Broker, shared: HostContext, settings: MqttSettings) -> None:
        super().__init__(broker, settings.receive_maximum, settings.keep_alive_seconds)
        self.context = Context(shared, settings, self.topics)
        self.wills = Wills(self.context, lambda: bool(broker.blocked))
        self.lifetimes = Lifetimes(self.context, self.wills)

    def split_user_name(self, user_name: str) -> tuple[str, str]:
        settings = self.context.settings
        vhost, _, user = user_name.rpartition(":")
        return (
            (vhost, user) if vhost and settings.vhost_in_user_name else (settings.vhost, user_name)
        )

    def open(self, sender: Sender, login: Login, vhost: str, connect: Connect) -> Session:
        sender.wire.resume_id = sender.wire.client_id = connect.client_id
        client = self.broker.open(sender.wire, login, vhost)
        assert isinstance(client, BrokerClient)
        try:
            return self.lifetimes.open(sender, client, connect)
        except ParleyError:
            client.close()
            raise


class MqttSwiftlet(Swiftlet[MqttSettings]):
    """Its operations check no rights, and must be called within a turn."""

    name = "mqtt"
    requires = ("auth", "queues", "broker")
    before = ("net",)
    settings_class = MqttSettings

    async def start(self) -> None:
        kernel = self.kernel
        broker, self._queues = kernel.get(BrokerSwiftlet), kernel.get(QueuesSwiftlet)
        sessions = _RouterSessions(broker.port(broker.limits), self._queues.shared, self.settings)
        self._context, self._lifetimes = sessions.context, sessions.lifetimes
        recover(self._context, self._queues.hosts, self._lifetimes, sessions.wills)
        self._queues.add_observer(Deletions(self._lifetimes))
        kernel.get(AuthSwiftlet).users.add_listener(self._user_changed)

        def accept(wire: Wire, stack: MqttStack) -> Endpoint:
            return ServerEnd(wire, stack.table, sessions)

        if kernel.registry.stacks(FAMILY):
            kernel.get(NetSwiftlet).serve(FAMILY, accept)

    def session_count(self) -> int:
        return len(self._lifetimes.sessions)

    def sessions(self, vhost: str) -> Iterator[SessionReport]:
        """Describe each session. Turns may pass between the items."""
        sessions = self._lifetimes.sessions
        for key in list(sessions):
            if key[0] == vhost and key in sessions:
                yield report_session(sessions[key])

    def session(self, vhost: str, user: str, client_id: str) -> SessionReport | None:
        found = self._lifetimes.sessions.get((vhost, user, client_id))
        return None if found is None else report_session(found)

    def delete_session(self, vhost: str, user: str, client_id: str) -> None:
        """Disconnect its client, drop its messages and subscriptions, and publish its will."""
        found = self._lifetimes.sessions.get((vhost, user, client_id))
        if found is None:
            raise NotFound(f"user {user!r} has no MQTT session {client_id!r} in vhost {vhost!r}")
        self._lifetimes.delete(found, ConnectionForced("an administrator deleted the session"))

    def retained_count(self, vhost: str) -> int:
        host = self._lifetimes.hosts.get(vhost)
        return 0 if host is None else host.retained.topics.count

    def retained_topics(self, vhost: str) -> Iterator[str]:
        """Yield the topics in order, from memory. Turns may pass between the items."""
        topics, first = self._retained(vhost).topics, b""
        while entries := topics.following(first):
            first = entries[-1][0] + b"\1"
            yield from (name.decode() for name, _ in entries)

    def retained_message(self, vhost: str, topic: str) -> RetainedReport | None:
        """Read a topic's message from the store."""
        return report_retained(self._context, self._retained(vhost), topic)

    def delete_retained(self, vhost: str, topic: str) -> None:
        """Subscribers are not told."""
        retained = self._retained(vhost)
        if retained.is_loaded and not retained.topics.get(topic.encode()):
            raise NotFound(f"no retained message for the topic {topic!r} in vhost {vhost!r}")
        retained.delete(topic)

    def _user_changed(self, name: str) -> None:
        if name not in self.kernel.get(AuthSwiftlet).users.real:
            self._lifetimes.deleted_users.add(name)

    def _retained(self, vhost: str) -> RetainedMessages:
        return self._lifetimes.host(self._queues.host(vhost)).retained


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [MqttSwiftlet]
