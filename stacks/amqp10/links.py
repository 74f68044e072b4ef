# parleymq: compiled
"""What links do at either end (2.6): credit, drain, and deliveries that take several frames."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.amqp10.cursor import ValueCursor
from parleymq.stacks.model.formats.amqp10.payload import find_bare_body, split_bare_body
from parleymq.stacks.model.parts import Parts

from .channel import OutgoingChannel, remaining
from .conditions import (
    ILLEGAL_STATE,
    INVALID_FIELD,
    MESSAGE_SIZE_EXCEEDED,
    TRANSFER_LIMIT_EXCEEDED,
    ConditionError,
)
from .frames import ABSENT, SERIAL

# The settlement modes (2.8.2, 2.8.3).
SEND_UNSETTLED: Final = 0
SEND_SETTLED: Final = 1
SETTLE_FIRST: Final = 0
SETTLE_SECOND: Final = 1

MAX_TAG_BYTES: Final = 32


def _tag(fields: ValueCursor) -> bytes:
    tag = fields.binary()
    if tag is None or len(tag) > MAX_TAG_BYTES:
        raise ConditionError(
            INVALID_FIELD, f"a delivery needs a tag of at most {MAX_TAG_BYTES} bytes"
        )
    return tag


def ignore_error(error: ParleyError) -> None:
    """Replace the `fail` callback of whatever has ended, to break the cycle with its owner."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Link:
    """A link endpoint. A plain `Link` is one that was refused and awaits the peer's detach."""

    def __init__(self, channel: OutgoingChannel, handle: int) -> None:
        self.channel: Final = channel
        self.handle = handle
        self.delivery_count = 0
        self.credit = 0
        self.last_delivery = 0
        self.stopped = False
        self.fail: Callable[[ParleyError], None] = ignore_error
        """A callback that detaches the link with an error. The session sets it."""

    def on_transfer(self, fields: ValueCursor, end: int) -> None:
        """Handle a transfer that ends at `end`. Its fields have been read through the handle."""
        raise ConditionError(ILLEGAL_STATE, "a transfer came from the receiving end of a link")

    def on_flow(self, delivery_count: int, credit: int, drain: bool) -> None:
        pass

    def start(self) -> None:
        """Begin to work, now that both ends have attached."""

    def resume_only(self) -> None:
        """Allow no new deliveries, because an unsettled map was incomplete (2.7.3)."""

    def wake(self) -> None:
        """Go on sending, now that the window or the socket has room again."""

    def stop(self, closed: bool, lost: bool) -> None:
        """Detach. `closed` means for good, and `lost` means by an error or a broken connection."""
        self.stopped = True
        self.credit = 0
        self.channel.stop_sending(self.handle)

    def send_flow(self) -> None:
        self.channel.flow([self.handle, self.delivery_count & SERIAL, self.credit], False)


@mypyc_attr(allow_interpreted_subclasses=True)
class SendingLink(Link):
    def __init__(self, channel: OutgoingChannel, handle: int) -> None:
        super().__init__(channel, handle)
        self.draining = False

    def on_flow(self, delivery_count: int, credit: int, drain: bool) -> None:
        if credit != ABSENT:
            seen = 0 if delivery_count == ABSENT else delivery_count
            self.credit = remaining(credit, self.delivery_count, seen)
        self.draining = drain
        self.wake()

    def can_send(self) -> bool:
        return self.credit > 0 and self.channel.window > 0 and not self.channel.wire.congested

    def send(self, delivery_id: int, tag: bytes, flags: int, head: bytes, body: bytes) -> None:
        self.credit -= 1
        self.delivery_count += 1
        self.last_delivery = self.channel.wire.count_delivery()
        self.channel.transfer(self.handle, delivery_id, tag, flags, head, body)
        if self.draining and not self.credit:
            self.finish_drain()

    def finish_drain(self) -> None:
        """Use up the credit and say so, unless a delivery is unfinished: `wake` follows that."""
        if self.draining and not self.stopped and not self.channel.is_sending(self.handle):
            self.draining = False
            self.delivery_count += self.credit
            self.credit = 0
            self.channel.flow([self.handle, self.delivery_count & SERIAL, 0, ABSENT], True)


class MessageSizeLimits:
    """Limits the size of one message, and knows a connection's unfinished deliveries."""

    def __init__(self, message_bytes: int) -> None:
        self.message_bytes = message_bytes
        self.unfinished: set[Delivery] = set()


class Delivery:
    """The fields of one delivery's transfers. A link reuses one object for many deliveries."""

    def __init__(self) -> None:
        self.id = 0
        self.tag = b""
        self.format = 0
        self.settled = False
        self.settle_mode = ABSENT
        self.state = b""
        self.resumed = False
        self.body = b""
        """The body, if the link `splits_body` and has cut it out of the payload to save a copy."""


@mypyc_attr(allow_interpreted_subclasses=True)
class ReceivingLink(Link):
    def __init__(
        self, channel: OutgoingChannel, handle: int, size_limits: MessageSizeLimits
    ) -> None:
        super().__init__(channel, handle)
        self.delivery = Delivery()
        self.reads_tags = False
        self.splits_body = False
        self._size_limits: Final = size_limits
        self._unfinished = False
        self._head = b""
        """The start of an unfinished payload, up to its body."""
        self._parts: Final = Parts(channel.wire.input)
        self._size = 0

    def received(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        raise NotImplementedError

    def fetched(self) -> None:
        """A whole payload has been read back from disk, and is handled outside any read."""
        self._finish()

    def aborted(self, delivery: Delivery) -> None:
        """Handle an aborted delivery, which used up a credit but brought no message."""

    def on_transfer(self, fields: ValueCursor, end: int) -> None:
        delivery = self.delivery
        delivery_id = fields.number(ABSENT)
        if self._unfinished:
            if delivery_id != ABSENT and delivery_id != delivery.id:
                raise ConditionError(INVALID_FIELD, f"delivery {delivery.id} is not finished")
            fields.binary()
            fields.number(ABSENT)
        elif not self._begin(delivery, delivery_id, fields):
            return
        if fields.boolean(False):
            delivery.settled = True
        more = fields.boolean(False)
        start = fields.end
        if fields.position < start and self._read_rare_fields(delivery, fields):
            self._drop_parts()
            self.aborted(delivery)
        elif self._size + end - start > self._size_limits.message_bytes:
            problem = f"a message is over the limit of {self._size_limits.message_bytes} bytes"
            self.fail(ConditionError(MESSAGE_SIZE_EXCEEDED, problem))
        elif more or self._unfinished:
            self._gather(fields.data, start, end, more)
        else:
            self.received(delivery, fields.data, start, end)

    def on_flow(self, delivery_count: int, credit: int, drain: bool) -> None:
        if delivery_count != ABSENT:
            self.credit = remaining(self.credit, delivery_count, self.delivery_count)
            self.delivery_count = delivery_count

    def grant(self, credit: int) -> None:
        self.credit = credit
        self.send_flow()

    def stop(self, closed: bool, lost: bool) -> None:
        super().stop(closed, lost)
        self._drop_parts()

    def _begin(self, delivery: Delivery, delivery_id: int, fields: ValueCursor) -> bool:
        if delivery_id == ABSENT:
            raise ConditionError(
                INVALID_FIELD, "the first transfer of a delivery has no delivery-id"
            )
        if self.credit <= 0:
            self.fail(ConditionError(TRANSFER_LIMIT_EXCEEDED, "a transfer came without credit"))
            return False
        self.credit -= 1
        self.delivery_count += 1
        delivery.id = delivery_id
        if self.reads_tags:
            delivery.tag = _tag(fields)
        else:
            fields.skip()
        delivery.format = fields.number(ABSENT)
        delivery.settled = delivery.resumed = False
        delivery.settle_mode = ABSENT
        delivery.state = b""
        return True

    def _read_rare_fields(self, delivery: Delivery, fields: ValueCursor) -> bool:
        """Read the transfer's fields after `more`. Return whether the delivery is aborted."""
        delivery.settle_mode = max(delivery.settle_mode, fields.number(ABSENT))
        delivery.state = fields.encoded() or delivery.state
        if fields.boolean(False):
            delivery.resumed = True
        return fields.boolean(False)

    def _gather(self, data: bytes, start: int, end: int, more: bool) -> None:
        self._size += end - start
        if not self._unfinished:
            self._unfinished = True
            self._size_limits.unfinished.add(self.delivery)
            body_at = find_bare_body(data, start, end) if self.splits_body else start
            self._head, start = data[start:body_at], body_at
        self._parts.add(data, start, end)
        if not more and self._parts.file:
            self._parts.fetch(self.fetched)
        elif not more:
            self._finish()

    def _finish(self) -> None:
        delivery = self.delivery
        payload, delivery.body = split_bare_body(self._head, b"".join(self._parts.take()))
        self._drop_parts()
        self.received(delivery, payload, 0, len(payload))
        delivery.body = b""

    def _drop_parts(self) -> None:
        self._size_limits.unfinished.discard(self.delivery)
        self._parts.drop()
        self._head = b""
        self._size = 0
        self._unfinished = False
