# parleymq: compiled
"""Gives each message that a consumer gets from a stream its offset, in a header."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import BytesWriter, write_i64_be

from parleymq.stacks.model.formats.amqp10.format import EXCHANGE, ROUTING_KEY
from parleymq.stacks.model.formats.conversion import format_of
from parleymq.stacks.model.message import AMQP10, NOWHERE, Message
from parleymq.stacks.model.stream_options import OFFSET_HEADER

_PLACEHOLDER: Final = 0x7A5EC0FFE75E7A11
"""Every format writes a number this large as eight bytes, in which an offset can be put."""
_PLACEHOLDER_BYTES: Final[bytes] = _PLACEHOLDER.to_bytes(8, "big")


class OffsetHeader:
    """Properties that repeat are encoded once, and only the offset's bytes are replaced."""

    def __init__(self) -> None:
        self._latest = Message(-1, b"", b"", NOWHERE)
        self._parts: list[bytes] = []
        """The latest properties with the header, cut where the offset goes."""

    def add_to(self, message: Message) -> None:
        latest = self._latest
        if (
            message.properties != latest.properties
            or message.format != latest.format
            or message.address.packed != latest.address.packed
        ):
            latest.format, latest.properties = message.format, message.properties
            latest.address = message.address
            _annotate(message, _PLACEHOLDER)
            self._parts = message.properties.split(_PLACEHOLDER_BYTES)
        if len(self._parts) != 2:
            # The publisher's own properties have the placeholder in them.
            _annotate(message, message.id)
            return
        out = BytesWriter()
        out.write(self._parts[0])
        write_i64_be(out, message.id)
        out.write(self._parts[1])
        message.properties = out.getvalue()


def _annotate(message: Message, offset: int) -> None:
    """In AMQP 1.0 a message from a stream also says where it was published, as in RabbitMQ."""
    added: dict[str, Any] = {OFFSET_HEADER: offset}
    if message.format == AMQP10:
        added[EXCHANGE], added[ROUTING_KEY] = message.address.exchange, message.address.key
    format_of(message).annotate(message, added)
