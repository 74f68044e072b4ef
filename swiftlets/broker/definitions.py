"""Declares, inspects, binds and deletes queues and exchanges for one client, within its rights."""

import secrets

import attrs

from parleymq.stacks.model.errors import AccessRefused, PreconditionFailed
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange, DeclareQueue, QueueStatus
from parleymq.stacks.model.replies import TEMPORARY_PREFIX
from parleymq.swiftlets.queues.exchanges.exchange import Exchange
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.rules import (
    CLASSIC,
    check_equivalent,
    check_same,
    with_default_type,
)

from .exclusive_queues import ExclusiveQueues
from .names import RESERVED_PREFIX
from .permissions import CONFIGURE, READ, WRITE, Permissions
from .sync import SyncBarrier


class ClientDefinitions:
    def __init__(
        self,
        host: VirtualHost,
        permissions: Permissions,
        exclusive: ExclusiveQueues,
        sync: SyncBarrier,
    ) -> None:
        self._host = host
        self._permissions = permissions
        self._exclusive = exclusive
        self._sync = sync

    def queue(self, right: str, name: str) -> Queue:
        """Return a queue that the client may use. Its own temporaries need no right."""
        queue = self._host.queues.get(name)
        if queue is None or not self._exclusive.owns(queue) or not queue.metadata.temporary:
            self._permissions.require(right, "queue", name)
        queue = self._host.queue(name)
        self._exclusive.check_unlocked(queue)
        return queue

    def declare_queue(self, command: DeclareQueue) -> QueueStatus:
        name = command.name or f"amq.gen-{secrets.token_urlsafe(16)}"
        self._exclusive.reclaim_name(name)
        typed = with_default_type(command, self._host.default_queue_type)
        if name in self._host.queues:
            queue = self.queue(CONFIGURE, name)
            label = self._host.label("queue", name)
            if command.exclusive == (queue.owner is None):
                raise self._exclusive.locked_error(queue)
            # A queue that was created on first use did not get the host's default type.
            is_native = queue.metadata.native and queue.rules.type.name == CLASSIC
            check_equivalent(queue.declaration, command if is_native else typed, label)
            queue.touch()
        else:
            self._refuse_reserved("queue", command.name)
            self._permissions.require(CONFIGURE, "queue", name)
            if isinstance(exchange := command.arguments.get("x-dead-letter-exchange"), str):
                self._permissions.require(READ, "queue", name)
                self._permissions.require_onward(
                    exchange, command.arguments.get("x-dead-letter-routing-key")
                )
            self._host.check_queue_limit(name)
            queue = self._host.add_queue(attrs.evolve(typed, name=name))
            if command.exclusive:
                self._exclusive.add(queue)
        self._sync.note_write(queue.durable)
        return _status(queue)

    def inspect_queue(self, name: str) -> QueueStatus:
        queue = self._host.queue(name)
        self._exclusive.check_unlocked(queue)
        queue.touch()
        return _status(queue)

    def purge_queue(self, name: str) -> int:
        queue = self.queue(READ, name)
        purged = queue.purge()
        self._sync.note_removal(queue.durable)
        return purged

    def delete_queue(self, name: str, if_unused: bool, if_empty: bool) -> int:
        if name not in self._host.queues:
            # Deleting a temporary queue takes no right, so neither does deleting it again.
            if not name.startswith(TEMPORARY_PREFIX):
                self._permissions.require(CONFIGURE, "queue", name)
            return 0
        queue = self.queue(CONFIGURE, name)
        if if_unused and queue.consumers.subscriptions:
            raise PreconditionFailed(f"{self._host.label('queue', name)} in use")
        if if_empty and not queue.is_empty():
            raise PreconditionFailed(f"{self._host.label('queue', name)} not empty")
        ready = queue.ready
        self._host.delete_queue(queue)
        self._sync.note_removal(queue.durable)
        return ready

    def declare_exchange(self, command: DeclareExchange) -> None:
        self._refuse_default(command.name)
        self._permissions.require(CONFIGURE, "exchange", command.name)
        if command.name in self._host.exchanges:
            self._check_same_exchange(self._host.exchanges[command.name], command)
        else:
            self._refuse_reserved("exchange", command.name)
            if isinstance(alternate := command.arguments.get("alternate-exchange"), str):
                self._permissions.require(READ, "exchange", command.name)
                if command.type == "topic":
                    self._permissions.require_topic(READ, command.name, None)
                self._permissions.require_onward(alternate)
            self._host.add_exchange(command)
        self._sync.note_write(command.durable)

    def inspect_exchange(self, name: str) -> None:
        self._refuse_default(name)
        self._host.exchange(name)

    def delete_exchange(self, name: str, if_unused: bool) -> None:
        self._refuse_default(name)
        self._refuse_reserved("exchange", name)
        self._permissions.require(CONFIGURE, "exchange", name)
        if exchange := self._host.exchanges.get(name):
            if if_unused and exchange.bindings:
                raise PreconditionFailed(f"{self._host.label('exchange', name)} in use")
            self._host.delete_exchange(exchange)
            self._sync.note_removal(exchange.declaration.durable)

    def bind(self, command: Bind) -> None:
        self._check_binding(command)
        if command.to_exchange:
            self._permissions.require_onward(command.destination)
        self._host.bind(command)

    def unbind(self, command: Bind) -> None:
        self._check_binding(command)
        self._host.unbind(command)

    def bindings(self, source: str) -> list[Bind]:
        self._permissions.require(READ, "exchange", source)
        exchange = self._host.exchanges.get(source)
        return [] if exchange is None else [found.command for found in exchange.bindings.values()]

    def _check_binding(self, command: Bind) -> None:
        self._refuse_default(command.source)
        queue = None if command.to_exchange else self._host.queues.get(command.destination)
        if command.to_exchange:
            self._refuse_default(command.destination)
        elif queue is not None:
            self._exclusive.check_unlocked(queue)
        self._permissions.require(
            WRITE, "exchange" if command.to_exchange else "queue", command.destination
        )
        self._permissions.require_binding_source(command.source, command.key)
        self._sync.note_write(queue is None or queue.durable)

    def _check_same_exchange(self, exchange: Exchange, asked: DeclareExchange) -> None:
        current = exchange.declaration
        pairs = [
            (name, getattr(current, name), getattr(asked, name))
            for name in ("type", "durable", "auto_delete", "internal")
        ]
        name = "alternate-exchange"
        pairs.append((name, current.arguments.get(name), asked.arguments.get(name)))
        check_same(pairs, self._host.label("exchange", exchange.name))

    def _refuse_default(self, exchange: str) -> None:
        if not exchange:
            raise AccessRefused("operation not permitted on the default exchange")

    def _refuse_reserved(self, kind: str, name: str) -> None:
        if name.startswith(RESERVED_PREFIX):
            raise AccessRefused(f"{kind} name {name!r} contains reserved prefix 'amq.*'")


def _status(queue: Queue) -> QueueStatus:
    return QueueStatus(
        queue.name, queue.ready, len(queue.consumers.subscriptions), queue.declaration
    )
