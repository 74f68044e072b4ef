# parleymq: compiled
"""Writes the router's packets to one connection, within the limits that its client has set."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, write_u16_be
from mypy_extensions import i64, u8, u16

from parleymq.stacks.model.buffers import COPY_BELOW_BYTES, Outbox
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.wire import Wire

from .conversion import Grant, Publication
from .features import Table
from .packets import (
    CONNACK,
    DISCONNECT,
    DUP,
    MAX_PACKET_ID,
    MAX_REMAINING_BYTES,
    NEVER_EXPIRES,
    PUBLISH,
    PUBREL,
    RETAIN,
    variable_integer_bytes,
    write_acknowledgement,
    write_packet,
    write_variable_integer,
)
from .properties import (
    MAXIMUM_PACKET_SIZE,
    MESSAGE_EXPIRY,
    REASON_STRING,
    RECEIVE_MAXIMUM,
    REQUEST_PROBLEM_INFORMATION,
    TOPIC_ALIAS,
    TOPIC_ALIAS_MAXIMUM,
    Properties,
    pack_properties,
    with_length,
)
from .reasons import PACKET_IDENTIFIER_NOT_FOUND, UNSPECIFIED_ERROR, reason_of
from .runs import MAX_RUN_PACKET_BYTES, Run

MAX_ALIASES: Final = 64
_MAX_PACKET_BYTES: Final = MAX_REMAINING_BYTES + 5
_MAX_HELD_BYTES: Final = 256 * 1024
_MAX_REASON_CHARACTERS: Final = 500
_NO_TOPIC: Final = b"\0\0"


class Sender:
    def __init__(self, wire: Wire, table: Table) -> None:
        self.wire: Final = wire
        self.table: Final = table
        self.has_properties: Final = bool(table.properties)
        self.receive_maximum: i64 = MAX_PACKET_ID
        self.is_accepted = False
        """CONNACK has told of success."""
        self.is_closed = False
        self._max_packet_bytes: i64 = _MAX_PACKET_BYTES
        self._explains_problems = True
        self._alias_maximum: i64 = 0
        self._aliases: dict[str, int] | None = None
        self._out = wire.out
        """Where deliveries go: to the wire, or to the last of `_held`."""
        self._held: list[Outbox] | None = None
        self._held_bytes: i64 = 0
        """The size of all but the last of `_held`."""

    def limit(self, asked: Properties) -> None:
        """Follow the properties of the client's CONNECT."""
        self.receive_maximum = asked.get(RECEIVE_MAXIMUM, MAX_PACKET_ID)
        self._max_packet_bytes = min(
            asked.get(MAXIMUM_PACKET_SIZE, NEVER_EXPIRES), _MAX_PACKET_BYTES
        )
        self._explains_problems = bool(asked.get(REQUEST_PROBLEM_INFORMATION, 1))
        self._alias_maximum = min(asked.get(TOPIC_ALIAS_MAXIMUM, 0), MAX_ALIASES)

    def has_room(self) -> bool:
        if self.wire.congested:
            return False
        return self._held is None or self._held_bytes + self._out.size() < _MAX_HELD_BYTES

    def hold(self) -> None:
        """Keep back the deliveries and PUBREL packets that follow, until a matching `let_go`."""
        if self._held is None:
            self._held = []
        else:
            self._held_bytes += self._out.size()
        self._out = Outbox()
        self._held.append(self._out)

    def let_go(self) -> None:
        held = self._held
        assert held is not None
        first = held.pop(0)
        if held:
            self._held_bytes -= first.size()
        else:
            self._held, self._out = None, self.wire.out
        if not self.is_closed:
            self.wire.out.absorb(first)
            self.wire.wrote()

    def publish(
        self, publication: Publication, grant: Grant, qos: i64, packet_id: i64, is_repeat: bool
    ) -> bool:
        """Return False, and write nothing, if the packet is too large for the client."""
        details, payload, topic = publication.details, publication.payload, publication.topic.field
        properties = b""
        new_alias = 0
        size: i64 = len(payload)
        if self.has_properties:
            properties = details.properties
            if publication.expires_at_ms or len(grant.identifiers):
                properties = self._expiry(publication) + properties + grant.identifiers
            if self._alias_maximum and not publication.topic.is_long:
                known = 0 if self._aliases is None else self._aliases.get(publication.topic.name, 0)
                if known:
                    topic = _NO_TOPIC
                else:
                    new_alias = self._free_alias(size + len(topic) + len(properties))
                if known or new_alias:
                    properties = pack_properties({TOPIC_ALIAS: known or new_alias}) + properties
            property_bytes: i64 = len(properties)
            size += property_bytes + variable_integer_bytes(property_bytes)
        topic_bytes: i64 = len(topic)
        size += topic_bytes + 2 if qos else topic_bytes
        if 1 + variable_integer_bytes(size) + size > self._max_packet_bytes:
            return False
        if new_alias:
            self._aliases = (self._aliases or {}) | {publication.topic.name: new_alias}
        first: i64 = PUBLISH << 4 | qos << 1
        if details.retain and grant.keeps_retain:
            first |= RETAIN
        out = self._out
        writer = out.writer
        writer.append(u8(first | DUP if is_repeat else first))
        write_variable_integer(writer, size)
        writer.write(topic)
        if qos:
            write_u16_be(writer, u16(packet_id))
        if len(properties):
            write_variable_integer(writer, len(properties))
            writer.write(properties)
        elif self.has_properties:
            writer.append(0)
        out.add(payload)
        self.wire.wrote()
        return True

    def is_due_as_is(self, run: Run, grant: Grant) -> bool:
        """Whether `publish` would write the packets of a run, apart from their identifiers."""
        if self.has_properties != run.has_properties or grant.qos < run.qos:
            return False
        fits = self._max_packet_bytes >= MAX_RUN_PACKET_BYTES
        return fits and not self._alias_maximum and not len(grant.identifiers)

    def forward(self, run: Run, first_id: i64) -> None:
        """Write a run that `is_due_as_is`."""
        size = run.end - run.begin
        if not run.qos:
            self._out.add(run.packets())
        elif size < COPY_BELOW_BYTES:
            self._out.writer.write(run.renumbered(first_id))
        else:
            self._out.refer(memoryview(run.renumbered(first_id)), size)
        self.wire.wrote()

    def release(self, packet_id: i64, is_known: bool) -> None:
        """Write PUBREL."""
        if is_known:
            write_acknowledgement(self._out.writer, PUBREL, packet_id)
        else:
            self.acknowledge(self._out.writer, PUBREL, packet_id, PACKET_IDENTIFIER_NOT_FOUND, "")
        self.wire.wrote()

    def acknowledge(
        self, out: BytesWriter, kind: i64, packet_id: int, reason: int, problem: str
    ) -> None:
        """Write an acknowledgement with a reason, as far as the version has those."""
        body = packet_id.to_bytes(2, "big")
        if self.has_properties:
            body += reason.to_bytes(1, "big")
            if problem and self._explains_problems:
                body += self._explanation(problem, len(body))
        write_packet(out, kind, body)

    def answer_request(
        self, out: BytesWriter, kind: i64, packet_id: int, codes: list[int], problem: str
    ) -> None:
        """Write SUBACK or UNSUBACK."""
        body = packet_id.to_bytes(2, "big")
        if self.has_properties:
            body += self._explanation(problem if self._explains_problems else "", 2 + len(codes))
        else:
            codes = [min(code, UNSPECIFIED_ERROR) for code in codes]
        write_packet(out, kind, body + bytes(codes))

    def send(self, kind: i64, front: bytes, properties: Properties) -> None:
        """Send a packet that ends with its properties, if the version has those."""
        if self.has_properties:
            front += with_length(pack_properties(properties))
        if 1 + variable_integer_bytes(len(front)) + len(front) > self._max_packet_bytes:
            self.close("the client's maximum packet size is too small for the router's answer")
        elif not self.is_closed:
            write_packet(self.wire.out.writer, kind, front)
            self.wire.wrote()

    def write(self, packets: bytes) -> None:
        """Write answers. They overtake no delivery that is held."""
        if not self.is_closed:
            self._out.add(packets)
            self.wire.wrote()

    def fail(self, error: ParleyError) -> None:
        """Tell the client why its connection ends, as far as the version can (section 4.13)."""
        reason, problem, refusals = reason_of(error), str(error), self.table.refusals
        code = refusals.get(reason, refusals.get(UNSPECIFIED_ERROR))
        out = BytesWriter()
        if not self.is_accepted and code is not None:
            explanation = self._explanation(problem, 2) if self.has_properties else b""
            write_packet(out, CONNACK, bytes([0, code]) + explanation)
        elif self.is_accepted and self.has_properties:
            write_packet(out, DISCONNECT, bytes([reason]) + self._explanation(problem, 1))
        if len(out) <= self._max_packet_bytes and not self.is_closed:
            self.wire.out.add(out.getvalue())
            self.wire.wrote()
        self.close(problem)

    def close(self, problem: str) -> None:
        self.is_closed = True
        self.wire.close(problem)

    def _explanation(self, problem: str, other_bytes: int) -> bytes:
        """Return a packet's properties. The reason string is left out where it would not fit."""
        text = problem[:_MAX_REASON_CHARACTERS].replace("\0", " ")
        packed = with_length(pack_properties({REASON_STRING: text} if text else {}))
        return packed if 5 + other_bytes + len(packed) <= self._max_packet_bytes else b"\0"

    def _expiry(self, publication: Publication) -> bytes:
        """[MQTT-3.3.2-6] has the time that the message waited taken off its expiry."""
        if not publication.expires_at_ms:
            return b""
        seconds = (publication.expires_at_ms - self.wire.now_ms() + 999) // 1000
        return pack_properties({MESSAGE_EXPIRY: min(max(0, seconds), NEVER_EXPIRES)})

    def _free_alias(self, packet_bytes: int) -> int:
        """The first topics get the aliases, unless one could make its packet too large."""
        used = 0 if self._aliases is None else len(self._aliases)
        fits = packet_bytes + 16 <= self._max_packet_bytes
        return used + 1 if fits and used < self._alias_maximum else 0
