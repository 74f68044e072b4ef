"""The queues in which messages wait for other routers: two for each router and virtual host."""

from collections.abc import Iterator

from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.smqpr.engine.node import Node
from parleymq.swiftlets.queues.hosts.host import HostObserver, VirtualHost
from parleymq.swiftlets.queues.metadata import BacklogTarget, Metadata
from parleymq.swiftlets.queues.queue import Queue

from .forwarder import ASSIGNMENTS_KIND, Forwarder


class Backlogs(HostObserver):
    def __init__(self, node: Node, most_messages: int, most_bytes: int) -> None:
        self._node = node
        self._arguments = {
            "x-max-length": most_messages,
            "x-max-length-bytes": most_bytes,
            "x-overflow": "reject-publish",
        }
        self._by_router: dict[str, dict[Queue, Forwarder]] = {}

    def __iter__(self) -> Iterator[Forwarder]:
        return iter([one for each in self._by_router.values() for one in each.values()])

    def of(self, router: str) -> list[Forwarder]:
        return list(self._by_router.get(router, {}).values())

    def queue(self, host: VirtualHost, router: str, topics: bool) -> Queue:
        """Return a backlog queue, which is made when it is first needed."""
        name = f"amq.{'topic-' if topics else ''}backlog.{router}"
        if name not in host.queues:
            metadata = Metadata(backlog=BacklogTarget(router=router, topics=topics))
            host.add_queue(DeclareQueue(name=name, arguments=self._arguments), metadata)
        return host.queues[name]

    def host_added(self, host: VirtualHost) -> None:
        for queue in list(host.queues.values()):
            if queue.metadata.backlog is not None:
                host.change_arguments(queue, self._arguments)
                self.queue_added(host, queue)

    def queue_added(self, host: VirtualHost, queue: Queue) -> None:
        if remote := queue.metadata.backlog:
            forwarder = Forwarder(host, queue, remote.router, remote.topics, self._node)
            self._by_router.setdefault(forwarder.router, {})[queue] = forwarder
            forwarder.start()

    def queue_deleted(self, host: VirtualHost, queue: Queue) -> None:
        if remote := queue.metadata.backlog:
            del self._by_router[remote.router][queue]
            host.store.delete(ASSIGNMENTS_KIND, str(queue.number))

    def tick(self) -> None:
        for forwarder in self:
            if forwarder.stopped and not forwarder.queue.damage:
                self.queue_added(forwarder.host, forwarder.queue)
            elif any(hop.outgoing.held for hop in forwarder.next_hops.values()):
                forwarder.reroute()
