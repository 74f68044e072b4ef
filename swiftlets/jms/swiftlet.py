"""The JMS Swiftlet: runs each client stack on the shared queues."""

import functools
import logging
from typing import Any

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.model.ports.commands import Limits
from parleymq.stacks.smqp.engine.features import FAMILY
from parleymq.stacks.smqp.engine.server import ServerEnd
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.broker.broker import RouterBroker
from parleymq.swiftlets.broker.destinations import Services
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.kernel.turn import Call
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from parleymq.swiftlets.topics.swiftlet import TopicsSwiftlet

from .resumable_sessions import ResumableSessions

log = logging.getLogger("parleymq.jms")


@attrs.frozen(kw_only=True)
class JmsSettings:
    reconnect_window_ms: int = setting(
        60_000,
        "How long a client whose connection broke may take to come back and carry on. 0 is never.",
        most=86_400_000,
    )


class JmsSwiftlet(Swiftlet[JmsSettings]):
    name = "jms"
    requires = ("store", "auth", "queues", "topics")
    before = ("net",)
    settings_class = JmsSettings

    async def start(self) -> None:
        kernel = self.kernel
        self._net, self._auth = kernel.get(NetSwiftlet), kernel.get(AuthSwiftlet)
        self._storage = kernel.get(StoreSwiftlet)
        self._brokers: list[RouterBroker] = []
        self.services = Services(
            router=kernel.settings.name,
            queues=kernel.get(QueuesSwiftlet),
            topics=kernel.get(TopicsSwiftlet),
            compile_selector=SelectorCompiler().compile,
        )
        for host in self.services.queues.hosts.values():
            self.services.topics.restore_filters(host, self.services.compile_selector)
        self.limits = Limits(
            max_message_bytes=self._net.settings.max_message_bytes,
            heartbeat_ms=self._net.settings.heartbeat_ms,
            product_version=VERSION,
        )
        broker = self.broker(self.limits)
        window_ms = self.settings.reconnect_window_ms
        self._resumables = ResumableSessions(kernel.turn, self._storage.store, window_ms)
        claim = self._resumables.claim if window_ms else None
        self._net.serve(FAMILY, lambda wire, stack: ServerEnd(wire, stack, broker, claim))
        self._changed_users: set[str] = set()
        self._review = Call(self._review_rights)
        self._auth.users.listeners.append(self._user_changed)
        self._storage.pressure_listeners.append(self._block)
        if self._storage.space.reason:
            self._block(self._storage.space.reason)

    async def stop(self) -> None:
        self._resumables.stop()

    def broker(self, limits: Limits) -> RouterBroker:
        broker = RouterBroker(self.kernel.release, limits, self._auth.authenticator, self.services)
        broker.blocked = self._storage.space.reason
        self._brokers.append(broker)
        return broker

    def _block(self, reason: str) -> None:
        if reason:
            log.warning("publishers are blocked: %s in %s", reason, self._storage.disk.folder)
        else:
            log.warning("publishers are no longer blocked")
        for broker in self._brokers:
            broker.blocked = reason
        for connection in list(self._net.connections):
            if not connection.closed:
                connection.guard(functools.partial(connection.endpoint.blocked, reason))

    def _user_changed(self, name: str) -> None:
        self._changed_users.add(name)
        self.kernel.turn.schedule(self._review)

    def _review_rights(self) -> None:
        names, self._changed_users = self._changed_users, set()
        for client in list(self.services.queues.clients):
            if client.user in names:
                client.review_rights()


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [JmsSwiftlet]
