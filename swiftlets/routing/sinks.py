# parleymq: compiled
"""What becomes of the messages that a neighbour sends: passed on, queued, or published."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any, Final

from parleymq.stacks.model.destination import TOPIC_EXCHANGE, Destination
from parleymq.stacks.model.errors import AccessRefused, NotFound, ParleyError
from parleymq.stacks.model.message import NOWHERE, Address, Message, pack_name
from parleymq.stacks.model.ports.publishing import REFUSED
from parleymq.stacks.model.route import MAX_HOPS
from parleymq.stacks.smqpr.engine.incoming_stream import Sink
from parleymq.swiftlets.broker.names import RESERVED_PREFIX
from parleymq.swiftlets.queues.enqueue.capacity import move_obstacle
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.space import SpaceGuard

from .backlogs import Backlogs
from .dead_letters import dead_letter
from .stamps import MAY_CREATE, MAY_WRITE, MOVED, MOVED_FROM_DISK, Stamp

_TAKEN_KIND: Final = "routing.taken"


class SinkFactory:
    """Makes the sink of each incoming stream, and holds what the sinks share."""

    def __init__(
        self,
        router: str,
        queues: QueuesSwiftlet,
        space: SpaceGuard,
        backlogs: Backlogs,
        known: Container[str],
    ) -> None:
        self.router = router
        self.queues = queues
        self.space = space
        self.backlogs = backlogs
        self.known = known
        self.new_neighbours: set[str] = set()
        """The neighbours whose current link is the first that this store has had with them."""

    def sink(self, neighbour: str, opening: dict[str, Any]) -> Sink:
        if opening["router"] != self.router:
            return TransitSink(self, neighbour, opening)
        if opening["topics"]:
            return TopicSink(self, neighbour, opening)
        return QueueSink(self, neighbour, opening)


class StoredSink(Sink):
    """The base of every sink. It saves the last id taken, by which duplicates are detected."""

    def __init__(self, factory: SinkFactory, neighbour: str, opening: dict[str, Any]) -> None:
        self.factory = factory
        self.vhost: str = opening["vhost"]
        self.router: str = opening["router"]
        self.topics: bool = opening["topics"]
        self.stamp = Stamp(b"")
        self.host: VirtualHost = factory.queues.add_host(self.vhost)
        self.topology = self.host.topology
        self.enqueuer = self.host.shared.enqueuer
        self.generation = -1
        self._epoch: int = opening["epoch"]
        pack_name(self.router)
        self._key = f"{neighbour}\0{self.router}\0{self.topics:d}{self.vhost}"
        # A sender begins an epoch only when nothing of the last can come again.
        taken = self.host.store.get(_TAKEN_KIND, self._key)
        epoch, last_id = taken or (0, 0)
        # What is resent may have been delivered by a failed active, or from a store that is gone.
        self._may_have_forgotten = self.host.resources.watermarks.floor > 0 or (
            taken is None and neighbour in factory.new_neighbours
        )
        super().__init__(last_id if epoch == self._epoch else 0)

    def place(self, message: Message) -> bool:
        raise NotImplementedError

    def forget_routes(self) -> None:
        raise NotImplementedError

    def take(self, message: Message) -> bool:
        if self.factory.space.reason:
            return False
        if self.generation != self.topology.generation:
            self.host = self.factory.queues.add_host(self.vhost)
            self.topology = self.host.topology
            self.generation = self.topology.generation
            self.forget_routes()
        if message.extra != self.stamp.extra:
            self.stamp = Stamp(message.extra)
            self.forget_routes()
        if self.stamp.may_repeat or (self.stamp.resent and self._may_have_forgotten):
            message.may_repeat = True
        return self.place(message)

    def obstacle(self, body_bytes: int) -> str:
        return self.factory.space.reason

    def save(self, done: Callable[[], None]) -> None:
        self.host.store.put(_TAKEN_KIND, self._key, [self._epoch, self.last_id])
        self.host.store.after_sync(done)
        if self.router == self.factory.router:
            # A consumer may get them in this turn, and a resent copy would not be flagged.
            self.host.store.write_before_output()

    def give_up(self, message: Message, problem: str) -> None:
        dead_letter(self.host, message, f"at router {self.factory.router!r}: {problem}")


class TransitSink(StoredSink):
    """Puts the messages for another router in the backlog for that router."""

    def __init__(self, factory: SinkFactory, neighbour: str, opening: dict[str, Any]) -> None:
        super().__init__(factory, neighbour, opening)
        self._backlog: list[Queue] = []

    def forget_routes(self) -> None:
        self._backlog = []

    def place(self, message: Message) -> bool:
        if not self._backlog:
            if self.router not in self.factory.known:
                return False
            self._backlog = [self.factory.backlogs.queue(self.host, self.router, self.topics)]
        queue = self._backlog[0]
        if self.stamp.hops >= MAX_HOPS:
            self.give_up(message, f"it has not reached {self.router!r} in {MAX_HOPS} hops")
        elif not queue.refuses(1, len(message.body)):
            message.extra = self.stamp.onward
            self.enqueuer.send(self._backlog, message)
        elif not queue.is_empty():
            return False
        else:
            self.give_up(message, f"it is larger than the backlog for {self.router!r} may be")
        return True

    def obstacle(self, body_bytes: int) -> str:
        if self.router not in self.factory.known:
            return f"no router {self.router!r} is known"
        if any(not queue.is_empty() and queue.refuses(1, body_bytes) for queue in self._backlog):
            return f"the backlog for {self.router!r} is full"
        return super().obstacle(body_bytes)


class QueueSink(StoredSink):
    """Puts each message in the queue of this router that its key names."""

    def __init__(self, factory: SinkFactory, neighbour: str, opening: dict[str, Any]) -> None:
        super().__init__(factory, neighbour, opening)
        self._key_seen = ""
        self._queues: list[Queue] = []
        self._address: Address = NOWHERE

    def forget_routes(self) -> None:
        self._queues = []

    def place(self, message: Message) -> bool:
        if not self._queues or message.address.key != self._key_seen:
            try:
                destination = Destination.parse(message.address.key)
                self._queues = [self._queue(destination.name)]
            except ParleyError as error:
                self.give_up(message, str(error))
                return True
            self._key_seen, self._address = message.address.key, destination.address()
        message.address = self._address
        message.extra = self.stamp.bare
        if self.stamp.access >= MOVED:
            self._place_moved(self._queues[0], message)
        elif self.enqueuer.full_queue(self._queues, message) is not None:
            self.give_up(message, f"{self.host.label('queue', self._address.key)} is full")
        else:
            self.enqueuer.send(self._queues, message)
        return True

    def _place_moved(self, queue: Queue, message: Message) -> None:
        problem = move_obstacle(queue, message, self.stamp.access == MOVED_FROM_DISK)
        if problem:
            self.give_up(message, problem)
        else:
            self.factory.queues.expiry_holds.hold(queue)
            self.enqueuer.move(queue, message)

    def _queue(self, name: str) -> Queue:
        host, access = self.host, self.stamp.access
        queue = host.queues.get(name)
        if queue is None:
            if name.startswith(RESERVED_PREFIX) or not self.factory.queues.settings.auto_create:
                raise NotFound(f"no {host.label('queue', name)}")
            if access < MAY_CREATE:
                raise NotFound(f"no {host.label('queue', name)}, and the sender may not create it")
            host.check_queue_limit(name)
            return host.native_queue(name)
        if queue.metadata.backlog is not None or (
            access < MAY_WRITE and not queue.metadata.temporary
        ):
            raise AccessRefused(f"the sender may not write to {host.label('queue', name)}")
        return queue


class TopicSink(StoredSink):
    """Publishes to local subscribers only: the publisher's router sends each router a copy."""

    def __init__(self, factory: SinkFactory, neighbour: str, opening: dict[str, Any]) -> None:
        super().__init__(factory, neighbour, opening)
        self._routed: Address | None = None
        self._queues: list[Queue] = []

    def forget_routes(self) -> None:
        self._routed = None

    def place(self, message: Message) -> bool:
        if message.address is not self._routed:
            topology = self.topology
            if self.stamp.access < MAY_WRITE and message.address.key not in topology.queues:
                self.give_up(message, f"no temporary topic {message.address.key!r}")
                return True
            exchange, key = topology.exchanges[TOPIC_EXCHANGE], message.address.key
            if self.stamp.keys and self.stamp.access >= MAY_WRITE:
                queues = topology.walk(exchange, [key, *self.stamp.keys], message, None)
            else:
                queues = topology.route(exchange, key, message)
            self._queues = [queue for queue in queues if not queue.routes_again]
            self._routed = message.address if topology.last_was_by_key else None
        message.extra = self.stamp.bare
        if self.enqueuer.send(self._queues, message) == REFUSED:
            self.give_up(message, "a subscriber's queue is full")
        return True
