# parleymq: compiled
"""The sections of an AMQP 1.0 message (part 3, section 3.2), and how a `Message` keeps them.

The sections before the body are the properties. Where the body is one run of bytes or text and
nothing follows it, the properties end with its descriptor and type code, and the body is bare, as
in the other formats; only its length is left to be written. Any other body is kept encoded.
"""

from __future__ import annotations

from typing import Any, Final

from librt.strings import BytesWriter

from parleymq.stacks.model.errors import ProtocolError

from . import codes
from .cursor import MAX_VALUES, ValueCursor, skip
from .types import Decoder
from .values import Pairs
from .writer import write_composite, write_descriptor, write_value

HEADER: Final = 0x70
DELIVERY_ANNOTATIONS: Final = 0x71
MESSAGE_ANNOTATIONS: Final = 0x72
PROPERTIES: Final = 0x73
APPLICATION_PROPERTIES: Final = 0x74
DATA: Final = 0x75
SEQUENCE: Final = 0x76
VALUE: Final = 0x77
FOOTER: Final = 0x78

# The fields of the header.
DURABLE: Final = 0
PRIORITY: Final = 1
TTL: Final = 2
FIRST_ACQUIRER: Final = 3
DELIVERY_COUNT: Final = 4
HEADER_FIELDS: Final = 5

# The fields of the properties.
MESSAGE_ID: Final = 0
USER_ID: Final = 1
TO: Final = 2
SUBJECT: Final = 3
REPLY_TO: Final = 4
CORRELATION_ID: Final = 5
CONTENT_TYPE: Final = 6
CONTENT_ENCODING: Final = 7
ABSOLUTE_EXPIRY_TIME: Final = 8
CREATION_TIME: Final = 9
GROUP_ID: Final = 10
GROUP_SEQUENCE: Final = 11
REPLY_TO_GROUP_ID: Final = 12
PROPERTY_FIELDS: Final = 13

UNSHARED_FIELDS: Final = (
    TO,
    REPLY_TO,
    ABSOLUTE_EXPIRY_TIME,
    GROUP_ID,
    GROUP_SEQUENCE,
    REPLY_TO_GROUP_ID,
)
"""The fields of the properties that other formats lack, or have in another form."""

_TEXT_FIELDS: Final = (CONTENT_TYPE, CONTENT_ENCODING, GROUP_ID, REPLY_TO_GROUP_ID, SUBJECT)
_NUMBER_FIELDS: Final = (ABSOLUTE_EXPIRY_TIME, CREATION_TIME, GROUP_SEQUENCE)


def section_code(data: bytes, position: int, end: int) -> int:
    if position + 3 <= end and data[position] == 0 and data[position + 1] == codes.SMALL_ULONG:
        return data[position + 2]
    return ValueCursor(data, position, end).descriptor()


def find_section(properties: bytes, wanted: int) -> int:
    """Return where the wanted section begins or, if it is absent, where it would be inserted."""
    position = 0
    end = len(properties)
    while position < end and section_code(properties, position, end) < wanted:
        position = skip(properties, position, end)
    return position


def read_section(properties: bytes, wanted: int) -> Any:
    """Return the value of a section that comes before the body, or None if it is absent."""
    position = find_section(properties, wanted)
    end = len(properties)
    if position == end or section_code(properties, position, end) != wanted:
        return None
    return section_value(Decoder(properties, position, end))


def replace_section(properties: bytes, code: int, encoded: bytes) -> bytes:
    before = properties[: find_section(properties, code)]
    return before + encoded + properties[find_section(properties, code + 1) :]


def with_fields(properties: bytes, code: int, fields: list[Any]) -> bytes:
    """Return the properties with their header section or properties section replaced."""
    out = BytesWriter()
    write_composite(out, code, fields)
    return replace_section(properties, code, out.getvalue())


def write_map_section(out: BytesWriter, code: int, entries: dict[Any, Any] | None) -> None:
    if entries:
        write_descriptor(out, code)
        write_value(out, entries)


def read_sections(payload: bytes) -> dict[int, Any]:
    """Return each section's value by its code. Data and sequences can repeat, so they are lists."""
    decoder = Decoder(payload, 0, len(payload))
    sections: dict[int, Any] = {}
    while decoder.position < decoder.end:
        code = section_code(payload, decoder.position, decoder.end)
        value = section_value(decoder)
        if code in (DATA, SEQUENCE):
            sections.setdefault(code, []).append(value)
            if len(sections[code]) > MAX_VALUES:
                raise ProtocolError(f"a body has more than the limit of {MAX_VALUES} sections")
        else:
            sections[code] = value
    return sections


def section_value(decoder: Decoder) -> Any:
    """Decode and check one section. A header or properties list is padded to all its fields."""
    code = decoder.descriptor()
    value = decoder.value()
    if code == HEADER:
        return _fields("header", value, HEADER_FIELDS)
    if code == PROPERTIES:
        return check_properties(_fields("properties", value, PROPERTY_FIELDS))
    if code == DATA:
        _expect("data section", value, bytes)
    elif code == SEQUENCE:
        _expect("sequence section", value, list)
    elif code != VALUE and value is not None:
        if type(value) is Pairs:
            return _named(value.items)
        _expect("annotations or application properties", value, dict)
    return value


def _named(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if not all(isinstance(key, str | int) for key, _ in pairs):
        raise ProtocolError("a key of the message's annotations or properties is not a name")
    return dict(pairs)


def _fields(name: str, value: Any, count: int) -> list[Any]:
    _expect(name, value, list)
    fields: list[Any] = value
    return fields + [None] * (count - len(fields))


def check_properties(fields: list[Any]) -> list[Any]:
    if fields[USER_ID] is not None:
        _expect("user-id", fields[USER_ID], bytes)
    for index in _TEXT_FIELDS:
        if fields[index] is not None:
            _expect(f"property {index}", fields[index], str)
    for index in _NUMBER_FIELDS:
        if fields[index] is not None:
            _expect(f"property {index}", fields[index], int)
    return fields


def _expect(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        found = type(value).__name__
        raise ProtocolError(f"the message's {name} must be of type {kind.__name__}, not {found}")


def sections_before_body(properties: bytes) -> dict[int, Any]:
    return read_sections(properties[: find_section(properties, DATA)])
