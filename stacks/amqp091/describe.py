"""Describes frames for the trace viewer. A consumer is shown as a link, and prefetch as credit."""

import itertools
import re
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp091 import basic_properties
from parleymq.stacks.model.formats.amqp091.field_tables import FieldReader
from parleymq.stacks.model.ports.description import (
    EVERY_LATER,
    DeliveryRange,
    Describer,
    Description,
    Span,
    mask,
    shown,
)

from . import codec
from .frames import BODY, FRAME_END, FRAME_OVERHEAD_BYTES, HEADER, HEARTBEAT, METHOD, Content

_PAYLOAD_AT: Final = 7
_PROTOCOL: Final = b"AMQP"
_PROTOCOL_BYTES: Final = 8
_NORMAL_CODES: Final = (0, 200)
_MAX_UNACKED: Final = 1 << 16
_PROPERTIES: Final = (
    "content_type", "content_encoding", "headers", "delivery_mode", "priority", "correlation_id",
    "reply_to", "expiration", "message_id", "timestamp", "type", "user_id", "app_id", "cluster_id",
)  # fmt: skip


@attrs.define
class _Consumer:
    label: str
    acknowledges: bool
    credit: int | None


@attrs.define
class _Channel:
    prefetch: int = 0
    published: int | None = None
    """The number of publishes since confirm.select, or None before it."""
    gets_acknowledged: bool = False
    pending_consumes: list[dict[str, Any]] = attrs.field(factory=list)
    consumers: dict[str, _Consumer] = attrs.field(factory=dict)
    unacked: dict[int, _Consumer] = attrs.field(factory=dict)


class Amqp091Describer(Describer):
    landmark = re.compile(
        rb"\x01..\0...\0[\x0a\x14\x1e\x28\x32\x3c\x55\x5a]\0|\x02..\0...\0\x3c\0\0"
        rb"|\x08\0{6}\xce|\A\x03..\0[\0\1]",
        re.DOTALL,
    )

    def __init__(self) -> None:
        self._channels: dict[int, _Channel] = {}

    def measure(self, data: bytes, position: int) -> int:
        if len(data) - position < FRAME_OVERHEAD_BYTES:
            return 0
        if data.startswith(_PROTOCOL, position):
            return _PROTOCOL_BYTES
        if data[position] not in (METHOD, HEADER, BODY, HEARTBEAT):
            raise ProtocolError(f"there is no frame type {data[position]}")
        size = int.from_bytes(data[position + 3 : position + _PAYLOAD_AT]) + FRAME_OVERHEAD_BYTES
        if position + size <= len(data) and data[position + size - 1] != FRAME_END:
            raise ProtocolError("a frame lacks its end octet")
        return size

    def describe(self, frame: bytes, up: bool) -> Description:
        if frame.startswith(_PROTOCOL):
            version = "-".join(map(str, frame[5:]))
            refusal = "" if up else f"the server asks for AMQP {version} instead"
            return Description("protocol-header", {"version": version}, frame, refusal=refusal)
        kind, number, end = frame[0], int.from_bytes(frame[1:3]), len(frame) - 1
        if kind == METHOD:
            method, fields = codec.decode(frame, _PAYLOAD_AT, end)
            if method.name.startswith("connection."):
                frame = mask(frame, fields, ("response", "challenge"))
            description = Description(method.name, shown(fields), frame)
        elif kind == HEADER:
            description = Description("content-header", _content_header(frame), frame)
        elif kind == BODY:
            description = Description(
                "content-body", {"body": shown(frame[_PAYLOAD_AT:end])}, frame
            )
        else:
            description = Description("heartbeat", {}, frame)
        description.channel = number
        description.session = f"channel {number}" if number else ""
        if kind == METHOD:
            self._track(description, number, up)
        return description

    def spans(self, frame: bytes) -> list[Span]:
        if frame.startswith(_PROTOCOL):
            return [Span(0, 4, "protocol"), Span(4, 8, "version")]
        end = len(frame) - 1
        spans = [Span(0, 1, "frame type"), Span(1, 3, "channel"), Span(3, 7, "frame size")]
        if frame[0] == METHOD:
            spans += [Span(7, 11, "class and method"), Span(11, end, "arguments")]
        elif frame[0] == HEADER:
            spans += [Span(7, 11, "class and weight"), Span(11, 19, "body_size")]
            spans += [Span(19, 21, "property flags")]
            at = 21
            for name, field in zip(
                _PROPERTIES, basic_properties.split_fields(frame[19:end]), strict=True
            ):
                spans += [Span(at, at + len(field), name)] if field else []
                at += len(field)
        elif frame[0] == BODY:
            spans.append(Span(7, end, "body"))
        return [*spans, Span(end, end + 1, "frame end")]

    def _track(self, description: Description, number: int, up: bool) -> None:
        if number not in self._channels or description.name == "channel.open":
            self._channels[number] = _Channel()
        channel, fields = self._channels[number], description.fields
        match description.name:
            case "basic.publish" if channel.published is not None:
                channel.published += 1
                description.sends = DeliveryRange(
                    (number, up), channel.published, channel.published
                )
            case "basic.deliver":
                description.sends = DeliveryRange((number, up), fields["tag"], fields["tag"])
                _deliver(description, channel)
            case "basic.ack" | "basic.nack" | "basic.reject":
                tag = fields["tag"]
                first, last = (0, tag or EVERY_LATER) if fields.get("multiple") else (tag, tag)
                description.settles = DeliveryRange((number, not up), first, last)
                if up:
                    _give_credit(description, channel, first, last)
            case "basic.recover" | "basic.recover-async":
                description.settles = DeliveryRange((number, not up), 0, EVERY_LATER)
                _give_credit(description, channel, 0, EVERY_LATER)
            case "basic.get":
                channel.gets_acknowledged = not fields["no_ack"]
            case "basic.get-ok" if channel.gets_acknowledged:
                description.sends = DeliveryRange((number, up), fields["tag"], fields["tag"])
            case "basic.qos":
                channel.prefetch = 0 if fields["global"] else fields["prefetch_count"]
            case "confirm.select":
                channel.published = channel.published or 0
            case "basic.consume" if fields["no_wait"]:
                _consume(description, channel, fields)
            case "basic.consume":
                channel.pending_consumes.append(fields)
            case "basic.consume-ok" if channel.pending_consumes:
                _consume(description, channel, channel.pending_consumes.pop(0))
            case "basic.cancel" if fields["consumer_tag"] in channel.consumers:
                consumer = channel.consumers[fields["consumer_tag"]]
                description.link, description.credit_waived, consumer.credit = (
                    consumer.label,
                    True,
                    None,
                )
            case "channel.close" | "connection.close":
                description.ends = "session" if number else "connection"
                if fields["code"] not in _NORMAL_CODES:
                    description.error = f"{fields['code']} {fields['text']}"


def _consume(description: Description, channel: _Channel, consume: dict[str, Any]) -> None:
    tag, acknowledges = description.fields["consumer_tag"], not consume["no_ack"]
    description.link = f"consumer {tag} of {consume['queue']}"
    description.credit = channel.prefetch if acknowledges and channel.prefetch else None
    channel.consumers[tag] = _Consumer(description.link, acknowledges, description.credit)


def _deliver(description: Description, channel: _Channel) -> None:
    consumer = channel.consumers.get(description.fields["consumer_tag"])
    if consumer is None:
        description.link, description.owed = f"consumer {description.fields['consumer_tag']}", False
        return
    description.link = consumer.label
    if not consumer.acknowledges:
        description.sends = None
    elif consumer.credit is not None and len(channel.unacked) < _MAX_UNACKED:
        description.credit = consumer.credit = consumer.credit - 1
        channel.unacked[description.fields["tag"]] = consumer


def _give_credit(description: Description, channel: _Channel, first: int, last: int) -> None:
    unacked = channel.unacked
    tags = [first] if first == last else list(itertools.takewhile(last.__ge__, unacked))
    for tag in tags:
        consumer = unacked.pop(tag, None)
        if consumer is not None and consumer.credit is not None:
            consumer.credit += 1
            description.link, description.credit = consumer.label, consumer.credit


def _content_header(frame: bytes) -> dict[str, Any]:
    content = Content()
    content.read_header(frame, _PAYLOAD_AT, len(frame) - 1)
    fields: dict[str, Any] = {"body_size": content.body_bytes}
    for index, field in enumerate(basic_properties.split_fields(content.properties)):
        if field:
            fields[_PROPERTIES[index]] = _property(index, FieldReader(field, 0, len(field)))
    return fields


def _property(index: int, reader: FieldReader) -> Any:
    if index == basic_properties.HEADERS:
        return shown(reader.table())
    if index in (basic_properties.DELIVERY_MODE, basic_properties.PRIORITY):
        return reader.octet()
    return reader.longlong() if index == basic_properties.TIMESTAMP else reader.short_text()
