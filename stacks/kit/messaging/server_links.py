# parleymq: compiled
"""A client's sessions, producers and consumers, as the router holds them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.commands import Consume
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import LimitExceeded, ParleyError, PreconditionFailed, QueueFull
from parleymq.stacks.model.formats import convert
from parleymq.stacks.model.message import NATIVE, Message
from parleymq.stacks.model.native_format import check_properties
from parleymq.stacks.model.port import (
    FAILED,
    REFUSED,
    RETURNED,
    UNSEEN,
    Client,
    Consumer,
    Subscription,
    Target,
)


class ServerSession:
    def __init__(self, transacted: bool) -> None:
        self.transaction = Transaction() if transacted else None

    def transacted(self) -> bool:
        return self.transaction is not None

    def has_sends(self) -> bool:
        return self.transaction is not None and self.transaction.has_sends()

    def commit(self) -> None:
        if self.transaction is None:
            raise PreconditionFailed("this session is not transacted")
        try:
            self.transaction.commit()
        except ParleyError:
            self.roll_back()
            raise

    def roll_back(self) -> None:
        if self.transaction is not None:
            for message, subscription in self.transaction.rollback():
                subscription.release(message, FAILED)


class Inlet:
    """Where one producer's messages come in."""

    def __init__(
        self, client: Client, session: ServerSession, target: Target, max_bytes: int
    ) -> None:
        self.session = session
        self._client = client
        self._target = target
        self._max_bytes = max_bytes
        self._checked = b""

    def publish(self, message: Message) -> None:
        size = len(message.body) + len(message.properties)
        if size > self._max_bytes:
            raise LimitExceeded(f"a message of {size} bytes is over the limit of {self._max_bytes}")
        if message.properties == self._checked:
            message.properties = self._checked
        else:
            user_id = check_properties(message.properties).user_id
            if user_id is not None:
                self._client.check_user_id(user_id)
            self._checked = message.properties
        message.format = NATIVE
        message.address = self._target.address
        message.deliveries = 0
        transaction = self.session.transaction
        if transaction is not None:
            transaction.publish(self._target, message, [])
        elif self._target.publish(message) == REFUSED:
            raise QueueFull(f"a queue of {str(Destination.of(message.address))!r} is full")


class Outlet(Consumer):
    """Where one consumer's messages go out."""

    def __init__(
        self,
        end: FramedEndpoint,
        gather: Callable[[Outlet], None],
        session: ServerSession,
        number: int,
        by_bytes: bool,
    ) -> None:
        self.session = session
        self._end = end
        self._wire = end.wire
        self._gather = gather
        self._number = number
        self._by_bytes = by_bytes
        self._credit = 0
        self._credit_bytes = 0
        self._batch = end.codec.batch("deliver")
        self._gathered = False
        self._unsettled = Unsettled()
        self._subscription: Subscription | None = None

    def open(self, client: Client, fields: dict[str, Any]) -> None:
        options = Consume(
            name=str(self._number),
            acknowledged=not fields.get("no_ack"),
            selector=fields.get("selector", ""),
            browse=fields.get("browse", False),
            durable_name=fields.get("durable", ""),
            shared_name=fields.get("shared", ""),
            no_local=fields.get("no_local", False),
            # Heartbeats find a dead client, and a live one may hold a message for long.
            timeout_ms=0,
        )
        self._subscription = client.consumer(
            Destination.parse(fields["destination"]), self, options
        )

    def wants(self) -> bool:
        if self._by_bytes and self._credit_bytes <= 0:
            return False
        return self._credit > 0 and not self._wire.congested

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self._unsettled.add(message, subscription)
        native = convert(message, NATIVE)
        self._credit -= 1
        self._credit_bytes -= len(native.body) + len(native.properties)
        self._batch.add(native, self._wire.now_ms())
        if self._batch.full():
            self._send_batch()
        elif not self._gathered:
            self._gathered = True
            self._gather(self)

    def cancelled(self, error: ParleyError) -> None:
        self._send_batch()
        fields = {"consumer": self._number, "code": error.code, "reason": str(error)}
        self._end.send("cancelled", fields)

    def exhausted(self) -> None:
        self._send_batch()
        self._end.send("browsed", {"consumer": self._number})

    def flush(self) -> None:
        self._gathered = False
        self._send_batch()

    def wake(self) -> None:
        subscription = self._subscription
        if subscription is not None:
            if subscription.options.browse:
                subscription.drain()
            else:
                subscription.wake()

    def handle(self, name: str, fields: dict[str, Any]) -> None:
        if name == "credit":
            self._credit += fields["count"]
            self._credit_bytes += fields.get("bytes", 0)
            self.wake()
        elif name == "ack":
            transaction = self.session.transaction
            if transaction is None:
                self._unsettled.ack_range(fields["first"], fields["last"])
            else:
                transaction.acks += self._unsettled.take_range(fields["first"], fields["last"])
        elif name == "release":
            self._release(fields["first"], fields["last"], FAILED)
        else:
            for message, subscription in self._unsettled.take_range(fields["tag"], fields["tag"]):
                subscription.reject(message, fields["reason"])

    def close(self, seen: int) -> None:
        """The client says up to which tag its application saw messages."""
        self._cancel()
        self._release(0, seen, RETURNED)
        self._release(0, self._unsettled.next_tag, UNSEEN)

    def abandon(self) -> None:
        """The client is gone. If a message brought it down, that was the oldest one."""
        self._cancel()
        why = FAILED
        for message, subscription in self._unsettled.take_range(0, self._unsettled.next_tag):
            subscription.release(message, why)
            why = RETURNED

    def _cancel(self) -> None:
        self._send_batch()
        if self._subscription is not None:
            self._subscription.cancel()
            self._subscription = None

    def _release(self, first: int, last: int, why: int) -> None:
        for message, subscription in self._unsettled.take_range(first, last):
            subscription.release(message, why)

    def _send_batch(self) -> None:
        batch = self._batch
        if batch.count:
            first_tag = self._unsettled.next_tag - batch.count
            self._end.send("deliver", {"consumer": self._number, "tag": first_tag}, batch)
