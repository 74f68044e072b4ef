# parleymq: compiled
"""From the payload of an AMQP 1.0 transfer to a `Message`, and back."""

from __future__ import annotations

from typing import Any

from librt.strings import BytesWriter, write_u32_be

from . import amqp10_codes as codes
from . import amqp10_sections as sections
from .amqp10_sections import find_section, read_section, section_code, section_value
from .amqp10_types import Decoder, skip
from .amqp10_values import UInt
from .amqp10_writer import write_composite
from .buffers import COPY_BELOW_BYTES, Outbox
from .errors import ProtocolError
from .formats import Converter
from .message import AMQP10, LATEST_MS, NO_PRIORITY, Address, Message, moment_after
from .value_forms import wrap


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
        _read_envelope(message, code, Decoder(data, position, after), now_ms)
        if code == sections.DELIVERY_ANNOTATIONS:
            # They are addressed to this hop alone.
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


def _check_order(previous: int, code: int) -> None:
    if not sections.HEADER <= code <= sections.FOOTER:
        raise ProtocolError("a message has a section of an unknown kind")
    repeats = code == sections.DATA or code == sections.SEQUENCE
    in_body = previous >= sections.DATA and code != sections.FOOTER
    if not repeats if code == previous else code < previous or in_body:
        raise ProtocolError("a message's sections are repeated or out of order")


def _check_body(data: bytes, start: int, end: int) -> int:
    """Where the properties end: after the type code of a bare body, or else at `start`."""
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
        is_run = wide == codes.STRING32 or wide == codes.BINARY32
        bare = code == sections.DATA or (code == sections.VALUE and is_run)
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
    if count > sections.DURABLE:
        message.durable = decoder.boolean(False)
    if count > sections.PRIORITY:
        message.priority = min(decoder.number(NO_PRIORITY), 255)
    if count > sections.TTL:
        ttl_ms = decoder.number(-1)
        if ttl_ms >= 0:
            message.expires_at_ms = moment_after(now_ms, ttl_ms)
    if count > sections.FIRST_ACQUIRER:
        decoder.boolean(False)
    if count > sections.DELIVERY_COUNT:
        decoder.number(0)
    for _ in range(count - sections.HEADER_FIELDS):
        decoder.value()
    if decoder.position != decoder.end:
        raise ProtocolError("a message's header is longer than its fields")


def _read_delay(message: Message, annotations: dict[Any, Any], now_ms: int) -> None:
    delay_ms = annotations.get("x-opt-delivery-delay")
    moment_ms = annotations.get("x-opt-delivery-time")
    if isinstance(delay_ms, int) and delay_ms > 0:
        message.deliver_at_ms = moment_after(now_ms, delay_ms)
    elif isinstance(moment_ms, int) and moment_ms > now_ms:
        message.deliver_at_ms = min(moment_ms, LATEST_MS)


class Addressing:
    """The properties that decide where a message goes, and whether it may."""

    def __init__(self, to: str | None, subject: str | None, user_id: bytes | None) -> None:
        self.to = to
        self.subject = subject
        self.user_id = user_id


def addressing(message: Message) -> Addressing | None:
    """None for a message without a properties section."""
    data = message.properties
    position = find_section(data, sections.PROPERTIES)
    if position == len(data) or section_code(data, position, len(data)) != sections.PROPERTIES:
        return None
    decoder = Decoder(data, position, len(data))
    decoder.descriptor()
    if decoder.enter_list():
        decoder.skip()
    user_id = decoder.binary()
    to = decoder.optional()
    return Addressing(to if isinstance(to, str) else None, decoder.text(), user_id)


class PayloadWriter:
    """Writes the messages of one link, whatever their format. A payload is `head`, then `body`."""

    def __init__(self) -> None:
        self.head = b""
        self.body = b""
        self._converter = Converter(AMQP10)
        self._properties = b""
        self._body_size = -1

    def prepare(self, message: Message, delivery_count: int) -> int:
        """Make it the message to be written, and return the size of its payload."""
        message = self._converter.convert(message)
        properties = message.properties
        if delivery_count or message.deliveries:
            properties = _redelivered(properties, delivery_count)
        body = self.body = message.body
        if len(body) != self._body_size or properties != self._properties:
            self._properties = properties
            self._body_size = len(body)
            self.head = _head(properties, len(body))
        return len(self.head) + len(body)

    def write(self, out: Outbox) -> None:
        out.add(self.head)
        out.add(self.body)
        self.body = b""

    def write_part(self, out: Outbox, start: int, end: int) -> None:
        split = len(self.head)
        _add_part(out, self.head, start, min(end, split))
        _add_part(out, self.body, max(start - split, 0), end - split)


def payload_of(message: Message) -> bytes:
    writer = PayloadWriter()
    writer.prepare(message, 0)
    return writer.head + writer.body


def _add_part(out: Outbox, data: bytes, start: int, end: int) -> None:
    if end - start >= COPY_BELOW_BYTES:
        out.add_part(data, start, end)
    elif end > start:
        out.add(data[start:end])


def _head(properties: bytes, body_size: int) -> bytes:
    if find_section(properties, sections.DATA) == len(properties):
        return properties
    out = BytesWriter()
    out.write(properties)
    if properties[-1] & codes.WIDE:
        write_u32_be(out, body_size)
    else:
        out.append(body_size)
    return out.getvalue()


def _redelivered(properties: bytes, delivery_count: int) -> bytes:
    fields = read_section(properties, sections.HEADER) or [None] * sections.HEADER_FIELDS
    if not delivery_count and not fields[sections.FIRST_ACQUIRER]:
        return properties
    total = min((fields[sections.DELIVERY_COUNT] or 0) + delivery_count, codes.MAX_UINT)
    fields[sections.FIRST_ACQUIRER] = None
    fields[sections.DELIVERY_COUNT] = wrap(UInt, total) if total else None
    out = BytesWriter()
    write_composite(out, sections.HEADER, fields)
    return sections.replace_section(properties, sections.HEADER, out.getvalue())
