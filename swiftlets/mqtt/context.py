# parleymq: compiled
"""What all of MQTT's parts in one router share."""

from __future__ import annotations

import hashlib
from typing import Final

from mypy_extensions import i64

from parleymq.stacks.model.destination import TOPIC_EXCHANGE
from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Bind, DeclareQueue
from parleymq.stacks.mqtt.engine.conversion import Publication
from parleymq.stacks.mqtt.engine.features import FAMILY
from parleymq.stacks.mqtt.engine.topics import Topics
from parleymq.swiftlets.broker.names import SUBSCRIPTION_PREFIX
from parleymq.swiftlets.queues.hosts.host import HostContext, VirtualHost
from parleymq.swiftlets.queues.metadata import Metadata
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.rules import CLASSIC

from .settings import MqttSettings

QUEUE_PREFIX: Final = SUBSCRIPTION_PREFIX + "mqtt."
_MARK: Final = "mqtt"
"""The key in a queue's metadata which tells that it is MQTT's. Earlier releases keep it."""
_METADATA: Final = Metadata(unknown={_MARK: True})
_NO_ARGUMENTS: Final[dict[str, object]] = {}
_MESSAGE_OVERHEAD_BYTES: Final = 320
_SMALL_BYTES: Final = 8 * 1024


class Context:
    def __init__(self, shared: HostContext, settings: MqttSettings, topics: Topics) -> None:
        resources = shared.resources
        self.settings: Final = settings
        self.turn: Final = resources.turn
        self.store: Final = resources.store
        self.scheduler: Final = resources.scheduler
        self.reads: Final = resources.reads
        self.memory: Final = resources.budgets.memory
        self.clock_steps: Final = resources.clock_steps
        self.enqueuer: Final = shared.enqueuer
        self.publication: Final = Publication(topics)
        self.origin: object = None
        """The subscriptions of the session that is publishing now, for the no-local option."""
        self.unacknowledged: Final = resources.traffic.of_consumers((FAMILY, CLASSIC, False, False))
        self.acknowledged: Final = resources.traffic.of_consumers((FAMILY, CLASSIC, False, True))
        self._qos0_backlog_bytes: Final[i64] = settings.qos0_backlog_bytes
        self._persistent_bytes = 0

    def require_memory(self, what: str, size: int, is_basic: bool) -> None:
        """What every client needs is allowed if it is small, since its connection was."""
        if not (is_basic and size <= _SMALL_BYTES) and not self.memory.connections.has_room(size):
            raise LimitExceeded(f"there is no memory for {what}")

    def require_persistent_memory(self) -> None:
        """No limit on connections bounds what outlasts them."""
        if self._persistent_bytes > self.memory.connections.limit_bytes:
            raise LimitExceeded("persistent sessions have used up the memory budget")

    def count_memory(self, change: int, is_persistent: bool) -> None:
        self.memory.connections.add(change)
        if is_persistent:
            self._persistent_bytes += change

    def admits_qos0(self, queue: Queue, message: Message) -> bool:
        """Whether a message of QoS 0 may wait in a queue. Counts it as dropped if not."""
        waiting_bytes = queue.ready_bytes + queue.ready * _MESSAGE_OVERHEAD_BYTES
        if not waiting_bytes:
            return True
        size = len(message.body)
        if waiting_bytes + size < self._qos0_backlog_bytes and self.memory.messages.has_room(size):
            return True
        queue.counters.dropped += 1
        return False


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


def queue_name(kind: str, label: str, *parts: str) -> str:
    """The label is for operators, and the digest makes the name unique."""
    return f"{QUEUE_PREFIX}{kind}.{label[:40]}.{digest(label, *parts)}"


def add_queue(host: VirtualHost, name: str, durable: bool) -> Queue:
    """The caller makes itself the queue's owner, which keeps other clients out."""
    if name in host.queues:
        host.delete_queue(host.queues[name])
    return host.add_queue(DeclareQueue(name=name, durable=durable), _METADATA)


def is_mqtt_queue(queue: Queue) -> bool:
    return _MARK in queue.metadata.unknown


def binding(queue: Queue, key: str) -> Bind:
    return Bind(source=TOPIC_EXCHANGE, destination=queue.name, key=key, arguments=_NO_ARGUMENTS)
