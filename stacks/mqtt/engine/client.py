# parleymq: compiled
"""The client's end that `parleymq perf` uses, with this router or any other MQTT broker.

Every message has QoS 1, and is durable if its subscriber's session is.
"""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, write_u16_be

from parleymq.stacks.model.errors import ConnectionLost, ParleyError
from parleymq.stacks.model.formats.amqp091.property_map import NO_PROPERTIES
from parleymq.stacks.model.message import AMQP091, NOWHERE, Message
from parleymq.stacks.model.ports.commands import QueueStatus
from parleymq.stacks.model.ports.load import LoadClient, LoadSession
from parleymq.stacks.model.ports.remote import Credentials, RemoteEvents, Terminus
from parleymq.stacks.model.ports.wire import Wire

from .decoding import DecodedPacket, extent
from .packets import (
    CONNACK,
    CONNECT,
    DISCONNECT,
    MAX_PACKET_ID,
    PINGREQ,
    PUBACK,
    PUBLISH,
    SUBACK,
    SUBSCRIBE,
    Cursor,
    write_acknowledgement,
    write_binary,
    write_variable_integer,
)
from .properties import RECEIVE_MAXIMUM, SESSION_EXPIRY, pack_properties, with_length

_KEEP_ALIVE_SECONDS: Final = 60
_EXPIRY_SECONDS: Final = 60
_USER_AND_PASSWORD: Final = 0xC0
_CLEAN_START: Final = 0x02
_QOS_1: Final = 1


class ClientEnd(LoadClient):
    def __init__(
        self,
        name_and_level: bytes,
        has_properties: bool,
        wire: Wire,
        credentials: Credentials,
        events: RemoteEvents,
        session: LoadSession,
    ) -> None:
        super().__init__(wire)
        self._events: Final = events
        self._has_properties: Final = has_properties
        self._no_properties: Final = b"\0" if has_properties else b""
        self._topic = b""
        self._window = MAX_PACKET_ID
        self._published = 0
        self._unconfirmed: Final[dict[int, int]] = {}
        self._delivered = 0
        self._unacknowledged: Final[dict[int, int]] = {}
        self._error: ParleyError | None = ConnectionLost("the broker closed the connection")
        self._connect(name_and_level, credentials, session)

    def parse(self, data: bytes, position: int) -> int:
        while position < len(data) and not self.suspended:
            start, end = extent(data, position)
            if not start or end > len(data):
                self.needed = (end or len(data) + 1) - position
                break
            kind = data[position] >> 4
            if kind == PUBLISH:
                self._on_publish(data[position], Cursor(data, start, end))
            elif kind == PUBACK:
                packet = Cursor(data, start, end)
                number = self._unconfirmed.pop(packet.packet_id(), 0)
                if number:
                    is_accepted = not packet.has_more() or packet.byte() < 0x80
                    self._events.confirmed(number, number, is_accepted)
            else:
                self._on_other(DecodedPacket(data[position:end], self._has_properties))
            position = end
        return position

    def subscribe(self, name: str) -> None:
        body, self._topic = BytesWriter(), name.encode()
        body.write(b"\0\1" + self._no_properties)
        write_binary(body, self._topic)
        body.append(_QOS_1)
        self._write(SUBSCRIBE, body.getvalue())

    def open_sender(self, terminus: Terminus) -> None:
        self._topic = terminus.queue.encode()
        self._events.writable()

    def can_publish(self) -> bool:
        has_room = len(self._unconfirmed) < self._window and not self.wire.congested
        return has_room and len(self._topic) > 0

    def publish(self, message: Message) -> int:
        id, out = self._published % MAX_PACKET_ID + 1, self.wire.out.writer
        self._published += 1
        self._unconfirmed[id] = self._published
        out.append(PUBLISH << 4 | _QOS_1 << 1)
        size = 4 + len(self._topic) + len(self._no_properties) + len(message.body)
        write_variable_integer(out, size)
        write_binary(out, self._topic)
        write_u16_be(out, id)
        out.write(self._no_properties)
        self.wire.out.add(message.body)
        self.wire.wrote()
        return self._published

    def ack(self, tag: int) -> None:
        id = self._unacknowledged.pop(tag)
        if id:
            write_acknowledgement(self.wire.out.writer, PUBACK, id)
            self.wire.wrote()

    def close(self) -> None:
        self._error = None
        self._write(DISCONNECT, b"")
        self.wire.close()

    def beat(self) -> None:
        self._write(PINGREQ, b"")

    def drained(self) -> None:
        self._events.writable()

    def fail(self, error: ParleyError) -> None:
        self._error = error
        self.wire.close(str(error))

    def lost(self) -> None:
        self._events.closed(self._error)

    def _connect(self, name_and_level: bytes, login: Credentials, session: LoadSession) -> None:
        body = BytesWriter()
        body.write(name_and_level)
        body.append(_USER_AND_PASSWORD | (0 if session.is_durable else _CLEAN_START))
        write_u16_be(body, _KEEP_ALIVE_SECONDS)
        if self._has_properties:
            wanted = {
                SESSION_EXPIRY: _EXPIRY_SECONDS if session.is_durable else 0,
                RECEIVE_MAXIMUM: min(session.prefetch or MAX_PACKET_ID, MAX_PACKET_ID),
            }
            body.write(with_length(pack_properties(wanted)))
        user = login.user if login.vhost == "/" else f"{login.vhost}:{login.user}"
        for text in (session.name, user, login.password):
            write_binary(body, text.encode())
        self._write(CONNECT, body.getvalue())

    def _on_publish(self, flags: int, packet: Cursor) -> None:
        packet.binary()
        self._delivered += 1
        self._unacknowledged[self._delivered] = packet.packet_id() if flags & 6 else 0
        if self._has_properties:
            packet.skip(packet.variable_integer())
        body = packet.data[packet.position : packet.end]
        self._events.delivered(self._delivered, Message(AMQP091, NO_PROPERTIES, body, NOWHERE))

    def _on_other(self, packet: DecodedPacket) -> None:
        failure = packet.failure()
        if failure:
            self.fail(ParleyError(failure))
        elif packet.kind == CONNACK:
            self._window = packet.fields.get("receive_maximum", MAX_PACKET_ID)
            seconds = packet.fields.get("server_keep_alive", _KEEP_ALIVE_SECONDS)
            self.wire.established(seconds * 500, 0)
            self._events.opened()
        elif packet.kind == SUBACK:
            self._events.inspected(QueueStatus(self._topic.decode(), 0, 1))

    def _write(self, kind: int, body: bytes) -> None:
        out = self.wire.out.writer
        out.append(kind << 4 | (2 if kind == SUBSCRIBE else 0))
        write_variable_integer(out, len(body))
        out.write(body)
        self.wire.wrote()
