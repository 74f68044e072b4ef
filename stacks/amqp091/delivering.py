# parleymq: compiled
"""One channel's consumers, deliveries and acknowledgements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from librt.strings import write_u32_be, write_u64_be

from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.errors import ParleyError, PreconditionFailed
from parleymq.stacks.model.formats.amqp091.basic_properties import with_headers
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.message import AMQP091, Message, pack_name
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import FAILED, RETURNED, Consumer, Subscription

from .frames import FRAME_END, METHOD, Amqp091Endpoint, begin_frame
from .shared_prefetch import WaitingQueues

_DELIVER: Final = 60 << 16 | 60
_GET_OK: Final = 60 << 16 | 71
_ALL_TAGS: Final = 1 << 60
_GET_NO_ACK: Final = Consume(acknowledged=False)
_GET_WITH_ACK: Final = Consume(acknowledged=True)
_HEADER_RESERVE_BYTES: Final = 50
"""The size of a content header frame without properties, plus room for x-delivery-count."""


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
        self.unsettled: Final = Unsettled()
        self.consumers: dict[str, ChannelConsumer] = {}
        self.transaction: Transaction | None = None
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
        self._rejections: list[tuple[Message, Subscription, bool]] = []
        self._in_transaction: dict[int, tuple[Message, Subscription]] = {}
        self._get_tags: set[int] = set()
        """The unacknowledged delivery tags from basic.get, which count towards no prefetch."""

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
        return self.unsettled.count + len(self._in_transaction) - len(self._get_tags)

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
        subscription = self._client.visit(
            queue, _GetConsumer(self), _GET_NO_ACK if no_ack else _GET_WITH_ACK
        )
        tag = self.unsettled.next_tag
        try:
            found = subscription.pull() if subscription.drop_expired() else None
        finally:
            subscription.cancel()
        if found and not no_ack:
            self._get_tags.add(tag)
        return found

    def ack(self, tag: int, multiple: bool) -> None:
        if self.transaction is not None:
            self.transaction.acks += self._take(tag, multiple)
            return
        self._check_known(tag, multiple)
        self.unsettled.ack_range(0 if multiple else tag, tag or _ALL_TAGS)
        if self._get_tags:
            self._forget_get_tags(tag, multiple)
        if self.channel_prefetch:
            self.wake()

    def reject(self, tag: int, multiple: bool, requeue: bool) -> None:
        for message, subscription in self._take(tag, multiple):
            if self.transaction is not None:
                self._rejections.append((message, subscription, requeue))
            else:
                _reject(message, subscription, requeue)
        if self.channel_prefetch:
            self.wake()

    def committed(self) -> None:
        rejections, self._rejections = self._rejections, []
        for message, subscription, requeue in rejections:
            _reject(message, subscription, requeue)
        self._get_tags.difference_update(self._in_transaction)
        self._in_transaction = {}
        self.wake()

    def roll_back(self, transaction: Transaction) -> None:
        """Roll back. What the transaction settled is unacknowledged again, under the same tags."""
        transaction.rollback()
        self._rejections = []
        self.unsettled.put_back(self._in_transaction)
        self._in_transaction = {}

    def recover(self) -> None:
        self.unsettled.release_all(RETURNED, RETURNED)
        self._get_tags.intersection_update(self._in_transaction)
        self.wake()

    def time_out(self, error: ParleyError) -> None:
        if self._time_out is not None:
            self._time_out(error)

    def close(self) -> None:
        # These lead back to the channel, which would be a reference cycle.
        self._time_out = self.notify_cancel = None
        for consumer in list(self.consumers.values()):
            consumer.cancel()
        if self.transaction is not None:
            self.roll_back(self.transaction)
        self.recover()

    def send(
        self, message: Message, subscription: Subscription, consumer_tag: bytes, get: bool
    ) -> None:
        """Write basic.deliver, or basic.get-ok if `get`, for which `consumer_tag` is empty."""
        tag = self.unsettled.add(message, subscription)
        sent = self._converter.convert(message)
        properties = sent.properties
        if message.deliveries and subscription.counts_deliveries:
            properties = with_headers(properties, {"x-delivery-count": message.deliveries})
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

    def _take(self, tag: int, multiple: bool) -> list[tuple[Message, Subscription]]:
        self._check_known(tag, multiple)
        first, last = 0 if multiple else tag, tag or _ALL_TAGS
        if self.transaction is None:
            self._forget_get_tags(tag, multiple)
            return self.unsettled.take_range(first, last)
        taken = self.unsettled.take_by_tag(first, last)
        self._in_transaction.update(taken)
        return list(taken.values())

    def _forget_get_tags(self, tag: int, multiple: bool) -> None:
        if multiple:
            self._get_tags = {later for later in self._get_tags if later > (tag or _ALL_TAGS)}
        else:
            self._get_tags.discard(tag)


def _reject(message: Message, subscription: Subscription, requeue: bool) -> None:
    if requeue:
        subscription.release(message, FAILED)
    else:
        subscription.reject(message, "")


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
    """A consumer that lasts for one basic.get."""

    def __init__(self, delivering: Delivering) -> None:
        self._delivering: Final = delivering

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self._delivering.send(message, subscription, b"", True)

    def timed_out(self, error: ParleyError) -> None:
        self._delivering.time_out(error)
