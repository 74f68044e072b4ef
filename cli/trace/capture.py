"""Reads the TCP segments of a pcap or pcapng file.

dpkt decodes the headers, save for a short cut through plain IPv4. The records are walked here
because its readers trust a damaged length, keep quiet about a file cut short, and give every
pcapng packet the first interface's link type.
"""

import io
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

import dpkt
from dpkt import pcap, pcapng

from parleymq.stacks.model.errors import ParleyError

MAX_RECORD_BYTES: Final = 16 * 1024 * 1024
_PCAPNG_MAGIC: Final = b"\x0a\x0d\x0d\x0a"
_NANOSECOND_MAGICS: Final = (pcap.TCPDUMP_MAGIC_NANO, pcap.PMUDPCT_MAGIC_NANO)
_BIG_ENDIAN_MAGICS: Final = (pcap.TCPDUMP_MAGIC, pcap.TCPDUMP_MAGIC_NANO, pcap.MODPCAP_MAGIC)
_SIMPLE_PACKET_BLOCK: Final = 3
_ICMP: Final = (dpkt.icmp.ICMP, dpkt.icmp6.ICMP6)
"""An ICMP error quotes the start of another packet, which must not be read as a segment."""
_MALFORMED: Final = (
    dpkt.Error, struct.error, ValueError, LookupError, AttributeError, RecursionError,
)  # fmt: skip


class NotACapture(ParleyError):
    pass


class DamagedCapture(ParleyError):
    """The rest of the file cannot be read. The packets before this point are valid."""


class TcpSegment(NamedTuple):
    packet: int
    time: float
    source: tuple[bytes, int]
    destination: tuple[bytes, int]
    sequence: int
    acknowledged: int
    flags: int
    data: bytes


def _raw_ip(data: bytes) -> Any:
    return dpkt.ip6.IP6(data) if data[0] >> 4 == 6 else dpkt.ip.IP(data)


def _cooked(header: Any) -> Callable[[bytes], Any]:
    def read(data: bytes) -> Any:
        # The packet is rebuilt as Ethernet, so that dpkt reads its VLAN tags too.
        kind = header(data).ethtype.to_bytes(2)
        return dpkt.ethernet.Ethernet(bytes(12) + kind + data[header.__hdr_len__ :])

    return read


_LINK_TYPES: Final[dict[int, Callable[[bytes], Any]]] = {
    1: dpkt.ethernet.Ethernet,
    113: _cooked(dpkt.sll.SLL),
    276: _cooked(dpkt.sll2.SLL2),
    **dict.fromkeys((0, 108), lambda data: _raw_ip(data[4:])),
    **dict.fromkeys((12, 14, 101, 228, 229), _raw_ip),
}
_PLAIN_IPV4: Final = {
    1: (b"\x08\x00\x45", 12, 14),
    113: (b"\x08\x00\x45", 14, 16),
    101: (b"\x45", 0, 0),
}
"""The bytes that show an IPv4 header without options, by link type.

Each entry also has the offset of those bytes, and that of the header.
"""
_IPV4_AND_TCP: Final = struct.Struct("!2xH2xHxB2x4s4sHHIIBB6x")
_IPV4_BYTES: Final = 20
_FRAGMENT_BITS: Final = 0x3FFF


class Capture:
    def __init__(self, file: io.BufferedIOBase) -> None:
        self.packets = 0
        self.malformed = 0
        self.unknown_link_types: set[int] = set()
        self._file = file
        try:
            magic = self._read(4)
        except DamagedCapture:
            magic = b""
        if magic == _PCAPNG_MAGIC:
            self._records = self._pcapng(magic)
        elif int.from_bytes(magic) in pcap.MAGIC_TO_PKT_HDR:
            self._records = self._pcap(magic)
        else:
            raise NotACapture("it is not a pcap or pcapng file")

    def segments(self) -> Iterator[TcpSegment]:
        """Yield the TCP segments, and raise DamagedCapture where the file is unreadable."""
        try:
            for link_type, time, data in self._records:
                self.packets += 1
                if link_type not in _LINK_TYPES:
                    self.unknown_link_types.add(link_type)
                elif segment := (
                    self._fast_segment(link_type, time, data)
                    or self._segment(link_type, time, data)
                ):
                    yield segment
        except _MALFORMED as error:
            raise DamagedCapture("the file is damaged") from error

    def _fast_segment(self, link_type: int, time: float, data: bytes) -> TcpSegment | None:
        """Decode plain IPv4 without dpkt's objects, which would take a fifth of the time."""
        if link_type not in _PLAIN_IPV4:
            return None
        signature, signature_at, at = _PLAIN_IPV4[link_type]
        if not data.startswith(signature, signature_at) or len(data) < at + _IPV4_AND_TCP.size:
            return None
        size, fragment, protocol, source, target, port, target_port, sequence, ack, words, flags = (
            _IPV4_AND_TCP.unpack_from(data, at)
        )
        start = _IPV4_BYTES + 4 * (words >> 4)
        is_whole = not fragment & _FRAGMENT_BITS and _IPV4_AND_TCP.size <= start <= size
        if protocol != dpkt.ip.IP_PROTO_TCP or not is_whole:
            return None
        ends = (source, port), (target, target_port)
        return TcpSegment(
            self.packets, time, *ends, sequence, ack, flags, data[at + start : at + size]
        )

    def _segment(self, link_type: int, time: float, data: bytes) -> TcpSegment | None:
        try:
            ip, tcp = None, _LINK_TYPES[link_type](data)
        except _MALFORMED:
            self.malformed += 1
            return None
        while isinstance(tcp, dpkt.Packet) and not isinstance(tcp, dpkt.tcp.TCP):
            if isinstance(tcp, _ICMP):
                return None
            ip, tcp = tcp, tcp.data
        if ip is None or not isinstance(tcp, dpkt.tcp.TCP):
            return None
        ends = (ip.src, tcp.sport), (ip.dst, tcp.dport)
        return TcpSegment(self.packets, time, *ends, tcp.seq, tcp.ack, tcp.flags, tcp.data)

    def _pcap(self, start: bytes) -> Iterator[tuple[int, float, bytes]]:
        magic = int.from_bytes(start)
        file_header = pcap.FileHdr if magic in _BIG_ENDIAN_MAGICS else pcap.LEFileHdr
        link_type = file_header(start + self._read(file_header.__hdr_len__ - 4)).linktype & 0xFFFF
        header = pcap.MAGIC_TO_PKT_HDR[magic]
        per_second = 1e9 if magic in _NANOSECOND_MAGICS else 1e6
        layout = struct.Struct(header.__hdr_fmt__)
        while head := self._read(layout.size, may_end=True):
            seconds, fraction, size = layout.unpack(head)[:3]
            yield link_type, seconds + fraction / per_second, self._read(size)

    def _pcapng(self, start: bytes) -> Iterator[tuple[int, float, bytes]]:
        order, suffix, time = "<", "LE", 0.0
        interfaces: list[tuple[int, int]] = []
        head = start + self._read(8)
        while head:
            if head.startswith(_PCAPNG_MAGIC):
                is_big = int.from_bytes(head[8:]) == pcapng.BYTE_ORDER_MAGIC
                order, suffix, interfaces = (">", "", []) if is_big else ("<", "LE", [])
            kind, size = struct.unpack_from(f"{order}II", head)
            block = head + self._read(size - len(head))
            if kind == pcapng.PCAPNG_BT_IDB:
                interface = getattr(pcapng, f"InterfaceDescriptionBlock{suffix}")(block)
                interfaces.append((interface.linktype, _ticks_per_second(interface)))
            elif kind in (pcapng.PCAPNG_BT_EPB, pcapng.PCAPNG_BT_PB):
                name = "EnhancedPacketBlock" if kind == pcapng.PCAPNG_BT_EPB else "PacketBlock"
                packet = getattr(pcapng, name + suffix)()
                packet.unpack_hdr(block)
                link_type, per_second = interfaces[packet.iface_id]
                time = (packet.ts_high << 32 | packet.ts_low) / per_second
                data_at = packet.__hdr_len__ - 4
                yield link_type, time, block[data_at : data_at + packet.caplen]
            elif kind == _SIMPLE_PACKET_BLOCK:
                yield interfaces[0][0], time, block[12:-4]
            head = self._read(12, may_end=True)

    def _read(self, size: int, may_end: bool = False) -> bytes:
        if not 0 <= size <= MAX_RECORD_BYTES:
            raise DamagedCapture("the file is damaged: a record has an impossible length")
        try:
            data = self._file.read(size)
        except (EOFError, OSError, zlib.error) as error:
            raise DamagedCapture(f"the file cannot be read further: {error}") from error
        if len(data) < size and (data or not may_end):
            raise DamagedCapture("the file is cut short")
        return data


def _ticks_per_second(interface: Any) -> int:
    for option in interface.opts:
        if option.code == pcapng.PCAPNG_OPT_IF_TSRESOL:
            ticks: int = (2 if option.data[0] & 0x80 else 10) ** (option.data[0] & 0x7F)
            return ticks
    return 1_000_000
