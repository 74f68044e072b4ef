"""The queues in which messages wait for other routers: two for each router and virtual host."""

from collections.abc import Iterator

from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.smqpr.engine.node import Node
from parleymq.swiftlets.queues.hosts.host import Observer, VirtualHost
from parleymq.swiftlets.queues.metadata import Metadata, RemoteRouter
from parleymq.swiftlets.queues.queue import Queue

from .backlog import BOUND_KIND, Backlog


class Backlogs(Observer):
    def __init__(self, node: Node, most_messages: int, most_bytes: int) -> None:
        self._node = node
        self._arguments = {
            "x-max-length": most_messages,
            "x-max-length-bytes": most_bytes,
            "x-overflow": "reject-publish",
        }
        self._by_router: dict[str, dict[Queue, Backlog]] = {}

    def __iter__(self) -> Iterator[Backlog]:
        return iter([backlog for each in self._by_router.values() for backlog in each.values()])

    def of(self, router: str) -> list[Backlog]:
        return list(self._by_router.get(router, {}).values())

    def queue(self, host: VirtualHost, router: str, topics: bool) -> Queue:
        """It is made when it is first needed."""
        name = f"amq.{'topic-' if topics else ''}backlog.{router}"
        if name not in host.queues:
            metadata = Metadata(backlog=RemoteRouter(router=router, topics=topics))
            host.add_queue(DeclareQueue(name=name, arguments=self._arguments), metadata)
        return host.queues[name]

    def host_added(self, host: VirtualHost) -> None:
        for queue in list(host.queues.values()):
            if queue.metadata.backlog is not None:
                host.change_arguments(queue, self._arguments)
                self.queue_added(host, queue)

    def queue_added(self, host: VirtualHost, queue: Queue) -> None:
        if about := queue.metadata.backlog:
            backlog = Backlog(host, queue, about.router, about.topics, self._node)
            self._by_router.setdefault(backlog.router, {})[queue] = backlog
            backlog.start()

    def queue_deleted(self, host: VirtualHost, queue: Queue) -> None:
        if about := queue.metadata.backlog:
            del self._by_router[about.router][queue]
            host.store.delete(BOUND_KIND, str(queue.number))

    def tick(self) -> None:
        for backlog in self:
            if backlog.stopped and not backlog.queue.damage:
                self.queue_added(backlog.host, backlog.queue)
            elif any(leg.outflow.held for leg in backlog.legs.values()):
                backlog.steer()
