# parleymq: compiled
"""A client's sessions, producers and consumers, as the router holds them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from parleymq.stacks.kit.deferred_settlements import DeferredSettlements
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import LimitExceeded, ParleyError, PreconditionFailed, QueueFull
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.formats.native.format import check_properties
from parleymq.stacks.model.message import NATIVE, Message
from parleymq.stacks.model.packed_map import ALL_KEYS
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import (
    CUT_OFF,
    FAILED,
    RETURNED,
    UNSEEN,
    Consumer,
    Subscription,
)
from parleymq.stacks.model.ports.publishing import REFUSED, Target
from parleymq.stacks.model.ports.sends import Committed
from parleymq.stacks.model.replies import NAMING_QUEUE

from .features import BYTE_CREDIT


class ServerSession:
    def __init__(self, transacted: bool, client: Client) -> None:
        self.settlements = settlements = client.settlements
        self.transaction = Transaction(client) if transacted else None
        self.deferred: DeferredSettlements | None = None
        """What the transaction has settled. A rejection's note is its reason."""
        if self.transaction is not None:
            self.deferred = self.transaction.deferred = DeferredSettlements(settlements, _reject)
        self.refusal: ParleyError | None = None
        """The error of a refused message of the transaction. The commit will fail with it."""
        self.has_parked_frames = False
        """Whether some of the session's frames wait until publishers are unblocked."""

    def has_sends(self) -> bool:
        return self.transaction is not None and self.transaction.has_sends()

    def commit(self, done: Committed) -> None:
        """After an error, the transaction has been rolled back."""
        if self.transaction is None:
            done(PreconditionFailed("this session is not transacted"))
        elif self.refusal is not None:
            self._committed(done, self.refusal)
        else:
            self.transaction.commit_then(functools.partial(self._committed, done))

    def roll_back(self, why: int) -> None:
        if self.transaction is not None:
            self.transaction.after_commit(functools.partial(self._roll_back, why))

    def _committed(self, done: Committed, error: ParleyError | None) -> None:
        if error is not None:
            self._roll_back(FAILED)
        elif self.deferred is not None:
            self.deferred.finish_commit()
        done(error)

    def _roll_back(self, why: int) -> None:
        self.refusal = None
        if self.transaction is not None and self.deferred is not None:
            self.transaction.rollback()
            self.deferred.roll_back(functools.partial(_release, why))


def _reject(message: Message, subscription: Subscription, tag: int, reason: Any) -> None:
    subscription.reject(message, reason)


def _release(why: int, message: Message, subscription: Subscription, tag: int, note: Any) -> None:
    subscription.release(message, why)


class IncomingLink:
    """Where one producer's messages come in."""

    def __init__(
        self, client: Client, session: ServerSession, destination: Destination, max_bytes: int
    ) -> None:
        self.session = session
        self.is_never_blocked = str(destination) == NAMING_QUEUE
        self._client = client
        self._destination = destination
        self._target: Target | None = None
        self._max_bytes = max_bytes
        self._checked = b""

    def open(self) -> Target:
        self._target = target = self._client.producer(self._destination)
        return target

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
        target = self.open() if self._target is None else self._target
        message.format = NATIVE
        message.address = target.address
        if message.deliveries > 1:
            message.deliveries = 1
        transaction = self.session.transaction
        if transaction is not None:
            transaction.publish(target, message, [])
        elif target.publish(message) == REFUSED:
            raise QueueFull(f"a queue of {str(self._destination)!r} is full")


class OutgoingLink(Consumer):
    """Where one consumer's messages go out."""

    def __init__(
        self,
        end: FramedEndpoint,
        flush_later: Callable[[OutgoingLink], None],
        session: ServerSession,
        number: int,
    ) -> None:
        self.owns_queue = False
        """Whether a non-durable subscription, or a place in a stream, would end with it."""
        self._number = number
        self._converter = FormatConverter(NATIVE)
        self._credit = 0
        self._credit_bytes = 0
        self._subscription: Subscription | None = None
        self.bind(end, flush_later, session)

    def bind(
        self,
        end: FramedEndpoint,
        flush_later: Callable[[OutgoingLink], None],
        session: ServerSession,
    ) -> None:
        """Serve a connection, in that connection's version."""
        self.session = session
        self.unsettled = Unsettled(session.settlements)
        self._end = end
        self._wire = end.wire
        self._flush_later = flush_later
        self._by_bytes = BYTE_CREDIT in end.stack.features
        self._batch = end.codec.batch("deliver")
        self._awaits_flush = False
        self.last_delivery = 0

    def open(self, client: Client, fields: dict[str, Any]) -> None:
        options = Consume(
            name=str(self._number),
            channel=fields["session"],
            acknowledged=not fields.get("no_ack"),
            selector=fields.get("selector", ""),
            browse=fields.get("browse", False),
            durable_name=fields.get("durable", ""),
            shared_name=fields.get("shared", ""),
            no_local=fields.get("no_local", False),
            # Heartbeats find a dead client, and a live one may hold a message for long.
            timeout_ms=0,
            format=NATIVE,
        )
        destination = Destination.parse(fields["destination"])
        self._subscription = client.consumer(destination, self, options)
        is_stream = not destination.topic and client.is_stream(destination.name)
        self.owns_queue = is_stream or (destination.topic and not options.durable_name)

    def wants(self) -> bool:
        if self._by_bytes and self._credit_bytes <= 0:
            return False
        return self._credit > 0 and not self._wire.congested

    def credit(self) -> int:
        return self._credit

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self.unsettled.add(message, subscription)
        native = self._converter.convert(message)
        self.last_delivery = self._wire.count_delivery()
        self._credit -= 1
        self._credit_bytes -= len(native.body) + len(native.properties)
        self._batch.add(native, self._wire.now_ms())
        if self._batch.full():
            self._send_batch()
        elif not self._awaits_flush:
            self._awaits_flush = True
            self._flush_later(self)

    def pack(self, count: int) -> bool:
        return self.unsettled.pack(count)

    def cancelled(self, error: ParleyError) -> None:
        self.owns_queue = False
        self._send_batch()
        fields = {"consumer": self._number, "code": error.code, "reason": str(error)}
        self._end.send("cancelled", fields)

    def exhausted(self) -> None:
        self._send_batch()
        self._end.send("browsed", {"consumer": self._number})

    def flush(self) -> None:
        self._awaits_flush = False
        self._send_batch()

    def wake(self) -> None:
        subscription = self._subscription
        if subscription is not None:
            if subscription.options.browse:
                subscription.drain()
            else:
                subscription.wake()

    def handle(self, name: str, fields: dict[str, Any]) -> None:
        deferred, unsettled = self.session.deferred, self.unsettled
        if name == "credit":
            self._credit += fields["count"]
            self._credit_bytes += fields.get("bytes", 0)
            self.wake()
        elif name == "ack":
            if deferred is None:
                unsettled.ack(fields["first"], fields["last"])
            else:
                unsettled.settle(fields["first"], fields["last"], deferred.deferring(True, None))
        elif name == "release":
            unsettled.release(fields["first"], fields["last"], FAILED, FAILED)
        elif deferred is None:
            reject = functools.partial(_reject, reason=fields["reason"])
            unsettled.settle(fields["tag"], fields["tag"], reject)
        else:
            defer = deferred.deferring(False, fields["reason"])
            unsettled.settle(fields["tag"], fields["tag"], defer)

    def take_back(self, seen: int, why: int) -> None:
        """End the credit, and release every message. The client saw those up to the tag `seen`."""
        self._stop()
        self.unsettled.release(0, seen, why, why)
        self.unsettled.release(0, ALL_KEYS, UNSEEN, UNSEEN)

    def close(self, seen: int) -> None:
        self.cancel()
        self.take_back(seen, RETURNED)

    def abandon(self) -> None:
        """Release every message of a client that is gone.

        Only the oldest counts as failed, since if a message crashed the client, it was that one.
        """
        self._stop()
        self.unsettled.release(0, ALL_KEYS, CUT_OFF, RETURNED)

    def cancel(self) -> None:
        if self._subscription is not None:
            self._subscription.cancel()
            self._subscription = None

    def _stop(self) -> None:
        self._send_batch()
        self._credit = self._credit_bytes = 0

    def _send_batch(self) -> None:
        batch = self._batch
        if batch.count:
            first_tag = self.unsettled.next_tag - batch.count
            self._end.send("deliver", {"consumer": self._number, "tag": first_tag}, batch)
