# parleymq: compiled
"""Reads and writes properties (section 2.2.2), as a map by their identifiers."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import BytesWriter, write_u16_be, write_u32_be

from parleymq.stacks.model.errors import LimitExceeded, ProtocolError

from .packets import Cursor, write_binary, write_variable_integer
from .reasons import malformed

PAYLOAD_FORMAT: Final = 0x01
MESSAGE_EXPIRY: Final = 0x02
CONTENT_TYPE: Final = 0x03
RESPONSE_TOPIC: Final = 0x08
CORRELATION_DATA: Final = 0x09
SUBSCRIPTION_IDENTIFIER: Final = 0x0B
SESSION_EXPIRY: Final = 0x11
ASSIGNED_CLIENT_IDENTIFIER: Final = 0x12
SERVER_KEEP_ALIVE: Final = 0x13
AUTHENTICATION_METHOD: Final = 0x15
AUTHENTICATION_DATA: Final = 0x16
REQUEST_PROBLEM_INFORMATION: Final = 0x17
WILL_DELAY: Final = 0x18
REQUEST_RESPONSE_INFORMATION: Final = 0x19
SERVER_REFERENCE: Final = 0x1C
REASON_STRING: Final = 0x1F
RECEIVE_MAXIMUM: Final = 0x21
TOPIC_ALIAS_MAXIMUM: Final = 0x22
TOPIC_ALIAS: Final = 0x23
USER_PROPERTY: Final = 0x26
"""Its value in the map is a list of names and values, since it alone may be repeated."""
MAXIMUM_PACKET_SIZE: Final = 0x27

MAX_USER_PROPERTIES: Final = 1024
MAX_PROPERTY_BYTES: Final = 512 * 1024

Properties = dict[int, Any]

_FLAGS: Final = (PAYLOAD_FORMAT, REQUEST_PROBLEM_INFORMATION, REQUEST_RESPONSE_INFORMATION)
_TWO_BYTES: Final = (SERVER_KEEP_ALIVE, RECEIVE_MAXIMUM, TOPIC_ALIAS_MAXIMUM, TOPIC_ALIAS)
_FOUR_BYTES: Final = (MESSAGE_EXPIRY, SESSION_EXPIRY, WILL_DELAY, MAXIMUM_PACKET_SIZE)
_BINARY: Final = (CORRELATION_DATA, AUTHENTICATION_DATA)
_NEVER_ZERO: Final = (SUBSCRIPTION_IDENTIFIER, RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE)


def read_properties(packet: Cursor, allowed: frozenset[int]) -> Properties:
    """Read the length of a packet's properties, and then those."""
    start = packet.skip(packet.variable_integer())
    if packet.position - start > MAX_PROPERTY_BYTES:
        raise LimitExceeded(f"a packet's properties are limited to {MAX_PROPERTY_BYTES} bytes")
    return parse_properties(Cursor(packet.data, start, packet.position), allowed)


def parse_properties(cursor: Cursor, allowed: frozenset[int]) -> Properties:
    found: Properties = {}
    while cursor.has_more():
        identifier = cursor.variable_integer()
        if identifier not in allowed:
            raise malformed(f"it may not have the property {identifier:#04x}")
        if identifier == USER_PROPERTY:
            pairs = found.setdefault(USER_PROPERTY, [])
            if len(pairs) == MAX_USER_PROPERTIES:
                raise LimitExceeded(f"a packet is limited to {MAX_USER_PROPERTIES} user properties")
            pairs.append((cursor.text(), cursor.text()))
            continue
        if identifier in found:
            raise ProtocolError(f"the property {identifier:#04x} is repeated")
        value = found[identifier] = _read_value(cursor, identifier)
        if (identifier in _FLAGS and value > 1) or (identifier in _NEVER_ZERO and not value):
            raise ProtocolError(f"the property {identifier:#04x} may not be {value}")
    return found


def pack_properties(properties: Properties) -> bytes:
    """Return the properties without their length."""
    out = BytesWriter()
    for identifier, value in properties.items():
        if identifier == USER_PROPERTY:
            for name, text in value:
                out.append(USER_PROPERTY)
                write_binary(out, name.encode(errors="replace"))
                write_binary(out, text.encode(errors="replace"))
        else:
            out.append(identifier)
            _write_value(out, identifier, value)
    return out.getvalue()


def with_length(packed: bytes) -> bytes:
    out = BytesWriter()
    write_variable_integer(out, len(packed))
    out.write(packed)
    return out.getvalue()


def _read_value(cursor: Cursor, identifier: int) -> Any:
    if identifier in _FLAGS:
        return cursor.byte()
    if identifier in _TWO_BYTES:
        return cursor.two_bytes()
    if identifier in _FOUR_BYTES:
        return cursor.four_bytes()
    if identifier == SUBSCRIPTION_IDENTIFIER:
        return cursor.variable_integer()
    return cursor.binary() if identifier in _BINARY else cursor.text()


def _write_value(out: BytesWriter, identifier: int, value: Any) -> None:
    if identifier in _FLAGS:
        out.append(value)
    elif identifier in _TWO_BYTES:
        write_u16_be(out, value)
    elif identifier in _FOUR_BYTES:
        write_u32_be(out, value)
    elif identifier == SUBSCRIPTION_IDENTIFIER:
        write_variable_integer(out, value)
    else:
        write_binary(out, value if identifier in _BINARY else value.encode(errors="replace"))
