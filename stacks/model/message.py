# parleymq: compiled
"""The one message that every protocol shares.

These are plain classes because one is made for every message, and attrs costs six times as much.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64, mypyc_attr

from .errors import LimitExceeded

NATIVE: Final = 0
AMQP091: Final = 1
AMQP10: Final = 2

NO_PRIORITY: Final = -1
MAX_NAME_BYTES: Final = 255
LATEST_MS: Final = 1 << 60
"""Later times are capped at this one, so that no sum of them overflows the store."""
UNSTEPPED: Final = 1 << 61
"""The value of `Message.stepped_ms` when the message's id tells which clock steps it has seen."""
LEAST_STEP_MS: Final = 500
"""The smallest change of the wall clock against the monotonic one that counts as a step.

A smaller one may be only a pause between reading the two clocks.
"""


@mypyc_attr(acyclic=True)
class Address:
    """Where a message was published. Consecutive messages share one object."""

    def __init__(self, exchange: str, key: str, packed: bytes) -> None:
        self.exchange = exchange
        self.key = key
        self.packed = packed
        """The exchange and the key, each after a length byte."""


def address_of(exchange: str, key: str) -> Address:
    """Return the address of an exchange and a routing key, for `Message.address`."""
    return Address(exchange, key, pack_name(exchange) + pack_name(key))


def unpack_address(packed: bytes) -> Address:
    split = 1 + packed[0]
    return Address(packed[1:split].decode(), packed[split + 1 :].decode(), packed)


def pack_name(name: str) -> bytes:
    data = name.encode()
    if len(data) > MAX_NAME_BYTES:
        raise LimitExceeded(f"a name of {len(data)} bytes is over the limit of {MAX_NAME_BYTES}")
    return len(data).to_bytes(1, "big") + data


NOWHERE: Final = Address("", "", b"\0\0")


@mypyc_attr(acyclic=True)
class Message:
    """A small envelope, the properties as they were published, and an opaque body.

    Each queue holds an object of its own, which shares the bytes with the others.
    """

    def __init__(self, format: int, properties: bytes, body: bytes, address: Address) -> None:
        self.format = format
        self.properties = properties
        self.body = body
        self.address = address
        self.durable = False
        self.priority = NO_PRIORITY
        self.expires_at_ms = 0
        self.deliver_at_ms = 0
        self.extra = b""
        """Envelope fields that the core passes on unread: empty, or a msgpack map by name."""

        # The rest is set by the router.
        self.id = 0
        self.arrived_at_ms = 0
        self.deliveries = 0
        """How often the message was delivered before."""
        self.failures = 0
        """How many of those deliveries count towards the queue's delivery limit."""
        self.may_repeat = False
        """A crash may have hidden an earlier delivery, so queues flag it as redelivered."""
        self.uncommitted = False
        """The message is part of a transaction, and is not delivered before that is on disk."""
        self.admitted = False
        """Its transaction has passed the check of the limits, so no queue may refuse it now."""
        self.stepped_ms = UNSTEPPED
        """The sum of the wall clock's steps that the message's times already include."""
        self.given_at_second = 0
        """When it was last delivered, on the monotonic clock, for the consumer timeout."""
        self.level = 0
        """The priority level that holds it in its queue."""
        self.stored = False
        """Whether the store has a copy of it."""
        self.is_paged_out = False
        """Only the store has the body. If the delivery was packed, so it is with the rest."""
        self.paged_out_bytes: i64 = 0
        """The size of the body while it is paged out."""
        self.deferred_tag: i64 = 0
        """The delivery's tag, while its settlement waits for the end of a transaction."""
        self.deferred_note: i64 = 0
        """The number of the note that says how it is then to be settled."""

    def copy(self) -> Message:
        """Return a copy that shares the bytes, but has no history in any queue."""
        copy = Message(self.format, self.properties, self.body, self.address)
        copy.durable = self.durable
        copy.priority = self.priority
        copy.expires_at_ms = self.expires_at_ms
        copy.deliver_at_ms = self.deliver_at_ms
        copy.extra = self.extra
        copy.id = self.id
        copy.arrived_at_ms = self.arrived_at_ms
        copy.may_repeat = self.may_repeat
        copy.uncommitted = self.uncommitted
        copy.admitted = self.admitted
        copy.stepped_ms = self.stepped_ms
        return copy

    def page_in(self, stored: Message) -> None:
        """Take back all that the store keeps of the message, from a copy that was read there."""
        self.format, self.properties, self.body = stored.format, stored.properties, stored.body
        self.address, self.priority, self.extra = stored.address, stored.priority, stored.extra
        self.expires_at_ms, self.deliver_at_ms = stored.expires_at_ms, stored.deliver_at_ms
        self.arrived_at_ms, self.stepped_ms = stored.arrived_at_ms, stored.stepped_ms
        self.may_repeat = stored.may_repeat
        self.is_paged_out, self.paged_out_bytes = False, 0

    def move_times(self, step_ms: int) -> None:
        """Shift the message's times after the wall clock has been set."""
        self.arrived_at_ms = _shifted(self.arrived_at_ms, step_ms)
        self.expires_at_ms = _shifted(self.expires_at_ms, step_ms)
        self.deliver_at_ms = _shifted(self.deliver_at_ms, step_ms)

    def same_envelope(self, other: Message) -> bool:
        """Return whether two messages differ in nothing but their ids, properties and bodies."""
        return (
            self.address is other.address
            and self.format == other.format
            and self.durable == other.durable
            and self.priority == other.priority
            and self.expires_at_ms == other.expires_at_ms
            and self.deliver_at_ms == other.deliver_at_ms
            and self.deliveries == other.deliveries
            and self.extra == other.extra
        )


def moment_after(now_ms: int, duration_ms: int) -> int:
    """Return the time at which a duration ends, capped at `LATEST_MS`."""
    return min(now_ms + duration_ms, LATEST_MS)


def _shifted(time_ms: int, step_ms: int) -> int:
    """A time of 0 stands for none."""
    return max(1, moment_after(time_ms, step_ms)) if time_ms else 0
