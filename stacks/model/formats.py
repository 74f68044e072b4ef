# parleymq: compiled
"""Finds a message's format, and converts between formats through the neutral view."""

from __future__ import annotations

from typing import Final

from .amqp091_format import AMQP091_FORMAT
from .message import AMQP091, NATIVE, Message
from .native_format import NATIVE_FORMAT
from .view import Format, View

_FORMATS: Final[dict[int, Format]] = {NATIVE: NATIVE_FORMAT, AMQP091: AMQP091_FORMAT}


def format_of(message: Message) -> Format:
    return _FORMATS[message.format]


def describe(message: Message) -> View:
    return format_of(message).describe(message)


def convert(message: Message, format: int) -> Message:
    """The message as a consumer of that format gets it: itself, if it is in that format."""
    if message.format == format:
        return message
    converted = message.copy()
    converted.deliveries = message.deliveries
    _FORMATS[format].write(format_of(message).read(message), converted)
    return converted


class Converter:
    """Converts the messages of one consumer."""

    def __init__(self, format: int) -> None:
        self.format = format

    def convert(self, message: Message) -> Message:
        return convert(message, self.format)


def knows_format(format: int) -> bool:
    return format in _FORMATS
