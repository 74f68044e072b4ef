"""What a lossless shovel adds: it waits wherever its destination queue would drop a message."""

from parleymq.stacks.model.message import Message, moment_after
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.queues.enqueue.capacity import expires_early, obstacle, room
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.rules import UNLIMITED
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .definition import Definition


class Admission:
    def __init__(self, kernel: Kernel, definition: Definition) -> None:
        self._turn = kernel.turn
        self._hosts = kernel.get(QueuesSwiftlet).hosts
        self._definition = definition
        self._next: Message | None = None
        """The message that last had to wait. The source delivers it first again."""
        self._largest_bytes = 0

    def queue(self) -> Queue | None:
        host = self._hosts.get(self._definition.destination_vhost or self._definition.vhost)
        return None if host is None else host.queues.get(self._definition.destination_queue)

    def obstacle(self) -> str:
        """Return why the next message has to wait, or "" if it need not."""
        if (queue := self.queue()) is None:
            return f"there is no queue {self._definition.destination_queue!r}"
        return obstacle(queue, self._next, self._definition.source_ttl_ms)

    def room(self) -> int:
        """Return how many messages may be in flight, if none is larger than the earlier ones."""
        if (queue := self.queue()) is None or self.obstacle():
            return 0
        size_is_unknown = queue.rules.max_bytes != UNLIMITED and not self._largest_bytes
        if size_is_unknown or expires_early(queue, self._next, self._definition.source_ttl_ms):
            return 1
        return max(1, room(queue, self._largest_bytes))

    def forget_next(self) -> None:
        self._next = None

    def admit(self, message: Message) -> bool:
        self._next = message
        if self.obstacle():
            return False
        self._next = None
        self._largest_bytes = max(self._largest_bytes, len(message.body), 1)
        if message.expires_at_ms and self._definition.source_url:
            # Its time to live must not run out while it waits in the shovel.
            ttl_ms = message.expires_at_ms - message.arrived_at_ms
            message.arrived_at_ms = self._turn.now_ms()
            message.expires_at_ms = moment_after(message.arrived_at_ms, ttl_ms)
        return True
