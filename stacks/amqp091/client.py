# parleymq: compiled
"""The client's end of a connection, with one channel."""

from __future__ import annotations

from typing import Any

from parleymq.stacks.model.errors import (
    ParleyError,
)
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import DeclareQueue, QueueStatus
from parleymq.stacks.model.ports.remote import Credentials, RemoteBroker, RemoteEvents, Terminus
from parleymq.stacks.model.ports.wire import Wire

from .client_links import CONSUMER_TAG, Receiver, Sender
from .conversation import Conversation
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
        self._talk = Conversation(wire, credentials, events)
        wire.out.add(PROTOCOL_HEADER)
        wire.wrote()

    def parse(self, data: bytes, position: int) -> int:
        position = self._talk.parse(data, position)
        self.needed = self._talk.needed
        return position

    def flush(self) -> None:
        self._talk.flush()

    def drained(self) -> None:
        if self.can_publish():
            self._events.writable()

    def beat(self) -> None:
        self._talk.beat()

    def fail(self, error: ParleyError) -> None:
        self._talk.fail(error)

    def lost(self) -> None:
        self._talk.lost()

    def declare(self, command: DeclareQueue) -> None:
        fields = {
            "queue": command.name,
            "durable": command.durable,
            "exclusive": command.exclusive,
            "auto_delete": command.auto_delete,
            "arguments": dict(command.arguments),
        }
        self._talk.ask("queue.declare", fields, self._inspected)

    def inspect(self, queue: str) -> None:
        self._talk.ask("queue.declare", {"queue": queue, "passive": True}, self._inspected)

    def delete(self, queue: str) -> None:
        self._talk.ask("queue.delete", {"queue": queue}, lambda _: self._events.deleted(queue))

    def open_sender(self, terminus: Terminus) -> None:
        talk = self._talk
        talk.sender = sender = Sender(talk, self._events, terminus, self._user)
        if sender.queue:
            talk.ask("queue.declare", {"queue": sender.queue, "passive": True})
        elif terminus.exchange:
            talk.ask("exchange.declare", {"exchange": terminus.exchange, "passive": True})
        talk.ask("confirm.select", {}, self._sender_opened)

    def can_publish(self) -> bool:
        talk = self._talk
        return talk.is_confirming and not (talk.leaving or talk.is_blocked or self.wire.congested)

    def publish(self, message: Message) -> int:
        sender = self._talk.sender
        assert sender is not None
        return sender.publish(message)

    def open_receiver(self, terminus: Terminus, prefetch: int) -> None:
        talk = self._talk
        if talk.receiver is None:
            talk.receiver = Receiver(talk, self._events)
        queue = terminus.queue or terminus.address
        talk.ask("basic.qos", {"prefetch_count": min(prefetch, 0xFFFF)})
        talk.ask("basic.consume", {"queue": queue, "consumer_tag": self._consumer_tag})

    def can_cancel_receiver(self) -> bool:
        return True

    def cancel_receiver(self) -> None:
        self._talk.ask("basic.cancel", {"consumer_tag": self._consumer_tag})
        self._cancellations += 1
        # A quorum queue would take the same tag for the old consumer. `Receiver` needs its length.
        self._consumer_tag = f"{self._cancellations:0{len(CONSUMER_TAG)}x}"[-len(CONSUMER_TAG) :]

    def ack(self, tag: int) -> None:
        if self._talk.receiver is not None and not self._talk.leaving:
            self._talk.receiver.ack(tag)

    def release(self, tag: int) -> None:
        if self._talk.receiver is not None and not self._talk.leaving:
            self._talk.receiver.release(tag)

    def close(self) -> None:
        self._talk.leave()

    def _inspected(self, fields: dict[str, Any]) -> None:
        status = QueueStatus(fields["queue"], fields["messages"], fields["consumers"])
        self._events.inspected(status)

    def _sender_opened(self, fields: dict[str, Any]) -> None:
        self._talk.is_confirming = True
        self._events.writable()
