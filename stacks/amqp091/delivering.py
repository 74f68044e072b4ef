# parleymq: compiled
"""One channel's consumers, deliveries and acknowledgements."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from librt.strings import write_u32_be, write_u64_be

from parleymq.stacks.kit.deferred_settlements import DeferredSettlements
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.errors import ParleyError, PreconditionFailed
from parleymq.stacks.model.formats.amqp091.basic_properties import with_headers
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.message import AMQP091, Message, pack_name
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import RETURNED, Consumer, Subscription

from .frames import FRAME_END, METHOD, Amqp091Endpoint, begin_frame
from .shared_prefetch import WaitingQueues

_DELIVER: Final = 60 << 16 | 60
_GET_OK: Final = 60 << 16 | 71
_ALL_TAGS: Final = 1 << 60
_GET_NO_ACK: Final = Consume(acknowledged=False)
_GET_WITH_ACK: Final = Consume(acknowledged=True)
_COUNT_HEADERS: Final = ("x-delivery-count", "x-acquired-count")
_HEADER_RESERVE_BYTES: Final = 76
"""The size of a content header frame without properties, plus room for `_COUNT_HEADERS`."""


class Delivering:
    """The consuming half of a channel."""

    def __init__(
        self,
        endpoint: Amqp091Endpoint,
        channel: int,
        client: Client,
        time_out: Callable[[ParleyError], None],
    ) -> None:
        self.endpoint: Final = endpoint
        self.channel = channel
        self.unsettled: Final = Unsettled(client.settlements)
        self.consumers: dict[str, ChannelConsumer] = {}
        self.notify_cancel: Callable[[str], None] | None = None
        self.consumer_prefetch = 0
        self.channel_prefetch = 0
        self.waiting: Final = WaitingQueues()
        self._skip_scheduled = False
        self._time_out: Callable[[ParleyError], None] | None = time_out
        self._client: Final = client
        self._converter: Final = FormatConverter(
            AMQP091, endpoint.frame_max - _HEADER_RESERVE_BYTES
        )
        self._transaction: Transaction | None = None
        self._deferred: DeferredSettlements | None = None
        """What the transaction has settled. A rejection's note says why it requeues, if it does."""
        self._getter: _GetConsumer | None = None

    def join(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._deferred = DeferredSettlements(self._client.settlements, _reject)
        transaction.deferred = self._deferred

    def set_prefetch(self, count: int, whole_channel: bool) -> None:
        """Apply basic.qos. Running consumers follow the new limit too, whether global or not.

        As in RabbitMQ, a per-consumer limit lifts the channel's, but not the other way round.
        """
        self.channel_prefetch = count if whole_channel else 0
        if not whole_channel:
            self.consumer_prefetch = count
            for consumer in self.consumers.values():
                if consumer.subscription is not None:
                    consumer.subscription.prefetch = count
        self.wake()

    def prefetched(self) -> int:
        """What basic.get has delivered counts towards no prefetch."""
        count, deferred = self.unsettled.count - self.unsettled.pulled, self._deferred
        return count if deferred is None else count + deferred.count() - deferred.pulled()

    def admits(self, subscription: Subscription) -> bool:
        """Return whether the channel's prefetch has room, and this consumer's queue is next."""
        if len(self.consumers) == 1:
            return self._has_room()
        return self.waiting.admits(subscription, self._has_room())

    def wake(self) -> None:
        if not self.waiting.is_empty():
            self.waiting.wake_first()
            if not self._skip_scheduled:
                self._skip_scheduled = True
                self.endpoint.wire.call_later(0, self._skip_idle_queue)
        for consumer in self.consumers.values():
            consumer.wake()

    def get(self, queue: str, no_ack: bool) -> bool | None:
        """Carry out basic.get, and return whether there was a message.

        None means that expired messages are still being dropped, so the caller must try again.
        """
        if self._getter is None:
            self._getter = _GetConsumer(self)
        options = _GET_NO_ACK if no_ack else _GET_WITH_ACK
        subscription = self._client.visit(queue, self._getter, options)
        try:
            return subscription.pull() if subscription.drop_expired() else None
        finally:
            subscription.cancel()

    def ack(self, tag: int, multiple: bool) -> None:
        self._check_known(tag, multiple)
        first, last = 0 if multiple else tag, tag or _ALL_TAGS
        if self._deferred is not None:
            self.unsettled.settle(first, last, self._deferred.deferring(True, None))
            return
        self.unsettled.ack(first, last)
        if self.channel_prefetch:
            self._wake_once_settled()

    def reject(self, tag: int, multiple: bool, requeue: bool, why: int) -> None:
        """`why` is FAILED for basic.reject, and NACKED for basic.nack."""
        self._check_known(tag, multiple)
        first, last = 0 if multiple else tag, tag or _ALL_TAGS
        if self._deferred is not None:
            self.unsettled.settle(first, last, self._deferred.deferring(False, requeue and why))
            return
        if requeue:
            self.unsettled.release(first, last, why, why)
        else:
            self.unsettled.settle(first, last, _discard)
        if self.channel_prefetch:
            self._wake_once_settled()

    def committed(self) -> None:
        if self._deferred is not None:
            self._deferred.finish_commit()
        self._wake_once_settled()

    def roll_back(self) -> None:
        """Roll back. What the transaction settled is unacknowledged again, under the same tags."""
        if self._transaction is not None and self._deferred is not None:
            self._transaction.rollback()
            self._deferred.roll_back(functools.partial(_put_back, self.unsettled))

    def recover(self) -> None:
        self.unsettled.release(0, _ALL_TAGS, RETURNED, RETURNED)
        self._wake_once_settled()

    def time_out(self, error: ParleyError) -> None:
        if self._time_out is not None:
            self._time_out(error)

    def close(self) -> None:
        # These lead back to the channel, which would be a reference cycle.
        self._time_out = self.notify_cancel = self._getter = None
        for consumer in list(self.consumers.values()):
            consumer.cancel()
        if self._transaction is None:
            self.recover()
        else:
            self._transaction.after_commit(self.roll_back)
            self._transaction.after_commit(self.recover)

    def send(
        self, message: Message, subscription: Subscription, consumer_tag: bytes, get: bool
    ) -> None:
        """Write basic.deliver, or basic.get-ok if `get`, for which `consumer_tag` is empty."""
        tag = self.unsettled.add(message, subscription)
        sent = self._converter.convert(message)
        properties = sent.properties
        if message.deliveries and subscription.counts_deliveries:
            properties = with_headers(properties, dict.fromkeys(_COUNT_HEADERS, message.deliveries))
        address = message.address.packed
        writer = self.endpoint.wire.out.writer
        begin_frame(
            writer, METHOD, self.channel, (17 if get else 13) + len(consumer_tag) + len(address)
        )
        write_u32_be(writer, _GET_OK if get else _DELIVER)
        writer.write(consumer_tag)
        write_u64_be(writer, tag)
        writer.append(1 if message.deliveries else 0)
        writer.write(address)
        if get:
            write_u32_be(writer, min(subscription.waiting(), 0xFFFFFFFF))
        writer.append(FRAME_END)
        self.endpoint.send_content(self.channel, properties, sent.body)

    def _has_room(self) -> bool:
        return not self.channel_prefetch or self.prefetched() < self.channel_prefetch

    def _skip_idle_queue(self) -> None:
        """Skip the first waiting queue if it left the room unused, since it has nothing to send."""
        self._skip_scheduled = False
        if self._has_room() and not self.waiting.is_empty():
            self.waiting.skip_first()
            self.wake()

    def _check_known(self, tag: int, multiple: bool) -> None:
        if (tag or not multiple) and not self.unsettled.holds(tag):
            raise PreconditionFailed(f"unknown delivery tag {tag}")

    def _wake_once_settled(self) -> None:
        self._client.settlements.then(self.wake)


def _discard(message: Message, subscription: Subscription, tag: int) -> None:
    subscription.reject(message, "")


def _reject(message: Message, subscription: Subscription, tag: int, why: Any) -> None:
    if why:
        subscription.release(message, why)
    else:
        _discard(message, subscription, tag)


def _put_back(
    unsettled: Unsettled, message: Message, subscription: Subscription, tag: int, note: Any
) -> None:
    unsettled.put_back(message, subscription, tag)


class ChannelConsumer(Consumer):
    """A consumer that basic.consume started."""

    def __init__(self, delivering: Delivering, tag: str) -> None:
        self.subscription: Subscription | None = None
        self.started = False
        """Whether basic.consume-ok has been written, so that deliveries may begin."""
        self.on_end: Callable[[], None] | None = None
        self.last_delivery = 0
        self._delivering: Final = delivering
        self._wire: Final = delivering.endpoint.wire
        self._tag = tag
        self._packed_tag = pack_name(tag)

    def wants(self) -> bool:
        if self._wire.congested:
            return False
        if not self._delivering.channel_prefetch:
            return True
        subscription = self.subscription
        if subscription is None or not subscription.acknowledged:
            return True
        return self._delivering.admits(subscription)

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self._delivering.send(message, subscription, self._packed_tag, False)
        self.last_delivery = self._wire.count_delivery()
        if self._delivering.channel_prefetch:
            self._delivering.waiting.served(subscription)

    def pack(self, count: int) -> bool:
        return self._delivering.unsettled.pack(count)

    def start(self) -> None:
        self.started = True
        self.wake()

    def wake(self) -> None:
        if self.started and self.subscription is not None:
            self.subscription.wake()

    def cancel(self) -> None:
        self._delivering.consumers.pop(self._tag, None)
        subscription, self.subscription = self.subscription, None
        if subscription is not None:
            subscription.cancel()
            if self.on_end is not None:
                self.on_end()

    def cancelled(self, error: ParleyError) -> None:
        self.cancel()
        if self._delivering.notify_cancel is not None:
            self._delivering.notify_cancel(self._tag)

    def timed_out(self, error: ParleyError) -> None:
        self._delivering.time_out(error)


class _GetConsumer(Consumer):
    """The consumer of a channel's basic.get."""

    def __init__(self, delivering: Delivering) -> None:
        self._delivering: Final = delivering

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self._delivering.send(message, subscription, b"", True)

    def pack(self, count: int) -> bool:
        return self._delivering.unsettled.pack(count)

    def timed_out(self, error: ParleyError) -> None:
        self._delivering.time_out(error)
