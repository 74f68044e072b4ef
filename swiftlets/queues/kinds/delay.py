# parleymq: compiled
"""The hidden queue of a delaying exchange. It holds each message for its `x-delay`."""

from __future__ import annotations

import functools

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message, moment_after
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.swiftlets.queues.exchanges.delay_header import delay_ms
from parleymq.swiftlets.queues.queue import DELAYED, Queue, QueueHost
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.queues.storage.delays import Delays, has_room_always
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS


class DelayQueue(Queue):
    def __init__(
        self, host: QueueHost, resources: Resources, number: int, declaration: DeclareQueue
    ) -> None:
        super().__init__(host, resources, number, declaration)
        # As in RabbitMQ, a transient message outlives a restart while it waits.
        self.stores_transient = True
        release = functools.partial(host.release_held, self, DELAYED)
        self._delays = Delays(resources, number << LEVEL_BITS | DELAYED, has_room_always, release)

    def reroutes_by_own_keys(self) -> bool:
        return True

    def put(self, message: Message) -> None:
        # The store writes an id once, and other queues may have this one without the delay.
        message.id = self.resources.store.new_id()
        message.deliver_at_ms = moment_after(message.arrived_at_ms, delay_ms(message))
        self.hold(DELAYED, message)

    def hold(self, level: int, message: Message) -> None:
        self._delays.hold(message, self.durable)

    def held_count(self, level: int) -> int:
        return self._delays.count() if level == DELAYED else 0

    def close(self, error: ParleyError) -> None:
        self.deleted = True
        self._delays.close()
