# parleymq: compiled
"""All the subscriptions of one connection, and its ACK and NACK frames."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Final

from parleymq.stacks.kit.deferred_settlements import DeferredSettlements
from parleymq.stacks.model.errors import LimitExceeded, ProtocolError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import NACKED, RETURNED, Subscription
from parleymq.stacks.model.ports.wire import CLOSED_AT_ONCE

from . import queues
from .destinations import Kind
from .frames import Frame
from .streams import stream_options_of
from .subscriber import MessageWriter, Subscriber

_MAX_ID_CHARACTERS: Final = 1024
_MAX_TAG_DIGITS: Final = 18
_MAX_PREFETCH: Final = 1 << 31


class Subscribers:
    def __init__(self, client: Client, writer: MessageWriter, session: str, limit: int) -> None:
        self.by_id: Final[dict[str, Subscriber]] = {}
        self.by_prefix: Final[dict[str, Subscriber]] = {}
        """This also has those that have unsubscribed, while they hold deliveries."""
        self._client: Final = client
        self._writer: Final = writer
        self._session: Final = session
        self._limit: Final = limit
        self._serial = 0
        self._is_closed = False

    def subscribe(self, frame: Frame) -> Subscriber:
        """Nothing is delivered until the caller starts the subscriber."""
        id, mode = _id_of(frame), frame.headers.get("ack", "auto")
        if mode not in ("auto", "client", "client-individual"):
            raise ProtocolError(f"ack must be auto, client or client-individual, not {mode[:40]!r}")
        options = Consume(
            name=id,
            acknowledged=mode != "auto",
            prefetch=min(frame.number("prefetch-count", 0), _MAX_PREFETCH),
            priority=frame.number("x-priority", 0, is_signed=True),
            selector=frame.headers.get("selector", ""),
            stream=stream_options_of(frame),
        )
        subscriber = self._add(id, "id" in frame.headers)
        subscriber.is_cumulative = mode == "client"
        subscriber.owns_queue = queues.declares_own_queue(frame)
        subscriber.subscription = queues.subscribe(self._client, frame, subscriber, options)
        return subscriber

    def temporary_queue(self, id: str) -> str:
        """Return the queue of a `/temp-queue/`, to which the first use subscribes."""
        subscriber = self.by_id.get(id)
        if subscriber is not None and subscriber.subscription is not None:
            return subscriber.subscription.queue_name
        subscriber = self._add(id, True)
        queue, options = self._client.temporary_queue(), Consume(name=id, acknowledged=False)
        subscriber.subscription = self._client.subscribe(queue, subscriber, options)
        subscriber.start()
        return queue

    def unsubscribe(self, frame: Frame) -> None:
        """What was delivered can still be acknowledged, as in RabbitMQ."""
        id = _id_of(frame)
        if id not in self.by_id or id.startswith(Kind.TEMPORARY_QUEUE.value):
            raise ProtocolError(f"there is no subscription {id[:100]!r} to end")
        subscriber = self.by_id.pop(id)
        subscription = subscriber.subscription
        subscriber.cancel()
        if subscriber.owns_queue and subscription is not None and queues.is_durable(frame, False):
            self._client.delete_queue(subscription.queue_name)
        self._forget_if_done(subscriber)

    def settle(self, frame: Frame, deferred: DeferredSettlements | None) -> None:
        """Carry out an ACK or a NACK: at once, or in the transaction that has `deferred`."""
        id = frame.headers.get("id") or frame.require("message-id")
        prefix, _, digits = id.rpartition("-")
        if not (prefix and digits.isdecimal() and len(digits) <= _MAX_TAG_DIGITS):
            raise ProtocolError(f"{id[:100]!r} is not the id of a MESSAGE")
        subscriber, tag = self.by_prefix.get(prefix), int(digits)
        if subscriber is None or not subscriber.unsettled.holds(tag):
            # It needs no acknowledgement, has had one, or went back when a connection was lost.
            return
        first, unsettled = 0 if subscriber.is_cumulative else tag, subscriber.unsettled
        is_ack = frame.command == "ACK"
        requeues = not is_ack and frame.flag("requeue", True)
        if deferred is not None:
            unsettled.settle(first, tag, deferred.deferring(is_ack, (subscriber, requeues)))
        elif is_ack:
            unsettled.ack(first, tag)
        else:
            unsettled.settle(first, tag, _requeue if requeues else _reject)
        if subscriber.subscription is None:
            self._client.settlements.then(functools.partial(self._forget_if_done, subscriber))

    def put_back(self, message: Message, subscription: Subscription, tag: int, note: Any) -> None:
        """Make a delivery unacknowledged again, since its transaction was aborted."""
        if self._is_closed:
            subscription.release(message, RETURNED)
        else:
            subscriber: Subscriber = note[0]
            subscriber.unsettled.put_back(message, subscription, tag)
            self.by_prefix[subscriber.prefix] = subscriber

    def wake(self) -> None:
        for subscriber in sorted(self.by_id.values(), key=lambda each: each.last_delivery):
            subscriber.wake()

    def closing_steps(self) -> Iterator[None]:
        while len(self.by_id) > CLOSED_AT_ONCE:
            self.by_id.popitem()[1].cancel()
            yield None

    def close(self) -> None:
        self._is_closed = True
        for subscriber in self.by_id.values():
            subscriber.cancel()
        for subscriber in self.by_prefix.values():
            if subscriber.unsettled.count:
                subscriber.unsettled.release(0, subscriber.unsettled.next_tag, RETURNED, RETURNED)
        self.by_id.clear()
        self.by_prefix.clear()

    def _add(self, id: str, is_named: bool) -> Subscriber:
        if id in self.by_id:
            raise ProtocolError(f"the subscription id {id[:100]!r} is in use")
        if len(id) > _MAX_ID_CHARACTERS:
            raise LimitExceeded(
                f"a subscription's id is limited to {_MAX_ID_CHARACTERS} characters"
            )
        if len(self.by_prefix) >= self._limit:
            raise LimitExceeded(f"a connection is limited to {self._limit} subscriptions")
        self._serial += 1
        prefix, settlements = f"{self._session}-{self._serial}", self._client.settlements
        subscriber = Subscriber(self._writer, settlements, id if is_named else None, prefix)
        self.by_id[id] = self.by_prefix[prefix] = subscriber
        return subscriber

    def _forget_if_done(self, subscriber: Subscriber) -> None:
        if not subscriber.unsettled.count:
            self.by_prefix.pop(subscriber.prefix, None)


def apply_nack(message: Message, subscription: Subscription, tag: int, note: Any) -> None:
    """Carry out a NACK whose transaction has committed."""
    (_requeue if note[1] else _reject)(message, subscription, tag)


def _requeue(message: Message, subscription: Subscription, tag: int) -> None:
    subscription.release(message, NACKED)


def _reject(message: Message, subscription: Subscription, tag: int) -> None:
    subscription.reject(message, "")


def _id_of(frame: Frame) -> str:
    """A subscription without an id is known by its destination."""
    return frame.headers["id"] if "id" in frame.headers else frame.require("destination")
