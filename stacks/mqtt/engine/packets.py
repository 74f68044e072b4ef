# parleymq: compiled
"""The types of packet (section 2.1), and the fields that packets are made of (section 1.5)."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_u16_be, write_u32_be
from mypy_extensions import i64, u8, u32

from .reasons import malformed

CONNECT: Final = 1
CONNACK: Final = 2
PUBLISH: Final = 3
PUBACK: Final = 4
PUBREC: Final = 5
PUBREL: Final = 6
PUBCOMP: Final = 7
SUBSCRIBE: Final = 8
SUBACK: Final = 9
UNSUBSCRIBE: Final = 10
UNSUBACK: Final = 11
PINGREQ: Final = 12
PINGRESP: Final = 13
DISCONNECT: Final = 14
AUTH: Final = 15
WILL: Final = 16
"""A will is part of CONNECT, but has properties of its own, as if it were a packet."""

NAMES: Final = (
    *("reserved", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP"),
    *("SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT"),
    *("AUTH", "a will"),
)

# The flags of PUBLISH. Its QoS is in the two bits between them.
RETAIN: Final = 0x01
DUP: Final = 0x08

MAX_REMAINING_BYTES: Final = 268_435_455
MAX_STRING_BYTES: Final = 65535
MAX_PACKET_ID: Final = 65535
NEVER_EXPIRES: Final = 0xFFFFFFFF


class Cursor:
    """Reads the fields of one packet. A field that is cut short or invalid is a malformed one."""

    def __init__(self, data: bytes, position: i64, end: i64) -> None:
        self.data: Final = data
        self.position = position
        self.end: Final = end

    def has_more(self) -> bool:
        return self.position < self.end

    def finish(self) -> None:
        if self.position != self.end:
            raise malformed("bytes are left over at its end")

    def skip(self, size: i64) -> i64:
        """Pass over this many bytes, and return where they begin."""
        start = self.position
        if start + size > self.end:
            raise malformed("a field runs past its end")
        self.position = start + size
        return start

    def byte(self) -> int:
        return self.data[self.skip(1)]

    def two_bytes(self) -> int:
        return int(read_u16_be(self.data, self.skip(2)))

    def four_bytes(self) -> int:
        return int(read_u32_be(self.data, self.skip(4)))

    def packet_id(self) -> int:
        packet_id = self.two_bytes()
        if not packet_id:
            raise malformed("its packet identifier is 0")
        return packet_id

    def variable_integer(self) -> int:
        value = 0
        for shift in range(0, 28, 7):
            byte = self.byte()
            value |= (byte & 127) << shift
            if byte < 128:
                if shift and not byte:
                    raise malformed("an integer takes more bytes than it needs")
                return value
        raise malformed("an integer takes more than four bytes")

    def binary(self) -> bytes:
        start = self.skip(self.two_bytes())
        return self.data[start : self.position]

    def text(self) -> str:
        return decode_text(self.binary())


def decode_text(data: bytes) -> str:
    """[MQTT-1.5.4-1] and [MQTT-1.5.4-2] allow only well-formed UTF-8 without U+0000."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise malformed("a string is not UTF-8, or holds U+0000")
    return text


def is_valid_text(text: str) -> bool:
    """Whether a string from elsewhere can be put in a packet."""
    return "\0" not in text and len(text.encode(errors="replace")) <= MAX_STRING_BYTES


def variable_integer_bytes(value: i64) -> i64:
    if value < 1 << 14:
        return 1 if value < 1 << 7 else 2
    return 3 if value < 1 << 21 else 4


def write_variable_integer(out: BytesWriter, value: i64) -> None:
    while value > 127:
        out.append(u8(value & 127 | 128))
        value >>= 7
    out.append(u8(value))


def write_binary(out: BytesWriter, data: bytes) -> None:
    write_u16_be(out, len(data))
    out.write(data)


def write_packet(out: BytesWriter, kind: i64, body: bytes) -> None:
    out.append(u8(_first_byte(kind)))
    write_variable_integer(out, len(body))
    out.write(body)


def write_acknowledgement(out: BytesWriter, kind: i64, packet_id: i64) -> None:
    """Write a PUBACK, PUBREC, PUBREL or PUBCOMP of success, which is alike in every version."""
    write_u32_be(out, u32(_first_byte(kind) << 24 | 2 << 16 | packet_id))


def _first_byte(kind: i64) -> i64:
    return kind << 4 | 2 if kind == PUBREL else kind << 4
