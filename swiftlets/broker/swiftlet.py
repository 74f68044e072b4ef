"""The Broker Swiftlet: every protocol and tool reaches the queues through a client made here."""

import functools
import logging
from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.commands import ConnectionLimits
from parleymq.stacks.model.ports.consuming import Selector
from parleymq.stacks.model.ports.foreign import ForeignStack
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.kernel.scheduler import Job
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .broker import RouterBroker
from .client import Abort, BrokerClient
from .clients import OpenClients
from .destinations import Destinations
from .expiring_keys import ExpiringKeys
from .global_parameters import GlobalParameters
from .transactions import OpenTransactions
from .usage import Usage

log = logging.getLogger("parleymq.broker")

_TICK_MS: Final = 1000


class BrokerSwiftlet(Swiftlet[Any]):
    """The door to the queues for every protocol. A plugin needs only `serve_foreign`."""

    name = "broker"
    requires = ("store", "auth", "queues")
    before = ("net",)

    async def start(self) -> None:
        kernel = self.kernel
        self._net, self._auth = kernel.get(NetSwiftlet), kernel.get(AuthSwiftlet)
        self._storage, queues = kernel.get(StoreSwiftlet), kernel.get(QueuesSwiftlet)
        self.clients = OpenClients(kernel.turn)
        self.usage = Usage()
        self.global_parameters = GlobalParameters(self._storage.store, kernel.settings.name)
        self.destinations = Destinations(kernel.settings.name, queues)
        self.expiring_keys = ExpiringKeys(
            kernel.turn, self._storage.store, kernel.scheduler, kernel.budgets.memory.connections
        )
        self.limits = ConnectionLimits(
            max_message_bytes=self._net.settings.max_message_bytes,
            heartbeat_ms=self._net.settings.heartbeat_ms,
            product_version=VERSION,
        )
        """These limits hold for every protocol whose own Swiftlet does not change them."""
        self.transactions = OpenTransactions(
            kernel.turn,
            kernel.scheduler,
            kernel.budgets,
            self._net.budgets.scratch,
        )
        self._selectors = SelectorCompiler()
        self._ports: list[RouterBroker] = []
        self._timeout_check: Job | None = None
        self._net.budgets.scratch.open(self._storage.disk.folder, self._disk_room_bytes)
        queues.add_observer(self.clients)
        queues.add_observer(self.usage)
        self._auth.users.add_listener(self.clients.user_changed)
        self._storage.add_pressure_listener(self.block_publishers)
        if self._storage.space.reason:
            self.block_publishers(self._storage.space.reason)
        for family in kernel.registry.families():
            self.serve_foreign(family)
        self._ticker = kernel.turn.every(_TICK_MS, self._tick)

    async def stop(self) -> None:
        self._ticker.cancel()
        self._net.budgets.scratch.close()

    def port(self, limits: ConnectionLimits) -> Broker:
        """Return a `Broker` port for the stacks that are to run under these limits."""
        port = RouterBroker(self, limits)
        port.blocked = self._storage.space.reason
        self._ports.append(port)
        return port

    def serve_foreign(self, family: str, service: object = None, **limits: Any) -> None:
        """Serve a family's foreign stacks, if any are loaded, with some `limits` changed.

        They find `service`, such as their Swiftlet, as `Broker.service`. The broker serves every
        family at its start, and a later call replaces that.
        """
        if self.kernel.registry.stacks(family, ForeignStack):
            port = self.port(attrs.evolve(self.limits, **limits))
            port.service = service
            self._net.serve(family, lambda wire, stack: stack.accept(wire, port))

    def open_client(
        self, host: VirtualHost, principal: Principal, abort: Abort, wire: Wire | None = None
    ) -> BrokerClient:
        """Open a client, which the caller must close. A tool inside the router has no wire."""
        client = BrokerClient(self, host, principal, abort, wire)
        self.clients.add(client)
        return client

    def compile_selector(self, text: str) -> Selector:
        """Compile a JMS selector, or raise a ParleyError that says what is wrong with it."""
        return self._selectors.compile(text)

    def block_publishers(self, reason: str) -> None:
        """Tell every connection why publishers must wait. An empty reason lets them go on."""
        if reason:
            log.warning("publishers are blocked: %s in %s", reason, self._storage.disk.folder)
        else:
            log.warning("publishers are no longer blocked")
        self._net.budgets.input.are_publishers_blocked = bool(reason)
        for port in self._ports:
            port.blocked = reason
        for connection in list(self._net.connections):
            if not connection.closed:
                connection.guard(functools.partial(connection.endpoint.blocked, reason))

    def _disk_room_bytes(self) -> int:
        return self._storage.disk.space()[0] - self.kernel.budgets.disk.reserve_bytes

    def _tick(self) -> None:
        self.expiring_keys.expire()
        if self._timeout_check is None or self._timeout_check.done:
            steps = self.clients.check_consumer_timeouts()
            self._timeout_check = self.kernel.scheduler.start(steps)


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [BrokerSwiftlet]
