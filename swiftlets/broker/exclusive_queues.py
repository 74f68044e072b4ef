"""The queues that belong to one client and end with it: exclusive ones and temporaries."""

from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.errors import AccessRefused, LimitExceeded, ResourceLocked
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.metadata import Metadata
from parleymq.swiftlets.queues.queue import Queue

MAX_TEMPORARIES: Final = 65535


class ExclusiveQueues:
    """Each client has one of these, and it is the `owner` of that client's queues."""

    def __init__(self, host: VirtualHost) -> None:
        self._host = host
        self._queues: dict[Queue, None] = {}
        self._closed = False

    def add(self, queue: Queue) -> None:
        self._queues[queue] = None
        queue.make_exclusive(self)

    def add_temporary(self, name: str) -> None:
        self.reclaim_name(name)
        if name not in self._host.queues:
            if len(self._queues) >= MAX_TEMPORARIES:
                raise LimitExceeded(f"a connection is limited to {MAX_TEMPORARIES} temporaries")
            self._host.check_queue_limit(name)
            declaration = DeclareQueue(name=name, durable=False, exclusive=True)
            self.add(self._host.add_queue(declaration, Metadata(native=True, temporary=True)))

    def forget(self, queue: Queue) -> None:
        self._queues.pop(queue, None)

    def owns(self, queue: Queue) -> bool:
        return queue.owner is self

    def check_unlocked(self, queue: Queue) -> None:
        """Refuse a queue that is exclusive to another client."""
        if queue.owner is not None and queue.owner is not self:
            raise self.locked_error(queue)

    def locked_error(self, queue: Queue) -> ResourceLocked:
        label = self._host.label("queue", queue.name)
        return ResourceLocked(f"cannot obtain exclusive access to locked {label}")

    def reclaim_name(self, name: str) -> None:
        """If a queue of this name awaits deletion, delete it now, so that the name is free."""
        if queue := self._host.queues.get(name):
            is_orphan = isinstance(queue.owner, ExclusiveQueues) and queue.owner._closed
            if queue.declaration.auto_delete and self._host.scheduler.has_jobs():
                for subscription in list(queue.consumers.subscriptions):
                    subscription.cancel_if_client_has_gone()
            if not queue.deleted and (is_orphan or queue.is_abandoned()):
                self._host.delete_queue(queue)

    def close(self) -> None:
        self._closed = True
        if self._queues:
            self._host.scheduler.start(self._delete_all())

    def _delete_all(self) -> Iterator[int]:
        while self._queues:
            queue = self._queues.popitem()[0]
            if not queue.deleted:
                self._host.delete_queue(queue)
            yield 1


def check_exclusive_use(host: VirtualHost, queue: Queue, wants_exclusive: bool) -> None:
    """Refuse a new consumer if it, or one that the queue has, must be the only one."""
    others = queue.consumers.subscriptions
    has_exclusive = bool(others) and others[0].options.exclusive
    is_shared = bool(others) or queue.rules.single_active_consumer
    if has_exclusive or (wants_exclusive and is_shared):
        raise AccessRefused(f"{host.label('queue', queue.name)} in exclusive use")
