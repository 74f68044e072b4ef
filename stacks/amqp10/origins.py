# parleymq: compiled
"""RabbitMQ annotates every delivery with where it was published, and its clients rely on that."""

from __future__ import annotations

from parleymq.stacks.model.formats.amqp10.format import EXCHANGE, ROUTING_KEY
from parleymq.stacks.model.formats.conversion import FormatConverter, format_of
from parleymq.stacks.model.message import AMQP10, Address, Message


class OriginMarker:
    def __init__(self) -> None:
        self._converter = FormatConverter(AMQP10)
        self._address: Address | None = None
        self._given = b""
        self._marked = b""

    def mark(self, message: Message) -> Message:
        marked = self._converter.convert(message).copy()
        marked.deliveries = message.deliveries
        address = marked.address
        if address is not self._address or marked.properties != self._given:
            given = marked.properties
            format_of(marked).annotate(
                marked, {EXCHANGE: address.exchange, ROUTING_KEY: address.key}
            )
            self._address, self._given, self._marked = address, given, marked.properties
        marked.properties = self._marked
        return marked
