# parleymq: compiled
"""A run is consecutive PUBLISH packets of one read that differ only in identifier and payload.

A subscriber of the same version and QoS is due the same bytes, but for the identifiers. So a run
is written to it in one piece, and no message is made of each packet.
"""

from __future__ import annotations

from typing import Final

from librt.strings import read_u16_be, read_u64_le
from mypy_extensions import i64, mypyc_attr, u8

from .packets import MAX_PACKET_ID

MAX_RUN_PACKET_BYTES: Final = 3 + 16383
"""A packet of a run has a length of one or two bytes. Larger bodies are better not copied."""
UNLIKE: Final = -1


@mypyc_attr(acyclic=True)
class Run:
    def __init__(
        self,
        data: bytes,
        begin: i64,
        topic_at: i64,
        payload_at: i64,
        has_properties: bool,
        max_packet_bytes: i64,
    ) -> None:
        """It is empty at first. The packet at `begin`, which has been checked, is the model."""
        self.qos: Final[i64] = i64(data[begin]) >> 1 & 3
        self.has_properties: Final = has_properties
        self.count: i64 = 0
        self.begin: Final = begin
        self.end = begin
        self._data: Final = data
        self._topic_at: Final = topic_at
        self._topic_bytes: Final[i64] = 2 + i64(read_u16_be(data, topic_at))
        self._header_bytes: Final[i64] = payload_at - topic_at
        self._max_packet_bytes: Final = max_packet_bytes
        self._next_end = begin
        self._packets = b""
        self._payloads: list[bytes] | None = None

    def peek(self) -> i64:
        """Return the identifier of the next packet, 0 at QoS 0, or UNLIKE if it does not belong."""
        data, at = self._data, self.end
        size: i64 = len(data)
        if at + 3 > size or data[at] != data[self.begin]:
            return UNLIKE
        if i64(data[at + 1]) > 127 and not 0 < i64(data[at + 2]) < 128:
            return UNLIKE
        start, end = _extent(data, at)
        model, topic_bytes, header_bytes = self._topic_at, self._topic_bytes, self._header_bytes
        if end > size or start + header_bytes > end or end - at > self._max_packet_bytes:
            return UNLIKE
        if not _same(data, start, model, topic_bytes):
            return UNLIKE
        packet_id: i64 = 0
        compared = topic_bytes
        if self.qos:
            packet_id = i64(read_u16_be(data, start + topic_bytes))
            if not packet_id:
                return UNLIKE
            compared += 2
        if not _same(data, start + compared, model + compared, header_bytes - compared):
            return UNLIKE
        self._next_end = end
        return packet_id

    def accept(self) -> None:
        """Add the packet that `peek` has found."""
        self.end = self._next_end
        self.count += 1

    def packets(self) -> bytes:
        if not len(self._packets):
            self._packets = self._data[self.begin : self.end]
        return self._packets

    def renumbered(self, packet_id: i64) -> bytearray:
        """Return the packets with this identifier and the following ones."""
        data, begin, at = self._data, self.begin, self.begin
        packets = bytearray(data[begin : self.end])
        offset = self._topic_bytes - begin
        while at < self.end:
            start, at = _extent(data, at)
            packets[start + offset] = u8(packet_id >> 8)
            packets[start + offset + 1] = u8(packet_id & 255)
            packet_id = packet_id + 1 if packet_id < MAX_PACKET_ID else 1
        return packets

    def payloads(self) -> list[bytes]:
        if self._payloads is None:
            self._payloads, at = [], self.begin
            while at < self.end:
                start, at = _extent(self._data, at)
                self._payloads.append(self._data[start + self._header_bytes : at])
        return self._payloads


def _extent(data: bytes, at: i64) -> tuple[i64, i64]:
    """Return where a packet's fields begin and end."""
    length = i64(data[at + 1])
    if length < 128:
        return at + 2, at + 2 + length
    return at + 3, at + 3 + (length & 127 | i64(data[at + 2]) << 7)


def _same(data: bytes, one: i64, other: i64, size: i64) -> bool:
    """Compare two parts of the data without making slices."""
    while size >= 8:
        size -= 8
        if read_u64_le(data, one + size) != read_u64_le(data, other + size):
            return False
    while size:
        size -= 1
        if data[one + size] != data[other + size]:
            return False
    return True
