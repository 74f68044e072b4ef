"""Keeps a router's open clients, and acts on them when time, rights or hosts change."""

from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.errors import ConnectionForced, NotFound
from parleymq.swiftlets.kernel.turn import CallbackTask, Turn
from parleymq.swiftlets.queues.hosts.host import HostObserver, VirtualHost
from parleymq.swiftlets.queues.queue import Queue

from .client import BrokerClient
from .exclusive_queues import ExclusiveQueues

_CLOSE_COST: Final = 128


class OpenClients(HostObserver):
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._clients: dict[BrokerClient, None] = {}
        self._changed_users: set[str] = set()
        self._review = CallbackTask(self._review_rights)

    def __iter__(self) -> Iterator[BrokerClient]:
        """Iterate over a copy, so that clients may open and close meanwhile."""
        return iter(list(self._clients))

    def __len__(self) -> int:
        return len(self._clients)

    def add(self, client: BrokerClient) -> None:
        self._clients[client] = None

    def remove(self, client: BrokerClient) -> None:
        del self._clients[client]

    def user_changed(self, name: str) -> None:
        self._changed_users.add(name)
        self._turn.schedule(self._review)

    def check_consumer_timeouts(self) -> Iterator[int]:
        for client in self:
            yield 1 + client.check_timeouts() // 8

    def host_closing(self, host: VirtualHost) -> Iterator[int]:
        for client in [client for client in self._clients if client.host is host]:
            client.abort(NotFound(f"vhost {host.name!r} was deleted"))
            client.close()
            yield _CLOSE_COST

    def queue_deleted(self, host: VirtualHost, queue: Queue) -> None:
        if isinstance(queue.owner, ExclusiveQueues):
            queue.owner.forget(queue)

    def _review_rights(self) -> None:
        """End each client that may have lost a right, since links are checked only on opening."""
        names, self._changed_users = self._changed_users, set()
        for client in self:
            if client.user in names and not client.permissions.refresh():
                client.abort(ConnectionForced(f"the rights of {client.user!r} have changed"))
