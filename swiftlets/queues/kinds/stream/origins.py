# parleymq: compiled
"""Gives an address to a message that was stored as a bare entry, without an envelope."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.formats.amqp10.format import EXCHANGE, ROUTING_KEY
from parleymq.stacks.model.message import AMQP10, Message, address_of

_ROUTING_KEY_BYTES: Final = b"x-routing-key"


class OriginReader:
    """RabbitMQ keeps the exchange and the routing key in two annotations, and so does a copy."""

    def __init__(self, stream: str) -> None:
        self._own_address: Final = address_of("", stream)
        self._given = b""
        self._properties = b""
        self._address = self._own_address

    def restore(self, message: Message) -> None:
        if message.properties != self._given:
            self._given = self._properties = message.properties
            self._address = self._own_address
            if message.format == AMQP10 and _ROUTING_KEY_BYTES in message.properties:
                self._take_annotations()
        message.properties, message.address = self._properties, self._address

    def _take_annotations(self) -> None:
        code = sections.MESSAGE_ANNOTATIONS
        annotations = sections.read_section(self._given, code) or {}
        exchange, key = annotations.pop(EXCHANGE, ""), annotations.pop(ROUTING_KEY, None)
        if isinstance(exchange, str) and isinstance(key, str):
            try:
                self._address = address_of(str(exchange), str(key))
            except ParleyError:
                return  # No exchange or key is this long, so they stay annotations.
            out = BytesWriter()
            sections.write_map_section(out, code, annotations)
            self._properties = sections.replace_section(self._given, code, out.getvalue())
