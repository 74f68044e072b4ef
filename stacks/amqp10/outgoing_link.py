# parleymq: compiled
"""The router's sending links."""

from __future__ import annotations

import functools
from typing import Final

from librt.strings import BytesWriter, write_i64_be
from mypy_extensions import mypyc_attr

from parleymq.stacks.kit.unsettled import Release
from parleymq.stacks.model.errors import NotFound, ParleyError
from parleymq.stacks.model.formats.amqp10.origins import OriginAnnotator
from parleymq.stacks.model.formats.amqp10.payload import PayloadWriter
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import CUT_OFF, RETURNED, UNSEEN, Consumer, Subscription

from .conditions import MESSAGE_SIZE_EXCEEDED, RESOURCE_DELETED, ConditionError
from .frames import SERIAL, SETTLED
from .links import SendingLink
from .outgoing_deliveries import OutgoingDeliveries
from .performatives import Composite

TAG_BYTES: Final = 16

UnsettledMessage = tuple[Message, Subscription]


def delivery_tag_of(message: Message) -> bytes:
    """Return a message's delivery tag, which is the same after a restart.

    Every link uses such tags, because some receivers settle second and resume without saying so.
    The time is included because the ids of messages that were never stored are reused after a
    restart.
    """
    tag = BytesWriter()
    write_i64_be(tag, message.id)
    write_i64_be(tag, message.arrived_at_ms)
    return tag.getvalue()


@mypyc_attr(allow_interpreted_subclasses=True)
class OutgoingLink(SendingLink):
    def __init__(
        self, outgoing_deliveries: OutgoingDeliveries, handle: int, max_message_bytes: int
    ) -> None:
        super().__init__(outgoing_deliveries.channel, handle)
        self.outgoing_deliveries: Final = outgoing_deliveries
        self.subscriptions: list[Subscription] = []
        """The link's own subscription, and then those of the deliveries that it resumed."""
        self.release_reason = RETURNED
        """How unsettled deliveries are released when the receiver detaches in good order."""
        self.halted = False
        self.origins: OriginAnnotator | None = None
        self._unsettled = outgoing_deliveries.unsettled
        self._max_message_bytes = max_message_bytes
        self._payload: Final = PayloadWriter()
        self._too_large: UnsettledMessage | None = None
        self.first_delivery_id = self._unsettled.next_tag

    def new_consumer(self) -> Consumer:
        """Makes the consumer through which a subscription feeds this link."""
        return _LinkConsumer(self)

    def take_from(self, subscription: Subscription, default_outcome: Composite | None) -> None:
        self.subscriptions.append(subscription)
        self.outgoing_deliveries.defaults[subscription] = default_outcome

    def resume_only(self) -> None:
        self.halted = True

    def wake(self) -> None:
        if self.credit <= 0 or self.halted:
            self.finish_drain()
        elif self.draining:
            self.subscriptions[0].drain()
        else:
            self.subscriptions[0].wake()

    def deliver(self, message: Message, subscription: Subscription) -> None:
        if subscription.acknowledged:
            self.transfer(message, subscription, delivery_tag_of(message), 0)
        else:
            self.transfer(message, subscription, b"", SETTLED)

    def transfer(
        self, message: Message, subscription: Subscription, tag: bytes, flags: int
    ) -> None:
        payload = self._payload
        try:
            annotated = message if self.origins is None else self.origins.annotate(message)
            now_ms = self.channel.wire.now_ms() if message.expires_at_ms else 0
            size = payload.prepare(annotated, message.deliveries, now_ms)
        except Exception:
            self._unsettled.add(message, subscription)
            raise
        if 0 < self._max_message_bytes < size:
            self._refuse_too_large(message, subscription, size)
        else:
            self.send(
                self._unsettled.add(message, subscription), tag, flags, payload.head, payload.body
            )
        payload.body = b""

    def send_flow(self) -> None:
        waiting = min(self.subscriptions[0].waiting(), SERIAL)
        numbers = [self.handle, self.delivery_count & SERIAL, self.credit, waiting]
        self.channel.flow(numbers, self.draining)

    def stop(self, closed: bool, lost: bool) -> None:
        super().stop(closed, lost)
        if self._too_large is not None:
            message, subscription = self._too_large
            subscription.release(message, UNSEEN)
        self.subscriptions[0].cancel()
        # If the receiver crashed, only the oldest message counts as failed.
        why = RETURNED if lost else self.release_reason
        self.release_unsettled(Release(CUT_OFF if lost else why, why), closed)

    def release_unsettled(self, release: Release, closed: bool) -> None:
        self.outgoing_deliveries.abandon(self.subscriptions, self.first_delivery_id, release.apply)

    def _refuse_too_large(self, message: Message, subscription: Subscription, size: int) -> None:
        """Detach in a later turn, since a queue cannot take back what it is still delivering."""
        self.halted = True
        self._too_large = (message, subscription) if subscription.acknowledged else None
        limit = self._max_message_bytes
        problem = f"a message of {size} bytes is over the link's max-message-size of {limit}"
        error = ConditionError(MESSAGE_SIZE_EXCEEDED, problem)
        self.channel.wire.call_later(0, functools.partial(self.fail, error))


class _LinkConsumer(Consumer):
    def __init__(self, outgoing: OutgoingLink) -> None:
        self._outgoing: Final = outgoing

    def wants(self) -> bool:
        outgoing = self._outgoing
        return outgoing.can_send() and not outgoing.halted

    def credit(self) -> int:
        return self._outgoing.credit

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self._outgoing.deliver(message, subscription)

    def pack(self, count: int) -> bool:
        return self._outgoing.outgoing_deliveries.unsettled.pack(count)

    def exhausted(self) -> None:
        self._outgoing.finish_drain()

    def cancelled(self, error: ParleyError) -> None:
        deleted = isinstance(error, NotFound)
        self._outgoing.fail(ConditionError(RESOURCE_DELETED, str(error)) if deleted else error)
