# parleymq: compiled
"""Converts the payload of an AMQP 1.0 transfer to a `Message`, and back."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import BytesWriter, read_u32_be, write_u32_be

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.formats.value_forms import wrap
from parleymq.stacks.model.message import (
    AMQP10,
    LATEST_MS,
    NO_PRIORITY,
    NOWHERE,
    Address,
    Message,
    moment_after,
)

from . import codes, sections
from .cursor import skip
from .entries import Amqp10Headers
from .sections import find_section, read_section, section_code, section_value
from .types import Decoder
from .values import UInt

_NOT_KNOWN: Final = -1
_MAX_HEAD_BYTES: Final = 16 * 1024


def parse_message(payload: bytes, address: Address, now_ms: int) -> Message:
    return parse_span(payload, 0, len(payload), address, now_ms)


def parse_span(data: bytes, start: int, end: int, address: Address, now_ms: int) -> Message:
    """Check the sections and fill the envelope. A body is measured, but not looked into."""
    message = Message(AMQP10, b"", b"", address)
    kept = b""
    position = start
    previous = 0
    while position < end:
        code = section_code(data, position, end)
        if code >= sections.DATA:
            break
        _check_order(previous, code)
        after = skip(data, position, end)
        is_headers = code == sections.APPLICATION_PROPERTIES
        if not is_headers or not Amqp10Headers().is_all_simple(data, position, after):
            _read_envelope(message, code, Decoder(data, position, after), now_ms)
        if code == sections.DELIVERY_ANNOTATIONS:
            # Delivery annotations are meant for this hop alone, so they are dropped.
            kept = data[start:position]
            start = after
        previous = code
        position = after
    split = _check_body(data, position, end)
    message.properties = kept + data[start:split] if kept else data[start:split]
    if split > position:
        split += 4 if data[split - 1] & codes.WIDE else 1
    message.body = data[split:end]
    return message


class PayloadReader:
    """Parses the messages of one link. Properties that repeat are not read again."""

    def __init__(self) -> None:
        self._latest = Message(AMQP10, b"", b"", NOWHERE)
        """The envelope and properties of the last message that had no expiry or delay."""
        self._size_bytes = _NOT_KNOWN

    def read(self, data: bytes, start: int, end: int, address: Address, now_ms: int) -> Message:
        latest = self._latest
        properties = latest.properties
        size_at = start + len(properties)
        if start < size_at < end and data[start:size_at] == properties:
            if self._size_bytes == _NOT_KNOWN:
                self._size_bytes = _size_bytes(properties)
            body_at = size_at + self._size_bytes
            if size_at < body_at <= end:
                size: int = data[size_at] if body_at == size_at + 1 else read_u32_be(data, size_at)
                if body_at + size == end:
                    message = Message(AMQP10, properties, data[body_at:end], address)
                    message.durable = latest.durable
                    message.priority = latest.priority
                    return message
        message = parse_span(data, start, end, address, now_ms)
        if not message.expires_at_ms and not message.deliver_at_ms:
            latest.properties = message.properties
            latest.durable = message.durable
            latest.priority = message.priority
            self._size_bytes = _NOT_KNOWN
        return message


def find_bare_body(data: bytes, start: int, end: int) -> int:
    """Return where the body begins in the first part of a payload, so that it is copied only once.

    The four bytes before it are its size. This returns `start` unless the body is a long one that
    may be bare (see `sections`), and begins in this part.
    """
    head = data[start : min(end, start + _MAX_HEAD_BYTES)]
    try:
        section_at = find_section(head, sections.DATA)
        is_bytes = section_code(head, section_at, len(head)) in (sections.DATA, sections.VALUE)
        value_at = skip(head, section_at + 1, len(head))
    except ProtocolError:
        return start  # The whole payload is checked later.
    body_at = value_at + 5
    if is_bytes and body_at <= len(head) and head[value_at] in (codes.BINARY32, codes.STRING32):
        return start + body_at
    return start


def split_bare_body(head: bytes, rest: bytes) -> tuple[bytes, bytes]:
    """Take a payload that was cut at `find_bare_body`. Return it without its body, and the body.

    If more follows the body, the payload is whole and the body is empty.
    """
    if head and read_u32_be(head, len(head) - 4) == len(rest):
        return head[:-4] + bytes(4), rest
    return head + rest, b""


def _size_bytes(properties: bytes) -> int:
    """Return how many bytes the size of a bare body takes, or 0 if the body is not bare."""
    if find_section(properties, sections.DATA) == len(properties):
        return 0
    return 4 if properties[-1] & codes.WIDE else 1


def _check_order(previous: int, code: int) -> None:
    if not sections.HEADER <= code <= sections.FOOTER:
        raise ProtocolError("a message has a section of an unknown kind")
    repeats = code == sections.DATA or code == sections.SEQUENCE
    in_body = previous >= sections.DATA and code != sections.FOOTER
    if not repeats if code == previous else code < previous or in_body:
        raise ProtocolError("a message's sections are repeated or out of order")


def _check_body(data: bytes, start: int, end: int) -> int:
    """Check the body's sections, and return where the properties end.

    They end after the type code of a bare body, and otherwise at `start`.
    """
    position = start
    previous = 0
    while position < end:
        code = section_code(data, position, end)
        _check_order(previous, code)
        value_at = skip(data, position + 1, end)
        after = skip(data, value_at, end)
        wide = data[value_at] | codes.WIDE
        if code == sections.DATA and wide != codes.BINARY32:
            raise ProtocolError("a message's data section is not binary")
        is_bytes = wide == codes.STRING32 or wide == codes.BINARY32
        bare = code == sections.DATA or (code == sections.VALUE and is_bytes)
        if bare and position == start and after == end:
            return value_at + 1
        if code == sections.FOOTER:
            section_value(Decoder(data, position, after))
        previous = code
        position = after
    return start


def _read_envelope(message: Message, code: int, decoder: Decoder, now_ms: int) -> None:
    if code == sections.HEADER:
        _read_header(message, decoder, now_ms)
        return
    value = section_value(decoder)
    if code == sections.MESSAGE_ANNOTATIONS and value:
        _read_delay(message, value, now_ms)
    elif code == sections.PROPERTIES and value[sections.ABSOLUTE_EXPIRY_TIME]:
        # A time to live is safe under clock skew, so it wins.
        absolute: int = value[sections.ABSOLUTE_EXPIRY_TIME]
        message.expires_at_ms = message.expires_at_ms or max(1, min(absolute, LATEST_MS))


def _read_header(message: Message, decoder: Decoder, now_ms: int) -> None:
    decoder.descriptor()
    count = decoder.enter_list()
    if _has_field(decoder, count, sections.DURABLE):
        message.durable = decoder.boolean(False)
    if _has_field(decoder, count, sections.PRIORITY):
        message.priority = min(decoder.number(NO_PRIORITY), 255)
    if _has_field(decoder, count, sections.TTL):
        ttl_ms = decoder.number(-1)
        if ttl_ms >= 0:
            message.expires_at_ms = moment_after(now_ms, ttl_ms)
    if _has_field(decoder, count, sections.FIRST_ACQUIRER):
        decoder.boolean(False)
    if _has_field(decoder, count, sections.DELIVERY_COUNT):
        decoder.number(0)
    for _ in range(count - sections.HEADER_FIELDS):
        decoder.value()
    if decoder.position != decoder.end:
        raise ProtocolError("a message's header is longer than its fields")


def _has_field(decoder: Decoder, count: int, index: int) -> bool:
    """A field that is counted but missing would read like a null here, and fail on delivery."""
    if count > index and decoder.position >= decoder.end:
        raise ProtocolError("a message's header has fewer fields than it counts")
    return count > index


def _read_delay(message: Message, annotations: dict[Any, Any], now_ms: int) -> None:
    delay_ms = annotations.get("x-opt-delivery-delay")
    moment_ms = annotations.get("x-opt-delivery-time")
    if isinstance(delay_ms, int) and delay_ms > 0:
        message.deliver_at_ms = moment_after(now_ms, delay_ms)
    elif isinstance(moment_ms, int) and moment_ms > now_ms:
        message.deliver_at_ms = min(moment_ms, LATEST_MS)


class RoutingProperties:
    """The properties that decide where a message goes, and whether its sender may send it."""

    def __init__(self, to: str | None, subject: str | None, user_id: bytes | None) -> None:
        self.to = to
        self.subject = subject
        self.user_id = user_id


def addressing(message: Message) -> RoutingProperties | None:
    """Read a message's routing fields, or return None if it has no properties section."""
    data = message.properties
    position = find_section(data, sections.PROPERTIES)
    if position == len(data) or section_code(data, position, len(data)) != sections.PROPERTIES:
        return None
    decoder = Decoder(data, position, len(data))
    decoder.descriptor()
    if decoder.enter_list():
        decoder.skip()
    user_id = decoder.binary()
    to = decoder.value() if decoder.position < decoder.end else None
    return RoutingProperties(to if isinstance(to, str) else None, decoder.text(), user_id)


class PayloadWriter:
    """Writes the messages of one link, whatever their format. A payload is `head`, then `body`."""

    def __init__(self) -> None:
        self.head = b""
        self.body = b""
        self._converter = FormatConverter(AMQP10)
        self._properties = b""
        self._body_size = -1

    def prepare(self, message: Message, delivery_count: int, now_ms: int) -> int:
        """Set `head` and `body` for a message, and return the size of its payload."""
        if message.format != AMQP10:
            message = self._converter.convert(message)
        properties = message.properties
        if delivery_count or message.deliveries:
            properties = _with_delivery_count(properties, delivery_count)
        if message.expires_at_ms and now_ms - message.arrived_at_ms >= 1000:
            properties = _with_remaining_ttl(properties, message.expires_at_ms - now_ms)
        body = self.body = message.body
        size = len(body)
        if size != self._body_size or properties != self._properties:
            self._properties = properties
            self._body_size = size
            self.head = _head(properties, size)
        return len(self.head) + size


def payload_of(message: Message) -> bytes:
    writer = PayloadWriter()
    writer.prepare(message, 0, message.arrived_at_ms)
    return writer.head + writer.body


def _head(properties: bytes, body_size: int) -> bytes:
    size_bytes = _size_bytes(properties)
    if not size_bytes:
        return properties
    out = BytesWriter()
    out.write(properties)
    if size_bytes == 4:
        write_u32_be(out, body_size)
    else:
        out.append(body_size)
    return out.getvalue()


def _with_delivery_count(properties: bytes, delivery_count: int) -> bytes:
    fields = read_section(properties, sections.HEADER) or [None] * sections.HEADER_FIELDS
    if not delivery_count and not fields[sections.FIRST_ACQUIRER]:
        return properties
    total = min((fields[sections.DELIVERY_COUNT] or 0) + delivery_count, codes.MAX_UINT)
    fields[sections.FIRST_ACQUIRER] = None
    fields[sections.DELIVERY_COUNT] = wrap(UInt, total) if total else None
    return sections.with_fields(properties, sections.HEADER, fields)


def _with_remaining_ttl(properties: bytes, left_ms: int) -> bytes:
    """Reduce the ttl by the time spent here (3.2.1), so that a message in a loop expires."""
    fields = read_section(properties, sections.HEADER)
    left_ms = max(left_ms, 1)  # Many clients take 0 for "never".
    if fields is None or fields[sections.TTL] is None or fields[sections.TTL] <= left_ms:
        return properties
    fields[sections.TTL] = wrap(UInt, min(left_ms, codes.MAX_UINT))
    return sections.with_fields(properties, sections.HEADER, fields)
