# parleymq: compiled
"""Annotates deliveries with their exchange and routing key, as RabbitMQ's clients expect."""

from __future__ import annotations

from parleymq.stacks.model.formats.amqp10.format import EXCHANGE, ROUTING_KEY
from parleymq.stacks.model.formats.conversion import FormatConverter, format_of
from parleymq.stacks.model.message import AMQP10, Address, Message


class OriginAnnotator:
    def __init__(self) -> None:
        self._converter = FormatConverter(AMQP10)
        self._address: Address | None = None
        self._original = b""
        self._annotated = b""

    def annotate(self, message: Message) -> Message:
        annotated = self._converter.convert(message).copy()
        annotated.deliveries = message.deliveries
        address = annotated.address
        if address is not self._address or annotated.properties != self._original:
            original = annotated.properties
            format_of(annotated).annotate(
                annotated, {EXCHANGE: address.exchange, ROUTING_KEY: address.key}
            )
            self._address, self._original, self._annotated = address, original, annotated.properties
        annotated.properties = self._annotated
        return annotated
