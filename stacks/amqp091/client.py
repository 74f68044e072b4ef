# parleymq: compiled
"""The client's end of a connection, for the shovel and `perf`. It opens one channel."""

from __future__ import annotations

from typing import Any

from parleymq.stacks.model.errors import (
    ParleyError,
)
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import DeclareQueue, QueueStatus
from parleymq.stacks.model.ports.remote import Credentials, RemoteBroker, RemoteEvents, Terminus
from parleymq.stacks.model.ports.wire import Wire

from .client_connection import ClientConnection
from .client_messages import CONSUMER_TAG, BasicConsumer, BasicPublisher
from .frames import (
    PROTOCOL_HEADER,
)


class ClientEnd(RemoteBroker):
    def __init__(self, wire: Wire, credentials: Credentials, events: RemoteEvents) -> None:
        super().__init__(wire)
        self._user = credentials.user
        self._events = events
        self._consumer_tag = CONSUMER_TAG
        self._cancellations = 0
        self._connection = ClientConnection(wire, credentials, events)
        wire.out.add(PROTOCOL_HEADER)
        wire.wrote()

    def parse(self, data: bytes, position: int) -> int:
        position = self._connection.parse(data, position)
        self.needed = self._connection.needed
        return position

    def flush(self) -> None:
        self._connection.flush()

    def drained(self) -> None:
        if self.can_publish():
            self._events.writable()

    def beat(self) -> None:
        self._connection.beat()

    def fail(self, error: ParleyError) -> None:
        self._connection.fail(error)

    def lost(self) -> None:
        self._connection.lost()

    def declare(self, command: DeclareQueue) -> None:
        fields = {
            "queue": command.name,
            "durable": command.durable,
            "exclusive": command.exclusive,
            "auto_delete": command.auto_delete,
            "arguments": dict(command.arguments),
        }
        self._connection.request("queue.declare", fields, self._inspected)

    def inspect(self, queue: str) -> None:
        self._connection.request(
            "queue.declare", {"queue": queue, "passive": True}, self._inspected
        )

    def delete(self, queue: str) -> None:
        self._connection.request(
            "queue.delete", {"queue": queue}, lambda _: self._events.deleted(queue)
        )

    def open_sender(self, terminus: Terminus) -> None:
        connection = self._connection
        connection.publisher = publisher = BasicPublisher(
            connection, self._events, terminus, self._user
        )
        if publisher.queue:
            connection.request("queue.declare", {"queue": publisher.queue, "passive": True})
        elif terminus.exchange:
            connection.request("exchange.declare", {"exchange": terminus.exchange, "passive": True})
        connection.request("confirm.select", {}, self._sender_opened)

    def can_publish(self) -> bool:
        connection = self._connection
        return connection.is_confirming and not (
            connection.closing or connection.is_blocked or self.wire.congested
        )

    def publish(self, message: Message) -> int:
        publisher = self._connection.publisher
        assert publisher is not None
        return publisher.publish(message)

    def open_receiver(self, terminus: Terminus, prefetch: int) -> None:
        connection = self._connection
        if connection.consumer is None:
            connection.consumer = BasicConsumer(connection, self._events)
        # A refusal closes the channel, and acknowledgements that followed it would be lost.
        connection.consumer.flush()
        queue = terminus.queue or terminus.address
        if terminus.exchange:
            # An empty name then stands for the queue that was just declared.
            connection.request("queue.declare", {"exclusive": True})
            binding = {"exchange": terminus.exchange, "key": terminus.key or ""}
            connection.request("queue.bind", binding)
        connection.request("basic.qos", {"prefetch_count": min(prefetch, 0xFFFF)})
        arguments = terminus.consumer_arguments
        if terminus.consumer_name and not self._cancellations:
            self._consumer_tag = terminus.consumer_name
        connection.request(
            "basic.consume",
            {"queue": queue, "consumer_tag": self._consumer_tag, "arguments": arguments},
        )

    def can_cancel_receiver(self) -> bool:
        return True

    def cancel_receiver(self) -> None:
        self._connection.request("basic.cancel", {"consumer_tag": self._consumer_tag})
        self._cancellations += 1
        # A quorum queue would mistake a reused tag for the old consumer.
        self._consumer_tag = f"{CONSUMER_TAG}-{self._cancellations}"

    def ack(self, tag: int) -> None:
        if self._connection.consumer is not None and not self._connection.closing:
            self._connection.consumer.ack(tag)

    def release(self, tag: int) -> None:
        if self._connection.consumer is not None and not self._connection.closing:
            self._connection.consumer.release(tag)

    def close(self) -> None:
        self._connection.close()

    def _inspected(self, fields: dict[str, Any]) -> None:
        status = QueueStatus(fields["queue"], fields["messages"], fields["consumers"])
        self._events.inspected(status)

    def _sender_opened(self, fields: dict[str, Any]) -> None:
        self._connection.is_confirming = True
        self._events.writable()
