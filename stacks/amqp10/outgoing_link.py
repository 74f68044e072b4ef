# parleymq: compiled
"""The router's sending links."""

from __future__ import annotations

import functools
from typing import Final

from librt.strings import BytesWriter, write_i64_be
from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import NotFound, ParleyError
from parleymq.stacks.model.formats.amqp10.payload import PayloadWriter
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.broker import FAILED, RETURNED, UNSEEN, Consumer, Subscription

from .conditions import MESSAGE_SIZE_EXCEEDED, RESOURCE_DELETED, Condition
from .frames import SERIAL, SETTLED
from .ledger import Held, Ledger, give_back
from .links import Sender
from .origins import OriginMarker
from .performatives import Composite

TAG_BYTES: Final = 16
_WEED_AFTER: Final = 64


def tag_of(message: Message) -> bytes:
    """It outlasts a restart. Any link may resume: some receivers settle second without saying so.

    The ids of messages that were never stored come again after a restart, but at a later time.
    """
    tag = BytesWriter()
    write_i64_be(tag, message.id)
    write_i64_be(tag, message.arrived_at_ms)
    return tag.getvalue()


@mypyc_attr(allow_interpreted_subclasses=True)
class OutgoingLink(Sender):
    def __init__(self, ledger: Ledger, handle: int, max_message_bytes: int) -> None:
        super().__init__(ledger.channel, handle)
        self.ledger = ledger
        self.holders: list[Subscription] = []
        """Its subscription, and then those of the deliveries that it resumed."""
        self.left_on_close = RETURNED
        """What is known of deliveries that are unsettled when the receiver takes its leave."""
        self.halted = False
        self.origins: OriginMarker | None = None
        self._unsettled = ledger.unsettled
        self._max_message_bytes = max_message_bytes
        self._payload = PayloadWriter()
        self._too_large: Held | None = None
        self._numbers: list[int] = []
        """Of its deliveries. Those that were settled are weeded out now and then."""
        self._weed_at = _WEED_AFTER

    def new_consumer(self) -> Consumer:
        """Makes the consumer through which a subscription feeds this link."""
        return _Feed(self)

    def take_from(self, subscription: Subscription, default_outcome: Composite | None) -> None:
        self.holders.append(subscription)
        self.ledger.defaults[subscription] = default_outcome

    def resume_only(self) -> None:
        self.halted = True

    def wake(self) -> None:
        if self.credit <= 0 or self.halted:
            self.finish_drain()
        elif self.draining:
            self.holders[0].drain()
        else:
            self.holders[0].wake()

    def deliver(self, message: Message, holder: Subscription) -> None:
        if holder.acknowledged:
            self.transfer(message, holder, tag_of(message), 0)
        else:
            self.transfer(message, holder, b"", SETTLED)

    def transfer(self, message: Message, holder: Subscription, tag: bytes, flags: int) -> None:
        payload = self._payload
        try:
            shown = message if self.origins is None else self.origins.mark(message)
            now_ms = self.channel.wire.now_ms() if message.expires_at_ms else 0
            size = payload.prepare(shown, message.deliveries, now_ms)
        except Exception:
            self._hold(message, holder)
            raise
        if 0 < self._max_message_bytes < size:
            self._give_up(message, holder, size)
        else:
            self.send(self._hold(message, holder), tag, flags, payload.head, payload.body)
        payload.body = b""

    def send_flow(self) -> None:
        waiting = min(self.holders[0].waiting(), SERIAL)
        numbers = [self.handle, self.delivery_count & SERIAL, self.credit, waiting]
        self.channel.flow(numbers, self.draining)

    def stop(self, closed: bool, lost: bool) -> None:
        super().stop(closed, lost)
        held = self.ledger.surrender(self._numbers, self.holders)
        if self._too_large is not None:
            message, holder = self._too_large
            holder.release(message, UNSEEN)
        self.holders[0].cancel()
        self.let_go(held, closed, lost)

    def let_go(self, held: list[Held], closed: bool, lost: bool) -> None:
        """If a message brought the receiver down, it was the oldest one."""
        if lost and held:
            message, holder = held.pop(0)
            holder.release(message, FAILED)
        give_back(held, RETURNED if lost else self.left_on_close)

    def _hold(self, message: Message, holder: Subscription) -> int:
        number = self._unsettled.add(message, holder)
        if len(self._numbers) >= self._weed_at:
            self._numbers = [earlier for earlier in self._numbers if self.ledger.holds(earlier)]
            self._weed_at = 4 * len(self._numbers) + _WEED_AFTER
        self._numbers.append(number)
        return number

    def _give_up(self, message: Message, holder: Subscription, size: int) -> None:
        """The queue is in the midst of giving the message, and cannot take it back yet."""
        self.halted = True
        self._too_large = (message, holder) if holder.acknowledged else None
        limit = self._max_message_bytes
        problem = f"a message of {size} bytes is over the link's max-message-size of {limit}"
        error = Condition(MESSAGE_SIZE_EXCEEDED, problem)
        self.channel.wire.call_later(0, functools.partial(self.fail, error))


class _Feed(Consumer):
    def __init__(self, outgoing: OutgoingLink) -> None:
        self._outgoing = outgoing

    def wants(self) -> bool:
        outgoing = self._outgoing
        return outgoing.can_send() and not outgoing.halted

    def credit(self) -> int:
        return self._outgoing.credit

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self._outgoing.deliver(message, subscription)

    def exhausted(self) -> None:
        self._outgoing.finish_drain()

    def cancelled(self, error: ParleyError) -> None:
        deleted = isinstance(error, NotFound)
        self._outgoing.fail(Condition(RESOURCE_DELETED, str(error)) if deleted else error)
