"""Wraps a connection's bytes as TCP packets in a pcap file, which Wireshark opens too."""

import ipaddress
from typing import Final

import dpkt
from dpkt.tcp import TH_ACK, TH_FIN, TH_SYN

_RAW_IP: Final = 101
SEGMENT_BYTES: Final = 60_000
_WRAP: Final = 1 << 32

FILE_HEADER: Final = bytes(dpkt.pcap.LEFileHdr(snaplen=1 << 18, linktype=_RAW_IP))

Address = tuple[str, int]


class Packets:
    """Builds the packets of one TCP connection. Each method returns pcap records."""

    def __init__(self, client: Address, server: Address, first_sequence: int = 0) -> None:
        self._ends = [(ipaddress.ip_address(end[0]), end[1]) for end in (server, client)]
        self._sequences = [first_sequence, first_sequence]

    def opening(self, time: float) -> list[bytes]:
        return [self._record(True, time, TH_SYN), self._record(False, time, TH_SYN | TH_ACK)]

    def carrying(self, from_client: bool, time: float, data: bytes) -> list[bytes]:
        starts = range(0, len(data), SEGMENT_BYTES)
        return [
            self._record(from_client, time, TH_ACK, data[at : at + SEGMENT_BYTES]) for at in starts
        ]

    def closing(self, time: float) -> list[bytes]:
        return [self._record(from_client, time, TH_FIN | TH_ACK) for from_client in (True, False)]

    def skip(self, from_client: bool, size: int) -> None:
        """Leave a gap in the sequence numbers, for bytes that are not recorded."""
        self._sequences[from_client] += size

    def _record(self, from_client: bool, time: float, flags: int, data: bytes = b"") -> bytes:
        (source, source_port), (target, target_port) = (
            self._ends[from_client],
            self._ends[not from_client],
        )
        sequence, acknowledged = (
            self._sequences[from_client] % _WRAP,
            self._sequences[not from_client] % _WRAP,
        )
        tcp = dpkt.tcp.TCP(
            sport=source_port, dport=target_port, seq=sequence, ack=acknowledged, flags=flags
        )
        tcp.data = data
        self._sequences[from_client] += len(data) + bool(flags & (TH_SYN | TH_FIN))
        common = {"src": source.packed, "dst": target.packed, "p": dpkt.ip.IP_PROTO_TCP}
        if source.version == 4:
            packet = bytes(dpkt.ip.IP(**common, data=tcp))
        else:
            packet = bytes(
                dpkt.ip6.IP6(**common, nxt=common["p"], hlim=64, plen=len(tcp), data=tcp)
            )
        seconds, microseconds = divmod(round(time * 1e6), 1_000_000)
        size = len(packet)
        header = dpkt.pcap.LEPktHdr(tv_sec=seconds, tv_usec=microseconds, caplen=size, len=size)
        return bytes(header) + packet
