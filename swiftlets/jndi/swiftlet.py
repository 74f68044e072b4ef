"""The JNDI Swiftlet: answers naming requests, with a set of handlers for each version."""

import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.negotiation import Stack, hookimpl
from parleymq.stacks.jndi.engine.bindings import FACTORY, Binding
from parleymq.stacks.jndi.engine.features import FAMILY, NamingStack
from parleymq.stacks.jndi.engine.server import NamingHandlers
from parleymq.stacks.kit import carried
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.ports.publishing import Target
from parleymq.stacks.model.replies import NAMING_QUEUE
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .directory import NameDirectory
from .names import ClientNames
from .target import NamingTarget

STANDARD_FACTORIES: Final = (
    "ConnectionFactory",
    "QueueConnectionFactory",
    "TopicConnectionFactory",
)


class JndiSwiftlet(Swiftlet[Any]):
    name = "jndi"
    requires = ("store", "queues", "broker")
    before = ("net",)

    async def start(self) -> None:
        kernel = self.kernel
        self.directory = NameDirectory(kernel.get(StoreSwiftlet).store)
        self._on_use: list[Callable[[Stack, str], None]] = []
        self._offers = kernel.get(NetSwiftlet).offers
        self._handlers = {s: NamingHandlers(s) for s in kernel.registry.stacks(FAMILY, NamingStack)}
        for name in STANDARD_FACTORIES:
            self.directory.register(Binding(name, FACTORY))
        kernel.get(QueuesSwiftlet).add_observer(self.directory)
        kernel.get(BrokerSwiftlet).destinations.add_resolver(self._resolve)

    def add_use_listener(self, listener: Callable[[Stack, str], None]) -> None:
        """The listener is told the stack and the user's name for each request."""
        self._on_use.append(listener)

    def _resolve(self, client: BrokerClient, destination: Destination) -> Target | None:
        if destination != Destination(NAMING_QUEUE):
            return None
        return NamingTarget(client, functools.partial(self._answer, client))

    def _answer(self, client: BrokerClient, body: bytes) -> bytes:
        served = [s for s in self._handlers if (FAMILY, s.version) not in self._offers.retired]
        request = carried.receive(FAMILY, served, body)
        if isinstance(request, bytes):
            return request
        for listener in self._on_use:
            listener(request.stack, client.user)
        names = ClientNames(client, self.directory, self._offers)
        return self._handlers[request.stack].answer(names, request.name, request.fields)


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [JndiSwiftlet]
