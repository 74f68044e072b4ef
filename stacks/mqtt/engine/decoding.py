"""Decodes a packet of either direction into named fields, for traces and for `parleymq perf`.

It takes what the router would refuse, as long as the fields can be told apart.
"""

from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.ports.description import Span

from . import packets
from .packets import Cursor
from .reasons import malformed

_Read = Callable[[Cursor], Any]

_MAX_FIELDS: Final = 1 << 16
_PROPERTIES: Final[dict[int, tuple[str, _Read]]] = {
    0x01: ("payload_format", Cursor.byte),
    0x02: ("message_expiry", Cursor.four_bytes),
    0x03: ("content_type", Cursor.text),
    0x08: ("response_topic", Cursor.text),
    0x09: ("correlation_data", Cursor.binary),
    0x0B: ("subscription_ids", Cursor.variable_integer),
    0x11: ("session_expiry", Cursor.four_bytes),
    0x12: ("assigned_client_id", Cursor.text),
    0x13: ("server_keep_alive", Cursor.two_bytes),
    0x15: ("authentication_method", Cursor.text),
    0x16: ("authentication_data", Cursor.binary),
    0x17: ("request_problem_information", Cursor.byte),
    0x18: ("delay", Cursor.four_bytes),
    0x19: ("request_response_information", Cursor.byte),
    0x1A: ("response_information", Cursor.text),
    0x1C: ("server_reference", Cursor.text),
    0x1F: ("reason_string", Cursor.text),
    0x21: ("receive_maximum", Cursor.two_bytes),
    0x22: ("topic_alias_maximum", Cursor.two_bytes),
    0x23: ("topic_alias", Cursor.two_bytes),
    0x24: ("maximum_qos", Cursor.byte),
    0x25: ("retain_available", Cursor.byte),
    0x26: ("user_properties", lambda cursor: {cursor.text(): cursor.text()}),
    0x27: ("maximum_packet_size", Cursor.four_bytes),
    0x28: ("wildcards_available", Cursor.byte),
    0x29: ("subscription_ids_available", Cursor.byte),
    0x2A: ("shared_subscriptions_available", Cursor.byte),
}
_REPEATED: Final = ("subscription_ids", "user_properties", "filters", "options", "reasons")
_REASONS: Final = {
    0x80: "unspecified error",
    0x81: "malformed packet",
    0x82: "protocol error",
    0x83: "implementation specific error",
    0x84: "unsupported protocol version",
    0x85: "client identifier not valid",
    0x86: "bad user name or password",
    0x87: "not authorized",
    0x88: "server unavailable",
    0x8B: "server shutting down",
    0x8C: "bad authentication method",
    0x8D: "keep alive timeout",
    0x8E: "session taken over",
    0x8F: "topic filter invalid",
    0x90: "topic name invalid",
    0x93: "receive maximum exceeded",
    0x94: "topic alias invalid",
    0x95: "packet too large",
    0x97: "quota exceeded",
    0x98: "administrative action",
}
_RETURN_CODES: Final = {1: 0x84, 2: 0x85, 3: 0x88, 4: 0x86, 5: 0x87}
"""The reason for each code of a CONNACK before MQTT 5."""


def extent(data: bytes, position: int) -> tuple[int, int]:
    """Return where the packet's fields begin and end, or zeros if its length is still cut short."""
    length = 0
    for index, byte in enumerate(data[position + 1 : position + 5]):
        length |= (byte & 127) << 7 * index
        if byte < 128:
            return position + index + 2, position + index + 2 + length
    if len(data) - position >= 5:
        raise malformed("its length takes more than four bytes")
    return 0, 0


class DecodedPacket:
    def __init__(self, data: bytes, has_properties: bool) -> None:
        start, end = extent(data, 0)
        if not start or end != len(data):
            raise malformed("its length is wrong")
        self.kind: Final = data[0] >> 4
        self.fields: Final[dict[str, Any]] = {}
        self.spans: Final = [Span(0, 1, "type and flags"), Span(1, start, "length")]
        self._has_properties = has_properties
        cursor = Cursor(data, start, end)
        if self.kind == packets.PUBLISH:
            self._read_publish(cursor, data[0])
        elif not self.kind or data[0] & 5:
            raise malformed("its type or its flags are reserved")
        elif self.kind == packets.CONNECT:
            self._read_connect(cursor)
        elif packets.SUBSCRIBE <= self.kind <= packets.UNSUBACK:
            self._read_list(cursor)
        elif self.kind not in (packets.PINGREQ, packets.PINGRESP):
            self._read_answer(cursor)
        cursor.finish()

    def failure(self) -> str:
        """Return the failure that the packet tells of, in words, or empty text."""
        reason = max(self.fields.get("reasons", [self.fields.get("reason", 0)]))
        if self.kind == packets.CONNACK:
            reason = _RETURN_CODES.get(reason, reason)
        if reason < 0x80:
            return ""
        words, details = _REASONS.get(reason, f"{reason:#x}"), self.fields.get("reason_string")
        return f"{words}: {details}" if details else words

    def _read_publish(self, cursor: Cursor, flags: int) -> None:
        qos = flags >> 1 & 3
        if qos == 3:
            raise malformed("its QoS is 3")
        self._field(cursor, "topic", Cursor.text)
        self.fields.update(qos=qos, retain=bool(flags & 1), dup=bool(flags & packets.DUP))
        if qos:
            self._field(cursor, "packet_id", Cursor.packet_id)
        self._read_properties(cursor)
        self._field(cursor, "body", lambda rest: rest.data[rest.skip(rest.end - rest.position) :])

    def _read_connect(self, cursor: Cursor) -> None:
        self._field(cursor, "protocol", Cursor.text)
        self._has_properties = self._field(cursor, "level", Cursor.byte) >= 5
        flags = self._field(cursor, "flags", Cursor.byte)
        self.fields["clean_start"] = bool(flags & 0x02)
        self._field(cursor, "keep_alive", Cursor.two_bytes)
        self._read_properties(cursor)
        self._field(cursor, "client_id", Cursor.text)
        if flags & 0x04:
            self.fields.update(will_qos=flags >> 3 & 3, will_retain=bool(flags & 0x20))
            self._read_properties(cursor, "will_")
            self._field(cursor, "will_topic", Cursor.text)
            self._field(cursor, "will_body", Cursor.binary)
        if flags & 0x80:
            self._field(cursor, "user", Cursor.text)
        if flags & 0x40:
            self._field(cursor, "password", Cursor.binary)

    def _read_list(self, cursor: Cursor) -> None:
        self._field(cursor, "packet_id", Cursor.packet_id)
        self._read_properties(cursor)
        while cursor.has_more():
            if self.kind in (packets.SUBACK, packets.UNSUBACK):
                self._field(cursor, "reasons", Cursor.byte)
            else:
                self._field(cursor, "filters", Cursor.text)
            if self.kind == packets.SUBSCRIBE:
                self._field(cursor, "options", Cursor.byte)

    def _read_answer(self, cursor: Cursor) -> None:
        if self.kind == packets.CONNACK:
            self._field(cursor, "session_present", lambda flags: bool(flags.byte() & 1))
        elif self.kind not in (packets.DISCONNECT, packets.AUTH):
            self._field(cursor, "packet_id", Cursor.packet_id)
        if cursor.has_more():
            self._field(cursor, "reason", Cursor.byte)
        if cursor.has_more():
            self._read_properties(cursor)

    def _read_properties(self, packet: Cursor, prefix: str = "") -> None:
        if not self._has_properties:
            return
        start = packet.skip(packet.variable_integer())
        cursor = Cursor(packet.data, start, packet.position)
        while cursor.has_more():
            if (known := _PROPERTIES.get(cursor.byte())) is None:
                raise malformed("it has an unknown property")
            self._field(cursor, prefix + known[0], known[1])

    def _field(self, cursor: Cursor, name: str, read: _Read) -> Any:
        start, value = cursor.position, read(cursor)
        if len(self.spans) > _MAX_FIELDS:
            raise malformed("it has too many fields")
        self.spans.append(Span(start, cursor.position, name))
        if name.endswith(_REPEATED):
            self.fields.setdefault(name, []).append(value)
        else:
            self.fields[name] = value
        return value
