"""Describes packets for the trace viewer. Each direction is a link, and its window is credit."""

import re
from typing import Final

from librt.strings import BytesWriter

from parleymq.stacks.model.ports.description import (
    MASKED,
    DeliveryRange,
    Describer,
    Description,
    Span,
    mask,
    shown,
)

from . import packets
from .decoding import DecodedPacket, extent

_SECRETS: Final = ("password", "authentication_data")
_LINKS: Final = {True: "the client's messages", False: "the server's messages"}
_LENGTH: Final = rb"[\x80-\xff]{0,3}[\x01-\x7f]"


def made_up_connect(name_and_level: bytes, has_properties: bool, note: str) -> bytes:
    """Return a CONNECT whose client identifier is the note."""
    body, out = BytesWriter(), BytesWriter()
    body.write(name_and_level + bytes(4 if has_properties else 3))
    packets.write_binary(body, note.encode())
    packets.write_packet(out, packets.CONNECT, body.getvalue())
    return out.getvalue()


class MqttDescriber(Describer):
    landmark = re.compile(
        rb"[\x30-\x35\x3a-\x3d]" + _LENGTH + rb"\0"
        rb"|[\x82\xa2]" + _LENGTH + rb"|[\x40\x50\x62\x70][\2-\4]|[\xc0\xd0\xe0]\0"
    )
    is_distinctive = False

    def __init__(self, has_properties: bool) -> None:
        self._has_properties = has_properties
        self._windows: dict[bool, int] = {}
        """The Receive Maximum for the messages of each direction, where one was given."""
        self._in_flight: dict[bool, set[int]] = {True: set(), False: set()}

    def measure(self, data: bytes, position: int) -> int:
        end = extent(data, position)[1]
        return end and end - position

    def describe(self, frame: bytes, up: bool) -> Description:
        packet, data = DecodedPacket(frame, self._has_properties), bytearray(frame)
        for start, end, label in packet.spans:
            if label in _SECRETS:
                data[start + 2 : end] = b"*" * (end - start - 2)
                packet.fields[label] = MASKED
        body = {"body": packet.fields.pop("body")} if "body" in packet.fields else {}
        masked = mask(bytes(data), packet.fields)
        description = Description(packets.NAMES[packet.kind], shown(packet.fields | body), masked)
        self._track(packet, up, description)
        return description

    def spans(self, frame: bytes) -> list[Span]:
        return DecodedPacket(frame, self._has_properties).spans

    def _track(self, packet: DecodedPacket, up: bool, description: Description) -> None:
        kind, id, failure = packet.kind, packet.fields.get("packet_id", 0), packet.failure()
        if "receive_maximum" in packet.fields:
            self._windows[not up] = packet.fields["receive_maximum"]
        if failure:
            description.fields["failure"] = shown(failure)
        if kind == packets.DISCONNECT or (kind == packets.CONNACK and failure):
            description.ends, description.error = "connection", shown(failure)
        elif kind == packets.PUBLISH and id:
            if id not in self._in_flight[up]:
                description.sends = DeliveryRange(up, id, id)
            self._in_flight[up].add(id)
            self._show_credit(up, description)
        elif kind in (packets.PUBACK, packets.PUBCOMP) or (kind == packets.PUBREC and failure):
            description.settles = DeliveryRange(not up, id, id)
            self._in_flight[not up].discard(id)
            self._show_credit(not up, description)

    def _show_credit(self, up: bool, description: Description) -> None:
        description.link = _LINKS[up]
        if up in self._windows:
            description.credit = max(0, self._windows[up] - len(self._in_flight[up]))
