# parleymq: compiled
"""Annotates messages with their exchange and routing key, as RabbitMQ's clients expect."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.message import AMQP10, Message

from .format import AMQP10_FORMAT, EXCHANGE, ROUTING_KEY
from .sections import MESSAGE_ANNOTATIONS, find_section


class OriginAnnotator:
    """Annotations that repeat are encoded once, even if the other sections change."""

    def __init__(self) -> None:
        self._converter: Final = FormatConverter(AMQP10)
        self._address: bytes | None = None
        self._properties = b""
        self._annotated_properties = b""
        self._section = b""
        self._annotated_section = b""

    def annotate(self, message: Message) -> Message:
        """Return an annotated copy in AMQP 1.0."""
        annotated = self._converter.convert(message)
        if annotated is message:
            annotated = message.copy()
            annotated.deliveries = message.deliveries
        properties = annotated.properties
        is_same_address = message.address.packed == self._address
        if not is_same_address or properties != self._properties:
            start = find_section(properties, MESSAGE_ANNOTATIONS)
            end = find_section(properties, MESSAGE_ANNOTATIONS + 1)
            if not is_same_address or properties[start:end] != self._section:
                self._encode_section(annotated, properties[start:end])
            self._properties = properties
            self._annotated_properties = (
                properties[:start] + self._annotated_section + properties[end:]
            )
        annotated.properties = self._annotated_properties
        return annotated

    def _encode_section(self, message: Message, section: bytes) -> None:
        address, message.properties = message.address, section
        AMQP10_FORMAT.annotate(message, {EXCHANGE: address.exchange, ROUTING_KEY: address.key})
        self._address, self._section = address.packed, section
        self._annotated_section = message.properties
