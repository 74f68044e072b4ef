"""Sorts a capture's segments into connections, and turns each into events."""

import ipaddress
import itertools
from collections import OrderedDict
from collections.abc import Iterable
from typing import Final

from dpkt.tcp import TH_ACK, TH_FIN, TH_RST, TH_SYN

from parleymq.negotiation import MAGIC, Registry
from parleymq.stacks.kit.dissector import Dissector
from parleymq.stacks.kit.urls import DEFAULT_PORT, host_and_port
from parleymq.stacks.model.ports.description import Describer, Description

from .capture import Capture, DamagedCapture, TcpSegment
from .events import Output, Peers, TraceEvent
from .findings import MAX_PENDING, ConnectionChecker, Findings
from .stream import Chunk, TcpStream

MAX_CONNECTIONS: Final = 20_000
"""How many connections are followed at once. Beyond that, the longest idle is ended."""
MAX_HELD_BYTES: Final = 256 * 1024 * 1024
"""The limit, over all connections, on bytes that wait for a packet or a frame's end."""
_FIRST_EPHEMERAL_PORT: Final = 32768

Address = tuple[bytes, int]


class Analysis:
    def __init__(self, registry: Registry, outputs: list[Output]) -> None:
        self.registry = registry
        self.outputs = outputs
        self.findings = Findings()
        self.indexes = itertools.count()
        self.numbers = itertools.count(1)
        self.unknown = 0
        self.held_bytes = 0
        self._connections: OrderedDict[frozenset[Address], _TcpConnection] = OrderedDict()

    def run(self, capture: Capture) -> None:
        notes, time = [], 0.0
        try:
            for segment in capture.segments():
                time = segment.time
                self._take(segment)
        except DamagedCapture as error:
            notes.append(f"After packet {capture.packets}, {error}.")
        for connection in self._connections.values():
            connection.finish(time)
        self.findings.found.sort(key=lambda finding: finding.index)
        notes += self._omissions(capture)
        for output in self.outputs:
            output.finish(self.findings.found, notes)

    def _take(self, segment: TcpSegment) -> None:
        key = frozenset((segment.source, segment.destination))
        connection = self._connections.get(key)
        is_syn = segment.flags & (TH_SYN | TH_ACK) == TH_SYN
        if connection and is_syn and segment.sequence != connection.first_sequence:
            connection.finish(segment.time)
            connection = None
        if connection is None:
            if not segment.data and not segment.flags & TH_SYN:
                return
            if len(self._connections) >= MAX_CONNECTIONS:
                self._connections.popitem(last=False)[1].finish(segment.time)
            connection = _TcpConnection(self, segment, self._is_from_client(segment))
            self._connections[key] = connection
        self._connections.move_to_end(key)
        connection.take(segment)

    def _is_from_client(self, segment: TcpSegment) -> bool:
        if segment.flags & TH_SYN:
            return not segment.flags & TH_ACK
        ports = (segment.source[1], segment.destination[1])
        if DEFAULT_PORT in ports:
            return ports[1] == DEFAULT_PORT
        if min(ports) < _FIRST_EPHEMERAL_PORT <= max(ports):
            return ports[0] > ports[1]
        opens = segment.data.startswith(MAGIC) or self.registry.claimant(segment.data)
        return bool(opens) or ports[0] > ports[1]

    def _omissions(self, capture: Capture) -> list[str]:
        findings, link_types = self.findings, sorted(capture.unknown_link_types)[:10]
        notes = {
            f"Packets of the link types {link_types} cannot be read.": link_types,
            f"Malformed packets left out: {capture.malformed}.": capture.malformed,
            f"TCP connections in no known protocol: {self.unknown}.": self.unknown,
            "Connections with missing or unreadable bytes, whose credit and settlement are not"
            f" checked: {findings.unchecked}.": findings.unchecked,
            f"Further findings left out: {findings.left_out}.": findings.left_out,
            f"Only {MAX_PENDING} unsettled deliveries were followed.": findings.has_overflowed,
            "The capture holds no frame of a known protocol.": not next(self.indexes),
        }
        return [note for note, applies in notes.items() if applies]


class _TcpConnection:
    def __init__(self, analysis: Analysis, first: TcpSegment, is_from_client: bool) -> None:
        ends = (first.source, first.destination)
        self._client, server = ends if is_from_client else ends[::-1]
        self.first_sequence = first.sequence if is_from_client else first.acknowledged - 1
        self._analysis = analysis
        self._peers = Peers(0, _address(self._client), _address(server))
        self._streams = (TcpStream(), TcpStream())
        self._dissector = Dissector(analysis.registry, self)
        self._checker = ConnectionChecker(analysis.findings, self._peers)
        self._packet, self._time = first.packet, first.time
        self._has_data = False
        self._held_bytes = 0
        self._closed_sides: set[bool] = set()
        self._closed_at: float | None = None

    def take(self, segment: TcpSegment) -> None:
        up, flags = segment.source == self._client, segment.flags
        stream, other = self._streams[up], self._streams[not up]
        if flags & (TH_FIN | TH_RST):
            self._closed_sides.add(up)
            self._closed_at = self._closed_at or segment.time
        if other.held_bytes and flags & TH_ACK:
            self._read(not up, other.acknowledge(segment, len(self._closed_sides) == 2))
        if flags & TH_SYN or (not flags & TH_RST and (segment.data or flags & TH_FIN)):
            sequence = segment.sequence + bool(flags & TH_SYN)
            self._read(up, stream.add(segment, sequence))
        if self._count_held() > MAX_HELD_BYTES:
            self._flush_buffers("too many bytes are waiting, so the viewer gives up")

    def finish(self, time: float) -> None:
        self._flush_buffers("the trace ends")
        self._checker.finish(self._closed_at or time, self._closed_at is not None)
        self._analysis.unknown += self._has_data and not self._peers.number

    def frame(self, up: bool, description: Description, describer: Describer | None) -> None:
        event = self._event(up, description)
        event.describer = describer
        self._checker.see(event)
        hello, answer = self._dissector.hello, self._dissector.answer
        if describer is None and not up and hello and answer:
            self._checker.agreed(event, hello, answer)
        for output in self._analysis.outputs:
            output.event(event)

    def mark(self, up: bool, name: str, text: str, skipped_bytes: int) -> None:
        event = self._event(up, Description(name, {"text": text}, b""))
        event.is_mark = True
        self._checker.see(event)
        for output in self._analysis.outputs:
            output.event(event)

    def _count_held(self) -> int:
        """Update the total of bytes that all connections buffer, and return it."""
        held = self._streams[0].held_bytes + self._streams[1].held_bytes + self._dissector.held()
        self._analysis.held_bytes += held - self._held_bytes
        self._held_bytes = held
        return self._analysis.held_bytes

    def _flush_buffers(self, why: str) -> None:
        for up in (True, False):
            self._read(up, self._streams[up].drain())
        for up in (True, False):
            if lost := self._dissector.interrupt(up):
                self.mark(up, "incomplete", f"{why} {lost} bytes into a frame", lost)
        self._count_held()

    def _read(self, up: bool, chunks: Iterable[Chunk]) -> None:
        for segment, missing, data in chunks:
            self._packet, self._time, self._has_data = segment.packet, segment.time, True
            if missing:
                self._dissector.interrupt(up)
                if self._dissector.stack:
                    self.mark(up, "gap", f"{missing} bytes were not captured", missing)
            self._dissector.feed(up, data)

    def _event(self, up: bool, description: Description) -> TraceEvent:
        analysis, peers = self._analysis, self._peers
        peers.number = peers.number or next(analysis.numbers)
        peers.stack = self._dissector.stack or "unknown"
        return TraceEvent(next(analysis.indexes), peers, self._packet, self._time, up, description)


def _address(end: Address) -> str:
    return host_and_port((str(ipaddress.ip_address(end[0])), end[1]))
