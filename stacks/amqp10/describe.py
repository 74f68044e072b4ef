"""Describes frames for the trace viewer: their fields, their message sections and their bytes."""

import contextlib
import re
from typing import Any, Final

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.formats.amqp10.cursor import skip
from parleymq.stacks.model.formats.amqp10.types import Decoder, descriptor_code
from parleymq.stacks.model.formats.amqp10.values import Described
from parleymq.stacks.model.ports.description import (
    MASKED,
    Describer,
    Description,
    Span,
    mask,
    shown,
)

from . import performatives
from .composites import COMPOSITE_TYPES
from .describe_links import LinkTracker
from .frames import AMQP_FRAME, HEADER_BYTES, SASL_FRAME
from .http_messages import TOKENS_PATH

_PROTOCOL: Final = b"AMQP"
_LAYERS: Final = {0: "amqp", 2: "tls", 3: "sasl"}
_SECRETS: Final = ("initial_response", "challenge", "response", "additional_data")
_STRING_HEADERS: Final = {b"\xa0": 2, b"\xa1": 2, b"\xb0": 5, b"\xb1": 5}
_TYPES_BY_CODE: Final = {kind.code: kind for kind in COMPOSITE_TYPES}
_DEFAULTS: Final = {
    kind.name: performatives.make(kind.name).fields for kind in _TYPES_BY_CODE.values()
}
_SECTIONS: Final = {
    sections.HEADER: "header",
    sections.DELIVERY_ANNOTATIONS: "delivery_annotations",
    sections.MESSAGE_ANNOTATIONS: "message_annotations",
    sections.PROPERTIES: "properties",
    sections.APPLICATION_PROPERTIES: "application_properties",
    sections.DATA: "data",
    sections.SEQUENCE: "amqp_sequence",
    sections.VALUE: "amqp_value",
    sections.FOOTER: "footer",
}
_SECTION_FIELDS: Final = {
    sections.HEADER: ("durable", "priority", "ttl", "first_acquirer", "delivery_count"),
    sections.PROPERTIES: (
        "message_id", "user_id", "to", "subject", "reply_to", "correlation_id", "content_type",
        "content_encoding", "absolute_expiry_time", "creation_time", "group_id", "group_sequence",
        "reply_to_group_id",
    ),
}  # fmt: skip


class Amqp10Describer(Describer):
    landmark = re.compile(
        rb"\0...\x02[\0\1]..\0(?:(?:\x53|\x80\0{7})[\x10-\x18\x40-\x44][\x45\xc0\xd0]|\xa3.amqp:)"
        rb"|\A\0\0\0\x08\x02\0",
        re.DOTALL,
    )

    def __init__(self) -> None:
        self._tracker = LinkTracker()
        self._requested_header = b""
        self._sending_token: set[tuple[int, int, bool]] = set()
        """The channel, handle and direction of each unfinished delivery that holds a token."""

    def measure(self, data: bytes, position: int) -> int:
        if len(data) - position < HEADER_BYTES:
            return 0
        if data.startswith(_PROTOCOL, position):
            return HEADER_BYTES
        size = int.from_bytes(data[position : position + 4])
        if not HEADER_BYTES <= 4 * data[position + 4] <= size or data[position + 5] > SASL_FRAME:
            raise ProtocolError("a frame's header is not valid")
        return size

    def describe(self, frame: bytes, up: bool) -> Description:
        if frame.startswith(_PROTOCOL):
            return self._header(frame, up)
        channel, start = int.from_bytes(frame[6:8]), 4 * frame[4]
        if start == len(frame):
            return Description("empty", {}, frame, channel)
        decoder = Decoder(frame, start, len(frame))
        value = decoder.value()
        try:
            performative = performatives.from_value(value)
        except ProtocolError as error:
            if frame[5] == AMQP_FRAME and (description := _invalid(value, frame, error)):
                return description
            raise
        name, fields = performative.name, performative.fields
        if name != "transfer" and decoder.position < len(frame):
            raise ProtocolError(f"bytes are left over after {name}")
        if name == "open" or name.startswith("sasl-"):
            frame = mask(frame, fields, _SECRETS)
        description = Description(name, _explicit_fields(performative), frame, channel)
        if "role" in fields:
            description.fields["role"] = "receiver" if fields["role"] else "sender"
        if name == "transfer":
            is_continued = self._tracker.is_continued(channel, fields["handle"], up)
            link, at = (channel, fields["handle"], up), decoder.position
            payload = _payload(decoder, is_continued)
            if link in self._sending_token or _is_token_request(payload):
                self._sending_token.add(link)
                at = at if is_continued else _value_at(frame, at)
                description.data = frame[:at] + b"*" * (len(frame) - at)
                payload = {"properties": payload.get("properties", {}), "amqp_value": MASKED}
            if not fields["more"] or fields["aborted"]:
                self._sending_token.discard(link)
            description.fields |= payload
        self._tracker.track(description, fields, channel, up)
        return description

    def spans(self, frame: bytes) -> list[Span]:
        if frame.startswith(_PROTOCOL):
            return [Span(0, 4, "protocol"), Span(4, 5, "layer"), Span(5, 8, "version")]
        spans = [Span(0, 4, "frame size"), Span(4, 5, "data offset"), Span(5, 6, "frame type")]
        spans.append(Span(6, 8, "channel"))
        start = 4 * frame[4]
        if start == len(frame):
            return spans
        decoder = Decoder(frame, start, len(frame))
        kind = _TYPES_BY_CODE[decoder.descriptor()]
        list_at = decoder.position
        spans.append(_descriptor_span(frame, start, list_at, kind.name))
        count = decoder.enter_list()
        spans.append(Span(list_at, decoder.position, f"list of {count} fields"))
        for field in kind.fields[:count]:
            at = decoder.position
            decoder.skip()
            spans.append(Span(at, decoder.position, field.name))
        return spans + _section_spans(frame, decoder.end)

    def _header(self, frame: bytes, up: bool) -> Description:
        layer, version = _LAYERS.get(frame[4], str(frame[4])), ".".join(map(str, frame[5:]))
        description = Description("protocol-header", {"layer": layer, "version": version}, frame)
        if up:
            self._requested_header = self._requested_header or frame
        else:
            if self._requested_header and frame != self._requested_header:
                description.refusal = f"the server asks for the header of {layer} {version} instead"
            # Only the first headers are compared: a client may send its second one early.
            self._requested_header = b""
        return description


def _explicit_fields(composite: performatives.Composite) -> dict[str, Any]:
    """Return the fields that are not null and do not have their default."""
    defaults = _DEFAULTS[composite.name]
    given: dict[str, Any] = {}
    for name, value in composite.fields.items():
        if value != defaults[name]:
            if isinstance(value, int):
                given[name] = value
            elif isinstance(value, performatives.Composite):
                inner = _explicit_fields(value)
                given[name] = {value.name: inner} if inner else value.name
            else:
                given[name] = shown(value)
    return given


def _invalid(value: Any, frame: bytes, error: ProtocolError) -> Description | None:
    """Describe a performative that the router would refuse, as it may be the fault sought."""
    if not isinstance(value, Described) or not isinstance(value.value, list):
        return None
    kind = _TYPES_BY_CODE.get(descriptor_code(value.descriptor))
    if kind is None or kind.name.startswith("sasl-"):
        return None
    pairs = zip(kind.fields, value.value, strict=False)
    fields = {field.name: item for field, item in pairs if item is not None}
    frame = mask(frame, fields)
    channel = int.from_bytes(frame[6:8])
    return Description(kind.name, {"invalid": str(error)} | shown(fields), frame, channel)


def _payload(decoder: Decoder, is_continued: bool) -> dict[str, Any]:
    """Return the sections that are whole in this frame, and the rest as bytes."""
    found: dict[str, Any] = {}
    at = decoder.position
    while at < decoder.end and not is_continued:
        try:
            code = decoder.descriptor()
            value = decoder.value()
        except ProtocolError:
            break
        if code not in _SECTIONS:
            break
        if code in _SECTION_FIELDS and isinstance(value, list):
            pairs = zip(_SECTION_FIELDS[code], value, strict=False)
            value = {name: item for name, item in pairs if item is not None}
        name = _SECTIONS[code]
        found[f"{name} {len(found)}" if name in found else name] = shown(value)
        at = decoder.position
    if at < len(decoder.data):
        found["fragment"] = shown(decoder.data[at:])
    return found


def _is_token_request(payload: dict[str, Any]) -> bool:
    properties = payload.get("properties")
    return isinstance(properties, dict) and str(properties.get("to")).startswith(TOKENS_PATH)


def _value_at(frame: bytes, at: int) -> int:
    """Return where the bytes of the body begin, after its descriptor, type and size."""
    decoder = Decoder(frame, at, len(frame))
    while decoder.descriptor() != sections.PROPERTIES:
        decoder.skip()
    decoder.skip()
    with contextlib.suppress(ProtocolError):
        while decoder.descriptor() < sections.DATA:
            decoder.skip()
        header_bytes = _STRING_HEADERS.get(frame[decoder.position : decoder.position + 1], 0)
        return min(decoder.position + header_bytes, len(frame))
    return min(decoder.position, len(frame))


def _section_spans(frame: bytes, at: int) -> list[Span]:
    spans: list[Span] = []
    while at < len(frame):
        decoder = Decoder(frame, at, len(frame))
        try:
            name = _SECTIONS[decoder.descriptor()]
            end = skip(frame, decoder.position, len(frame))
        except (ProtocolError, KeyError):
            return [*spans, Span(at, len(frame), "fragment")]
        spans += [_descriptor_span(frame, at, decoder.position, name)]
        spans += [Span(decoder.position, end, name)]
        at = end
    return spans


def _descriptor_span(frame: bytes, start: int, end: int, name: str) -> Span:
    return Span(start, end, f"{name} descriptor ({frame[start + 1]:#04x})")
