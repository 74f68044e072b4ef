# parleymq: compiled
"""Finds a message's format, and converts between formats through the neutral view."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter

from parleymq.stacks.model.message import AMQP091, AMQP10, NATIVE, Message

from .amqp091.entries import Amqp091Headers
from .amqp091.format import AMQP091_FORMAT
from .amqp10.codes import MAX_UINT
from .amqp10.entries import Amqp10Headers
from .amqp10.format import AMQP10_FORMAT
from .headers import NESTED_PREFIX, RESERVED_HEADER
from .native.entries import NativeHeaders
from .native.format import NATIVE_FORMAT
from .simple_entries import HeaderMap
from .value_forms import text_or_bytes
from .view import TEXT, Format, View

NO_LIMIT: Final = 1 << 40

_FORMATS: Final[dict[int, Format]] = {
    NATIVE: NATIVE_FORMAT,
    AMQP091: AMQP091_FORMAT,
    AMQP10: AMQP10_FORMAT,
}
_RESERVED: Final[bytes] = RESERVED_HEADER.encode()
_NESTED: Final[bytes] = NESTED_PREFIX.encode()
_LONG_BODY_BYTES: Final = 32 * 1024
_PLACEHOLDER_BODY: Final[bytes] = b" " * 256
_MAX_CACHE_ENTRIES: Final = 32
_MAX_CACHED_PROPERTY_BYTES: Final = 2048


def format_of(message: Message) -> Format:
    return _FORMATS[message.format]


def knows_format(format: int) -> bool:
    return format in _FORMATS


def describe(message: Message) -> View:
    return format_of(message).describe(message)


def convert(message: Message, format: int) -> Message:
    """Return the message in another format, or the message itself if it has that format."""
    if message.format == format:
        return message
    converted = _copy_with_deliveries(message)
    _rewrite(converted, format)
    return converted


class _CacheEntry:
    """The converted properties of a message whose body needed no change, and their inputs."""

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
            and (not self.is_text or _is_text(message.body))
        )

    def _fits_amqp10(self, message: Message) -> bool:
        address = message.address
        return (
            (len(message.body) < 256) == self.is_short
            and (address is self.address or address.packed == self.address.packed)
            and (self.ttl_ms <= MAX_UINT or message.expires_at_ms == self.expires_at_ms)
        )


class FormatConverter:
    """Converts the messages of one consumer, and caches the result for repeated properties."""

    def __init__(self, format: int, max_properties: int = NO_LIMIT) -> None:
        self.format = format
        self.max_properties = max_properties
        self._latest: _CacheEntry | None = None
        self._cache_entries: dict[bytes, _CacheEntry] = {}

    def convert(self, message: Message) -> Message:
        """Convert a message. This never raises for a message that a stack has accepted."""
        if message.format != self.format:
            message = self._from_other_format(message)
        if len(message.properties) > self.max_properties:
            message = _copy_with_deliveries(message)
            format_of(message).shrink(message, self.max_properties)
        return message

    def _from_other_format(self, message: Message) -> Message:
        cache_entry = self._latest
        if cache_entry is None or not cache_entry.fits(message, self.format):
            cache_entry = self._cache_entries.get(message.properties)
            if cache_entry is None or not cache_entry.fits(message, self.format):
                return self._convert_and_cache(message)
            self._latest = cache_entry
        converted = _copy_with_deliveries(message)
        converted.format = self.format
        converted.properties = cache_entry.converted
        return converted

    def _convert_and_cache(self, message: Message) -> Message:
        converted = _copy_with_deliveries(message)
        view = _rewrite(converted, self.format)
        if view.bare and len(message.properties) <= _MAX_CACHED_PROPERTY_BYTES:
            if len(self._cache_entries) >= _MAX_CACHE_ENTRIES:
                self._cache_entries.clear()
            self._latest = _CacheEntry(message, converted.properties, view.kind == TEXT)
            self._cache_entries[message.properties] = self._latest
        return converted


def _copy_with_deliveries(message: Message) -> Message:
    copy = message.copy()
    copy.deliveries = message.deliveries
    return copy


def _is_text(body: bytes) -> bool:
    return body.isascii() or isinstance(text_or_bytes(body), str)


def _rewrite(message: Message, format: int) -> View:
    """Put the message into another format, and return the view that it went through."""
    body = message.body
    if len(body) > _LONG_BODY_BYTES:
        # A long text would be decoded and encoded again, only to stay the same.
        trial = message.copy()
        trial.body = _PLACEHOLDER_BODY
        view = _rewrite_whole(trial, format)
        if view.bare and (view.kind != TEXT or _is_text(body)):
            message.format, message.properties = format, trial.properties
            return view
    return _rewrite_whole(message, format)


def _rewrite_whole(message: Message, format: int) -> View:
    properties = message.properties
    source = _header_map(message.format)
    source.open(properties)
    # The reserved header and nested headers can refer to any other, so they need the full view.
    if not source.read() or _RESERVED in properties or _NESTED in properties:
        view = format_of(message).read(message)
        _FORMATS[format].write(view, message)
        return view
    target = _header_map(format)
    entries, number_types = BytesWriter(), BytesWriter()
    count = 0
    while not count or source.read():
        count += 1
        target.write(entries, source)
        if message.format == AMQP10 and not target.keeps_type(source.kind):
            number_types.append(source.kind)
            number_types.append(source.name_end - source.name_start)
            number_types.write(source.name())
    message.properties = source.with_entries(b"", 0)
    view = format_of(message).read(message)
    view.number_types = number_types.getvalue()
    _FORMATS[format].write(view, message)
    target.open(message.properties)
    message.properties = target.with_entries(entries.getvalue(), count)
    return view


def _header_map(format: int) -> HeaderMap:
    if format == AMQP10:
        return Amqp10Headers()
    return Amqp091Headers() if format == AMQP091 else NativeHeaders()


def _ttl_ms(message: Message) -> int:
    return max(0, message.expires_at_ms - message.arrived_at_ms) if message.expires_at_ms else -1
