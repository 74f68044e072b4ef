"""The names that lead to another router: `orders@router3`, the reserved exchange, and replies."""

import functools
from collections.abc import Callable, Container, Iterable
from typing import Final

import attrs

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import NotFound, ParleyError, PreconditionFailed
from parleymq.stacks.model.message import Message, address_of
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange
from parleymq.stacks.model.ports.publishing import Target
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.names import DEFAULT_EXCHANGE_NAME, REMOTE_EXCHANGE, RESERVED_PREFIX
from parleymq.swiftlets.broker.permissions import CONFIGURE, WRITE
from parleymq.swiftlets.broker.target import ExchangeTarget
from parleymq.swiftlets.queues.exchanges.exchange import Binding, Exchange
from parleymq.swiftlets.queues.hosts.host import HostObserver, VirtualHost
from parleymq.swiftlets.queues.hosts.saved_definitions import restore
from parleymq.swiftlets.queues.queue import Queue

from .backlogs import Backlogs
from .stamps import MAY_CREATE, MAY_REPLY, MAY_WRITE
from .targets import Redirect, RemoteTarget

_BINDING_KIND: Final = "routing.binding"


class RemoteExchange(Exchange):
    """Routes `QUEUE@ROUTER` keys to backlogs. It is an exchange so that dead letters can use it."""

    def __init__(self, backlog_for: Callable[[Destination], Queue | None]) -> None:
        # If it were durable, bindings to it would be restored before it exists.
        super().__init__(DeclareExchange(name=REMOTE_EXCHANGE, type="x-remote", durable=False))
        self._backlog_for = backlog_for

    def add(self, binding: Binding) -> None:
        raise PreconditionFailed(f"{REMOTE_EXCHANGE} has no bindings: its keys are QUEUE@ROUTER")

    def match(self, key: str, message: Message) -> Iterable[Binding]:
        try:
            destination = Destination.parse(key)
            queue = self._backlog_for(destination)
            if queue is None or (
                key != message.address.key and _is_misrouted(message, destination, queue)
            ):
                return []
        except ParleyError:
            return []
        return [Binding(Bind(source=self.name, destination=queue.name), queue, None)]


class Addressing(HostObserver):
    def __init__(self, router: str, known: Container[str], backlogs: Backlogs) -> None:
        self._router = router
        self._known = known
        self._backlogs = backlogs

    def host_added(self, host: VirtualHost) -> None:
        host.install_exchange(RemoteExchange(functools.partial(self._queue, host)))
        for saved in host.store.all(_BINDING_KIND).values():
            if saved["vhost"] == host.name:
                host.bind(restore(Bind, saved))

    def bound(self, host: VirtualHost, binding: Binding) -> None:
        command = binding.command
        source = host.exchange(command.source)
        if isinstance(binding.exchange, RemoteExchange) and source.declaration.durable:
            saved = attrs.asdict(command) | {"vhost": host.name}
            host.store.put(_BINDING_KIND, f"{host.name}\0{binding.identity}", saved)

    def unbound(self, host: VirtualHost, binding: Binding) -> None:
        host.store.delete(_BINDING_KIND, f"{host.name}\0{binding.identity}")

    def resolve(self, client: BrokerClient, destination: Destination) -> Target | None:
        host = client.host
        router = replies.home_of(destination.name) if destination.topic else destination.router
        if router in ("", self._router):
            return None

        def admit(key: str) -> None:
            if router not in self._known:
                raise NotFound(f"no router {router!r} is known; a literal @ is @@")

        exchange: Exchange
        if destination.topic:
            # A reply must not wait for the notice of a temporary topic, which may be behind it.
            exchange = RemoteExchange(lambda _: self._backlogs.queue(host, router, True))
            access, address = MAY_REPLY, destination.address()
        else:
            exchange = host.exchange(REMOTE_EXCHANGE)
            access = _access(client, destination.name)
            address = address_of(REMOTE_EXCHANGE, str(destination))
        admit(address.key)
        target = RemoteTarget(
            ExchangeTarget(client.publisher, client.time_share, exchange, admit), access
        )
        target.address = address
        return target

    def wrap(self, client: BrokerClient, exchange: str, target: ExchangeTarget) -> Target | None:
        if exchange == REMOTE_EXCHANGE:
            return Redirect(target, "", functools.partial(_by_key, client))
        if not exchange:
            return Redirect(target, RESERVED_PREFIX, functools.partial(self._reply, client))
        return None

    def _reply(self, client: BrokerClient, literal: str) -> Target | None:
        destination = replies.read(literal)
        if destination.name == literal and replies.home_of(literal) in ("", self._router):
            return None
        return client.producer(destination)

    def _queue(self, host: VirtualHost, destination: Destination) -> Queue | None:
        if destination.router == self._router:
            return host.queues.get(destination.name)
        if destination.router not in self._known:
            return None
        return self._backlogs.queue(host, destination.router, False)


def _is_misrouted(message: Message, further: Destination, queue: Queue) -> bool:
    """Return whether a CC key would reach the wrong queue on another router.

    That router goes by the message's own key, so the CC key must name the same queue.
    """
    is_remote = queue.metadata.backlog is not None
    return is_remote and Destination.parse(message.address.key).name != further.name


def _by_key(client: BrokerClient, key: str) -> Target:
    destination = Destination.parse(key)
    if not destination.router:
        raise PreconditionFailed(f"a key of {REMOTE_EXCHANGE} is QUEUE@ROUTER, not {key!r}")
    return client.producer(destination)


def _access(client: BrokerClient, name: str) -> int:
    """Return the sender's rights: those that it has for a queue of that name on its own router."""
    rights = client.permissions.rights
    if not rights.allows(WRITE, DEFAULT_EXCHANGE_NAME):
        if name.startswith(RESERVED_PREFIX) and not rights.allows(WRITE, name):
            return MAY_REPLY
        client.permissions.require(WRITE, "queue", name)
    return MAY_CREATE if rights.allows(CONFIGURE, name) else MAY_WRITE
