# parleymq: compiled
"""Finds a message's format, and converts between formats through the neutral view."""

from __future__ import annotations

from typing import Final

from .amqp091_format import AMQP091_FORMAT
from .amqp10_codes import MAX_UINT
from .amqp10_format import AMQP10_FORMAT
from .message import AMQP091, AMQP10, NATIVE, Message
from .native_format import NATIVE_FORMAT
from .value_forms import text_or_bytes
from .view import TEXT, Format, View

NO_LIMIT: Final = 1 << 40

_FORMATS: Final[dict[int, Format]] = {
    NATIVE: NATIVE_FORMAT,
    AMQP091: AMQP091_FORMAT,
    AMQP10: AMQP10_FORMAT,
}
_MAX_PRECEDENTS: Final = 32
_MAX_PRECEDENT_BYTES: Final = 2048


def format_of(message: Message) -> Format:
    return _FORMATS[message.format]


def knows_format(format: int) -> bool:
    return format in _FORMATS


def describe(message: Message) -> View:
    return format_of(message).describe(message)


def convert(message: Message, format: int) -> Message:
    """The message as a consumer of that format gets it: itself, if it is in that format."""
    if message.format == format:
        return message
    return _written(format_of(message).read(message), message, format)


class _Precedent:
    """A conversion that left the body alone, and all that its properties were made from."""

    def __init__(self, message: Message, converted: bytes, is_text: bool) -> None:
        self.format = message.format
        self.properties = message.properties
        self.durable = message.durable
        self.priority = message.priority
        self.ttl_ms = _ttl_ms(message)
        self.expires_at_ms = message.expires_at_ms
        self.address = message.address
        self.is_short = len(message.body) < 256
        self.is_text = is_text
        self.converted = converted

    def fits(self, message: Message, format: int) -> bool:
        return (
            message.properties == self.properties
            and message.format == self.format
            and message.durable == self.durable
            and message.priority == self.priority
            and _ttl_ms(message) == self.ttl_ms
            and (format != AMQP10 or self._fits_amqp10(message))
            and (not self.is_text or isinstance(text_or_bytes(message.body), str))
        )

    def _fits_amqp10(self, message: Message) -> bool:
        address = message.address
        return (
            (len(message.body) < 256) == self.is_short
            and (address is self.address or address.packed == self.address.packed)
            and (self.ttl_ms <= MAX_UINT or message.expires_at_ms == self.expires_at_ms)
        )


class Converter:
    """Converts the messages of one consumer, and identical properties only once."""

    def __init__(self, format: int, max_properties: int = NO_LIMIT) -> None:
        self.format = format
        self.max_properties = max_properties
        self._latest: _Precedent | None = None
        self._precedents: dict[bytes, _Precedent] = {}

    def convert(self, message: Message) -> Message:
        """Never raises for a message that a stack accepted."""
        if message.format != self.format:
            message = self._from_other_format(message)
        if len(message.properties) > self.max_properties:
            message = _twin(message)
            format_of(message).shrink(message, self.max_properties)
        return message

    def _from_other_format(self, message: Message) -> Message:
        precedent = self._latest
        if precedent is None or not precedent.fits(message, self.format):
            precedent = self._precedents.get(message.properties)
            if precedent is None or not precedent.fits(message, self.format):
                return self._convert_anew(message)
            self._latest = precedent
        converted = _twin(message)
        converted.format = self.format
        converted.properties = precedent.converted
        return converted

    def _convert_anew(self, message: Message) -> Message:
        view = format_of(message).read(message)
        converted = _written(view, message, self.format)
        if view.bare and len(message.properties) <= _MAX_PRECEDENT_BYTES:
            if len(self._precedents) >= _MAX_PRECEDENTS:
                self._precedents.clear()
            self._latest = _Precedent(message, converted.properties, view.kind == TEXT)
            self._precedents[message.properties] = self._latest
        return converted


def _twin(message: Message) -> Message:
    twin = message.copy()
    twin.deliveries = message.deliveries
    return twin


def _written(view: View, message: Message, format: int) -> Message:
    converted = _twin(message)
    _FORMATS[format].write(view, converted)
    return converted


def _ttl_ms(message: Message) -> int:
    return max(0, message.expires_at_ms - message.arrived_at_ms) if message.expires_at_ms else -1
